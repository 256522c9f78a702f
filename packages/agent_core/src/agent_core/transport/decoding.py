"""Decompresses a body in pieces of bounded size, so that its reader can stop at a limit.

httpx's decoders do the work. They inflate whatever they are given whole, so they are given a little at a time.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing

from .messages import HTTPResponse, TransportError

# At each format's best ratio, this much inflates to 4 MB, or with Brotli to one block of 16 MB.
_SLICE_BYTES = {"gzip": 4096, "deflate": 4096, "zstd": 128, "br": 8}
_MAX_ENCODINGS = 4
# Input that gives no output would otherwise escape every limit. Real data never shrinks to a quarter when inflated.
_SPARE_BYTES = 2**20
_WORST_RATIO = 4


def decoded(response: HTTPResponse) -> AsyncIterable[bytes]:
    """The response's body, without its content encodings."""
    body: AsyncIterable[bytes] = response
    if "content-encoding" not in response.headers:
        return body
    named = [name.strip() for name in response.headers["content-encoding"].lower().split(",")]
    encodings = [name for name in named if name in _SLICE_BYTES]
    if len(encodings) > _MAX_ENCODINGS:
        raise TransportError(f"the body is compressed more than {_MAX_ENCODINGS} times over", "DecodingError")
    for encoding in reversed(encodings):
        body = _inflated(body, encoding)
    return body


async def _inflated(body: AsyncIterable[bytes], encoding: str) -> AsyncGenerator[bytes, None]:
    import httpx

    step, allowance = _SLICE_BYTES[encoding], _SPARE_BYTES

    async def slices() -> AsyncGenerator[bytes, None]:
        nonlocal allowance
        async for chunk in body:
            for start in range(0, len(chunk), step):
                piece = chunk[start : start + step]
                allowance -= len(piece)
                if allowance < 0:
                    raise httpx.DecodingError(f"the {encoding} body goes on without holding anything")
                yield piece

    async with aclosing(slices()) as content:
        response = httpx.Response(200, headers={"content-encoding": encoding}, content=content)
        try:
            async for piece in response.aiter_bytes():
                allowance += len(piece) * _WORST_RATIO
                yield piece
        except httpx.DecodingError as error:
            raise TransportError(str(error), "DecodingError") from None
