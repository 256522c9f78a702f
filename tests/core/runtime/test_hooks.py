"""A hook that would be skipped is refused when the agent is made, and one that returns the wrong thing is named."""

import functools

import pytest

from agent_core import Agent, ConfigurationError, Hook, Request
from agent_core.testing import ScriptedModel


def made_with(**members):
    return Agent(ScriptedModel("Hi"), hooks=[type("Policy", (Hook,), members)()])


async def waits(self, run, value):
    pass


def yields(self, run, value):
    yield


@pytest.mark.parametrize(
    ("name", "member", "complaint"),
    [
        ("check_inputs", lambda self, run, message: None, "Did you mean check_input?"),
        ("check_ouptut", lambda self, r, o: None, "Did you mean check_output?"),
        ("beforeRun", lambda self, run: None, "Did you mean before_run?"),
        ("before_model_call", lambda self, run, request: None, "The stages are before_run"),
        ("hold_text", True, "Did you mean holds_text?"),
        ("wrap_model_call", lambda self, run, request, call_next: None, "must be async"),
        ("check_output", yields, "has a yield"),
        ("check_output", lambda self, output: None, r"must take \(self, run, output\)"),
    ],
)
def test_a_member_that_no_run_would_use_is_refused(name, member, complaint):
    with pytest.raises(ConfigurationError, match=f"Policy.{name} .*{complaint}"):
        made_with(**{name: member})


def test_a_hook_may_have_helpers_and_decorators():
    def logged(method):
        return functools.wraps(method)(lambda *arguments: method(*arguments))

    class Policy(Hook):
        def check_input(self, run, message):
            return "".join(self.check_inputs(run, part) for part in message.parts)

        @logged
        async def wrap_model_call(self, run, request, call_next):
            return await call_next(self.prepare_messages(request))

        def prepare_messages(self, request):
            return request

        def check_inputs(self, run, part):
            return part.text.upper()

        def check_quota(self, run): ...
        def checkpoint(self): ...
        def _before_runs(self, run): ...

    assert Agent(lambda request: request.messages[0].text, hooks=[Policy()]).run("Hi").output == "HI"


async def forgets_to_return(self, run, request, call_next):
    await call_next(request)


@pytest.mark.parametrize(
    ("stage", "method", "words"),
    [
        ("wrap_model_call", forgets_to_return, "Message, not None"),
        ("after_model_call", lambda self, run, reply: reply.text, "Message, not this str"),
        ("after_render", lambda self, run, request: request.messages, "Request, not this tuple"),
    ],
)
def test_a_wrong_return_ends_the_run_and_does_not_ask_the_model_again(stage, method, words):
    with pytest.raises(ConfigurationError, match=f"Policy.{stage} must return a {words}"):
        made_with(**{stage: method}).run("Hi")


def test_a_request_that_a_hook_made_afresh_is_still_shown_and_not_sent_by_preview(server):
    bodies = []

    class Fresh(Hook):
        def after_render(self, run, request):
            return Request(request.messages, "Afresh")

        def before_send(self, run, body):
            bodies.append(body)

    agent = Agent(server.script("Hi").model(), hooks=[Fresh()])
    assert agent.preview("Hi")["messages"][0]["content"] == "Afresh" and not server.requests
    agent.run("Hi")
    assert bodies == [server.requests[0].raw] * 2
