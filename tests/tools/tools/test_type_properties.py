"""Generated types and values: we agree with pydantic on its types, and keep the constraints of all others."""

import dataclasses
import datetime
import json
import re
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import annotated_types as at
import attrs
import pydantic
import typing_extensions
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BeforeValidator, Field

from agent_core import Agent, OutputError
from agent_core.extend import Shape, ValidationError
from agent_core.testing import ScriptedModel
from agent_tools import tool

SEEDED = settings(max_examples=2 * settings().max_examples)
REFUSED = object()
DAY = datetime.date(2026, 1, 1)
NUMBERS = [0, 1, 5, 5.0, 19.99, 100, 101, -1, "5", "99999", "-0.5", "1e3", "NaN"]
DATES = ["2026-01-01", "2027-06-01", "20260102", "2025-12-31", "20251231", "2026-01-01T00:00:00"]
TEXTS = ["a", "ab", "é", "", "abcd", "a1", "a\n"]
STRAYS = st.sampled_from([None, True, 1, "a", [], {}])


class Case(NamedTuple):
    hint: Any
    values: Any
    """A strategy for JSON data near the type's edges."""
    holds: Any = None
    """Whether a built value is within the type, written without the library."""


def leaf(hint, values, holds=None):
    return Case(hint, st.sampled_from(values), holds)


def of_type(cls, rule=lambda _: True):
    return lambda value: type(value) is cls and rule(value)


PYDANTIC_LEAVES = [
    leaf(Annotated[int, Field(ge=1, le=100)], NUMBERS),
    leaf(Annotated[int, Field(strict=True)], NUMBERS),
    leaf(Annotated[float, Field(multiple_of=0.01, allow_inf_nan=False)], NUMBERS),
    leaf(Annotated[Decimal, Field(gt=0, le=100)], NUMBERS),
    leaf(Annotated[datetime.date, Field(ge=DAY, strict=True)], DATES),
    leaf(Annotated[str, Field(pattern=r"^\p{L}+$", max_length=3)], TEXTS),
    leaf(Annotated[str, AfterValidator(lambda text: text + "!")], TEXTS),
    leaf(Annotated[list[str], BeforeValidator(lambda value: str(value).split(","))], ["a,b", 5]),
    leaf(pydantic.HttpUrl, ["https://example.com", "ftp://example.com", "a"]),
]
PLAIN_LEAVES = [
    leaf(Annotated[int, at.Interval(ge=1, le=100)], NUMBERS, of_type(int, lambda n: 1 <= n <= 100)),
    leaf(Annotated[float, at.Gt(0), at.MultipleOf(0.5)], NUMBERS, of_type(float, lambda n: n > 0 and n % 0.5 == 0)),
    leaf(Annotated[Decimal, at.Ge(0), at.Lt(100)], NUMBERS, of_type(Decimal, lambda n: 0 <= n < 100)),
    leaf(Annotated[datetime.date, at.Ge(DAY)], DATES, of_type(datetime.date, lambda day: day >= DAY)),
    leaf(Annotated[str, at.Len(1, 3)], TEXTS, of_type(str, lambda text: 1 <= len(text) <= 3)),
    leaf(Literal["a", 1], ["a", 1, True, "1"], lambda value: value == "a" or (type(value) is int and value == 1)),
    leaf(bool, [True, False, "false", 0], of_type(bool)),
    # Behind an alias, because before Python 3.12 a union cannot hold a note that is a dict.
    leaf(
        typing_extensions.TypeAliasType("Price", Annotated[Decimal, {"minimum": 1, "maximum": 100}]),
        NUMBERS,
        of_type(Decimal, lambda n: 1 <= n <= 100),
    ),
    leaf(
        typing_extensions.TypeAliasType("Word", Annotated[str, {"pattern": "^[a-z]+$"}]),
        TEXTS,
        of_type(str, lambda text: re.fullmatch("[a-z]+", text)),
    ),
]


def list_of(item):
    holds = of_type(list, lambda items: len(items) <= 2 and all(map(item.holds, items)))
    return Case(Annotated[list[item.hint], at.MaxLen(2)], st.lists(item.values, max_size=3), holds)


