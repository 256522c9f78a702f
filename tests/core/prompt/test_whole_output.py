"""Typed output keeps all that the model wrote, or is asked for again."""

import dataclasses
import datetime
from decimal import Decimal
from typing import Annotated, Any

import attrs
import pydantic
import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from agent_core import Agent, ConfigurationError, Prompt
from agent_core.extend import Shape
from agent_core.testing import ScriptedModel

KINDS = {
    "model": lambda name, hints: pydantic.create_model(name, **{key: (hint, ...) for key, hint in hints.items()}),
    "pydantic dataclass": lambda name, hints: pydantic.dataclasses.dataclass(KINDS["dataclass"](name, hints)),
    "dataclass": lambda name, hints: dataclasses.make_dataclass(name, hints.items()),
    "attrs": lambda name, hints: attrs.make_class(name, {key: attrs.field(type=hint) for key, hint in hints.items()}),
    "TypedDict": TypedDict,
}
LONG = "1.000000000000000001"


def answer(output, *replies):
    """The output, and what the model was told before its last reply."""
    model = ScriptedModel(*replies)
    value = Agent(model, output=output).run("Go").output
    assert len(model.requests) == len(replies)
    return value, model.requests[-1].messages[-1].text


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_member_with_one_bad_field_does_not_pass_as_an_emptier_one(kind, is_nested):
    hint = kind("NoFlightFound", {}) | kind("Flight", {"day": datetime.date}) | KINDS["model"]("Other", {"why": str})
    replies = [{"day": "31 Feb"}, {"day": "2026-02-28"}]
    if is_nested:
        hint, replies = kind("Trip", {"legs": list[hint]}), [{"legs": [reply]} for reply in replies]
    value, told = answer(hint, *replies)
    assert "2026, 2, 28" in repr(value)
    assert "day: " in told and "date" in told and "not permitted" not in told and "not allowed" not in told


class Invoice(BaseModel):
    total: float | None = None


class Loose(BaseModel, extra="ignore"):
    invoice: Invoice | None = None


class Open(BaseModel, extra="allow"):
    pass


class Built(BaseModel):
    invoice: Invoice | None = None
    more: list["Built"] = []

    def __init__(self, **fields):
        super().__init__(**fields)


class Keywords(BaseModel):
    type: Invoice
    default: Invoice


@pytest.mark.parametrize(
    ("hint", "dropping", "whole"),
    [
        (Invoice, {"invoice": {"total": 12}}, {"total": 12}),
        (Invoice | None, {"value": {"value": {"total": 12}}}, {"value": {"total": 12}}),
        (Loose, {"invoice": {"sum": 12}}, {"invoice": {"total": 12}, "other": 1}),
        (Built, {"bill": {"total": 12}}, {"invoice": {"total": 12}}),
        (Built, {"more": [{"invoice": {"sum": 12}}]}, {"more": [{"invoice": {"total": 12}}]}),
        (Keywords, {"type": {}, "default": {"sum": 12}}, {"type": {}, "default": {"total": 12}}),
        (pydantic.RootModel[dict[str, Invoice]], {"a": {"sum": 12}}, {"a": {"total": 12}}),
    ],
)
def test_a_key_that_would_be_dropped_is_asked_for_again(hint, dropping, whole):
    assert "total=12" in repr(answer(hint, dropping, whole)[0])


def test_a_member_that_can_keep_everything_is_taken():
    assert answer(Invoice | dict, {"total": 1, "order": 7})[0] == {"total": 1, "order": 7}
    assert answer(Invoice | Open, {"order": 7})[0].order == 7


def test_the_users_class_and_own_values_keep_pydantics_rules():
    answer(Invoice, {})
    assert Invoice.model_validate({"other": 1}) == Invoice()
    prompt = Prompt("{{ total }}", variables=Invoice)
    assert prompt.render({"total": 2.5, "other": 1}) == "2.5"


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("around", ["{}", "Here it is:\n```json\n{}\n```"])
def test_a_decimal_is_exact_and_other_numbers_stay_floats(kind, around):
    hint = kind("Sums", {"exact": list[Decimal | None], "near": float, "any": Any})
    value, _ = answer(hint, around.format(f'{{"exact": [{LONG}, 1e-400], "near": {LONG}, "any": {LONG}}}'))
    exact, near, anything = (
        value[name] if isinstance(value, dict) else getattr(value, name) for name in ("exact", "near", "any")
    )
    assert exact == [Decimal(LONG), Decimal("1e-400")]
    assert (near, type(near), anything, type(anything)) == (1, float, 1, float)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(("hint", "doubtful"), [(int, '"1.000"'), (float, '"1.000"'), (int, LONG)])
def test_a_number_is_neither_guessed_nor_rounded(kind, hint, doubtful):
    value, _ = answer(kind("Order", {"count": hint}), f'{{"count": {doubtful}}}', {"count": 1000})
    assert "1000" in repr(value)


def test_text_that_looks_like_a_number_stays_text():
    assert answer(KINDS["model"]("Release", {"version": str}), {"version": "1.000"})[0].version == "1.000"
    assert answer(dict[int, str], {"1.000": "a"}, {"1000": "a"})[0] == {1000: "a"}


def test_a_constraint_that_pydantic_would_ignore_is_refused():
    class Refund(BaseModel):
        amount: Annotated[int, {"maximum": 5}]
        fee: Annotated[int, Field(le=5), {"unit": "cents"}]

    with pytest.raises(ConfigurationError, match="Refund.amount cannot be enforced"):
        Agent(ScriptedModel(), output=Refund)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("around", ["{}", "Here it is:\n```json\n{}\n```"])
def test_a_key_with_two_values_is_asked_for_again(kind, around):
    hint = kind("Order", {"line": kind("Line", {"count": int})})
    replies = [around.format(f'{{"line": {{"count": 1, "count": {last}}}}}') for last in (2, 1)]
    assert "'count' is given twice" in answer(hint, *replies)[1]


@pytest.mark.parametrize("constant", ["NaN", "-Infinity"])
def test_a_number_that_json_lacks_is_asked_for_again(constant):
    schema = {"type": "object", "properties": {"a": {"type": "number", "maximum": 5}}}
    for output in (schema, dict[str, Any], pydantic.create_model("Sum", a=(float, ...))):
        assert constant in answer(output, f'{{"a": {constant}}}', '{"a": 1}')[1]


def test_an_object_that_declares_no_key_is_not_closed_to_all():
    schema = {"type": "object", "properties": {"notes": {"type": "object", "properties": {}}}, "required": ["notes"]}
    assert Agent("openai:m", output=schema).preview("Go")["text"]["format"]["strict"] is False


def test_references_still_lead_to_their_schema_inside_the_wrapper():
    pair = {"properties": {"a": {"$ref": "#/$defs/n"}, "b": {"$ref": "#/items/properties/a"}, "c": {"$ref": "#"}}}
    schema = {"type": "array", "items": pair, "$defs": {"n": {"type": "integer"}}}
    sent = Agent("gemini:m", output=schema).preview("Go")["generationConfig"]["responseJsonSchema"]
    assert not Shape(sent).problems({"value": [{"a": 1, "b": 2, "c": [{"b": 3}]}]})
    assert Shape(sent).problems({"value": [{"b": "2"}]})


def test_booleans_as_keys_are_written_as_they_are_read():
    assert answer(dict[bool, int], {True: 1, False: 0})[0] == {True: 1, False: 0}
