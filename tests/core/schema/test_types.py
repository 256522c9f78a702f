"""Constraints, unions and aliases, in pydantic's types and in plain ones."""

import datetime
import enum
import pickle
import subprocess
import sys
from dataclasses import InitVar, dataclass, field
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import annotated_types as at
import attrs
import pydantic
import pytest
from jsonschema import Draft202012Validator
from pydantic import AfterValidator, BaseModel, Field
from typing_extensions import TypeAliasType

from agent_core import ConfigurationError
from agent_core.extend import Shape, ValidationError

T = TypeVar("T")
DAY = datetime.date(2026, 1, 1)


def refusal(hint, value):
    with pytest.raises(ValidationError) as caught:
        Shape(hint).load(value)
    return str(caught.value)


@attrs.define
class Berth:
    number: int


class Row(TypedDict):
    size: Annotated[int, Field(ge=1)]
    note: NotRequired[Annotated[str, at.MaxLen(2)]]


@dataclass
class Order:
    qty: int = Field(ge=1, le=10)


@attrs.define
class Booking:
    berth: Berth
    nights: int = Field(default=1, le=7)
    others: list[Berth] = Field(default_factory=list, max_length=1)  # noqa: RUF009


@dataclass
class Page(Generic[T]):
    items: list[T]


@dataclass
class Numbers(Page[int]):
    pass


Port = TypeAliasType("Port", Annotated[int, "A port", {"minimum": 0}])
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))
Nested = TypeAliasType("Nested", "list[Nested] | Port")


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Annotated[Decimal, Field(le=100)], ["99.5", 100], ["99999", 101, "NaN"]),
        (Annotated[Decimal, at.Le(100)], ["99.5", 100], ["99999", "1e3", 101, "NaN", "-Infinity"]),
        (Annotated[Decimal, {"minimum": 0.1}], ["0.1", 0.1], ["0.09"]),
        (Annotated[Decimal, {"pattern": r"^\d+$"}], ["5", 5], ["-5", -5]),
        (Annotated[Decimal, {"maximum": 5}, AfterValidator(abs)], ["-9"], ["6"]),
        (Annotated[float, at.MultipleOf(0.01)], [19.99, 3], [19.995, float("nan")]),
        (Annotated[float, Field(multiple_of=0.01)], [19.99], [19.995]),
        (Annotated[datetime.date | None, at.Ge(DAY)], ["2026-01-01", None], ["2025-12-31", "20251231"]),
        (Annotated[datetime.datetime, at.Timezone(...)], ["2026-01-01T00:00Z"], ["2026-01-01T00:00"]),
        (Annotated[datetime.time | int, at.Timezone("UTC")], ["09:00Z", 9], ["09:00+01:00", "09:00"]),
        (Annotated[datetime.timedelta, at.Lt(datetime.timedelta(minutes=1))], [59], [60]),
        (Annotated[list[int] | None, at.Len(1, 2)], [[1], None], [[], [1, 2, 3]]),
        (Annotated[set[int], at.MinLen(2)], [[1, 2]], [[1, 1]]),
        (Annotated[list[Decimal], {"uniqueItems": True}], [[1, 2]], [[1, "1.0"], [1, 1]]),
        (Annotated[dict[str, int], at.MaxLen(1)], [{"a": 1}], [{"a": 1, "b": 2}]),
        (Annotated[bytes, at.MaxLen(3)], ["YWJj"], ["YWJjZA=="]),
        (Annotated[str, at.Predicate(str.islower)], ["a"], ["A"]),
        (Annotated[str, {"pattern": r"^\p{L}+$"}], ["é"], ["1", "a\n"]),
        (Annotated[str, Field(pattern=r"^\p{L}+$")], ["é"], ["1"]),
        (Annotated[str, {"format": "email"}], ["a@example.com"], ["a"]),
        (Annotated[int, at.Ge(5), at.Ge(0)], [5], [1]),
        (dict[Annotated[int, at.Ge(0)], str], [{"1": "a"}], [{"-1": "a"}, {"x": "a"}, {"1": "a", "1.0": "b"}]),
        (dict[Literal["a"], int], [{"a": 1}], [{"b": 1}]),
        (Literal[1], [1], [True]),
        (pydantic.HttpUrl, ["https://example.com"], ["ftp://example.com"]),
        (Order, [{"qty": 1}], [{"qty": -500}, {}]),
        (Row, [{"size": 1}], [{"size": 0}, {"size": 1, "note": "abc"}]),
        (Booking, [{"berth": {"number": 1}}], [{"berth": {"number": 1}, "others": [{"number": 1}] * 2}]),
        (Numbers, [{"items": [1]}], [{"items": ["a"]}]),
        (Page[Annotated[int, {"minimum": 0}]], [{"items": [1]}], [{"items": [-1]}]),
        (Pair[Port], [[0, 1]], [[0, -1], ["a", "b"]]),
        (Nested, [[[1], 2]], [[[-1]]]),
    ],
)
def test_a_constraint_holds_however_the_value_is_spelled(hint, good, bad):
    shape = Shape(hint)
    Draft202012Validator.check_schema(shape.schema, format_checker=None)
    assert [shape.problems(value) for value in good] == [[]] * len(good)
    assert [value for value in bad if not shape.problems(value)] == []


