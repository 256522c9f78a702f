"""Types that use anything of pydantic's. It makes their schema and validates them, in JSON mode, once.

pydantic is imported only once such a type is met, so it is never a dependency.
"""

from __future__ import annotations

import json
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any, NotRequired, get_origin

import attrs
from typing_extensions import TypedDict

from .._internal.jsonio import JSONObject
from ..errors import ConfigurationError
from .hints import Field, fields_of, inner_types, split_notes, with_notes
from .problems import CHECK_ERRORS, Form, Misfit, failed_check
from .pydantic_errors import problems_of

_MARKS = ("__get_pydantic_core_schema__", "__pydantic_validator__", "__pydantic_config__")


def is_pydantic(thing: Any) -> bool:
    """Whether a class, a note or a default is one of pydantic's, or was written for it."""
    cls = thing if isinstance(thing, type) else type(thing)
    return cls.__module__.partition(".")[0] in ("pydantic", "pydantic_core") or any(hasattr(cls, m) for m in _MARKS)


def has_pydantic_notes(hint: Any) -> bool:
    return any(map(is_pydantic, split_notes(hint)[1]))


def has_pydantic_validators(cls: type) -> bool:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    return any(type(member).__name__ == "PydanticDescriptorProxy" for member in members)


def is_field_info(default: Any) -> bool:
    return is_pydantic(default) and hasattr(default, "default_factory") and hasattr(default, "metadata")


def belongs_to_pydantic(hint: Any) -> bool:
    """Whether a type uses something of pydantic's, and nothing that pydantic would refuse or ignore."""
    if "pydantic" not in sys.modules:
        return False
    parts = list(_parts(hint, []))
    return any(map(_uses_pydantic, parts)) and not any(map(_is_ours, parts))


def _parts(hint: Any, seen: list[Any]) -> Iterator[Any]:
    if hint not in seen:
        seen.append(hint)
        yield hint
        if not is_pydantic(_class_of(hint)):
            for inner in inner_types(hint):
                yield from _parts(inner, seen)


def _class_of(hint: Any) -> Any:
    return get_origin(hint) or hint


def _uses_pydantic(hint: Any) -> bool:
    cls = _class_of(hint)
    if is_pydantic(cls) or has_pydantic_notes(hint):
        return True
    fields = fields_of(hint)
    return fields is not None and (has_pydantic_validators(cls) or any(is_field_info(f.default) for f in fields))


def _is_ours(hint: Any) -> bool:
    cls = _class_of(hint)
    if is_pydantic(cls):
        return False
    is_refused_typeddict = sys.version_info < (3, 12) and typing.is_typeddict(cls)
    has_our_notes = any(isinstance(note, str | dict) for note in split_notes(hint)[1])
    return is_refused_typeddict or has_our_notes or (isinstance(cls, type) and attrs.has(cls))


class PydanticType:
    """One type in pydantic's hands."""

    def __init__(self, hint: Any) -> None:
        from pydantic import TypeAdapter

        self._name = getattr(hint, "__name__", hint)
        self._adapter: TypeAdapter[Any] = self._defining(lambda: TypeAdapter(hint))

    def schema(self, prefix: str) -> JSONObject:
        """The names in its references start with ``prefix``."""
        template = f"#/$defs/{prefix}{{model}}"
        schema: JSONObject = self._defining(lambda: self._adapter.json_schema(ref_template=template))
        return schema

    def load(self, value: Any) -> Any:
        try:
            text = json.dumps(value)
        except (TypeError, ValueError) as error:
            raise failed_check(error) from error
        return self.load_text(text)

    def load_text(self, text: str) -> Any:
        """Raises Misfit, which is an UnreadableText if the text is not JSON."""
        from pydantic import ValidationError

        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            details = error.errors(include_url=False)
            if details[0]["type"] == "json_invalid" and details[0]["input"] == text:
                raise UnreadableText(*problems_of(details, text)) from error
            raise Misfit(*problems_of(details, json.loads(text))) from error
        except CHECK_ERRORS as error:
            raise failed_check(error) from error

    def _defining(self, step: Callable[[], Any]) -> Any:
        try:
            return step()
        except Exception as error:  # Its errors for a type that it cannot take have no common base.
            reason = str(error).partition("\n")[0]
            raise ConfigurationError(f"pydantic cannot give {self._name} a JSON form: {reason}") from error


class UnreadableText(Misfit):
    """pydantic's parser refused the text, so no validator has run."""


def adapted(hint: Any, form_of: Callable[[Any], Form]) -> tuple[Any, JSONObject]:
    """An ``Annotated`` type as pydantic can take it, and what its schema will then lack."""
    import pydantic
    from pydantic.fields import FieldInfo

    base, notes = split_notes(hint)
    descriptions = [note for note in notes if isinstance(note, str)]
    undescribed = with_notes(base, *(note for note in notes if not isinstance(note, str)))
    if belongs_to_pydantic(undescribed):
        return undescribed, {"description": descriptions[-1]} if descriptions else {}
    # We read the type, such as an attrs class, and pydantic's validators, alias and default go round that.
    info = FieldInfo.from_annotation(with_notes(Any, *notes))
    form = form_of(with_notes(base, *(note for note in info.metadata if not is_pydantic(note))))

    def validate(value: Any) -> Any:
        try:
            return form.load(value)
        except Misfit as misfit:
            raise ValueError(misfit) from None

    kept = {name: getattr(info, name) for name in ("default", "default_factory", "validation_alias", "description")}
    field = pydantic.Field(**{name: value for name, value in kept.items() if value is not None or name == "default"})
    return with_notes(Any, pydantic.PlainValidator(validate), *filter(is_pydantic, info.metadata), field), form.schema


def field_group(fields: list[Field]) -> Any:
    """A type that has these fields. As a TypedDict it takes any name, where a model would refuse ``_id``."""
    hints = {field.name: field.type if field.required else NotRequired[field.type] for field in fields}
    make: Any = TypedDict
    return make("the fields " + ", ".join(hints), hints)


def keys_of(field: Field) -> list[str]:
    """The keys under which a field may be written. The schema shows the first."""
    from pydantic.fields import FieldInfo

    alias = FieldInfo.from_annotation(field.type).validation_alias or field.name
    keys = getattr(alias, "choices", [alias])
    if not all(isinstance(key, str) for key in keys):
        raise ConfigurationError(f"The alias of {field.name} is a path, which no schema can show. Use a plain name.")
    return [str(key) for key in keys]
