"""What reaches a function whose parameters use pydantic, and what its docstring tells the model."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field

from agent_core import Agent, ConfigurationError
from agent_core.testing import ScriptedModel
from agent_tools import Finish, ToolCall, calls, tool


def outcome(function, arguments, **options):
    made = tool(function, **options)
    return calls(Agent(ScriptedModel(ToolCall("1", made.name, arguments), "Done"), tools=[made]).run("Go").context)[0]


class Address(BaseModel):
    town: str


def order(
    _id: Annotated[str, "The order.", Field(validation_alias=AliasChoices("id", "ref")), AfterValidator(str.upper)],
    price: Annotated[Decimal, Field(le=100)],
    qty: int = Field(ge=1, le=10),
    tags: list[str] = Field(default_factory=list),  # noqa: B008
    to: Annotated[Address, Field(description="Where to.")] | None = None,
    boxes: Annotated[int, Field(ge=1)] = 2,
):
    return [_id, price, qty, tags, to, boxes]


def test_the_schema_shows_aliases_bounds_and_defaults():
    schema = tool(order).parameters
    assert (list(schema["properties"]), schema["required"]) == (
        ["id", "price", "qty", "tags", "to", "boxes"],
        ["id", "price", "qty"],
    )
    assert schema["properties"]["id"] == {"type": "string", "description": "The order."}
    assert schema["properties"]["boxes"] == {"type": "integer", "minimum": 1, "default": 2}


@pytest.mark.parametrize("key", ["id", "ref"])
def test_validators_and_defaults_apply(key):
    assert outcome(order, {key: "a", "price": "9.50", "qty": 1, "boxes": None}).result == ["A", "9.50", 1, [], None, 2]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"price": "99999"}, "price: Input should be less than or equal to 100"),
        ({"qty": -500}, "qty: Input should be greater than or equal to 1"),
        ({"to": {"town": 5}}, "to.town: Input should be a valid string"),
        ({"colour": "red"}, "'colour' was unexpected"),
    ],
)
def test_a_wrong_value_never_reaches_the_function(change, words):
    record = outcome(order, {"id": "a", "price": 1, "qty": 1} | change)
    assert record.status == "error" and words in record.result


def test_an_approval_rule_judges_the_value_that_would_run():
    def wipe(force: bool = Field(default=False)): ...

    records = [outcome(wipe, {"force": word}, needs_approval=lambda a: a["force"] is True) for word in ("yes", "no")]
    assert [record.status == "ok" for record in records] == [False, True]


def test_a_model_that_ends_the_run_comes_back_unchanged():
    class Receipt(BaseModel, strict=True):
        content: bytes

    end = tool(lambda: Finish(Receipt(content=b"paid")), name="end")
    assert Agent(ScriptedModel(ToolCall("1", "end")), tools=[end], output=Receipt).run("Go").output.content == b"paid"


def test_a_constraint_that_cannot_be_enforced_names_its_parameter():
    def ship(sizes: Annotated[list[int], {"minimum": 1}]): ...

    with pytest.raises(ConfigurationError, match="ship: sizes: .* cannot be enforced"):
        tool(ship)


@pytest.mark.parametrize(
    "docstring",
    [
        "Cancels.\n\nWarning:\n    Final.\n\nArgs:\n    booking: Its\n        number.\n\n"
        "Note:\n    A fee.\n\nReturns:\n    Cents.",
        "Cancels.\n\nParameters\n----------\nbooking : int\n    Its number.\n\nReturns\n-------\nint\n    Cents.\n\n"
        "Warnings\n--------\nFinal.\n\nNotes\n-----\nA fee.",
        "Cancels.\n\n:param booking: Its\n    number.\n:type booking: int\n:returns: Cents.\n\n.. note:: A fee.\n"
        ".. warning:: Final.",
    ],
    ids=["Google", "NumPy", "Sphinx"],
)
def test_all_of_a_docstring_reaches_the_model_once(docstring):
    def cancel(booking: int): ...

    cancel.__doc__ = docstring
    made = tool(cancel)
    assert all(words in made.description for words in ("Cancels.", "Final.", "A fee.", "Cents."))
    assert "booking" not in made.description
    assert made.parameters["properties"]["booking"]["description"] == "Its number."


def test_a_callable_object_is_described_by_its_call():
    @dataclass
    class FindBerth:
        port: str

        def __call__(self, metres: int):
            """Finds a berth.

            Args:
                metres: The boat's length.
            """

    made = tool(FindBerth("Brest"))
    assert made.description == "Finds a berth."
    assert made.parameters["properties"]["metres"]["description"] == "The boat's length."
