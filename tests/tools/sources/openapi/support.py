from agent_tools import openapi
from tests.support.server import Raw, Server
from tests.tools.sources.support import use

KEY = "k3y/of+the=user"


def described(paths, **more):
    return {"openapi": "3.0.3", "info": {"title": "Shop"}, "paths": paths, **more}


def operation(*parameters, method="get", path="/x", body=None, **more):
    """A description of one operation, called "op"."""
    data = {"operationId": "op", "parameters": list(parameters)} | ({"requestBody": {"content": body}} if body else {})
    return described({path: {method: data}}, **more)


def parameter(name, place="query", **more):
    return {"name": name, "in": place, "schema": {}, **more}


class Api(Server):
    """It records and answers every method as the scripted server does a POST."""

    def __init__(self):
        super().__init__(default=lambda request: Raw({"ok": True}))

        class Handler(self.RequestHandlerClass):
            def do_GET(self):
                if "content-length" not in self.headers:
                    self.headers["content-length"] = "0"
                super().do_POST()

            do_POST = do_PUT = do_DELETE = do_GET

        self.RequestHandlerClass = Handler

    def call(self, spec, arguments=None, **options):
        return use(openapi(spec, self.url, needs_approval=False, **options), "op", **arguments or {})

    def sent(self, spec, arguments=None, **options):
        call = self.call(spec, arguments, **options)
        assert call.status == "ok", call.result
        return self.requests[-1]
