from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated

import pydantic
import pytest

from agent_core import Agent, Context, Media, Prompt, PromptError
from agent_core.testing import ScriptedModel


@dataclass
class Firm:
    firm: str
    staff: int = 3


def test_braces_do_not_break_prompt_rendering():
    model = ScriptedModel("{{ 1 + 1 }}", "Fine")
    agent = Agent(model, instructions=Prompt('Answer like {"ok": true}. {{ note }}'))
    first = agent.run("{% raw {{", variables={"note": "{city} {{ 2*3 }}"})
    agent.run("{{ note }}", context=first.context)
    assert model.requests[1].instructions == 'Answer like {"ok": true}. {city} {{ 2*3 }}'
    assert [m.text for m in model.requests[1].messages] == ["{% raw {{", "{{ 1 + 1 }}", "{{ note }}"]
    with pytest.raises(PromptError, match="'note' is undefined"):
        agent.run("Hi")


def test_a_saved_conversation_keeps_its_instructions_until_they_change():
    model = ScriptedModel("a", "b", "c")
    agent = Agent(model, instructions=Prompt("Help {{ firm }}."))
    context = Context.from_json(agent.run("Hi", variables={"firm": "Acme", "unused": "secret"}).context.to_json())
    agent.run("More", context=context)
    agent.run("More", context=context, variables=Firm("Bolt"))
    assert [request.instructions for request in model.requests] == ["Help Acme.", "Help Acme.", "Help Bolt."]
    assert "secret" not in context.to_json()
    with pytest.raises(PromptError, match="firm"):
        agent.copy(instructions=Prompt("Serve {{ firm }}.")).run("More", context=context)


def test_syntax_is_checked_when_defined():
    with pytest.raises(PromptError, match="line 2"):
        Prompt("Fine\n{% if %}")


@pytest.mark.parametrize("source", ["{{ x.__class__.__mro__ }}", "{{ x.append(1) }}", "{% include 'file' %}"])
def test_templates_are_sandboxed(source):
    with pytest.raises(PromptError):
        Prompt(source).render({"x": []})


def test_typed_variables_and_input():
    prompt = Prompt("{{ firm }} has {{ staff }}.", variables=Firm)
    assert prompt.render({"firm": "Acme", "other": 1}) == "Acme has 3."
    with pytest.raises(PromptError, match="staff: 'many' is not of type 'integer'"):
        prompt.render({"firm": "Acme", "staff": "many"})
    model = ScriptedModel("OK", "OK")
    agent = Agent(model, prompt=Prompt("About {{ input.firm }}", input=Firm))
    agent.run({"firm": "Acme"})
    agent.run([Firm("Bolt"), Media.from_bytes(b"x", "image/png")])
    assert [(r.messages[0].text, len(r.messages[0].parts)) for r in model.requests] == [
        ("About Acme", 1),
        ("About Bolt", 2),
    ]
    with pytest.raises(PromptError, match="'firm' is a required property"):
        agent.run({})


def test_output_format_stands_once_where_the_template_puts_it():
    model = ScriptedModel(Firm("Acme"))
    Agent(model, instructions=Prompt("[{{ output_format }}]"), output=Firm).run("Hi")
    instructions = model.requests[0].instructions
    assert instructions.endswith("}]") and instructions.count('"staff"') == 1


def test_a_template_saved_on_windows(tmp_path):
    (tmp_path / "p.j2").write_bytes(b"\xef\xbb\xbf{% if a %}\r\nOne\r\n{% endif %}\r\nTwo")
    assert Prompt.from_path(tmp_path / "p.j2").render({"a": True}) == "One\nTwo"


