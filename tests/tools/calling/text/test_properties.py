import gc
import json
import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import bfcl_data
from tests.support.shared import require_shared
from tests.tools.calling.text.writers import WRITERS, Parsed, parse

CALLS = [("jot", {"line": "a", "copies": 2}), ("beep", {})]
WRITTEN = [write(CALLS) for write in WRITERS.values()]
SYNTAX = [
    *"<>[]{}()\"'`\\\n ,=:~“”",
    "```",
    "<think>",
    "</think>",
    "<tool_response>",
    "<|end|>",
    "tide(",
    "functools[",
    "a",
    "<|channel|>analysis",
]
slices = st.builds(lambda text, a, b: text[a : a + b], st.sampled_from(WRITTEN), st.integers(0, 90), st.integers(1, 90))
starts = st.builds(lambda text, end: text[:end], st.sampled_from(WRITTEN), st.integers(1, 200))
texts = st.lists(st.sampled_from(SYNTAX + WRITTEN) | starts | slices | st.text(max_size=5), max_size=8).map("".join)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(texts, st.lists(st.integers(0, 1000), max_size=6), st.booleans())
def test_any_text_gives_the_same_result_at_any_split(text, cuts, marked_only):
    whole = parse(text, marked_only=marked_only)
    assert parse(text, [cut % (len(text) + 1) for cut in cuts], marked_only=marked_only) == whole
    assert parse(text, range(len(text)), marked_only=marked_only) == whole


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text(st.sampled_from("<>[]{}()\"'`\\\n ,=:~ab|/") | st.characters()))
def test_text_without_markup_is_unchanged(text):
    assert parse(text) == Parsed(text)


def steps(text, cuts=()):
    """How many function calls it takes to parse a text."""
    count = 0

    def counter(*_):
        nonlocal count
        count += 1

    parse(text)  # The first use compiles patterns.
    gc.disable()  # A collection would add the calls of its callbacks and finalizers.
    sys.setprofile(counter)
    try:
        parse(text, cuts)
    finally:
        sys.setprofile(None)
        gc.enable()
    return count


@pytest.mark.parametrize(
    "unit",
    [
        *("[", "[tide(", '{"name":', "<tool_call>", " <think>", "`", '"', "<function=a>", " "),
        *("functools[", "<|tool_call>call:a{", "<tool_call>a<arg_key>", "<minimax:tool_call>", "<|tool_call_start|>["),
    ],
)
def test_work_is_linear_in_hostile_input(unit):
    def streamed(text):
        return steps(text, range(0, len(text), 5))

    assert streamed(unit * 400) < 2.2 * streamed(unit * 200)


HTML = '<tr class="row"><td><a href="/a?b=1">half of it</a></td><th>1 < 2</th></tr>\n'


@pytest.mark.parametrize(
    "around", ["{}", "<think>{}</think>", "<function=jot><parameter=line>{}</parameter></function>"]
)
def test_html_takes_no_step_for_each_tag(around):
    assert steps(around.format(HTML * 200)) == steps(around.format(HTML * 2))


def test_streamed_html_takes_as_few_steps_as_prose():
    def streamed(chunk):
        return steps(chunk * 200, range(0, len(chunk) * 200, len(chunk)))

    assert streamed("<td>12</td>") < 1.1 * streamed("twelve and ")


def nth_choice(accepted, n):
    """One valid answer. As `n` grows, each accepted value of each argument has its turn."""
    if isinstance(accepted, list):
        return [nth_choice(item, n) for item in accepted]
    if not isinstance(accepted, dict):
        return accepted
    chosen = {
        key: each[n % len(each)] if isinstance(each, list) else each for key, each in accepted.items() if each != []
    }
    return {key: nth_choice(value, n) for key, value in chosen.items() if value != ""}


@pytest.fixture(scope="module")
def bfcl_answers():
    require_shared()
    answers = []
    for question in (question for name in bfcl_data.SETS[:4] for question in bfcl_data.load(name)):
        choices = max((len(each) for _, accepted in question.answer for each in accepted.values()), default=1)
        for n in range(choices):
            answers.append((question, [(name, nth_choice(accepted, n)) for name, accepted in question.answer]))
    return answers


@pytest.mark.parametrize("name", WRITERS)
def test_bfcl_answers_parse_back_exactly(name, bfcl_answers):
    rng = random.Random(name)
    wrong = []
    for question, calls in bfcl_answers:
        text = WRITERS[name](calls)
        tools = {function["name"]: function["parameters"] for function in question.functions}
        found = parse(text, rng.sample(range(len(text)), 4), tools)
        if json.dumps(found) != json.dumps(Parsed(calls=calls)):  # As JSON, so that 1, 1.0 and True differ.
            wrong.append((question.id, calls, found))
    assert len({question.id for question, _ in bfcl_answers}) == 1000
    # This answer gives `true` for a string. XML values have no type but the schema's, so it is read as "true".
    untyped = name in ("qwen xml", "glm 4.6", "glm 4.7", "minimax")
    assert {question for question, _, _ in wrong} == ({"simple_python_307"} if untyped else set()), wrong
