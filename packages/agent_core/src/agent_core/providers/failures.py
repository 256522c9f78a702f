"""Reads a provider's error, and decides whether another attempt can help."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._internal.jsonio import json_text, parse_json
from ..errors import ContextOverflowError, ProviderError

_MAX_MESSAGE = 2000
_SPENT = {"insufficient_quota", "billing_hard_limit_reached", "billing_error", "billing_not_active"}
# Inside a 200 stream there is no status, so the code has to say that trying again is pointless.
_PERMANENT = re.compile(r"invalid|authentication|permission|not_found|too_large|policy|filter", re.IGNORECASE)
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)|prompt is too long|input is too long|request_too_large"
    r"|exceeds the maximum number of tokens|maximum prompt length|reduce the length|too large for model"
    r"|longer than the maximum model length|prompt too long",
    re.IGNORECASE,
)


def from_response(status: int, headers: Mapping[str, str], text: str) -> ProviderError:
    if 300 <= status < 400:
        return ProviderError("the server redirects, which is not followed. Use its final address", status=status)
    try:
        body = parse_json(text)
    except ValueError:
        body = {"message": text.strip() or "(no message)"}
    error = from_body(body, status)
    error.retry_after = _retry_after(headers) or error.retry_after
    if headers.get("x-should-retry") in ("true", "false"):
        error.retryable = headers["x-should-retry"] == "true"
    return error


def from_body(body: Any, status: int = 200) -> ProviderError:
    """An error body, or an error event inside a stream."""
    body = body[0] if isinstance(body, list) and body else body
    detail = body.get("error") or body if isinstance(body, dict) else body
    detail = detail if isinstance(detail, dict) else {"message": detail}
    message = detail.get("message") or detail.get("detail") or json_text(detail)
    if isinstance(metadata := detail.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's real cause.
        message = f"{message}: {metadata['raw']}"
    codes = [detail.get(key) for key in ("code", "status", "type", "status_code")]
    names = [code for code in codes if isinstance(code, str)]
    meant = status if status != 200 else next((c for c in codes if isinstance(c, int) and 400 <= c < 600), None)
    if meant is None:
        retryable = not _PERMANENT.search(" ".join(names))
    else:
        retryable = meant in (408, 409, 429) or (meant >= 500 and meant != 501)
    overflow = meant == 413 or (meant != 429 and bool(_OVERFLOW.search(f"{names} {message}")))
    return (ContextOverflowError if overflow else ProviderError)(
        str(message)[:_MAX_MESSAGE],
        status=status,
        code=names[0] if names else None,
        retryable=retryable and not overflow and _SPENT.isdisjoint(names),
        retry_after=_google_delay(detail),
    )


def cut_short() -> ProviderError:
    return ProviderError("the reply ended before it was complete", status=200, code="incomplete", retryable=True)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None


def _google_delay(detail: dict[str, Any]) -> float | None:
    found = re.search(r"'retryDelay': '(\d+(\.\d+)?)s'", str(detail.get("details")))
    return float(found[1]) if found else None
