"""A state of any size behaves as a dict would."""

import copy
import pickle

from hypothesis import given
from hypothesis import strategies as st

from agent_core import Context
from agent_core.extend.storage import keys_under, state_changes

KEYS = st.integers(0, 400).map(str)
CHANGES = st.dictionaries(KEYS, st.none() | st.lists(st.integers(0, 1), max_size=1), max_size=30)


def of_size(size):
    return Context().with_state({str(number): [number] for number in range(size)})


@given(st.sampled_from([0, 250, 300]), st.lists(CHANGES, max_size=6), st.sets(st.sampled_from(["1", "25", "39"])))
def test_changes_differences_and_prefixes_agree_with_a_dict(size, steps, prefixes):
    history = [(of_size(size), dict(of_size(size).state))]
    for changes in steps:
        context, plain = history[-1]
        expected = {key: value for key, value in (plain | changes).items() if value is not None}
        history.append((context.with_state(changes), expected))
    last, wanted = history[-1]
    for context, plain in history:
        assert context.state == plain and len(context.state) == len(plain)
        assert all((key in context.state) == (key in plain) for changes in steps for key in changes)
        under = sorted(key for key in plain if key.startswith(tuple(prefixes)))
        assert sorted(keys_under(context.state, *prefixes)) == sorted(keys_under(plain, *prefixes)) == under
        differing = {key: wanted.get(key) for key in plain | wanted if plain.get(key) != wanted.get(key)}
        assert state_changes(context.state, last.state) == differing


def test_a_large_state_is_saved_copied_and_pickled():
    context = of_size(1000).with_state({"7": None, "new": 1})
    copies = Context.from_json(context.to_json()), copy.deepcopy(context), pickle.loads(pickle.dumps(context))
    assert all(each == context for each in copies)
