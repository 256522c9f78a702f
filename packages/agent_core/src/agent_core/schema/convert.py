"""Python objects as JSON data."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import math
from collections import abc
from typing import Any

import attrs

from .._internal.jsonio import MAX_DEPTH, well_formed
from .generate import is_pydantic


def to_json_value(value: Any, _depth: int = 0) -> Any:
    """Any Python value as plain JSON data. What has no better form becomes its ``str``.

    Raises ValueError for a value that holds itself or is nested too deeply.
    """
    if _depth > MAX_DEPTH:
        raise ValueError(f"the value holds itself, or is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, enum.Enum):
        return to_json_value(value.value, _depth)
    if isinstance(value, str):
        return well_formed(str(value))
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, abc.Mapping):
        return {str(to_json_value(k, _depth + 1)): to_json_value(v, _depth + 1) for k, v in value.items()}
    if (plain := _as_plain(value)) is not None:
        return to_json_value(plain, _depth + 1)
    if isinstance(value, abc.Set):
        return sorted((to_json_value(item, _depth + 1) for item in value), key=str)
    if isinstance(value, abc.Collection) and not isinstance(value, type):
        return [to_json_value(item, _depth + 1) for item in value]
    return well_formed(str(value))


def _as_plain(value: Any) -> Any:
    cls = type(value)
    if is_pydantic(cls):
        return value.model_dump(by_alias=True)
    if attrs.has(cls):
        return attrs.asdict(value, recurse=False)
    if dataclasses.is_dataclass(cls):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(cls)}
    if hasattr(cls, "to_dict"):  # Such as a pandas table, whose iterator gives only the column names.
        return value.to_dict()
    return value.tolist() if hasattr(cls, "tolist") else None  # A NumPy array or number.