def test_a_pydantic_dataclass_as_input_is_not_validated_again():
    @pydantic.dataclasses.dataclass
    class Parcel:
        grams: int

        @pydantic.field_validator("grams")
        @classmethod
        def from_kilograms(cls, value):
            return value * 1000

    model = ScriptedModel("Noted.")
    Agent(model, prompt=Prompt("{{ input.grams }} g", input=Parcel)).run(Parcel(2))
    assert model.requests[0].messages[-1].text == "2000 g"


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ order.items }} {{ order.values.keys }}", "['tea'] 2"),
        ("{% for item in order.items %}{{ item }}{% endfor %}", "tea"),
        ("{% for name, _ in order.items() %}{{ name }} {% endfor %}", "items values "),
        ("{{ basket.items }}", "3"),
    ],
)
def test_a_field_named_like_a_method_of_dict_is_the_field_unless_it_is_called(source, text):
    order = {"items": ["tea"], "values": {"keys": 2}}
    assert Prompt(source).render({"order": order, "basket": SimpleNamespace(items=3)}) == text


class Audience(pydantic.BaseModel):
    target_language: str = pydantic.Field("English", alias="targetLanguage")


def echoing(prompt):
    return Agent(lambda request: request.messages[-1].text, prompt=prompt)


@pytest.mark.parametrize(
    "variables", [Audience(targetLanguage="French"), {"target_language": "French"}, {"targetLanguage": "French"}]
)
def test_a_variable_with_an_alias_is_given_under_either_name_and_is_kept(variables):
    agent = echoing(Prompt("{{ input }} in {{ target_language }}", variables=Audience))
    first = agent.run("Hi", variables=variables)
    assert (first.text, agent.run("Again", context=first.context).text) == ("Hi in French", "Again in French")


class PydanticPrice(pydantic.BaseModel):
    cents: Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)]


@dataclass
class PlainPrice:
    cents: int

    def __post_init__(self):
        self.cents *= 100


@pytest.mark.parametrize("cls", [PydanticPrice, PlainPrice])
def test_an_object_is_not_converted_a_second_time(cls):
    agent = echoing(Prompt("{{ cents }} {{ input.cents }}", variables=cls, input=cls))
    first = agent.run(cls(cents=7), variables=cls(cents=5))
    second = agent.run(cls(cents=8), context=Context.from_json(first.context.to_json()))
    third = agent.run(cls(cents=9), context=second.context, variables={"cents": 500})
    assert (first.text, second.text, third.text) == ("500 700", "500 800", "50000 900")


def test_tojson_takes_all_that_a_variable_may_be():
    prompt = Prompt("{{ firms | tojson }}")
    assert prompt.render({"firms": [Firm("Acme"), Decimal("1.5")]}) == '[{"firm": "Acme", "staff": 3}, "1.5"]'
    with pytest.raises(PromptError, match="'firms' is undefined"):
        prompt.render()


def test_what_a_template_cannot_do_is_said():
    with pytest.raises(PromptError, match="Line 2 of the prompt loads another"):
        Prompt("Hi\n{% include 'more.j2' %}")
    scan = Media.from_bytes(b"x", "image/png")
    with pytest.raises(PromptError, match="Only a user's message"):
        Prompt("Read {{ scan }}").render({"scan": scan})
    assert echoing(Prompt("Read this.{{ input }}")).run(scan).text == "Read this."


def test_a_name_that_is_another_fields_alias_stays_that_alias():
    class Account(pydantic.BaseModel):
        name: str = pydantic.Field(alias="displayName")
        login: str = pydantic.Field(alias="name")

    assert Prompt("{{ name }} {{ login }}", variables=Account).render({"displayName": "Ann", "name": "al"}) == "Ann al"


def test_an_input_that_no_template_uses_follows_the_prompt():
    model, image = ScriptedModel(*["Fine"] * 5), Media.from_bytes(b"picture", "image/png")
    agent = Agent(model, prompt=Prompt("Write about {{ topic }}."))
    for given in (None, "", "Shorter.", [{"words": 5}, image]):
        agent.run(given, variables={"topic": "tides"})
    agent.copy(instructions=Prompt("Obey: {{ input }}")).run("Shorter.", variables={"topic": "tides"})
    sent = [request.messages[0] for request in model.requests]
    added = [message.text.removeprefix("Write about tides.").strip() for message in sent]
    assert added == ["", "", "Shorter.", '{"words":5}', ""]
    assert sent[3].parts[-1] == image


