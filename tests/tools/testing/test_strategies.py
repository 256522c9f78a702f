"""Generated arguments reach the tool."""

from __future__ import annotations

import datetime
import ipaddress
import json
import uuid
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import pydantic
import pytest
from hypothesis import given, settings
from pydantic import Field

from agent_tools import tool
from agent_tools.testing import arguments


@dataclass
class Tree:
    children: list[Tree]
    sibling: Tree | None


class Stay(pydantic.BaseModel):
    id: pydantic.UUID4
    link: pydantic.HttpUrl
    length: datetime.timedelta
    deposit: Decimal = Field(gt=0, le=100)
    inner: Stay | None = None


def formats(day: datetime.date, at: datetime.datetime, time: datetime.time, id: uuid.UUID, data: bytes): ...
def patterns(
    code: Annotated[str, {"pattern": r"^[A-Z]{3}-\d{4}$"}], name: Annotated[str, Field(pattern=r"^\p{L}+$")]
): ...
def bounds(
    count: Annotated[int, Field(gt=1000, lt=1100, multiple_of=7)],
    price: Annotated[float, Field(gt=0, lt=50, multiple_of=0.01)],
    amount: Annotated[Decimal, {"minimum": 5, "maximum": 6}],
): ...
def collections(tree: Tree, pair: tuple[int, datetime.date], days: dict[datetime.date, int], ranks: dict[int, str]): ...
def models(stay: Stay): ...


@pytest.mark.parametrize("function", [formats, patterns, bounds, collections, models])
def test_every_generated_value_is_accepted(function):
    made, accepted = tool(function), []

    @settings(max_examples=40)
    @given(arguments(made.parameters))
    def check(value):
        accepted.append(made.arguments.load(value))

    check()
    assert len(accepted) == 40


@pytest.mark.parametrize(
    "hint",
    [
        pydantic.IPvAnyAddress,
        pydantic.IPvAnyNetwork,
        ipaddress.IPv6Interface,
        pydantic.Json[list[int]],
        pydantic.condecimal(gt=0, le=100, decimal_places=2),
        pydantic.condecimal(gt=0, le=100, decimal_places=2) | None,
        pydantic.condecimal(gt=0, lt=Decimal("0.001")),
    ],
)
def test_pydantic_takes_the_values_made_from_its_schema(hint):
    adapter = pydantic.TypeAdapter(hint)

    @settings(max_examples=15)
    @given(arguments(adapter.json_schema()))
    def check(value):
        adapter.validate_json(json.dumps(value))

    check()
