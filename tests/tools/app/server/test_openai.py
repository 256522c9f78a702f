"""OpenAI's own client against the chat app."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from attrs import frozen

from agent_core import Agent, Model, ProviderError
from agent_tools import Conversations, Finish, calls, chat_app, tool
from tests.support.waiting import until
from tests.tools.app.server.support import PNG, TOKEN, Client, Gate, PacedModel, call, listening
from tests.tools.conversations.support import texts

OVERLOADED = ProviderError("Overloaded", retryable=True)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def api(app, key=TOKEN, **options):
    return openai.OpenAI(base_url=f"{app.url}/v1", api_key=key, http_client=HTTP, **options)


HTTP = openai.DefaultHttpxClient(trust_env=False, verify=False)


def create(client, *said, model="paced:one", **options):
    """Text is the user's and the assistant's by turns."""
    roles = ("user", "assistant")
    messages = [m if isinstance(m, dict) else {"role": roles[n % 2], "content": m} for n, m in enumerate(said)]
    return client.chat.completions.create(model=model, messages=messages, **options)


def ask(app, *said, stream=False, **options):
    answer = create(api(app), *said, stream=stream, **options)
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in answer)
    return answer.choices[0].message.content


def chats(app, owner=""):
    return [app.store.get(info.id, owner=owner) for info in reversed(app.store.list(owner=owner).items)]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int):
        paid.append(amount)
        return "receipt 77"

    return pay


@both_ways
def test_tools_run_on_the_server_and_their_results_stay_with_the_conversation(start, pay, paid, stream):
    model = PacedModel(["One ", "moment.", call("pay", amount=5)], "Paid.", "It is 77.")
    app = start(model, [pay])
    theirs = [{"type": "function", "function": {"name": "theirs"}}]
    assert ask(app, "Pay", stream=stream, tools=theirs) == "One moment.\n\nPaid."
    assert ask(app, "Pay", "One moment.\nPaid.\n", "Receipt?", stream=stream) == "It is 77."
    assert (paid, model.offered(0), len(chats(app))) == ([5], ["pay"], 1)
    assert "receipt 77" in str(model.requests[-1].messages)


def test_a_stream_is_live_and_ends_with_its_usage(start):
    gate = Gate()
    app = start(PacedModel(["So far", gate, ", so good."]))
    chunks = create(api(app), "Go", stream=True, stream_options={"include_usage": True})
    assert [next(chunks).choices[0].delta.content for _ in range(2)] == ["", "So far"]
    gate.set()
    *_, end, usage = chunks
    assert (end.choices[0].finish_reason, usage.choices, usage.usage.total_tokens) == ("stop", [], 120)


def test_models_are_listed_and_chosen(start):
    app = start(PacedModel(), models=[Model(PacedModel("Two here", model="two"))])
    assert [model.id for model in api(app).models.list()] == ["paced:one", "paced:two"]
    assert api(app).models.retrieve("paced:two").id == "paced:two"
    assert ask(app, "Hi", model="paced:two") == "Two here"
    with pytest.raises(openai.NotFoundError, match="paced:one, paced:two"):
        ask(app, "Hi", model="gpt")


def test_system_messages_settings_and_files_reach_the_model(start):
    model = PacedModel("Red.")
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(PNG).decode()}"}}
    file = {"type": "file", "file": {"filename": "a.txt", "file_data": base64.b64encode(b"notes").decode()}}
    question = {"role": "user", "content": [{"type": "text", "text": "Colour?"}, image, file]}
    app = start(model)
    ask(app, {"role": "system", "content": "Be brief."}, question, temperature=0, stop="END", max_completion_tokens=9)
    (request,) = model.requests
    assert request.instructions.endswith("Be brief.")
    assert dict(request.settings) == {"temperature": 0, "stop": ["END"], "max_tokens": 9}
    assert [part.media_type for part in chats(app)[0].context.messages[0].parts[1:]] == ["image/png", "text/plain"]


def test_an_edit_or_another_answer_goes_on_from_its_own_point(start, pay, paid):
    model = PacedModel(call("pay", amount=5), "Paid.", "B1", "B2", "C", "D", "E")
    app = start(model, [pay])
    for history in [[], ["b"], ["b"], ["c"], ["b", "B1", "d"], ["b", "Reworded", "e"]]:
        ask(app, *(["Pay", "Paid.", *history] if history else ["Pay"]))
        assert "receipt 77" in str(model.requests[-1].messages)
    endings = {" ".join(texts(chat.context)[2:]) for chat in chats(app)}
    assert (paid, endings) == ([5], {"b B1 d D", "b B2", "c C", "b Reworded e E"})


def test_equal_requests_at_once_each_get_an_answer(start):
    gate = Gate()
    model = PacedModel(*([gate, str(number)] for number in range(3)))
    app = start(model)
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda _: ask(app, "Pick a number"), range(3))
        until(lambda: len(model.requests) == 3)
        gate.set()
        assert sorted(answers) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("attempts", "streamed"),
    [
        ([["The answer ", "is", OVERLOADED], ["The", OVERLOADED], ["The ans", "wer is 42."]], "The answer is 42."),
        ([["It is forty", OVERLOADED], "It is four."], r"It is forty\s+\[.*written again.*\]\s+four."),
        ([["Yes. And", OVERLOADED], "Yes."], r"Yes. And\s+\[.*taken back.\]"),
        (
            [["```py\na\nb = 1", OVERLOADED], "```py\na\nb = 2\n```"],
            r"```py\na\nb = 1\n```\s+\[.*\]\s+```py\nb = 2\n```",
        ),
        ([["```py\na", OVERLOADED], "```sh\nb\n```"], r"```py\na\n```\s+\[.*\]\s+```sh\nb\n```"),
        ([["```\na\n```\nSo", OVERLOADED], "```\na\n```\nThus"], r"```\na\n```\nSo\s+\[.*\]\s+Thus"),
        ([["Yes.\n~~~\na", OVERLOADED], "Yes."], r"Yes.\n~~~\na\n~~~\s+\[.*taken back.\]"),
    ],
)
def test_a_model_that_starts_again_repeats_no_text(start, attempts, streamed):
    app = start(Model(PacedModel(*attempts, *attempts), retry_delay=0))
    assert re.fullmatch(streamed, ask(app, "Go", stream=True))
    assert ask(app, "Go") == "".join(attempts[-1])


def decide_on_the_page(app, notice):
    path = "/api/conversations/" + re.search(rf"{app.url}/#c=(\S+)", notice)[1]
    waiting = app.get(path).json()["messages"][-1]["calls"][0]
    app.post(f"{path}/decisions", json={"call_id": waiting["id"], "action": "approve"}).raise_for_status()


def decide_in_a_program(app, notice):
    (chat,) = chats(app)
    chat.approve(calls(chat.context)[0].id)


@both_ways
@pytest.mark.parametrize("decide", [decide_on_the_page, decide_in_a_program])
@pytest.mark.parametrize("then", ["writes", "shortens", "repeats", "continues"])
def test_an_approval_is_said_in_words_and_the_next_request_carries_on(start, pay, paid, stream, decide, then):
    app = start(PacedModel(call("pay", amount=5), "Paid.", "Welcome."), [tool(pay, needs_approval=True)])
    notice = ask(app, "Pay", stream=stream)
    assert "`pay`" in notice and "approval" in notice and TOKEN not in notice
    assert (ask(app, "Pay", stream=stream), paid) == (notice, [])
    decide(app, notice)
    history, answer = {
        "writes": (["Pay", notice, "Thanks"], "Welcome."),
        "shortens": (["P…", notice, "Thanks"], "Welcome."),
        "repeats": (["Pay"], "Paid."),
        "continues": (["Pay", notice], "Paid."),
    }[then]
    assert (ask(app, *history, stream=stream), paid, len(chats(app))) == (answer, [5], 1)
    assert ask(app, *history, stream=stream, extra_headers={"x-stainless-retry-count": "1"}) == answer


def test_a_yes_in_the_client_approves_nothing_as_the_notice_says(start, pay, paid):
    app = start(PacedModel(call("pay", amount=5), "Not paid."), [tool(pay, needs_approval=True)])
    notice = ask(app, "Pay")
    assert "Writing here first cancels it" in notice
    assert (ask(app, "Pay", notice, "Yes"), paid) == ("Not paid.", [])


def test_the_clients_retry_after_a_timeout_collects_the_same_turn(start, pay, paid):
    gate = Gate()
    app = start(PacedModel(call("pay", amount=5), [gate, "Paid."]), [pay])
    with pytest.raises(openai.APITimeoutError):
        create(api(app, timeout=0.5, max_retries=1), "Pay")
    gate.set()
    assert ask(app, "Pay", extra_headers={"x-stainless-retry-count": "2"}) == "Paid."
    assert (paid, len(chats(app))) == ([5], 1)


@both_ways
@pytest.mark.parametrize("header", ["x-stainless-retry-count", "idempotency-key"])
def test_a_retry_of_an_answer_that_was_lost_asks_no_model(start, pay, paid, stream, header):
    model = PacedModel(call("pay", amount=5), "Paid.")
    app = start(model, [pay])
    assert [ask(app, "Pay", stream=stream, extra_headers={header: "1"}) for _ in range(2)] == ["Paid."] * 2
    assert (paid, len(model.requests)) == ([5], 2)


@both_ways
@pytest.mark.parametrize("error", [ProviderError("No luck."), RuntimeError("hunter2")])
def test_a_failed_turn_is_an_error_and_goes_on_when_asked_again(start, pay, paid, stream, error):
    app = start(PacedModel(call("pay", amount=5), ["Pa", error], "Paid."), [pay])
    with pytest.raises(openai.APIError, match="No luck|RuntimeError") as raised:
        ask(app, "Pay", stream=stream)
    assert raised.value.type == "server_error" and "hunter2" not in str(raised.value)
    assert (ask(app, "Pay", stream=stream), paid, len(chats(app))) == ("Paid.", [5], 1)


def test_closing_a_stream_stops_the_turn_and_the_next_message_follows_it(start, pay):
    app = start(PacedModel(call("pay", amount=5), ["So far", Gate()], "Yes."), [pay])
    with create(api(app), "Pay", stream=True) as chunks:
        next(chunk for chunk in chunks if chunk.choices[0].delta.content)
    (chat,) = chats(app)
    until(lambda: not chat.is_running())
    assert ask(app, "Pay", "So", "Did you?") == "Yes."
    assert texts(chat.context)[-3:] == ["So far", "Did you?", "Yes."]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("no-tools", "A title for: Pay"),
        ("paced:one", "### Task:\nA title.\n<chat_history>\nUSER: Pay\n</chat_history>"),
    ],
)
def test_a_request_for_a_title_gets_no_tools_and_is_only_counted(start, pay, name, text):
    model = PacedModel("Payment")
    app = start(model, [pay])
    assert (ask(app, text, model=name), model.offered(), chats(app)) == ("Payment", [], [])
    assert app.store.usage().deleted[0].input_tokens == 100


@both_ways
def test_a_tools_final_result_is_the_reply(start, pay, stream):
    app = start(PacedModel(call("pay", amount=5)), [tool(lambda amount: Finish(pay(amount)), name="pay")])
    for _ in range(2):
        assert ask(app, "Pay", stream=stream, extra_headers={"idempotency-key": "a"}) == "receipt 77"


@frozen
class Sum:
    total: int


@both_ways
def test_typed_output_comes_as_the_json_that_was_accepted(tmp_path, stream):
    store = Conversations(
        Agent(PacedModel('{"total": "x"}', '```json\n{"total": 3}\n```'), output=Sum), tmp_path / "db"
    )
    with listening(chat_app(store, token=TOKEN), store) as url, Client(url) as app:
        for _ in range(2):
            answer = ask(app, "Add", stream=stream, extra_headers={"idempotency-key": "a"})
            assert answer.replace(" ", "") == '{"total":3}'


def test_owners_with_the_same_history_share_nothing(start, pay):
    model = PacedModel(call("pay", amount=5), "Paid.", "I cannot tell.")
    app = start(model, [pay], authenticate=lambda request: request.headers["authorization"].removeprefix("Bearer "))
    create(api(app, "ann"), "Pay")
    create(api(app, "bob"), "Pay", "Paid.", "Receipt?")
    assert "receipt 77" not in str(model.requests[-1].messages)
    assert len(chats(app, "ann")) == len(chats(app, "bob")) == 1


@pytest.mark.parametrize("options", [{}, {"authenticate": lambda request: None}])
def test_a_wrong_key_is_refused_in_openais_shape(start, options):
    with pytest.raises(openai.AuthenticationError) as raised:
        api(start(PacedModel(), **options), "wrong").models.list()
    assert "key or token that was sent" in raised.value.body["message"]


@pytest.mark.parametrize(
    ("said", "options", "words"),
    [
        ([], {}, "must end"),
        ([" "], {}, "empty"),
        (["Hi", "Not ours"], {}, "last message"),
        (["Hi"], {"n": 2}, "n"),
        (["Hi"], {"tool_choice": "required"}, "tool_choice"),
        (["Hi"], {"response_format": {"type": "json_object"}}, "output type"),
        ([[{"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}}]], {}, "data URL"),
        ([[{"type": "input_audio"}]], {}, "input_audio"),
    ],
)
def test_what_cannot_be_done_is_refused_and_stores_nothing(start, said, options, words):
    app = start(PacedModel())
    with pytest.raises(openai.BadRequestError) as raised:
        ask(app, *said, stream=True, **options)
    assert words in raised.value.body["message"]
    assert chats(app) == []


def test_a_client_cannot_raise_a_token_limit_that_is_set_on_the_model(start):
    model = PacedModel("Short.")
    ask(start(Model(model, settings={"max_tokens": 50})), "Hi", max_tokens=9000)
    assert model.requests[0].settings["max_tokens"] == 50
