"""One tool, and a run whose every request is checked against the provider's rules."""

from agent_core import Agent
from agent_tools.testing import check_request


def tide(port: str = "home"):
    return f"High at {port}"


def run(server, format, *replies, tools=(tide,), **options):
    result = Agent(server.script(*replies, "Done").model(format), tools=tools, **options).run("Go")
    for request in server.requests:
        check_request(format, request.raw)
    return result
