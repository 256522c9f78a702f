"""One tool, and a run whose every request is checked against the provider's rules."""

from agent_core import Agent
from agent_tools import calls
from agent_tools.testing import check_request
from tests.support.replies import chunk
from tests.support.server import stream


def tide(port: str = "home"):
    return f"High at {port}"


def run(server, format, *replies, tools=(tide,), **options):
    result = Agent(server.script(*replies, "Done").model(format), tools=tools, **options).run("Go")
    for request in server.requests:
        check_request(format, request.raw)
    return result


def fragment(arguments, name=None, **identity):
    return chunk(tool_calls=[{**identity, "function": {"name": name, "arguments": arguments}}])


def made(server, *events):
    """The calls that a Chat Completions stream gives, after checking the request that follows it."""
    server.script(stream(*events, chunk("tool_calls"), "[DONE]"), "Done")
    result = list(Agent(server.model(), tools=[tide]).stream("Go"))[-1].result
    check_request("openai-chat", server.requests[-1].raw)
    return [(record.id, record.result) for record in calls(result.context)]
