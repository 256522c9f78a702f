"""An MCP server that misbehaves on request. Without the SDK, it starts at once and can break the rules."""

import json
import os
import signal
import sys
import time

NAMES = ["pid", "echo", "unlock", "tally", "hang"]
LOG = os.environ.get("MOCK_LOG", os.devnull)


class Mock:
    def __init__(self, *flags, names=NAMES):
        self.flags, self.names = flags, list(names)

    def answer(self, message):
        """The messages to send in return."""
        with open(LOG, "a") as log:
            print(message["method"], message.get("params", {}).get("name", ""), file=log)
        if "id" not in message:
            return []
        self.notices, params = [], message.get("params", {})
        handler = getattr(self, message["method"].replace("/", "_"), None)
        body = handler(params) if handler else {"error": {"code": -32601, "message": "Method not found"}}
        return [{"jsonrpc": "2.0", **item} for item in self.notices + ([{"id": message["id"], **body}] if body else [])]

    def initialize(self, params):
        about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "mock", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}

    def tools_list(self, params):
        start = int(params.get("cursor", 0))
        tools = [
            {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name in self.flags}}
            for name in self.names[start : start + 2]
        ]
        more = {"nextCursor": str(start + 2)} if start + 2 < len(self.names) else {}
        return {"result": {"tools": tools, **({"nextCursor": "2"} if "circular" in self.flags else more)}}

    def tools_call(self, params):
        name, arguments = params["name"], params.get("arguments", {})
        if name == "echo":
            return arguments
        if name == "hang":
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": 4}
            self.notices.append({"method": "notifications/progress", "params": progress})
            return None
        if name == "unlock":
            self.names.append("sixth")
            self.notices.append({"method": "notifications/tools/list_changed"})
        if name == "tally":
            with open(LOG) as log:
                if log.read().count("tally") == 1:
                    os._exit(1)
        return {"result": {"content": [{"type": "text", "text": str(os.getpid()) if name == "pid" else name}]}}


if __name__ == "__main__":
    mock = Mock(*sys.argv[1:], names=json.loads(os.environ.get("MOCK_NAMES", "null")) or NAMES)
    for line in sys.stdin:
        for reply in mock.answer(json.loads(line)):
            print(json.dumps(reply), flush=True)
    if "stubborn" in mock.flags:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(100)