class Even(at.BaseMetadata):
    pass


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[list[int], at.Ge(0)],
        Annotated[int, {"maxLength": 3}],
        Annotated[datetime.date, {"minimum": "2026-01-01"}],
        Annotated[datetime.datetime, at.Ge(DAY)],
        Annotated[str, {"pattern": "("}],
        Annotated[Decimal, {"not": {"minimum": 5}}],
        Annotated[datetime.date, at.Timezone(...)],
        Annotated[datetime.time, at.Timezone("Europe/Oslo")],
        Annotated[int, Even()],
    ],
)
def test_a_constraint_that_cannot_be_enforced_is_refused_when_defined(hint):
    with pytest.raises(ConfigurationError, match="cannot be enforced|not a regular expression"):
        Shape(hint)


def test_pydantics_defaults_are_filled_in_beside_an_attrs_class():
    assert Shape(Booking).load({"berth": {"number": 1}}) == Booking(Berth(1), 1, [])
    assert Shape(Booking).schema["properties"]["others"]["items"] == Shape(Berth).schema
    assert refusal(Booking, {"berth": {"number": 1}, "others": [{"number": "x"}]}).startswith("others[0].number: 'x'")


def test_a_strict_model_takes_json_and_its_validators_run_once():
    seen = []

    class Stay(BaseModel, strict=True):
        day: datetime.date
        level: enum.Enum("Level", {"LOW": "low"})
        guests: list[str]

        @pydantic.field_validator("guests", mode="before")
        @classmethod
        def split(cls, text):
            seen.append(text)
            return text.split(",")

    stay = Shape(Stay).load({"day": "2026-01-01", "level": "low", "guests": "Kim,Lou"})
    assert (stay.day, stay.guests, seen) == (DAY, ["Kim", "Lou"], ["Kim,Lou"])


class Reply(BaseModel):
    text: str


class Refund(BaseModel):
    text: str
    amount: int


@dataclass
class Credit:
    text: str
    amount: int


@pytest.mark.parametrize(
    ("members", "value", "expected"),
    [
        ((Reply, Refund), {"text": "a", "amount": 5}, Refund(text="a", amount=5)),
        ((Reply, Credit), {"text": "a", "amount": 5}, Credit("a", 5)),
        ((Reply, Berth, Refund), {"text": "a", "amount": 5}, Refund(text="a", amount=5)),
        ((set[int], list[int]), [1, 1], [1, 1]),
        ((list[float], list[int]), [2**60 + 1], [2**60 + 1]),
        ((datetime.datetime, datetime.date), "2026-01-01", DAY),
        ((Decimal, float), 1.5, 1.5),
    ],
)
def test_a_union_keeps_the_most_data_in_either_order(members, value, expected):
    for first, *rest in (members, members[::-1]):
        for member in rest:
            first |= member
        loaded = Shape(first).load(value)
        assert (loaded, type(loaded)) == (expected, type(expected))


def test_each_union_keeps_its_own_order_for_a_tie():
    twin = attrs.make_class("Twin", {"number": attrs.field(type=int)})
    assert [type(Shape(hint).load({"number": 1})) for hint in (Berth | twin, twin | Berth)] == [Berth, twin]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int


@dataclass
class PlainCat:
    kind: Literal["cat"]
    lives: Annotated[int, at.Le(9)]


@dataclass
class PlainDog:
    kind: Literal["dog"]
    lives: int


@pytest.mark.parametrize(
    "hint",
    [
        dict[str, Annotated[Dog | Cat, Field(discriminator="kind")]],
        dict[str, Dog | Cat | None],
        dict[str, PlainDog | PlainCat | None],
        Shape(dict[str, PlainDog | PlainCat | None]).schema,
    ],
)
def test_the_problem_is_that_of_the_member_that_the_tag_picks(hint):
    told = refusal(hint, {"pet": {"kind": "cat", "lives": 12}})
    assert told.startswith("pet.lives: ") and told.endswith(" 9") and "dog" not in told
    told = refusal(hint, {"pet": {"kind": "cow", "lives": 1}})
    assert "'cat'" in told and "'dog'" in told