def dict_of(item):
    holds = of_type(dict, lambda items: all(key >= 0 and item.holds(value) for key, value in items.items()))
    values = st.dictionaries(st.sampled_from(["0", "7", "-1"]), item.values, max_size=2)
    return Case(dict[Annotated[int, at.Ge(0)], item.hint], values, holds)


def union_of(first, second):
    holds = lambda value: value is None or first.holds(value) or second.holds(value)  # noqa: E731
    return Case(first.hint | second.hint | None, first.values | second.values | STRAYS, holds)


def record_of(make, fields):
    hint = make({name: case.hint for name, case in fields.items()})
    whole = {name: case.values for name, case in fields.items()}
    values = st.fixed_dictionaries(whole, optional={"z": STRAYS}) | st.fixed_dictionaries({}, optional=whole)

    def holds(value):
        if type(value) is not (dict if typing_extensions.is_typeddict(hint) else hint):
            return False
        items = value if isinstance(value, dict) else {name: getattr(value, name) for name in fields}
        return items.keys() == fields.keys() and all(fields[name].holds(item) for name, item in items.items())

    return Case(hint, values, holds)


def make_dataclass(hints):
    return dataclasses.make_dataclass("Record", hints.items())


def make_typeddict(hints):
    return typing_extensions.TypedDict("Record", hints)


def make_attrs(hints):
    return attrs.make_class("Record", {name: attrs.field(type=hint) for name, hint in hints.items()})


def make_model(hints):
    return pydantic.create_model("Record", **{name: (hint, ...) for name, hint in hints.items()})


def make_pydantic_dataclass(hints):
    return pydantic.dataclasses.dataclass(make_dataclass(hints))


def cases(leaves, makers):
    def extend(inner):
        fields = st.dictionaries(st.sampled_from("abc"), inner, min_size=1, max_size=2)
        records = st.builds(record_of, st.sampled_from(makers), fields)
        return st.one_of(records, inner.map(list_of), inner.map(dict_of), st.builds(union_of, inner, inner))

    return st.recursive(st.sampled_from(leaves), extend, max_leaves=4)


def attempt(read, value, *refusals):
    try:
        return read(value)
    except refusals:
        return REFUSED


def test_pydantics_types_accept_refuse_and_give_what_pydantic_does_when_it_forbids_other_keys():
    accepted = []

    @SEEDED
    @given(cases(PYDANTIC_LEAVES, [make_model, make_pydantic_dataclass, make_dataclass, make_typeddict]), st.data())
    def check(case, data):
        def function(x): ...

        function.__annotations__ = {"x": case.hint}
        adapter, parameters = pydantic.TypeAdapter(case.hint), tool(function).arguments
        model = ScriptedModel(*(texts := [json.dumps(data.draw(case.values)) for _ in range(4)]))
        agent = Agent(model, output=case.hint, output_retries=0)
        for text in texts:
            expected = attempt(partial(adapter.validate_json, extra="forbid"), text, pydantic.ValidationError)
            as_output = attempt(lambda _: agent.run("Go").output, text, OutputError)
            as_argument = attempt(lambda x: parameters.load({"x": x})["x"], json.loads(text), ValidationError)
            assert as_output == as_argument == expected
            assert repr(as_output) == repr(as_argument) == repr(expected)
            accepted.append(expected is not REFUSED)

    check()
    assert 0.2 < sum(accepted) / len(accepted) < 0.8


def test_no_value_outside_a_plain_types_constraints_is_built():
    accepted = []

    @SEEDED
    @given(cases(PLAIN_LEAVES, [make_attrs, make_dataclass, make_typeddict]), st.data())
    def check(case, data):
        shape = Shape(case.hint)
        for _ in range(8):
            built = attempt(shape.load, data.draw(case.values), ValidationError)
            assert built is REFUSED or case.holds(built)
            accepted.append(built is not REFUSED)

    check()
    assert 0.2 < sum(accepted) / len(accepted) < 0.8
