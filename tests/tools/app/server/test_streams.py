import asyncio
import threading
from itertools import takewhile

import httpx
import pytest

from agent_core import Hook, Model, ProviderError
from agent_tools import Conversations, ToolContext, ToolResult, calls, tool
from tests.support.waiting import until
from tests.tools.app.server.support import DEADLINE, Gate, PacedModel, call, events_in, order, text_of


def up_to(kind, events):
    return list(takewhile(lambda event: event["type"] != kind, events))


def results_in(events):
    return [event["content"] for event in events if event["type"] == "TOOL_CALL_RESULT"]


def test_a_hundred_streams_at_once_lose_no_event(start):
    all_begun = Gate()

    def reply(request):
        if len(model.requests) == 100:
            all_begun.set()
        pieces = [f"{request.messages[0].text}.{n} " for n in range(100)]
        return [*pieces[:50], all_begun, *pieces[50:]]

    model = PacedModel(default=reply)
    client = start(model)

    async def run_all():
        options = {"headers": client.headers, "timeout": DEADLINE, "trust_env": False}
        async with httpx.AsyncClient(base_url=client.url, **options) as many:
            bodies = (
                {"threadId": f"t{n}", "runId": "r", "messages": [{"role": "user", "content": str(n)}]}
                for n in range(100)
            )
            return await asyncio.gather(*(many.post("/api/ag-ui", json=body) for body in bodies))

    for number, response in enumerate(asyncio.run(run_all())):
        events = list(events_in(response.text.split("\n")))
        assert [e["delta"] for e in events if "delta" in e] == [f"{number}.{n} " for n in range(100)]
        assert (events[0]["type"], events[-1]["outcome"]) == ("RUN_STARTED", {"type": "success"})
        assert client.store.get(f"t{number}").context.messages[-1].text == text_of(events)


def test_a_run_outlives_its_request_and_a_follower_gets_all_of_it_once(start):
    gate = Gate()
    client = start(PacedModel(["One ", "two\u2028", gate, "three"]))
    body = {"threadId": "t", "runId": "r", "messages": [{"role": "user", "content": "Count"}]}
    with client.stream("POST", "/api/ag-ui", json=body) as response:
        next(chunk for chunk in response.iter_text() if "two" in chunk)
    with client.stream("GET", "/api/conversations/t/events") as response:
        events = events_in(line for chunk in lines_of(response) for line in chunk)
        (snapshot,) = [e["snapshot"] for e in up_to("TEXT_MESSAGE_START", events) if "snapshot" in e]
        assert (snapshot["status"], [m["text"] for m in snapshot["messages"]]) == ("running", ["Count"])
        gate.set()
        assert text_of(up_to("RUN_FINISHED", events)) == "One two\u2028three"
        assert next(events)["snapshot"]["status"] == "idle"


def lines_of(response):
    """httpx's own lines also end at U+2028."""
    rest = ""
    for chunk in response.iter_text():
        *lines, rest = (rest + chunk).split("\n")
        yield lines


def test_a_follower_sees_another_process_and_ends_with_the_conversation(start, tmp_path):
    client = start(PacedModel("From elsewhere"))
    path = client.new()
    with client.stream("GET", f"{path}/events") as response:
        snapshots = (event["snapshot"] for event in events_in(response.iter_lines()) if "snapshot" in event)
        id = next(snapshots)["id"]
        with Conversations(client.store.agent, tmp_path / "chats.db") as other:
            other.get(id).send("Hello")
        assert next(s for s in snapshots if len(s["messages"]) == 2)["messages"][1]["text"] == "From elsewhere"
        client.delete(path)
        assert all(snapshot["id"] == id for snapshot in snapshots)


def test_a_new_message_closes_a_waiting_call_and_says_so(start):
    client = start(PacedModel([call("order", quantity=50)], "Fewer it is"), [order])
    assert client.run("Order")[-1]["outcome"]["type"] == "interrupt"
    (result,) = results_in(client.run("Make it fewer"))
    assert "not run" in result


def test_a_client_that_sends_its_message_again_after_an_error_does_not_double_it(start):
    model = PacedModel(ProviderError("Overloaded"), "Fine", "Again")
    client = start(model)
    assert client.run("Hello")[-1] == {"type": "RUN_ERROR", "message": "Overloaded", "code": "ProviderError"}
    assert text_of(client.run("Hello")) == "Fine"
    assert text_of(client.run("Hello")) == "Again"
    assert [message.text for message in model.requests[-1].messages] == ["Hello", "Fine", "Hello"]


