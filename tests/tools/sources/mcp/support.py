"""MCP servers in this process, on real loopback sockets."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.server import Raw
from tests.support.waiting import until

ANY_OBJECT = {"type": "object"}


def text(value):
    return {"type": "text", "text": value}


def legacy(tools, result=None, capabilities=("tools",), **methods):
    """A handler for the scripted server. Without a ``result``, a call gives its arguments back."""

    def answer(request):
        message = request.body
        if "id" not in message:
            return Raw("", 202)
        about = {"capabilities": {name: {} for name in capabilities}, "serverInfo": {"name": "s", "version": "1"}}
        echo = {"content": [], "structuredContent": message.get("params", {}).get("arguments")}
        known = {
            "initialize": {"protocolVersion": "2025-11-25", **about},
            "tools_list": {"tools": tools},
            "tools_call": echo if result is None else result,
            **methods,
        }.get(message["method"].replace("/", "_"))
        body = {"error": {"code": -32601, "message": "No such method"}} if known is None else {"result": known}
        return Raw({"jsonrpc": "2.0", "id": message["id"], **body})

    return answer


def named(*names):
    return [{"name": name, "inputSchema": ANY_OBJECT} for name in names]


@contextmanager
def hosted(app):
    """The address of an ASGI app's /mcp."""
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()
