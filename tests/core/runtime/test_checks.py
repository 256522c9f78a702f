import asyncio
from dataclasses import dataclass

import pytest
from attrs import evolve

from agent_core import (
    Agent,
    ConfigurationError,
    Context,
    GuardrailError,
    Hook,
    Media,
    Message,
    ModelFinished,
    ModelRestarted,
    OutputError,
    Prompt,
    ProviderError,
    Reasoning,
    Retry,
    Text,
    TextDelta,
)
from agent_core.testing import ScriptedModel
from tests.support.replies import chunk
from tests.support.server import stream

CARD = "4111"


@dataclass
class Refund:
    amount: int


def shown(events):
    """What a reader has on the screen who discards the text since the last ModelFinished when told to."""
    kept, text = "", ""
    for event in events:
        if isinstance(event, TextDelta):
            text += event.text
        elif isinstance(event, ModelRestarted):
            text = ""
        elif isinstance(event, ModelFinished):
            kept, text = kept + text, ""
    return kept


class Saves(Hook):
    def __init__(self):
        self.saved = []

    def on_checkpoint(self, run):
        self.saved.append(run.context.to_json())


class Inputs(Hook):
    async def check_input(self, run, message):
        await asyncio.sleep(0)
        if "forbidden" in message.text:
            raise GuardrailError("Not here.")
        return message.text.replace(CARD, "####") + "."


def test_every_user_message_is_checked_once_before_it_is_stored_or_sent():
    model, saves = ScriptedModel("One", "Two"), Saves()
    events = Agent(model, instructions=Prompt("About {{ input }}"), hooks=[Inputs(), saves]).stream(f"A {CARD}")
    next(events)
    events.steer(f"B {CARD}")
    assert [m.text for m in list(events)[-1].result.context.messages] == ["A ####.", "One", "B ####.", "Two"]
    assert CARD not in str([(r.instructions, [m.text for m in r.messages]) for r in model.requests])
    assert not any(f" {CARD}" in saved for saved in saves.saved)


def test_a_refused_input_ends_the_run_and_is_not_kept():
    model = ScriptedModel("One", "Two")
    agent = Agent(model, hooks=[Inputs()])
    with pytest.raises(GuardrailError, match="Not here") as caught:
        agent.run("forbidden")
    assert (caught.value.context, model.requests) == (Context(), [])
    events = agent.stream("Hi")
    next(events)
    events.steer("forbidden")
    events.steer("Fine")
    with pytest.raises(GuardrailError) as caught:
        list(events)
    assert [m.text for m in caught.value.context.messages] == ["Hi.", "One", "Fine."]


def test_a_message_that_comes_too_late_for_the_model_is_checked_too():
    events = Agent(ScriptedModel("One two"), hooks=[Inputs()]).stream("Hi")
    while not isinstance(next(events), ModelFinished):
        pass
    events.steer(CARD)
    events.close()
    assert events.context.messages[-1].text == "####."


class Limit(Hook):
    def check_output(self, run, output):
        if output.amount > run.deps:
            raise Retry(f"The limit is {run.deps}.")


def test_a_check_sees_the_typed_output_and_can_ask_again():
    model = ScriptedModel({"amount": 500}, "What?", {"amount": 50})
    events = list(Agent(model, output=Refund, hooks=[Limit()]).stream("Hi", deps=100))
    assert (events[-1].result.output, shown(events)) == (Refund(50), '{"amount":50}')
    assert "The limit is 100" in model.requests[1].messages[-1].text


def test_checks_and_validation_share_the_retries():
    model = ScriptedModel("What?", {"amount": 500}, {"amount": 50})
    agent = Agent(model, output=Refund, output_retries=1, hooks=[Limit()])
    with pytest.raises(OutputError, match="The limit is 100") as caught:
        agent.run("Hi", deps=100)
    assert agent.run(context=caught.value.context, deps=100).output == Refund(50)


def test_output_that_is_asked_for_again_is_void_without_any_hook():
    assert shown(Agent(ScriptedModel("Four, I think", "4"), output=int).stream("Hi")) == "4"


def test_a_replaced_output_is_what_is_stored():
    class Cap(Hook):
        def check_output(self, run, output):
            output.amount = min(output.amount, 100)

    result = Agent(ScriptedModel({"amount": 500}), output=Refund, hooks=[Cap()]).run("Hi")
    assert result.output == Agent(ScriptedModel(), output=Refund).run(context=result.context).output == Refund(100)


class ByOutput(Hook):
    def check_output(self, run, output):
        return output.replace(CARD + " ", "#### ")


class ByReply(Hook):
    def after_model_call(self, run, reply):
        return evolve(reply, parts=[Text(reply.text.replace(CARD + " ", "#### "))])


