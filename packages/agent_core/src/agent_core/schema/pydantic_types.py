"""Types that use anything of pydantic's. It makes their schema and validates them, in JSON mode.

We depart from it in one way: it drops unknown keys by default, and we refuse them unless the class sets ``extra``.
pydantic is imported only once such a type is met, so it is never a dependency.
"""

from __future__ import annotations

import json
import sys
import threading
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, get_origin

import attrs
from typing_extensions import TypedDict

from .._internal.jsonio import JSONObject
from ..errors import ConfigurationError
from .hints import Field, fields_of, inner_types, split_notes, with_notes
from .problems import CHECK_ERRORS, Form, Misfit, Problem, Rule, closest, failed_check

_MARKS = ("__get_pydantic_core_schema__", "__pydantic_validator__", "__pydantic_config__")
_MAX_ERRORS = 200
_RECORDS = ("model", "dataclass", "typed-dict")
# The keys of a core schema whose values are data, not further schemas to validate with.
_NOT_SCHEMAS = (
    "metadata",
    "serialization",
    "default",
    "expected",
    "members",
    "custom_error_context",
    "computed_fields",
)
_CONSTRAINT_KEYWORDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern", "enum", "uniqueItems"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_building = threading.Lock()


def is_pydantic(thing: Any) -> bool:
    """Whether a class, a note or a default is one of pydantic's, or was written for it."""
    cls = thing if isinstance(thing, type) else type(thing)
    package = cls.__module__.partition(".")[0]
    if package == "agent_core":  # Media has the mark only so that it can be a model's field.
        return False
    return package in ("pydantic", "pydantic_core") or any(hasattr(cls, mark) for mark in _MARKS)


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
    """One type in pydantic's hands. Unless it is ``lenient``, a class with no ``extra`` refuses other keys."""

    def __init__(self, hint: Any, lenient: bool) -> None:
        from pydantic import TypeAdapter

        self._name = getattr(hint, "__name__", hint)
        self._adapter: TypeAdapter[Any] = self._defining(lambda: TypeAdapter(hint))
        closing = _Closing()
        closed = self._defining(lambda: closing.of(dict(self._adapter.core_schema)))
        self.has_decimals = closing.has_decimals
        self._validator: Any = self._adapter if lenient else self._defining(lambda: closing.validator(closed))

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
            return self._validator.validate_json(text)
        except ValidationError as error:
            details = error.errors(include_url=False)
            if details[0]["type"] == "json_invalid" and details[0]["input"] == text:
                raise UnreadableText(*_problems_of(details, text)) from error
            raise Misfit(*_problems_of(details, json.loads(text))) from error
        except CHECK_ERRORS as error:
            raise failed_check(error) from error

    def _defining(self, step: Callable[[], Any]) -> Any:
        try:
            return step()
        except ConfigurationError:
            raise
        except Exception as error:  # Its errors for a type that it cannot take have no common base.
            reason = str(error).partition("\n")[0]
            raise ConfigurationError(f"pydantic cannot give {self._name} a JSON form: {reason}") from error


class UnreadableText(Misfit):
    """pydantic's parser refused the text, so no validator has run."""


