"""Ordinary models get the provider's strict schema mode, where closing the schema keeps its meaning."""

from __future__ import annotations

import datetime
import enum
import json
import uuid
from decimal import Decimal
from typing import Annotated, Any, Literal

import anthropic
import pytest
from hypothesis import given, settings
from jsonschema import Draft202012Validator
from openai.lib._pydantic import _ensure_strict_json_schema
from pydantic import BaseModel, ConfigDict, Field, create_model

from agent_core import Agent, Model
from agent_core.extend import Shape
from agent_tools.testing import arguments


class Unit(enum.Enum):
    PIECE = "piece"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"]


class Line(BaseModel):
    quantity: int = Field(ge=1)
    sku: str = Field(min_length=2)
    unit: Unit = Field(default=Unit.PIECE, description="How it is sold.")
    note: str | None = None


class Invoice(BaseModel):
    issued: datetime.date
    total: Decimal
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    lines: list[Line] = Field(default_factory=list)


class Tree(BaseModel):
    children: list[Tree]


def sent(format, output):
    """The schema that the provider is told to enforce, or None."""
    body = Agent(Model(f"{format}:big", api_key="none"), output=output).preview("Go")
    if format == "anthropic":
        return body.get("output_config", {}).get("format", {}).get("schema")
    described = body["text"]["format"] if format == "openai" else body["response_format"]["json_schema"]
    if not described["strict"]:
        assert described["schema"] == Shape(output).schema
    return described["schema"] if described["strict"] else None


def model_with(**fields):
    return create_model("Answer", **fields)


@pytest.mark.parametrize("format", ["openai", "openai-chat"])
@pytest.mark.parametrize("output", [Invoice, Tree, list[Line]])
def test_openais_sdk_finds_nothing_left_to_close(format, output):
    schema, again = sent(format, output), sent(format, output)
    assert schema and _ensure_strict_json_schema(again, path=(), root=again) == schema


def test_anthropics_sdk_finds_no_keyword_left_to_move():
    schema = sent("anthropic", Invoice)
    assert schema["$defs"]["Line"]["properties"]["quantity"]["description"] == "(minimum: 1)"
    assert schema["$defs"]["Cat"]["required"] == ["kind"] and schema["additionalProperties"] is False
    assert descriptions(anthropic.transform_schema(schema)) == descriptions(schema)


def descriptions(schema):
    found = set()
    json.loads(json.dumps(schema), object_hook=lambda node: found.add(node.get("description")))
    return found


@pytest.mark.parametrize("format", ["openai", "anthropic"])
def test_what_the_closed_schema_allows_the_original_allows(format):
    output = model_with(pet=(Annotated[Cat | Dog, Field(discriminator="kind")], ...), note=(str | None, None))

    @settings(max_examples=20)
    @given(arguments(sent(format, output)))
    def check(value):
        Draft202012Validator(output.model_json_schema()).validate(value)
        output.model_validate(value)

    check()


@pytest.mark.parametrize("format", ["openai", "anthropic"])
@pytest.mark.parametrize(
    "output",
    [
        model_with(counts=(dict[str, int], ...)),
        model_with(anything=(Any, ...)),
        model_with(pair=(tuple[int, str], ...)),
        model_with(__config__=ConfigDict(extra="allow"), name=(str, ...)),
        {"type": "object"},
    ],
)
def test_a_schema_whose_meaning_would_change_stays_open(format, output):
    assert sent(format, output) is None


def test_a_model_is_not_made_to_invent_what_a_factory_would_make():
    output = model_with(id=(uuid.UUID, Field(default_factory=uuid.uuid4)))
    assert sent("openai", output) is None
    assert sent("anthropic", output)["required"] == []


@pytest.mark.parametrize(("field", "most"), [((int | None, ...), 16), ((int, 0), 24)])
def test_anthropics_limits(field, most):
    assert sent("anthropic", model_with(**{f"f{n}": field for n in range(most)}))
    assert sent("anthropic", model_with(**{f"f{n}": field for n in range(most + 1)})) is None


def test_anthropic_takes_no_recursion():
    assert sent("anthropic", Tree) is None
