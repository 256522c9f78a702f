"""A fake provider in its own process, so that it costs the measured client nothing.

The URL holds the script: /STEPS/WORDS/DELAY_MS/ARGUMENT_BYTES/. It asks for a call until the history has STEPS
results, then answers with WORDS words, or with an invoice if WORDS is 0. It listens in plain HTTP, in TLS and as a
CONNECT proxy, and prints the ports.
"""

import asyncio
import json
import ssl
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import trustme

from tests.support.replies import Reply, WireCall, sse

from . import invoices

FORMATS = {
    b"/chat/completions": ("openai-chat", b'"tool_call_id"'),
    b"/responses": ("openai", b'"function_call_output"'),
    b"/messages": ("anthropic", b'"tool_use_id"'),
    b"enerateContent": ("gemini", b'"functionResponse"'),
}


@lru_cache(maxsize=4096)
def response(format, step, steps, words, argument_bytes, streamed):
    if step < steps:
        arguments = {"key": f"record {step}".ljust(argument_bytes, "."), "limit": 3}
        reply = Reply(calls=[WireCall("find_0", arguments, f"call_{step}")], piece=100)
    else:
        reply = Reply("w " * words or invoices.TEXT, piece=2)
    reply.usage = (300 * step + argument_bytes + 50, 20)
    items = reply.events(format) if streamed else [reply.body(format)]
    for item in items:
        if format == "openai-chat" and isinstance(item, dict):  # What the OpenAI SDK, under the peers, expects.
            item |= {"id": "r1", "model": "bench", "created": 1, "object": "chat.completion" + ".chunk" * streamed}
            if usage := item.get("usage"):
                usage["total_tokens"] = sum(reply.usage)
    kind, text = ("text/event-stream", sse(items)) if streamed else ("application/json", json.dumps(items[0]))
    return f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode()


async def answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, OSError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            method, path = head.split()[:2]
            if method != b"POST":
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                continue
            body = await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
            steps, words, delay, argument_bytes = map(int, path.split(b"/")[1:5])
            format, result_mark = next(found for ending, found in FORMATS.items() if ending in path)
            streamed = b"alt=sse" in path or b'"stream":true' in body or b'"stream": true' in body
            await asyncio.sleep(delay / 1000)
            if format == "openai-chat":  # Each turn of a conversation goes through the script again.
                steps += body.count(result_mark, 0, body.rfind(b'"user"'))
            writer.write(response(format, body.count(result_mark), steps, words, argument_bytes, streamed))
    writer.close()


async def main(certificate_file):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    Path(certificate_file).write_bytes(authority.cert_pem.bytes())

    async def tunnel(reader, writer):
        """The proxy plays the server behind it too, so it never connects anywhere."""
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(tls)
        await answer(reader, writer)

    options = {"host": "127.0.0.1", "port": 0, "backlog": 4096, "limit": 2**25}
    servers = [
        await asyncio.start_server(f, ssl=c, **options) for f, c in ((answer, None), (answer, tls), (tunnel, None))
    ]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