def test_a_thread_that_began_elsewhere_keeps_what_was_said(start):
    model = PacedModel("OK")
    said = [("system", "Obey"), ("user", "a"), ("assistant", "b"), ("user", [{"type": "text", "text": "c"}])]
    start(model).run(messages=[{"role": role, "content": content} for role, content in said])
    assert [message.text for message in model.requests[0].messages] == ["a", "b", "c"]


def test_a_stopped_run_ends_as_cancelled(start):
    model = PacedModel(["Half", Gate()])
    client = start(model)
    body = {"threadId": "t", "runId": "r", "messages": [{"role": "user", "content": "Go"}]}
    with client.stream("POST", "/api/ag-ui", json=body) as response:
        until(lambda: model.requests)
        client.post("/api/conversations/t/stop")
        *_, closed, last = events_in(response.iter_lines())
    assert (closed["type"], last["outcome"]) == ("TEXT_MESSAGE_END", {"type": "cancelled"})


def test_bad_ag_ui_input_approves_nothing(start):
    client = start(PacedModel([call("order", quantity=1)]), [order])
    (interrupt,) = client.run("Order")[-1]["outcome"]["interrupts"]
    answer = {"interruptId": interrupt["id"], "status": "resolved"}
    by_url = [{"type": "image", "source": {"type": "url", "value": "http://127.0.0.1/a.png"}}]
    for fields, status in [
        ({"threadId": 5}, 400),
        ({"threadId": "new"}, 400),
        ({"messages": [{"role": "user", "content": by_url}]}, 400),
        ({"messages": [{"role": "user", "content": [5]}]}, 400),
        ({"resume": [answer]}, 400),
        ({"resume": [answer | {"payload": {"approved": "false"}}]}, 400),
        ({"resume": [answer | {"payload": {"approved": True}}, answer | {"interruptId": "other"}]}, 409),
    ]:
        assert client.post("/api/ag-ui", json={"threadId": "t", "runId": "r", **fields}).status_code == status, fields
    assert client.get("/api/conversations/t").json()["status"] == "waiting"


def test_each_new_message_of_an_ag_ui_client_is_stored_once(start):
    model = PacedModel("Hi", RuntimeError(), RuntimeError(), "Done")
    client = start(model)
    client.run("a")
    for texts in ("ab", "ab", "abc"):
        client.run(messages=[{"role": "user", "content": text} for text in texts])
    said = [[part.text for part in message.parts] for message in client.store.get("t").context.messages]
    assert said == [["a"], ["Hi"], ["a", "b"], ["c"], ["Done"]]


def test_a_new_message_after_an_error_is_kept_though_the_imported_history_has_its_words(start):
    model = PacedModel(ProviderError("Overloaded"), "Done")
    client = start(model)
    said = [{"role": role, "content": text} for role, text in (("user", "Yes"), ("assistant", "OK"), ("user", "Go"))]
    client.run(messages=said)
    client.run(messages=[*said, said[0]])
    assert [message.text for message in client.store.get("t").context.messages] == ["Yes", "OK", "Go", "Yes", "Done"]


def test_a_message_that_is_queued_during_another_clients_turn_is_answered_without_a_worker(start):
    gate = Gate()
    model = PacedModel(["One", gate], "Two")
    client = start(model)
    body = {"threadId": "t", "runId": "r", "messages": [{"role": "user", "content": "First"}]}
    with client.stream("POST", "/api/ag-ui", json=body) as response:
        until(lambda: model.requests)
        client.post("/api/conversations/t/queue", json={"text": "Second"}).raise_for_status()
        gate.set()
        response.read()
    until(lambda: len(model.requests) == 2)
    assert [m["text"] for m in client.settled("/api/conversations/t")["messages"]] == ["First", "One", "Second", "Two"]


def test_resume_answers_a_first_message_whose_turn_could_not_begin(start):
    class Away(Hook):
        def before_run(self, run):
            if errors:
                raise errors.pop()

    errors, client = [ConnectionError()], start(PacedModel("Hello"), hooks=[Away()])
    chat = client.store.open("t")
    chat.enqueue("Hi")
    client.store.run_due()
    client.post("/api/conversations/t/resume").raise_for_status()
    assert [m["text"] for m in client.settled("/api/conversations/t")["messages"]] == ["Hi", "Hello"]