class ByWrapping(Hook):
    async def wrap_model_call(self, run, request, call_next):
        return Message.assistant((await call_next(request)).text.replace(CARD + " ", "#### "))


def holding(hook):
    hook.holds_text = True
    return hook


@pytest.mark.parametrize("hook", [ByOutput, ByReply, ByWrapping])
def test_replaced_text_is_announced_or_held(hook):
    reply = [Reasoning(f"Say {CARD} now"), f"Card {CARD} works"]
    events = list(Agent(ScriptedModel(reply), hooks=[hook()]).stream("Hi"))
    assert shown(events) == events[-1].result.text == "Card #### works"
    saves = Saves()
    events = list(Agent(ScriptedModel(reply), hooks=[saves, holding(hook())]).stream("Hi"))
    assert shown(events) == "Card #### works"
    assert f"{CARD} " not in f"{events}{saves.saved}"
    assert not any(isinstance(e, ModelRestarted) for e in Agent(ScriptedModel("Fine"), hooks=[hook()]).stream("Hi"))


def test_held_text_that_is_cut_short_is_checked_too():
    reply = Message("assistant", [Text(f"Card {CARD} wo")], finish_reason="length")
    result = Agent(ScriptedModel(reply), hooks=[holding(ByOutput())]).run("Hi")
    assert (result.status, result.text) == ("incomplete", "Card #### wo")


def test_held_text_that_is_not_accepted_reaches_only_the_model():
    model, saves = ScriptedModel({"amount": "secret"}, {"amount": 777_000_777}, {"amount": 5}), Saves()
    events = list(Agent(model, output=Refund, hooks=[holding(Limit()), saves]).stream("Hi", deps=100))
    assert events[-1].result.output == Refund(5)
    assert not any(word in f"{events}{saves.saved}" for word in ("secret", "777000777"))
    assert [m.text for m in model.requests[2].messages[1::2]] == ['{"amount":"secret"}', '{"amount":777000777}']


def test_a_withheld_reply_is_no_answer_to_carry_on_from():
    agent = Agent(ScriptedModel({"amount": 500}, {"amount": 5}), output=Refund, hooks=[holding(Limit())])
    with pytest.raises(OutputError) as caught:
        agent.copy(output_retries=0).run("Hi", deps=100)
    assert agent.run(context=caught.value.context, deps=100).output == Refund(5)


def test_held_text_is_not_in_a_refusal_or_a_failure(server):
    class Refuse(Hook):
        holds_text = True

        def check_output(self, run, output):
            raise GuardrailError("No.")

    server.script(f"Card {CARD} works", stream(chunk(content=f"Card {CARD} ")))
    agent = Agent(server.model(max_retries=0), hooks=[Refuse()])
    for error in (GuardrailError, ProviderError):
        with pytest.raises(error) as caught:
            next(agent.stream("Hi"))
        assert CARD not in f"{vars(caught.value)}"


@pytest.mark.parametrize("answer", [True, False])
@pytest.mark.parametrize(
    ("method", "output", "reply"),
    [("check_input", str, "Hi"), ("check_output", str, "Hi"), ("check_output", Refund, {"amount": 1})],
)
def test_a_check_that_is_written_as_a_predicate_is_refused(method, output, reply, answer):
    hook = type("Allowed", (Hook,), {method: lambda self, run, value: answer})()
    with pytest.raises(ConfigurationError, match=f"Allowed.{method} returned {answer}.*Return None"):
        Agent(ScriptedModel(reply), output=output, hooks=[hook]).run("Hi")


@pytest.mark.parametrize(("output", "reply"), [(bool, "true"), (bool | Refund, {"amount": 1})])
def test_a_bool_replaces_an_output_that_may_be_one(output, reply):
    class Never(Hook):
        def check_output(self, run, output):
            return False

    assert Agent(ScriptedModel(reply), output=output, hooks=[Never()]).run("Hi").output is False


def cut(text):
    return Message("assistant", [Text(text)], finish_reason="length")


def test_a_check_holds_text_unless_it_opts_out():
    def streamed(hook):
        return str(list(Agent(ScriptedModel(f"Card {CARD} works"), hooks=[hook]).stream("Hi")))

    loose = ByOutput()
    loose.holds_text = False
    assert f"{CARD} " in streamed(loose) and f"{CARD} " not in streamed(ByOutput())


def test_there_is_no_output_until_the_answer_is_whole():
    agent = Agent(ScriptedModel(cut("Transfer 1"), cut("0"), "00 euros.", "Next"))
    first = agent.run("Go")
    assert (first.status, first.output, first.text) == ("incomplete", None, "Transfer 1")
    last = agent.run(context=Context.from_json(agent.run(context=first.context).context.to_json()))
    assert last.output == agent.run(context=last.context).output == "Transfer 1000 euros."
    assert agent.run("And?", context=last.context).output == "Next"


