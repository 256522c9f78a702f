"""Old results are cleared and not lost, what people said is sent or summarised, and the plan survives both."""

import json
import re
from itertools import count, pairwise

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_core import (
    Agent,
    Compacted,
    Context,
    ContextOverflowError,
    Hook,
    Media,
    Message,
    Model,
    Profile,
    ProviderError,
    SlidingWindow,
    Summary,
    Text,
)
from agent_core.extend.storage import compactions
from agent_core.testing import ScriptedModel
from agent_tools import Toolbox, ToolCall, ToolHook, ToolResult, calls, planning, skills, tool
from agent_tools.testing import check_request
from tests.support.replies import Reply, WireCall, call
from tests.support.server import FORMATS, error
from tests.support.tides import run

IDS = count()
PAGE = r"(.*?)(?:\n\[This is the end.\]|\n\[Of [\d,]+ characters. Read on with start=(\d+).\])?"


def fetch(page: int, size: int = 8000) -> str:
    """Fetch a page."""
    return f"<page {page}>".ljust(size, "é")


def screenshot(size: int = 100) -> Media:
    """Take a screenshot."""
    return Media.from_bytes(b"%d" % next(IDS) + b"." * size, "image/png")


def ask(tool_name, /, **arguments):
    return ToolCall(f"c{next(IDS)}", tool_name, arguments)


def fetches(pages):
    return [ask("fetch", page=page) for page in range(pages)]


def results(request):
    return [part for message in request.messages for part in message.parts if isinstance(part, ToolResult)]


def seen(request):
    return "\n".join([*(message.text for message in request.messages), *(result.shown for result in results(request))])


def read(context, tools=(fetch,), hooks=(), **arguments):
    agent = Agent(ScriptedModel(ask("read_result", **arguments), "Read"), tools=list(tools), hooks=hooks)
    return calls(agent.run("Look", context=context).context)[-1]


def read_whole(context, call_ids):
    """The text of each result, as a model gets it that follows the footers."""
    texts, asked = dict.fromkeys(call_ids, ""), {}

    def reader(request):
        starts = {} if asked else dict.fromkeys(call_ids, 0)
        for result in results(request)[-len(asked) :] if asked else ():
            page, start = re.fullmatch(PAGE, result.shown, re.DOTALL).groups()
            texts[asked[result.call_id]] += page
            starts |= {asked[result.call_id]: int(start)} if start else {}
        made = [ask("read_result", call_id=call_id, start=start) for call_id, start in starts.items()]
        asked.clear()
        asked.update({each.id: each.arguments["call_id"] for each in made})
        return made or "Read"

    Agent(ScriptedModel(*[reader] * 9), tools=[fetch], compaction=False).run("Look", context=context)
    return texts


def test_old_results_are_cleared_in_batches_and_read_back():
    model = ScriptedModel(*fetches(60), "Done")
    with Agent(model, tools=[fetch], max_iterations=99).stream("Audit") as stream:
        events = [event for event in stream if isinstance(event, Compacted)]
    changed = [
        after
        for before, after in pairwise(model.requests)
        if after.messages[:-2] != type(after.messages)(before.messages)
    ]
    assert len(changed) == len(events) == 3 and events == compactions(Context.from_json(stream.context.to_json()))
    assert all(result.limit is None for request in model.requests for result in results(request)[-10:])
    first = results(model.requests[-1])[0]
    assert "<page 0>" not in first.shown and all(word in first.shown for word in ("fetch", "8,000", first.call_id))
    assert read(stream.context, call_id=first.call_id).result == calls(stream.context)[0].result == fetch(0)


@pytest.mark.parametrize(("pages", "compaction"), [(20, None), (60, False)])
def test_a_short_job_is_sent_whole_and_any_job_if_compaction_is_off(pages, compaction):
    model = ScriptedModel(*fetches(pages), "Done")
    result = Agent(model, tools=[fetch], max_iterations=99, compaction=compaction).run("Audit")
    assert list(model.requests[-1].messages) == list(result.context.messages[:-1])


def test_old_images_make_room_for_the_newest_and_each_new_one_is_progress():
    model = ScriptedModel(*(ask("screenshot", size=2_000_000) for _ in range(12)), "Done")
    result = Agent(model, tools=[screenshot]).run("Watch")
    made = calls(result.context)
    assert [results(request)[-1].media for request in model.requests[1:]] == [each.media for each in made]
    assert max(sum(len(r.media) for r in results(request)) for request in model.requests) <= 7
    assert not any(result.remark for result in results(model.requests[-1])[-3:])
    assert read(result.context, call_id=made[0].id).media == made[0].media


