import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_tools.tools.arguments import BadArguments, coerce, parse_arguments


@pytest.mark.parametrize("raw", ["", " ", "null", None, {}, "{}"])
def test_no_arguments(raw):
    assert parse_arguments(raw) == {}


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ('```json\n{"a": 1}\n```', {"a": 1}),
        (
            "{'a': 'say \"hi\"', 'b': 'it\\'s', 'c': True, 'd': None}",
            {"a": 'say "hi"', "b": "it's", "c": True, "d": None},
        ),
        ("{“a”: “b”}", {"a": "b"}),
        ('{a: [1, 2,], "b": ",}",}', {"a": [1, 2], "b": ",}"}),
        ('{"a": "http://x" // why\n}', {"a": "http://x"}),
        ('{"a": "two\nlines"}', {"a": "two\nlines"}),
        (r'{"a": "\d+\.\d"}', {"a": r"\d+\.\d"}),
        (json.dumps('{"a": 1}'), {"a": 1}),
    ],
)
def test_the_unambiguous_is_mended(raw, expected):
    assert parse_arguments(raw) == expected


@pytest.mark.parametrize(
    "raw",
    [
        '{"port": X,,}',
        '{"a": 1,,}',
        '{"a": 1}{"a": 2}',
        '{"a": 1 2}',
        '{"to": "ann", "to": "bob"}',
        '{"a": "it"s"}',
        r'{"a": "C:\new\dir"}',
        '{"a": NaN}',
        '{"a": -Infinity}',
        '{"a": 1e999}',
        {"a": [float("nan")]},
        "[1]",
        "5",
        "the port is X",
        pytest.param('{"a":' + "9" * 5000 + "}", id="digits"),
        pytest.param('{"a":' + "[" * 100 + "]" * 100 + "}", id="deep"),
        pytest.param('{"a":' + "[" * 50_000 + "]" * 50_000 + "}", id="very deep"),
    ],
)
def test_the_doubtful_is_refused(raw):
    with pytest.raises(BadArguments) as caught:
        parse_arguments(raw)
    assert not caught.value.cut


def test_every_truncation_is_reported_as_cut():
    whole = '{"file": "ode.txt", "body": "a \\"b\\" \\u00e9 }", "n": [-1.5e3, true, null, {"x": 10}]}'
    for end in range(1, len(whole)):
        with pytest.raises(BadArguments, match="cut off") as caught:
            parse_arguments(whole[:end])
        assert caught.value.cut


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"{}[]\"',:\\ \n1a", "```", "null", "//", '"k":'])).map("".join))
def test_any_text_gives_an_object_or_a_clear_error(text):
    try:
        assert isinstance(parse_arguments(text), dict)
    except BadArguments as error:
        assert str(error).startswith(("The arguments", "The call"))


def holding(**properties):
    return {"type": "object", "properties": properties}


INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def test_decoding_only_where_a_string_is_ruled_out():
    schema = holding(sizes={"type": "array", "items": INTEGER}, memo=STRING)
    assert coerce({"sizes": "[4,9]", "memo": "[4,9]"}, schema) == {"sizes": [4, 9], "memo": "[4,9]"}


@pytest.mark.parametrize(
    ("schema", "sent", "expected"),
    [
        (INTEGER, "-7", -7),
        (INTEGER, "7.0", 7),
        (INTEGER, "1.9", "1.9"),
        (INTEGER, "true", "true"),
        (INTEGER, "1,000", "1,000"),
        (INTEGER, "1.000", "1.000"),
        (INTEGER, "1.00000000000000000001", "1.00000000000000000001"),
        ({"type": "number"}, "-12.500", "-12.500"),
        ({"type": "number"}, "0.125", 0.125),
        ({"type": "object", "additionalProperties": INTEGER}, {"a": None}, {"a": None}),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "boolean"}, "FALSE", False),
        ({"type": "boolean"}, "1", "1"),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INTEGER, STRING]}, "7", "7"),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "7", 7),
        ({"type": ["integer", "null"]}, None, None),
        ({}, "7", "7"),
        ({"type": "array", "prefixItems": [STRING, INTEGER]}, ["1", "2"], ["1", 2]),
        ({"type": "object", "additionalProperties": INTEGER}, '{"a": "1"}', {"a": 1}),
    ],
)
def test_the_schema_decides(schema, sent, expected):
    assert json.dumps(coerce({"x": sent}, holding(x=schema))) == json.dumps({"x": expected})


def test_null_means_omitted_only_for_an_optional_property():
    assert coerce({"a": None, "b": None}, holding(a=INTEGER, b=INTEGER) | {"required": ["a"]}) == {"a": None}


def test_references_are_followed_and_the_input_is_untouched():
    node = holding(size=INTEGER, children={"type": "array", "items": {"$ref": "#/$defs/node"}})
    schema = holding(tree={"$ref": "#/$defs/node"}, loop={"$ref": "#/$defs/loop"})
    schema["$defs"] = {"node": node, "loop": {"$ref": "#/$defs/loop"}}
    sent = {"tree": {"size": "1", "children": [{"size": "2"}]}, "loop": "3"}
    before = copy.deepcopy(sent)
    assert coerce(sent, schema) == {"tree": {"size": 1, "children": [{"size": 2}]}, "loop": "3"}
    assert sent == before


@pytest.mark.parametrize("reference", ["#/properties/a/anyOf/0", "#/$defs/a%20b~1c", "#size"])
def test_a_reference_may_point_into_a_list_be_escaped_or_name_an_anchor(reference):
    schema = holding(a={"anyOf": [INTEGER, STRING]}, b={"$ref": reference})
    schema["$defs"] = {"a b/c": INTEGER | {"$anchor": "size"}}
    assert coerce({"b": "7"}, schema) == {"b": 7}


def test_a_tag_picks_the_member_of_a_union():
    schema = holding(x={"anyOf": [holding(kind={"const": "a"}, id=STRING), holding(kind={"const": "b"}, id=INTEGER)]})
    assert coerce({"x": {"kind": "b", "id": "7"}}, schema)["x"]["id"] == 7
    assert coerce({"x": {"kind": "a", "id": "7"}}, schema)["x"]["id"] == "7"