@pytest.mark.parametrize("pieces", [("Card 41", "11 works"), ("Card ", "4111 works")])
def test_a_check_sees_an_answer_whole_across_a_cut(pieces):
    agent = Agent(ScriptedModel(cut(pieces[0]), pieces[1]), hooks=[ByOutput()])
    last = agent.run(context=agent.run("Go").context)
    assert last.output == Agent(ScriptedModel()).run(context=last.context).output == "Card #### works"


def test_a_withheld_reply_is_no_start_of_an_answer():
    class Polite(Hook):
        def check_output(self, run, output):
            if "Rude" in output:
                raise Retry("Be polite.")

    agent = Agent(ScriptedModel("Rude", "Kind"), output_retries=0, hooks=[Polite()])
    with pytest.raises(OutputError) as caught:
        agent.run("Hi")
    assert agent.run(context=caught.value.context).output == "Kind"


IMAGE = Media.from_bytes(b"\x89PNG", "image/png")


def text_file(text):
    return Media.from_bytes(text.encode(), "text/plain", "notes.txt")


def stored_after(check, *input):
    hook = type("Check", (Hook,), {"check_input": lambda self, run, message: check(message)})()
    return Agent(ScriptedModel("Ok"), hooks=[hook]).run(list(input)).context.messages[0].parts


def without_cards(message):
    return message.text.replace(CARD, "####")


def part_by_part(message):
    return evolve(message, parts=[Text(without_cards(p)) if isinstance(p, Text) else p for p in message.parts])


@pytest.mark.parametrize("check", [without_cards, part_by_part])
def test_a_check_reads_text_files_and_keeps_what_it_does_not_change(check):
    clean = text_file("Nothing")
    assert stored_after(check, "Read", clean, IMAGE) == (Text("Read"), clean, IMAGE)
    assert stored_after(check, f"Read {CARD}", clean, IMAGE) == (Text("Read ####"), clean, IMAGE)
    parts = stored_after(check, "Read", text_file(f"Card {CARD}"), clean, IMAGE)
    assert "Card ####" in Message("user", parts).text and parts[-2:] == (clean, IMAGE)
    assert sum(isinstance(part, Media) for part in parts) == 2


def test_a_check_can_take_the_attachments_out():
    def text_only(message):
        return evolve(message, parts=[part for part in message.parts if not isinstance(part, Media)])

    assert stored_after(text_only, "Read", text_file("Secret"), IMAGE) == (Text("Read"),)


def test_instructions_quote_data_as_the_check_passed_it():
    class Redact(Hook):
        def check_input(self, run, message):
            return without_cards(message)

    agent = Agent(lambda request: request.instructions, instructions=Prompt("On {{ input.card }}"), hooks=[Redact()])
    assert agent.run({"card": CARD}).text == "On ####"


class Refuses(Hook):
    def check_output(self, run, output):
        if f"{CARD} " in str(output):
            raise GuardrailError("No cards.")


@pytest.mark.parametrize(("hook", "output"), [(ByOutput, str), (Refuses, str), (Refuses, Refund)])
@pytest.mark.parametrize(
    "replay", [None, {"type": "reasoning", "summary": [{"text": f"{CARD} it is"}], "encrypted_content": "x"}]
)
def test_a_secret_that_is_only_in_the_reasoning_is_neither_shown_nor_stored(hook, output, replay):
    model, saves = ScriptedModel([Reasoning(f"{CARD} it is", replay=replay), '{"amount": 5}']), Saves()
    events = list(Agent(model, output=output, hooks=[hook(), saves]).stream("Hi"))
    assert events[-1].result.status == "done"
    assert f"{CARD} " not in f"{events}{saves.saved}"
    assert ("encrypted_content" in saves.saved[-1]) == bool(replay)


def test_reasoning_that_the_checks_pass_is_kept():
    assert Agent(ScriptedModel([Reasoning("Easy"), "Yes"]), hooks=[ByOutput()]).run("Hi").message.reasoning == "Easy"


def test_the_model_gets_withheld_reasoning_back_while_its_work_goes_on():
    model = ScriptedModel(Message("assistant", [Reasoning(f"{CARD} it is"), Text("So ")], finish_reason="paused"), "no")
    result = Agent(model, hooks=[ByOutput()]).run("Hi")
    assert model.requests[1].messages[-1].reasoning == f"{CARD} it is"
    assert f"{CARD} " not in result.context.to_json()
