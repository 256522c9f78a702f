"""What a step writes of the state."""

from hypothesis import given, settings
from hypothesis import strategies as st

from agent_core import Context
from agent_tools.conversations.changes import state_changes

CHANGES = st.dictionaries(st.sampled_from("abcde"), st.none() | st.lists(st.integers(0, 1), max_size=1))


@settings(derandomize=True, deadline=None)
@given(CHANGES, CHANGES, CHANGES)
def test_the_changes_are_just_those_that_lead_from_one_state_to_the_other(first, second, third):
    before = Context().with_state(first)
    after = before.with_state(second).with_state(third)
    changes = state_changes(before.state, after.state)
    assert before.with_state(changes).state == after.state
    assert all(before.state.get(name) != value for name, value in changes.items())


def test_keys_that_a_step_left_alone_are_not_looked_up():
    looked_up = set()

    class Watched(dict):
        def get(self, name):
            looked_up.add(name)
            return super().get(name)

    before = Watched({str(number): [number] for number in range(1000)})
    assert state_changes(before, before | {"7": [], "new": 1}) == {"7": [], "new": 1}
    assert looked_up == {"7", "new"}
