"""Python types as JSON Schema, values checked against it, and values to and from JSON data."""

from .convert import to_json_value
from .hints import Field, fields_of
from .scalars import JSON_TYPES
from .shape import Shape, load_text

__all__ = ["JSON_TYPES", "Field", "Shape", "fields_of", "load_text", "to_json_value"]