def test_a_tag_that_is_also_a_key_is_not_part_of_the_path():
    class Text(BaseModel):
        type: Literal["text"]
        text: str
        size: int

    class Image(BaseModel):
        type: Literal["image"]

    hint = list[Annotated[Text | Image, Field(discriminator="type")]]
    assert refusal(hint, [{"type": "text", "text": "Hi", "size": "big"}]).startswith("[0].size: ")
    assert refusal(hint, [{"type": "text", "text": 5}]) == (
        "[0].text: Input should be a valid string; [0].size: Field required"
    )


@dataclass
class Both:
    terms: "list[Both | Either]"
    kind: Literal["and"]


@dataclass
class Either:
    terms: "list[Both | Either]"
    kind: Literal["or"]


def test_a_deep_recursive_union_tries_one_member_at_each_level():
    tree = {"terms": 5, "kind": "or"}
    for _ in range(50):
        tree = {"terms": [tree], "kind": "or"}
    assert refusal(Both | Either, tree).endswith(".terms: 5 is not of type 'array'")


def test_two_models_may_hold_different_classes_of_one_name():
    def holding(kind):
        return pydantic.create_model("Outer", inner=(pydantic.create_model("Inner", value=(kind, ...)), ...))

    schema = Shape(tuple[holding(int), holding(str), Berth]).schema
    assert Draft202012Validator(schema).is_valid([{"inner": {"value": 1}}, {"inner": {"value": "a"}}, {"number": 1}])


def test_an_init_only_field_is_asked_for():
    @dataclass
    class Login:
        password: InitVar[str]
        length: int = field(init=False)

        def __post_init__(self, password):
            self.length = len(password)

    assert Shape(Login).load({"password": "abc"}).length == 3


@pytest.mark.skipif(sys.version_info < (3, 12), reason="The type statement came with Python 3.12.")
def test_the_type_statement():
    names: dict[str, Any] = {"Annotated": Annotated, "Cat": Cat, "Dog": Dog, "__name__": __name__}
    exec(
        'type Port = Annotated[int, "A port", {"minimum": 0}]\ntype Tree[T] = T | list[Tree[T]]\ntype Pet = Cat | Dog',
        names,
    )
    assert Shape(names["Port"]).schema == {"type": "integer", "description": "A port", "minimum": 0}
    assert refusal(names["Tree"][names["Port"]], [[1, -1]]) == "[0][1]: -1 is less than the minimum of 0"
    assert Shape(names["Tree"][names["Pet"]]).load([{"kind": "dog", "lives": 1}]) == [Dog(kind="dog", lives=1)]


def test_a_shape_can_be_pickled():
    assert pickle.loads(pickle.dumps(Shape(Order))).load({"qty": 2}) == Order(2)


def test_plain_types_import_neither_pydantic_nor_jsonschema():
    program = (
        "import sys, typing; from agent_core.extend import Shape;"
        "Shape(list[typing.Annotated[int, {'minimum': 0}]]).problems([1, -1]);"
        "assert not {'pydantic', 'jsonschema', 'regex'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^[\p{L}\p{N} ]+$"}, "Quai 7", "Quai!"),
        ({"pattern": r"^(?<year>\d{4})\u{2d}$"}, "2026-", "2026"),
        ({"type": "string", "pattern": "(unclosed"}, "anything", 5),
        ({"type": "object", "patternProperties": {r"\p{L}": {}}, "additionalProperties": False}, {"é": 1}, 5),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [{"type": "string"}], "nullable": True}, None, 5),
        ({"properties": {"a": {"required": True}, "b": {"required": False}}}, {"a": {}}, {"b": 1}),
        ({"type": "enum", "minLength": 2}, "play", "p"),
        ({"type": "Int"}, 1, "1"),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"type": "integer", "minimum": "0", "maxLength": None}, -1, "a"),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"properties": {"nullable": {"type": "string"}, "required": {"type": "boolean"}}}, {}, {"nullable": 1}),
    ],
)
def test_a_foreign_schema_is_read_as_its_author_meant(schema, good, bad):
    shape = Shape({"type": "object", "properties": {"value": schema}})
    Draft202012Validator.check_schema(shape.schema, format_checker=None)
    assert shape.problems({"value": good}) == []
    assert shape.problems({"value": bad})


def test_a_named_tuple_is_an_object_whose_constraints_hold():
    class Span(NamedTuple, Generic[T]):
        start: Annotated[T, at.Ge(0)]
        unit: str = "m"

    assert repr(Shape(Span[Decimal]).load({"start": "1.5"})) == "Span(start=Decimal('1.5'), unit='m')"
    assert Shape(Span[int]).schema["required"] == ["start"]
    assert refusal(Span[int], {"start": -1}) == "start: -1 is less than the minimum of 0"


def test_a_named_tuple_with_a_pydantic_type_is_read_by_pydantic():
    class Link(NamedTuple):
        url: pydantic.HttpUrl

    assert Shape(Link).load(["https://example.com"]) == Link(pydantic.HttpUrl("https://example.com"))
