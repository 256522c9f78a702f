import pytest

from agent_tools import register_text_format
from agent_tools.calling.text import may_hold_markup, parser
from agent_tools.calling.text.parser import TextCallParser
from agent_tools.calling.text.reader import Thought
from tests.tools.calling.text.writers import TOOLS, WRITERS, Parsed, parse
from tests.tools.calling.text.writers import parse_at_every_split as parsed

TIDE = [("tide", {"port": "X"})]
HERMES = '<tool_call>{"name":"tide","arguments":{"port":"X"}}</tool_call>'
UNMARKED = ["llama", "pythonic", "json", "json fenced"]
WHOLE_REPLY_ONLY = ["llama", "json", "json fenced"]


def test_a_closing_tag_inside_a_string_does_not_end_the_call():
    text = '<tool_call>{"name":"jot","arguments":{"line":"blocks end in </tool_call>, ok?"}}</tool_call>'
    assert parsed(text) == Parsed(calls=[("jot", {"line": "blocks end in </tool_call>, ok?"})])


@pytest.mark.parametrize(
    "text",
    [
        '[TOOL_CALLS][{"name":"tide","arguments":{"port":"X"},"id":"a1b2c3d4e"}]',
        '[TOOL_CALLS]tide[ARGS]{"port":"X"}',
        '[TOOL_CALLS]tide[CALL_ID]a1b2c3d4e[ARGS]{"port":"X"}',
        '[TOOL_CALLS]tide{"port":"X"}',
    ],
)
def test_each_mistral_dialect_is_read(text):
    assert parsed(text) == Parsed(calls=TIDE)


@pytest.mark.parametrize("around", ["{}", "<|python_start|>{}<|python_end|>", "\n{}<|eot_id|>"])
def test_llama_json_is_read_where_pythonic_was_expected(around):
    assert parsed(around.format('{"name":"tide","parameters":{"port":"X"}}')) == Parsed(calls=TIDE)


def test_qwen_xml_without_its_opener_keeps_white_space():
    text = "<function=jot>\n<parameter=line>\n   007\n\n</parameter>\n</function>\n</tool_call>"
    assert parsed(text) == Parsed(calls=[("jot", {"line": "   007\n"})])


def test_qwen_xml_types_come_from_the_schema():
    text = "<function=jot><parameter=line>7</parameter><parameter=copies>7</parameter></function>"
    assert parsed(text).calls == [("jot", {"line": "7", "copies": 7})]


@pytest.mark.parametrize("bar", ["｜", "|", "||", "｜｜"])
def test_dsml_is_read_without_its_section(bar):
    text = '<!DSML!invoke name="tide"><!DSML!parameter name="port" string="true">X</!DSML!parameter></!DSML!invoke>'
    assert parsed(text.replace("!", bar)) == Parsed(calls=TIDE)


def test_harmony_channels_are_told_apart():
    text = (
        "<|channel|>analysis<|message|>check first<|end|>"
        '<|start|>assistant<|channel|>commentary to=functions.tide<|message|>{"port":"X"}<|call|>'
    )
    assert parsed(text) == Parsed(calls=TIDE, thought="check first")


def test_harmony_final_channel_is_the_answer():
    text = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>At noon.<|return|>"
    assert parsed(text) == Parsed("At noon.", thought="hm")


def test_pythonic_is_read_with_negative_numbers_and_leading_prose():
    found = parsed("Adjusting now. [pan(dx=-3, path=[[0,1],[2,-4.5]]), beep()]")
    assert found == Parsed("Adjusting now. ", [("pan", {"dx": -3, "path": [[0, 1], [2, -4.5]]}), ("beep", {})])


def test_pythonic_never_evaluates(tmp_path):
    found = parse(f"[jot(line=open({str(tmp_path / 'made')!r}, 'w').name)]")
    assert not found.calls and "literal" in found.problems[0][2]
    assert not list(tmp_path.iterdir())


def test_syntax_in_reasoning_and_plain_json_are_not_calls():
    found = parsed('<think>I could write <function=beep> here</think>Your record: {"name":"beep","legs":4}')
    assert found == Parsed('Your record: {"name":"beep","legs":4}', thought="I could write <function=beep> here")


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("around", ["Like this:\n```\n{}\n```\nSee?", "Like this:\n~~~xml\n{}\n~~~"])
def test_a_call_quoted_in_a_fence_is_text(name, around):
    written = WRITERS[name](TIDE)
    text = (around.replace("```", "````") if "```" in written else around).format(written)
    assert parsed(text) == Parsed(text)


