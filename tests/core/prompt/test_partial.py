import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agent_core import Agent, OutputDelta
from agent_core.prompt.output import Output
from agent_core.prompt.partial_output import PartialOutput
from agent_core.testing import ScriptedModel

ANY_OBJECT = Output({"type": "object"})
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)


def snapshots(text, step=1, output=ANY_OBJECT):
    partial = PartialOutput(output)
    return [partial.data for at in range(0, len(text), step) if partial.feed(text[at : at + step])]


def begins(whole, part):
    if isinstance(whole, dict):
        return list(whole)[: len(part)] == list(part) and all(begins(whole[key], part[key]) for key in part)
    if isinstance(whole, list):
        return len(part) <= len(whole) and all(map(begins, whole, part))
    return whole.startswith(part) if isinstance(whole, str) else whole == part


@given(st.dictionaries(st.text(), values, min_size=1, max_size=4), st.integers(1, 9), st.booleans())
@example({"a": "😀"}, 1, True)
def test_each_snapshot_is_a_start_of_the_whole_and_the_last_is_the_whole(data, step, escaped):
    seen = snapshots(json.dumps(data, ensure_ascii=escaped, indent=step % 3 or None), step)
    assert seen[-1] == data
    assert all(begins(data, snapshot) for snapshot in seen)


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"a": "x\ny"}\n```',
        'See [1] and {this} or [that one]: {"a": "x\\ny"} and {"b": 1}',
        '{"z": "\\u00 oops and more"} {"a": "x\\ny"}',
        "[" * 5000 + ' no {"a": "x\\ny"}',
    ],
    ids=["fence", "prose", "broken", "deep"],
)
def test_what_surrounds_the_json_is_passed_over(text):
    assert snapshots(text)[-1] == {"a": "x\ny"}


def test_a_stream_gives_the_data_as_it_grows_and_starts_again_on_a_retry():
    model = ScriptedModel('{"value": ["a b", 7]}', '{"value": ["c d", "e"]}')
    seen = [e.partial for e in Agent(model, output=list[str]).stream("Hi") if isinstance(e, OutputDelta)]
    assert seen == [["a "], ["a b"], ["a b", 7], ["c "], ["c d"], ["c d", "e"]]


def test_all_snapshots_together_grow_in_step_with_the_text():
    def items_handed_out(count):
        return sum(len(data.get("n", ())) for data in snapshots(json.dumps({"n": [1000] * count}), 4))

    assert items_handed_out(20_000) < 12 * items_handed_out(2000)
