"""A scripted provider on loopback that speaks every wire format."""

import json
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from attrs import define, field

from agent_core import Model
from tests.support.replies import Reply, framed, sse

FORMATS = ["openai", "openai-chat", "anthropic", "gemini"]


@define
class Raw:
    """An exact response. ``body`` is JSON data, text, bytes, or an iterator of pieces that are sent one by one."""

    body: object
    status: int = 200
    headers: dict = field(factory=dict)
    drop: bool = False
    """Close the connection without ending the body."""


def stream(*events, **options):
    return Raw(sse(events), headers={"content-type": "text/event-stream"}, **options)


def stream_in(format, events, **options):
    data, headers = framed(format, events)
    return Raw(data, headers=headers, **options)


def error(status, message="failed", headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


@define
class Received:
    path: str
    headers: dict
    raw: bytes
    port: int

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def format(self):
        endings = {"/responses": "openai", "/completions": "openai-chat", "/messages": "anthropic"}
        endings |= {"awPredict": "anthropic", "/converse": "bedrock", "/converse-stream": "bedrock"}
        return next((name for ending, name in endings.items() if self.path.endswith(ending)), "gemini")

    @property
    def streamed(self):
        return "alt=sse" in self.path or self.path.endswith("-stream") or bool(self.body.get("stream"))


class Server(ThreadingHTTPServer):
    """Answers from its script: text, a ``Reply``, a ``Raw``, or a function of the request that returns one."""

    request_queue_size = 512

    def __init__(self, default=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.default = error(400, "the script has run out") if default is None else default
        self.replies, self.requests, self.pages = deque(), [], {}
        self.closing = threading.Event()

    def script(self, *replies):
        self.replies.extend(replies)
        return self

    def model(self, provider="openai-chat", name="m", **options):
        base_url = self.url if provider in ("anthropic", "gemini", "bedrock", "vertex") else f"{self.url}/v1"
        return Model(f"{provider}:{name}", **{"base_url": base_url, "api_key": "test-key", "retry_delay": 0, **options})

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def handle_error(self, request, client_address):
        with suppress(OSError):
            raise

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        page = self.server.pages.get(self.path, error(404))
        self._send(page if isinstance(page, Raw) else Raw(page))

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        request = Received(self.path, {k.lower(): v for k, v in self.headers.items()}, raw, self.client_address[1])
        self.server.requests.append(request)
        reply = self.server.replies.popleft() if self.server.replies else self.server.default
        reply = reply(request) if callable(reply) else reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        if isinstance(reply, Reply):
            format = request.format
            reply = stream_in(format, reply.events(format)) if request.streamed else Raw(reply.body(format))
        self._send(reply)

    def _send(self, reply):
        self.send_response(reply.status)
        for name, value in {
            "content-type": "application/json",
            "transfer-encoding": "chunked",
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        body = json.dumps(reply.body) if isinstance(reply.body, dict | list) else reply.body
        for piece in [body] if isinstance(body, str | bytes) else body:
            if data := piece.encode() if isinstance(piece, str) else piece:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if reply.drop:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