@pytest.mark.parametrize(
    "text",
    [
        f"Write `{HERMES}` to call it.",
        f'He wrote "{HERMES}" and left.',
        f"He wrote '{HERMES}' and left.",
        f"You said:\n> {HERMES}\nWhy?",
        f"```\n{HERMES}\n```",
        "Calls go in a <tool_call> tag, and end with </tool_call> as usual.",
        "<tool_call> is the tag.",
        "Mistral writes [TOOL_CALLS] first",
        "The <think> tag opens it, and the <|end|> token does not.",
        "Use <function=beep> for that.",
        'You could write [tide(port="X")] to get it.',
        "[len(x)]",
        "Phi writes functools[...] and functools[] or functools[",
        'myfunctools[{"name":"beep","arguments":{}}]',
        "Gemma opens with <|tool_call> or <|tool_call>call:beep and thinks after <|channel>thought too.",
        "Kimi has <|tool_calls_section_begin|> and <|tool_call_begin|> for that, and LFM <|tool_call_start|>",
        "MiniMax has <minimax:tool_call> around it, and GLM <tool_call>tide and its keys.",
        '<invoke name="tide"><parameter name="port">X</parameter></invoke>',
        "tide(port) gives the tide.",
        "See [1] and [the docs](http://example.com), if a < b.",
        '{"name":"beep"}',
        '{"name":"beep","legs":4}',
        '{"name":"unknown","arguments":{}}',
        '{"name":"tide","description":"Tides.","parameters":{}}',
        '{"name":"tide","arguments":{"port":"X"}} is how it looks.',
        'It looks like {"name":"tide","arguments":{"port":"X"}}',
        '{"note":"try <function=beep></function>"}',
        '```json\n{"name":"Ada"}\n```',
        "[]",
        "  \n",
        "It ends with <tool_",
    ],
)
def test_prose_that_looks_like_a_call_is_unchanged(text):
    assert parsed(text) == Parsed(text)


@pytest.mark.parametrize(
    "prose", ["It's 6\" tall. ", "Run `ls` first. ", 'A stray ` or " here.\n', "```sh\nls\n```\n", 'For "X": ']
)
def test_quotes_before_a_call_do_not_hide_it(prose):
    assert parsed(prose + HERMES) == Parsed(prose, TIDE)


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call>{'name': 'tide', 'arguments': {'port': 'X',},}</tool_call>",
        '<tool_call>\n```json\n{"name":"tide","arguments":{"port":"X"}}\n```\n</tool_call>',
        '<tool_call>{"name":"tide","arguments":"{\\"port\\":\\"X\\"}"}</tool_call>',
        '<tool_call>{"name":"tide","arguments":{"port":"X"}}',
        '<tool_call>tide(port="X")</tool_call>',
        '{"type":"function","function":{"name":"tide","arguments":"{\\"port\\":\\"X\\"}"}}',
        '{"tool_calls":[{"name":"tide","arguments":{"port":"X"}}]}',
        ' to=functions.tide<|channel|>commentary json<|message|>{"port":"X"}',
        'tide("X")',
        '<|tool_call_begin|> functions.tide:12 <|tool_call_argument_begin|> {"port":"X"} <|tool_call_end|>',
        '<|tool_call>call:tide{port: "X"}<tool_call|>',
        '<|tool_call>call:tide{<|"|>port<|"|>:<|"|>X<|"|>}<tool_call|><|tool_response>response:tide{}It is high.',
        "<minimax:tool_call><invoke name=tide><parameter name='port'>X</parameter></invoke>",
        '<|tool_call_start|>tide(port="X")<|tool_call_end|>',
        'functools[\n  {"name": "tide", "parameters": {"port": "X"}}\n]',
        f'{HERMES}\n<tool_response>high</tool_response>It is high.<tool_call>{{"name":"beep"}}</tool_call>',
    ],
)
def test_variants_that_can_mean_one_thing(text):
    assert parsed(text) == Parsed(calls=TIDE)


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name":"tide","arguments":{"port": X,,}}</tool_call>',
        '<tool_call>{"name":"tide","arguments":{"port":"X"}</tool_call>',
        '<tool_call>{"name":"tide","arguments":{"port":"X}}</tool_call>',
        '<tool_call>{"name":"tide","arguments":{}}, "port":"X"}</tool_call>',
        '<tool_call>{"name":"tide","port":"X"}</tool_call>',
        "<tool_call>the tide, please</tool_call>",
        "<function=jot>\n<parameter=line>\na\n<parameter=copies>\n2\n</parameter>\n</function>",
        '<|DSML|invoke name="tide">port: X</|DSML|invoke>',
        '[tide(port="X", port="Y")]',
        "<tool_call>tide<arg_key>port</arg_key>X</tool_call>",
        "<tool_call>jot<arg_key>line</arg_key><arg_value>a<arg_key>copies</arg_key><arg_value>2</arg_value></tool_call>",
        '<|tool_call>call:tide{port:<|"|>X<|"|><tool_call|>',
        '<|tool_call>call:jot{copies:2},line:<|"|>X<|"|>}<tool_call|>',
        "<|tool_call>call:tide{port:X}<tool_call|>",
        '<minimax:tool_call><invoke name="tide">port: X</invoke></minimax:tool_call>',
        '<|tool_call_start|>[tide(port="X")<|tool_call_end|>',
    ],
)
def test_a_malformed_call_is_reported_and_not_shown(text):
    found = parsed(text)
    assert (found.text, found.calls) == ("", [])
    assert [(cut, raw) for _, cut, _, raw in found.problems] == [(False, text)]


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_call_is_never_completed(name):
    whole = [("jot", {"line": "First line", "copies": 25})]
    text = WRITERS[name](whole)
    for end in range(len(text)):
        found = parse(text[:end])
        assert found.calls in ([], whole)
        if text.index("First") <= end <= text.index("25") + 2:
            assert (found.text, found.calls, [cut for _, cut, _, _ in found.problems]) == ("", [], [True])


