"""A 100-line invoice, and its type in each of the three ways to declare one."""

import dataclasses
import datetime
import json
from typing import Annotated, Literal

LINES = 100
_LINE = {
    "sku": "A-100",
    "description": "Rope, by the metre",
    "quantity": 3,
    "price": 4.5,
    "unit": "piece",
    "note": None,
}
TEXT = json.dumps({"number": "2026-114", "issued": "2026-03-01", "lines": [_LINE] * LINES})


def invoice_type(kind):
    """``kind`` is "pydantic", "dataclass" or "attrs"."""
    if kind == "pydantic":
        import pydantic

        base, decorate, positive = pydantic.BaseModel, lambda cls: cls, pydantic.Field(ge=1)
    else:
        import attrs

        base, decorate, positive = object, attrs.define if kind == "attrs" else dataclasses.dataclass, {"minimum": 1}

    @decorate
    class Line(base):
        sku: str
        description: str
        quantity: Annotated[int, positive]
        price: float
        unit: Literal["piece", "hour"]
        note: str | None

    @decorate
    class Invoice(base):
        number: str
        issued: datetime.date
        lines: list[Line]

    return Invoice