def test_media_inside_a_value_is_attached_and_not_sent_as_text():
    model, image = ScriptedModel("Fine"), Media.from_bytes(b"picture", "image/png", "front.png")
    Agent(model).run({"claim": 7, "photos": [image]})
    [message] = model.requests[0].messages
    assert (message.text, message.parts[1:]) == ('{"claim":7,"photos":["[attachment 1: front.png]"]}', (image,))


class Claim(pydantic.BaseModel):
    number: int
    photo: Media


@pytest.mark.parametrize("source", ["{{ input.photo }}", "{{ input | tojson }}", "{{ input.number }}"])
@pytest.mark.parametrize("declared", [None, Claim])
def test_a_template_attaches_the_media_that_it_writes(source, declared):
    model, claim = ScriptedModel("Fine"), Claim(number=7, photo=Media.from_bytes(b"picture", "image/png"))
    Agent(model, prompt=Prompt(source, input=declared)).run(claim)
    [message] = model.requests[0].messages
    assert message.parts[1:] == (() if "number" in source else (claim.photo,))
    assert claim.photo.data not in message.text


def test_media_that_has_become_data_is_attached_unless_it_is_only_an_address():
    inline, linked = Media.from_bytes(b"picture", "image/png"), Media.from_url("https://example.com/a.png")
    claims = [Claim(number=7, photo=photo).model_dump(mode="json") for photo in (inline, linked)]
    assert Claim(**claims[0]).photo == inline
    Agent(model := ScriptedModel("Fine")).run(claims)
    [message] = model.requests[0].messages
    assert message.parts[1:] == (inline,) and linked.url in message.text


def test_a_template_does_not_write_media_as_text():
    claim = Claim(number=7, photo=Media.from_url("https://example.com/a.png"))
    with pytest.raises(PromptError, match="write its own field"):
        echoing(Prompt("{{ input }}")).run(claim)
    Agent(model := ScriptedModel("Fine")).run(claim)
    assert model.requests[0].messages[0].parts[1:] == (claim.photo,)
    assert pydantic.TypeAdapter(Media | dict).validate_python({"media_type": "video"}) == {"media_type": "video"}


@dataclass
class Debt:
    name: str
    owed: Decimal
    fee: Decimal = Decimal(0)


def later(agent, result, **options):
    return agent.run("Again", context=Context.from_json(result.context.to_json()), **options).text


def test_kept_amounts_and_dates_come_back_as_they_were():
    agent = echoing(Prompt("{{ input }}: {{ debts[0].owed + fee }} in {{ due.year }}, {{ code + code }}"))
    variables = {"debts": [Debt("Ada", Decimal("10.50"))], "fee": Decimal("7.50"), "due": date(2027, 3, 1), "code": "7"}
    first = agent.run("Again", variables=variables)
    assert first.text == later(agent, first) == "Again: 18.00 in 2027, 77"
    assert later(agent, first, variables={"fee": 1}) == "Again: 11.50 in 2027, 77"


def test_the_fields_of_the_variables_type_are_kept_unless_they_may_be_secret():
    class Order(pydantic.BaseModel):
        name: str = pydantic.Field(alias="firstName")
        count: int = 1
        total: int = 0
        token: str = ""
        pin: int = pydantic.Field(0, repr=False)

        def model_post_init(self, _):
            self.total = self.count * 10

    agent = Agent(lambda request: request.instructions, instructions=Prompt("{{ total }}", variables=Order))
    first = agent.run("Hi", variables=Order(firstName="Ada", count=2, token="hunter2", pin=4711))
    assert (first.text, later(agent, first, variables={"count": 5})) == ("20", "50")
    assert first.context.state["core.variables"].keys() == {"name", "count", "total"}


def test_an_edited_template_never_falls_back_on_its_defaults():
    def saying(source, **options):
        return Agent(lambda request: request.instructions, instructions=Prompt(source, **options))

    first = saying("{{ name }}", variables=Debt).run("Hi", variables=Debt("Ada", Decimal(1), Decimal("7.50")))
    assert later(saying("{{ fee }}.", variables=Debt), first) == "7.50."
    with pytest.raises(PromptError, match="has been edited, so pass fee"):
        later(saying("{{ fee | default(0) }}."), first)