class _Closing:
    """Copies one of pydantic's core schemas, with other keys forbidden. The user's classes keep their own schemas."""

    def __init__(self) -> None:
        self.has_decimals = False
        self._classes: set[Any] = set()

    def of(self, node: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(map(self.of, node))
        if not isinstance(node, dict):
            return node
        kind = node.get("type")
        if not isinstance(kind, str):  # Fields or choices by name, one of which may be "type" or "default".
            return {name: self.of(inner) for name, inner in node.items()}
        self.has_decimals |= kind == "decimal"
        node = {key: inner if key in _NOT_SCHEMAS else self.of(inner) for key, inner in node.items()}
        return self._of_record(node) if kind in _RECORDS else node

    def _of_record(self, node: JSONObject) -> Any:
        if cls := node.get("cls"):
            self._classes.add(cls)
            _refuse_ignored_notes(cls)
        config = node["config"] = node.get("config") or {}
        if not config.get("extra_fields_behavior"):
            config["extra_fields_behavior"] = "forbid"
            if node.get("extra_behavior") == "ignore":  # A TypedDict's default is spelled out.
                del node["extra_behavior"]
        return _checked_before_init(node) if node.get("custom_init") and not node.get("root_model") else node

    def validator(self, schema: Any) -> Any:
        from pydantic_core import SchemaValidator

        # For a class that is marked complete, pydantic-core ignores the schema and takes the class's own validator.
        with _building:
            complete = [cls for cls in self._classes if vars(cls).get("__pydantic_complete__")]
            try:
                for cls in complete:
                    cls.__pydantic_complete__ = False
                return SchemaValidator(schema)
            finally:
                for cls in complete:
                    cls.__pydantic_complete__ = True


def _checked_before_init(model: JSONObject) -> Any:
    """A model with its own ``__init__`` is validated from inside that, by its own schema. So keys are checked first."""
    from pydantic_core import ValidationError, core_schema

    def validate(value: Any, check: Callable[[Any], Any]) -> Any:
        if not isinstance(value, Mapping):
            return check(value)
        try:
            check(value)
        except ValidationError as error:
            if any(detail["type"] == "extra_forbidden" for detail in error.errors()):
                raise
        return model["cls"](**value)

    reference = model.pop("ref", None)
    return core_schema.no_info_wrap_validator_function(validate, model | {"custom_init": False}, ref=reference)


def _refuse_ignored_notes(cls: type) -> None:
    """pydantic alone reads the fields of its classes, and would pass over a constraint that is written as a dict."""
    for name, field in vars(cls).get("__pydantic_fields__", {}).items():
        for note in _notes_in(with_notes(field.annotation, *field.metadata)):
            if isinstance(note, dict) and note.keys() & _CONSTRAINT_KEYWORDS:
                raise ConfigurationError(
                    f"{note} on {cls.__name__}.{name} cannot be enforced, as pydantic ignores it. Use pydantic's Field."
                )


def _notes_in(hint: Any) -> Iterator[Any]:
    base, notes = split_notes(hint)
    yield from notes
    for inner in typing.get_args(base):
        yield from _notes_in(inner)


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


class _Step(NamedTuple):
    """A step of pydantic's ``loc``, which mixes keys of the data with the names of a union's members."""

    name: str | int
    is_member: bool


def _problems_of(errors: Sequence[Any], data: Any) -> list[Problem]:
    """pydantic's errors with paths into the data, and for a union only those of the member that was meant."""
    located = []
    for error in errors[:_MAX_ERRORS]:
        steps = _follow(data, error["loc"], error)
        if steps is None:  # A validator has rearranged the data.
            steps = [_Step(name, False) for name in error["loc"]]
        located += [(steps, problem) for problem in _worded(error)]
    return _merged(located)


def _worded(error: Any) -> list[Problem]:
    cause = next(iter(getattr(error.get("ctx", {}).get("error"), "args", ())), None)
    if isinstance(cause, Misfit):
        return cause.problems
    rule: Rule = "other"
    if error["type"] in ("literal_error", "enum"):
        rule = "choice"
    elif error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        rule = "key"
    elif error["type"].endswith("_type") or error["type"] == "none_required":
        rule = "type"
    return [Problem(error["msg"], rule)]


def _follow(node: Any, loc: Sequence[Any], error: Any) -> list[_Step] | None:
    """The reading of ``loc`` that leads from the node to what the error is about, if there is one."""
    if error["type"] == "missing" and len(loc) == 1:
        if node != error["input"]:
            return None
        return [_Step(loc[0], False)]
    if tuple(loc) == ("[key]",):
        return []
    if not loc:
        # A scalar may have been converted before it failed.
        is_scalar = not isinstance(node, dict | list)
        if is_scalar or isinstance(error["input"], type(node)):
            return []
        return None
    name, rest = loc[0], loc[1:]
    is_key = isinstance(node, dict) and name in node
    is_index = isinstance(node, list) and isinstance(name, int) and name < len(node)
    # A member's tag may also be one of its keys, as in {"type": "text", "text": "Hi"}.
    is_tag = is_key and bool(rest) and name in node.values() and (rest[0] in node or error["type"] == "missing")
    if (is_tag or not (is_key or is_index)) and (steps := _follow(node, rest, error)) is not None:
        return [_Step(name, True), *steps]
    if (is_key or is_index) and (steps := _follow(node[name], rest, error)) is not None:
        return [_Step(name, False), *steps]
    return None


def _merged(located: list[tuple[list[_Step], Problem]]) -> list[Problem]:
    problems = [problem for steps, problem in located if not steps]
    branches: dict[_Step, list[tuple[list[_Step], Problem]]] = {}
    for steps, problem in located:
        if steps:
            branches.setdefault(steps[0], []).append((steps[1:], problem))
    members = []
    for step, inner in branches.items():
        if step.is_member:
            members.append(_merged(inner))
        else:
            problems += [problem.under(step.name) for problem in _merged(inner)]
    if members:
        return problems + closest(members)
    return problems