@pytest.mark.parametrize("name", WRITERS)
def test_markup_within_a_value_is_data(name):
    calls = [("jot", {"line": "a </tool_call> </parameter> \"b' \\ }] ``` <think> [TOOL_CALLS] <|call|> é"}), *TIDE]
    assert parsed(WRITERS[name](calls)) == Parsed(calls=calls)


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in WHOLE_REPLY_ONLY])
def test_prose_around_a_call_is_kept(name):
    found = parsed(f"One moment.\n{WRITERS[name](TIDE)}\nDone.")
    assert (found.text.split(), found.calls) == (["One", "moment.", "Done."], TIDE)


@pytest.mark.parametrize("name", WRITERS)
def test_a_call_counts_after_reasoning_but_not_within_it(name):
    written = WRITERS[name](TIDE)
    assert parsed(f"<think>{written}</think>\n{written}") == Parsed(calls=TIDE, thought=written)


@pytest.mark.parametrize("name", WRITERS)
def test_parallel_calls_with_nested_values(name):
    path = [{"to": [1, -2.5], "pen.up": True, "label": "a, b: {c}", "note": None}, [], {}]
    calls = [("pan", {"dx": -3, "path": path}), ("beep", {}), ("jot", {"line": "007"})]
    assert parsed(WRITERS[name](calls)) == Parsed(calls=calls)


@pytest.mark.parametrize("name", ["glm 4.7", "kimi", "gemma", "minimax", "lfm", "phi"])
def test_a_marked_call_of_an_unknown_tool_is_kept_so_that_the_model_is_told(name):
    calls = [("tides", {"port": "X"})]
    assert parsed(WRITERS[name](calls)) == Parsed(calls=calls)


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in UNMARKED])
@pytest.mark.parametrize("around", ["Write ``{}`` for that.", "You said:\n> {}\nWhy?"])
def test_a_call_quoted_within_a_line(name, around):
    text = around.format(WRITERS[name](TIDE).replace("\n", " "))
    assert parsed(text) == Parsed(text)


def test_a_call_without_arguments_may_lack_its_last_brace_but_not_be_cut_there():
    text = '<tool_call>{"name": "beep", "arguments": {}'
    assert parsed(f"{text}</tool_call>") == Parsed(calls=[("beep", {})])
    assert not parsed(text).calls


def test_gemmas_thought_channel_holds_no_calls():
    written = WRITERS["gemma"](TIDE)
    assert parsed(f"<|channel>thought\n{written}<channel|>No need.") == Parsed("No need.", thought=written)


def test_reasoning_that_the_template_opened_holds_no_calls():
    found = parsed(f"Perhaps {HERMES} would do.\n</think>\nNo need.")
    assert not found.calls and "think>" not in found.text


@pytest.mark.parametrize("name", WRITERS)
def test_native_replies_yield_only_clearly_marked_calls(name):
    text = WRITERS[name](TIDE)
    assert parsed(text, marked_only=True) == (Parsed(text) if name in UNMARKED else Parsed(calls=TIDE))
    assert name in UNMARKED or may_hold_markup(text)


def test_prose_flows_at_once_and_half_a_marker_waits():
    stream = TextCallParser(TOOLS)
    assert stream.feed("<think>So") == [Thought("So")]
    chunks = ["</think>Hello", " there <tool", "box> and <tool_c", "all>{"]
    assert ["".join(stream.feed(chunk)) for chunk in chunks] == ["Hello", " there ", "<toolbox> and ", ""]


@pytest.mark.parametrize(
    "start", ['{"city": "Os', '[{"title": "Du', '{"name": "Ada Lov', "```python\nimport o", "[1, 2"]
)
def test_json_and_code_answers_flow_at_once(start):
    assert "".join(TextCallParser(TOOLS).feed(start)) == start


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(parser, "_FORMATS", list(parser._FORMATS))
    yield
    parser.marker_table.cache_clear()


def test_a_registered_format(own_registry):
    register_text_format("@@call ", "@@", lambda body: [body.split(" ", 1)])
    assert parsed('Wait. @@call tide {"port":"X"}@@') == Parsed("Wait. ", TIDE)
    assert may_hold_markup("@@call tide@@")
    assert "could not be read" in parsed("@@call tide@@").problems[0][2]
    assert parsed("@@call tide {").problems[0][1] is True
    with pytest.raises(ValueError, match="start marker"):
        register_text_format("", "@@", list)
