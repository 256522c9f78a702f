"""A hook that would be skipped is refused when the agent is made."""

import functools

import pytest

from agent_core import Agent, ConfigurationError, Hook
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