def test_a_users_old_images_give_way_only_to_the_size_limit_and_can_be_seen_again():
    model, context = ScriptedModel(*["Nice"] * 9), None
    photos = [screenshot(2_000_000) for _ in range(9)]
    for number, photo in enumerate(photos):
        context = Agent(model, tools=[fetch]).run([f"Photo {number}", photo], context=context).context
    sent = [[p for m in request.messages for p in m.parts if isinstance(p, Media)] for request in model.requests]
    assert (sent[6], sent[8][-1], len(sent[8])) == (photos[:7], photos[8], 4)
    assert all(f"Photo {number}" in seen(model.requests[-1]) for number in range(9))
    assert '"earlier-1"' in read(context, call_id="earlier").result
    assert read(context, call_id="earlier-1").media == (photos[0],)


@pytest.mark.parametrize("compaction", [None, SlidingWindow(2), Summary(9000, ScriptedModel(*["Gist"] * 99))], ids=repr)
def test_a_skill_and_the_latest_plan_are_in_every_request(tmp_path, compaction):
    (tmp_path / "SKILL.md").write_text("---\nname: audit\ndescription: Audits\n---\n" + "Count twice. " * 200)
    plans = [
        ask("update_plan", steps=["Old step"]),
        ask("update_plan", steps=[{"text": "New step", "status": "in_progress"}]),
        ask("update_plan", steps=[{"status": "refused"}]),
    ]
    model = ScriptedModel(ask("load_skill", name="audit"), *plans, *fetches(40), "Done")
    tools = [fetch, skills(tmp_path), planning()]
    Agent(model, tools=tools, compaction=compaction, max_iterations=99).run("Audit")
    assert all(seen(request).count("Count twice.") == 200 for request in model.requests[1:])
    assert all(seen(request).count("[>] New step") == 1 for request in model.requests[3:])
    assert "<page 0>" not in seen(model.requests[-1])


class Redact(Hook):
    def after_render(self, run, request):
        def redacted(part):
            return Text(part.text.replace("4111", "####")) if isinstance(part, Text) else part

        return evolve(request, messages=[evolve(m, parts=map(redacted, m.parts)) for m in request.messages])


class RedactAround(Hook):
    async def wrap_model_call(self, run, request, call_next):
        return await call_next(Redact().after_render(run, request))


@pytest.mark.parametrize("redact", [Redact(), RedactAround()])
def test_the_model_looks_up_what_a_summary_covers_as_the_hooks_let_it_be_seen(redact):
    model = ScriptedModel("Noted", *fetches(6), "Done")
    agent = Agent(model, tools=[fetch], compaction=Summary(5000, ScriptedModel(*["Gist"] * 9)))
    context = agent.run("Audit", context=agent.run("I am allergic to peanuts. My card is 4111.").context).context
    assert "peanuts" not in seen(model.requests[-1]) and 'call_id="earlier"' in seen(model.requests[-1])
    found = read(context, hooks=[redact], call_id="earlier", search="Peanuts allergy").result
    assert "user: I am allergic to peanuts. My card is ####." in found
    assert read(context, call_id="earlier", search="shellfish").result == "Those words are not in it."


def test_the_tools_definitions_count_towards_the_window():
    many = [tool(fetch, name=f"fetch_{n}", description="Fetches. " * 100) for n in range(12)]
    context = Context([Message.user("word " * 800), Message.assistant("Yes")] * 3)
    for tools, purposes in ([fetch], ["reply"]), (many, ["summary", "reply"]):
        model = ScriptedModel("Gist", "Fine")
        Agent(Model(model, profile=Profile(context_window=6000)), tools=tools).run("Go", context=context)
        assert [request.purpose for request in model.requests] == purposes


@pytest.mark.parametrize("format", FORMATS)
def test_the_list_of_tools_stays_the_same(server, format):
    run(server, format, call("fetch", page=0, size=99_000), tools=[fetch])
    assert server.bodies[0]["tools"] == server.bodies[1]["tools"]


def test_one_huge_result_is_capped_and_read_in_pages(server):
    text, pages = "".join(f"{n:07}" for n in range(300_000)), []

    def read_on(request):
        page, _, footer = request.body["messages"][-1]["content"].rpartition("\n")
        pages.append(page)
        return call("read_result", call_id="big", start=int(re.search(r"start=(\d+)", footer)[1]))

    result = run(server, "openai-chat", call("dump", "big"), *[read_on] * 3, tools=[tool(lambda: text, name="dump")])
    assert len(server.requests[1].raw) < 20_000 and calls(result.context)[0].result == text
    assert text.startswith("".join(pages)) and len("".join(pages)) > 45_000


