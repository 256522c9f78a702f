"""Calls are read however a provider streams or numbers them."""

import pytest

from agent_tools import calls
from tests.support.replies import Reply, WireCall, call, chunk
from tests.support.server import FORMATS
from tests.support.tides import fragment, made, run


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_fragments_are_joined_without_a_usable_index(server, index):
    events = [
        fragment('{"port":"X"}', "tide", id="a", **index),
        fragment('{"port"', "tide", id="b", **index),
        fragment(':"Y"}', **index),
    ]
    assert made(server, *events) == [("a", "High at X"), ("b", "High at Y")]


@pytest.mark.parametrize("by", ["index", "id"])
def test_interleaved_fragments(server, by):
    first, second = (
        ({"index": 0}, {"index": 1}) if by == "index" else ({"id": "a", "index": 0}, {"id": "b", "index": 0})
    )
    opening = [
        fragment('{"port":', "tide", **{"id": "a", **first}),
        fragment('{"port":', "tide", **{"id": "b", **second}),
    ]
    assert made(server, *opening, fragment('"X"}', **first), fragment('"Y"}', **second)) == [
        ("a", "High at X"),
        ("b", "High at Y"),
    ]


def test_an_id_and_name_repeated_on_every_fragment_make_one_call(server):
    pieces = ['{"po', 'rt":"', "{X", '"}', ""]
    assert made(server, *(fragment(piece, "tide", id="k1", index=0) for piece in pieces)) == [("k1", "High at {X")]
    fresh_ids = (fragment(piece, None if n else "tide", id=f"k{n}", index=0) for n, piece in enumerate(pieces))
    assert made(server, *fresh_ids) == [("k0", "High at {X")]


def test_a_call_without_an_id_is_given_one(server):
    both = made(server, fragment("{}", "tide", id=""), fragment("{}", "tide"))
    assert [result for _, result in both] == ["High at home"] * 2 and len({call_id for call_id, _ in both}) == 2


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("arguments", ["", "{}"])
def test_repeated_call_ids(server, format, arguments):
    twice = Reply(calls=[WireCall("tide", arguments, "same")] * 2)
    records = calls(run(server, format, twice, call("tide", "same", port="X")).context)
    assert [record.status for record in records] == ["ok"] * 3 and len({record.id for record in records}) == 3


@pytest.mark.parametrize("arguments", ["", "null", None, {}])
def test_empty_arguments_mean_none(server, arguments):
    assert made(server, fragment(arguments, "tide", id="a", index=0)) == [("a", "High at home")]
    assert server.bodies[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_arguments_sent_as_an_object(server):
    assert made(server, fragment({"port": "X"}, "tide", id="a")) == [("a", "High at X")]


def test_calls_run_though_the_finish_reason_is_stop(server):
    events = [chunk(content="One moment."), fragment("{}", "tide", id="a", index=0)]
    assert made(server, *events, chunk("stop"), chunk("stop")) == [("a", "High at home")]
    assert "cut off" in made(server, *events, chunk("length"))[0][1]
    filtered = run(server, "openai-chat", Reply(calls=[WireCall("tide")], finish="filter"))
    assert (filtered.status, calls(filtered.context)[0].status) == ("incomplete", "error")
