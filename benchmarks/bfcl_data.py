"""The Berkeley Function Calling Leaderboard's questions, and its rules for judging calls without running them."""

import json
import random
import re
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "bfcl"
SETS = ("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance")

Call = tuple[str, dict[str, Any]]
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


class Question(NamedTuple):
    id: str
    set: str
    text: str
    functions: list[dict[str, Any]]
    """Each has a name, a description and `parameters` in standard JSON Schema."""
    answer: list[Call]
    """The calls expected, with a list of the accepted values for each argument. "" means that it may be left out."""


def load(name: str, folder: Path = FOLDER) -> list[Question]:
    answers = {} if name == "irrelevance" else {row["id"]: row for row in _rows(folder / f"{name}.answers.jsonl")}
    questions = []
    for row in _rows(folder / f"{name}.jsonl"):
        text = "\n\n".join(message["content"] for message in row["question"][0])
        functions = [{**function, "parameters": _standard(function["parameters"])} for function in row["function"]]
        expected = answers[row["id"]]["ground_truth"] if answers else []
        questions.append(Question(row["id"], name, text, functions, [c for call in expected for c in call.items()]))
    return questions


def sample(size: int, seed: int, folder: Path = FOLDER) -> list[Question]:
    """Questions drawn from each set in turn, so that a smaller sample is the start of a larger one."""
    sets = [load(name, folder) for name in SETS]
    for questions in sets:
        random.Random(f"{seed} {questions[0].set}").shuffle(questions)
    rounds = range(max(map(len, sets)))
    return [questions[at] for at in rounds for questions in sets if at < len(questions)][:size]


def _rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def _standard(schema: dict[str, Any]) -> dict[str, Any]:
    schema = dict(schema)
    if schema.get("type") == "any":
        del schema["type"]
    elif "type" in schema:
        schema["type"] = _JSON_TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        schema["properties"] = {name: _standard(inner) for name, inner in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _standard(schema["items"])
    return schema


def is_right(question: Question, calls: list[Call]) -> bool:
    """Whether the calls are the expected ones, in any order."""
    schemas = {function["name"]: function["parameters"] for function in question.functions}
    left = list(calls)
    for name, accepted in question.answer:
        match = next((call for call in left if call[0] == name and _fits(call[1], accepted, schemas[name])), None)
        if match is None:
            return False
        left.remove(match)
    return not left


def _fits(arguments: dict[str, Any], accepted: dict[str, list[Any]], schema: dict[str, Any]) -> bool:
    if not set(schema.get("required", ())) <= set(arguments) <= set(schema["properties"]):
        return False
    for name, value in arguments.items():
        # An integer may stand for a float, but not a float for an integer.
        if isinstance(value, float) and schema["properties"][name].get("type") == "integer":
            return False
    return _same(arguments, accepted)


def _same(value: Any, accepted: Any) -> bool:
    if isinstance(accepted, dict):
        return (
            isinstance(value, dict)
            and all(any(_same(item, option) for option in _options(accepted, key)) for key, item in value.items())
            and all(key in value or "" in _options(accepted, key) for key in accepted)
        )
    if isinstance(accepted, list):
        return isinstance(value, list) and len(value) == len(accepted) and all(map(_same, value, accepted))
    if isinstance(accepted, str):
        return isinstance(value, str) and _plain(value) == _plain(accepted)
    return isinstance(value, bool) == isinstance(accepted, bool) and bool(value == accepted)


def _options(accepted: dict[str, Any], key: str) -> list[Any]:
    options = accepted.get(key, [])
    return options if isinstance(options, list) else [options]


def _plain(text: str) -> str:
    """BFCL compares strings without case, spaces or some punctuation, so "April 1, 2024" is "april 1 2024"."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')