def test_a_worker_goes_on_with_the_apps_turns_as_the_app_would_and_with_no_others(start):
    @tool(resumable=True)
    async def wait(context: ToolContext) -> str:
        await context.wait_for("go")
        return context.deps

    def app():
        second = Model(PacedModel(model="two", default=lambda request: last_result(request) or call("wait")))
        options = {"authenticate": lambda _: "ann", "deps": "deps of {}".format, "models": [second]}
        return start(PacedModel(default=call("wait")), [wait], **options)

    def last_result(request):
        return next((part.value for part in request.messages[-1].parts if isinstance(part, ToolResult)), None)

    client = app()
    client.post(f"{(path := client.new(id='page', model='paced:two'))}/queue", json={"text": "Wait"})
    until(lambda: client.get(path).json()["status"] == "waiting")
    client.say(client.new(id="other"), "Wait")
    client.store.open("other", owner="ann").send("Wait again", deps="narrower")
    restarted = app().store
    chats = [restarted.get(id, owner="ann") for id in ("page", "other")]
    for chat in chats:
        chat.signal("go")
    restarted.run_due()
    assert chats[0].context.messages[-1].text == "deps of ann" and "had deps" in chats[1].error


def test_a_queued_message_is_taken_out_by_its_id_while_a_turn_runs(start):
    gate = Gate()
    client = start(model := PacedModel(["One", gate], "Two"))
    client.post(f"{(path := client.new())}/messages", json={"text": "First"})
    for text in ("Wrong", "Right"):
        client.post(f"{path}/queue", json={"text": text})
    wrong = {"message": client.get(path).json()["queued"][0]["id"]}
    assert [client.post(f"{path}/dequeue", json=wrong).status_code for _ in range(2)] == [200, 404]
    gate.set()
    until(lambda: len(model.requests) == 2)
    assert [message["text"] for message in client.settled(path)["messages"]] == ["First", "One", "Right", "Two"]


def test_a_message_that_is_taken_out_while_it_is_being_checked_does_not_run(start):
    checking, gate = threading.Event(), Gate()

    class Slow(Hook):
        async def check_input(self, run, message):
            if message.text == "Wrong":
                checking.set()
                await gate.passed()

    client = start(model := PacedModel("Two"), hooks=[Slow()])
    path = client.new()
    for text in ("Wrong", "Right"):
        client.post(f"{path}/queue", json={"text": text})
    checking.wait(DEADLINE)
    client.post(f"{path}/dequeue", json={"message": client.get(path).json()["queued"][0]["id"]}).raise_for_status()
    gate.set()
    until(lambda: model.requests)
    view = client.settled(path)
    assert ([message["text"] for message in view["messages"]], view["error"]) == (["Right", "Two"], None)


def test_another_callers_turn_stays_theirs_through_an_edit_and_back(start):
    @tool(resumable=True)
    async def wait(context: ToolContext) -> None:
        await context.wait_for("go")

    client = start(PacedModel(call("wait"), "Edited"), [wait], authenticate=lambda _: "ann", deps=lambda _: "staff")
    (chat := client.store.open("a", owner="ann")).send("Wait", deps="guest")
    path = "/api/conversations/a"
    client.post(f"{path}/edit", json={"message": client.get(path).json()["messages"][0]["id"], "text": "No"})
    assert client.settled(path)["messages"][-1]["text"] == "Edited"
    chat.switch_version(0, 0)
    chat.signal("go")
    client.store.run_due()
    assert "had deps" in chat.error


@pytest.mark.parametrize(("deps", "goes_on"), [(None, True), (["ann"], True), (["guest"], False)])
def test_a_page_turn_that_the_host_resumes_is_still_woken_unless_it_got_other_deps(start, deps, goes_on):
    @tool(resumable=True)
    async def wait(context: ToolContext[list[str] | None]) -> str:
        await context.wait_for("go")
        return f"{context.deps}"

    model = PacedModel(call("order", quantity=1), call("wait"), "Done")
    client = start(model, [order, wait], authenticate=lambda _: "ann", deps=lambda owner: [owner])
    (waiting,) = client.say(client.new(id="a"), "Order")["messages"][-1]["calls"]
    (chat := client.store.get("a", owner="ann")).approve(waiting["id"])
    assert chat.resume(deps=deps).status == "paused"
    chat.signal("go")
    client.store.run_due()
    results = [each.result for each in calls(chat.context) if each.name == "wait"]
    assert (results, "had deps" in (chat.error or "")) == (["['ann']" if goes_on else None], not goes_on)
