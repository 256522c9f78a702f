"""Python types as JSON Schema, values checked against it, and values to and from JSON data."""

from .convert import to_json_value
from .generate import Field, fields_of
from .shape import Shape

__all__ = ["Field", "Shape", "fields_of", "to_json_value"]
