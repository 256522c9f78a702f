"""Python types as JSON Schema, values checked against it, and values to and from JSON data."""

from .conversion import to_json_value
from .hints import Field, fields_of, signature_of
from .shape import Shape, load_text
from .subschemas import Subschema, resolve_reference

__all__ = [
    "Field",
    "Shape",
    "Subschema",
    "fields_of",
    "load_text",
    "resolve_reference",
    "signature_of",
    "to_json_value",
]
