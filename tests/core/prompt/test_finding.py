"""Typed output is found in replies as models really write them, and is never guessed."""

from dataclasses import dataclass

import pydantic
import pytest

from agent_core import Agent, OutputError
from agent_core.testing import ScriptedModel


@dataclass
class Verdict:
    text: str


class Ruling(pydantic.BaseModel):
    text: str


def read(reply, output):
    return Agent(ScriptedModel(reply), output=output, output_retries=0).run("Go").output


@pytest.mark.parametrize("output", [Verdict, Ruling])
@pytest.mark.parametrize(
    "reply",
    [
        'Going by [2] and [the docs](https://example.com), it is {"text": "a\\nb"} (see [3, 4]).',
        '- [ ] With {name} in [0, 1) :-[ it is\n{"text": "a\\nb"}',
        '```json\n{"text": "a\nb"}\n```',
        '{"text": "a\nb"}',
        '\ufeff```JSON\r\n{"text": "a\\nb"}\r\n```\r\n',
        'You sent:\n```\n{"question": 1}\n```\nSo: {"text": "a\\nb"}',
        'It has the form {"text": "..."}:\n```json\n{"text": "a\\nb"}\n```',
        '{"text": "a\\nb"} Again: {"text": "a\\nb"}',
    ],
)
def test_the_answer_is_found(reply, output):
    assert read(reply, output).text == "a\nb"


@pytest.mark.parametrize(
    ("reply", "output", "expected"),
    [
        ("By source [2], they are [1, 5].", list[int], [1, 5]),
        ('By [2, 3]: {"value": [1]}', list[int], [1]),
        ('Here:\n```json\n"a [1]"\n```', str | None, "a [1]"),
        ('So: {"text": "} ``` ]"} [1]', Verdict, Verdict("} ``` ]")),
        ('{"value": 1}', dict[str, int] | None, {"value": 1}),
    ],
)
def test_brackets_that_are_not_the_answer(reply, output, expected):
    assert read(reply, output) == expected


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ('Either {"text": "open"} or {"text": "shut"}.', "holds 2 JSON values"),
        ('For example {"text": "open"}. My answer: {"text": 5}', "holds 2 JSON values"),
        ('For example {"text": "open"}. My answer: {"text": "shut",}', "not JSON"),
        ('{"quoted": {"text": "open"}, "text": "sh', "not JSON"),
        ("[" * 100_000, "nested more than"),
    ],
    ids=lambda text: text[:40],
)
def test_a_doubtful_reply_is_asked_for_again(reply, words):
    with pytest.raises(OutputError, match=words):
        read(reply, Ruling)


def test_a_wrong_answer_does_not_pass_as_a_model_with_only_defaults():
    class Settings(pydantic.BaseModel):
        size: int = 1

    with pytest.raises(OutputError, match="size: "):
        read('{"value": {"size": "big"}}', Settings | None)


@pytest.mark.parametrize(("reply", "output"), [("See [2]. I found none.", list[int]), ("I left {} out.", dict)])
def test_brackets_in_a_refusal_are_not_an_answer(reply, output):
    with pytest.raises(OutputError, match="not JSON"):
        read(reply, output)
    assert read("The ids are [2].", list[int]) == [2]