def test_results_that_overflow_together_are_shortened(server):
    def small_window(request):
        return error(400, code="context_length_exceeded") if len(request.raw) > 30_000 else "Fits"

    toolbox = Toolbox([tool(lambda: "x" * 15_000, name="dump")])
    assert (
        run(server, "openai", Reply(calls=[WireCall("dump")] * 3), small_window, small_window, tools=toolbox).text
        == "Fits"
    )
    assert "read_result" in json.dumps(server.bodies[-1]["tools"])


class Witness:
    """A model with a window, which checks each request that it takes. A whole summary lists the marks that it read."""

    def __init__(self, window, states_limit, faults):
        self.window, self.states_limit, self.faults = window, states_limit, list(faults)
        self.said, self.rounds, self.cleared = set(), [], set()

    def __call__(self, request):
        tokens = sum(message.size for message in request.messages) // 4
        if tokens > self.window:
            raise ContextOverflowError(f"m: {tokens} tokens > {self.window} maximum" if self.states_limit else "Full")
        marks = set(re.findall(r"<said \d+>", seen(request)))
        if request.purpose == "summary":
            return self.faults.pop() if self.faults and self.faults[-1] is not None else self.summary(marks)
        assert marks == self.said
        self.cleared |= {result.call_id for result in results(request) if result.limit is not None}
        return [ask("fetch", page=next(IDS), size=size) for size in self.rounds.pop()] if self.rounds else "Done"

    def summary(self, marks):
        del self.faults[-1:]
        return f"Gist: {' '.join(marks)}"


FAULTS = [None, "", ProviderError("Down"), Message("assistant", [Text("Gist: <sa")], finish_reason="length")]
ROUNDS = st.lists(st.lists(st.sampled_from([20, 3000, 15_000, 40_000]), min_size=1, max_size=4), max_size=6)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    window=st.sampled_from([4000, 12_000, 200_000]),
    is_known=st.booleans(),
    states_limit=st.booleans(),
    compaction=st.sampled_from([None, None, Summary(3000)]),
    faults=st.lists(st.sampled_from(FAULTS), max_size=4),
    turns=st.lists(st.tuples(st.sampled_from([10, 2500, 6000]), ROUNDS, st.booleans()), min_size=3, max_size=8),
)
def test_each_user_message_is_sent_or_in_a_whole_summary_and_each_cleared_result_reads_back(
    window, is_known, states_limit, compaction, faults, turns
):
    witness, context = Witness(window, states_limit, faults), Context()
    model = Model(ScriptedModel(*[witness] * 2000), profile=Profile(context_window=window if is_known else None))
    agent = Agent(model, tools=[fetch], compaction=compaction)
    for number, (size, rounds, reloads) in enumerate(turns):
        witness.said.add(mark := f"<said {number}>")
        witness.rounds = list(rounds)
        try:
            context = agent.run(f"{mark} {'word ' * (size // 5)}", context=context).context
        except ContextOverflowError as failure:
            assert "summary failed" in str(failure)
            context = failure.context
        context = Context.from_json(context.to_json()) if reloads else context
    cleared = {made.id: fetch(**made.arguments) for made in calls(context) if made.id in witness.cleared}
    assert read_whole(context, cleared) == cleared


def withheld(messages):
    def hide(part):
        return evolve(part, value="withheld") if isinstance(part, ToolResult) and part.name == "fetch" else part

    return [evolve(message, parts=map(hide, message.parts)) for message in messages]


class HidesInMessages(ToolHook):
    def prepare_messages(self, run, messages):
        return withheld(messages)


class HidesInRequest(Hook):
    def after_render(self, run, request):
        return evolve(request, messages=withheld(request.messages))


@pytest.mark.parametrize("hook", [HidesInMessages(), HidesInRequest()])
def test_a_result_that_a_hook_withholds_cannot_be_read_back(hook):
    context = Agent(ScriptedModel(ToolCall("a", "fetch", {"page": 1}), "Done"), tools=[fetch]).run("Go").context
    assert read(context, hooks=[hook], call_id="a").result == "withheld"


def test_joined_conversations_keep_each_call_with_its_own_result():
    def conversation(page):
        model = ScriptedModel(ToolCall("a", "fetch", {"page": page, "size": 0}), "Done")
        return Agent(model, tools=[fetch]).run("Go").context.messages

    joined, pages = Context([*conversation(1), *conversation(2)]), ["<page 1>", "<page 2>"]
    assert [made.result for made in calls(joined)] == pages
    for format in FORMATS:
        check_request(format, Agent(f"{format}:m", tools=[fetch]).preview("And?", context=joined))
    model = ScriptedModel("Done")
    assert Agent(model, tools=[fetch]).run("And?", context=joined).context.messages[:-2] == joined.messages
    assert [read(joined, call_id=sent.call_id).result for sent in results(model.requests[0])] == pages
