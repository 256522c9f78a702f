"""Write calls in each format as its models do, and collect what the parser makes of a text."""

import json
from itertools import pairwise
from typing import NamedTuple

from agent_tools.calling.text.parser import TextCallParser
from agent_tools.calling.text.reader import TextCall, Thought


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def objects(calls, key="arguments"):
    return [{"name": name, key: arguments} for name, arguments in calls]


def raw(value):
    return value if isinstance(value, str) else dumps(value)


def python_list(calls):
    written = [f"{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})" for name, arguments in calls]
    return f"[{', '.join(written)}]"


def qwen_xml(calls):
    return "\n".join(
        f"<tool_call>\n<function={name}>\n"
        + "".join(f"<parameter={key}>\n{raw(value)}\n</parameter>\n" for key, value in arguments.items())
        + "</function>\n</tool_call>"
        for name, arguments in calls
    )


def dsml(calls):
    def parameter(key, value):
        kind = dumps(isinstance(value, str))
        return f'<｜DSML｜parameter name="{key}" string="{kind}">{raw(value)}</｜DSML｜parameter>\n'

    invokes = "".join(
        f'<｜DSML｜invoke name="{name}">\n{"".join(parameter(*item) for item in arguments.items())}</｜DSML｜invoke>\n'
        for name, arguments in calls
    )
    return f"<｜DSML｜function_calls>\n{invokes}</｜DSML｜function_calls>"


def glm(gap):
    def write(calls):
        return "\n".join(
            f"<tool_call>{name}{gap}"
            + "".join(f"<arg_key>{k}</arg_key>{gap}<arg_value>{raw(v)}</arg_value>{gap}" for k, v in arguments.items())
            + "</tool_call>"
            for name, arguments in calls
        )

    return write


def minimax(calls):
    invokes = "".join(
        f'<invoke name="{name}">\n'
        + "".join(f'<parameter name="{key}">{raw(value)}</parameter>\n' for key, value in arguments.items())
        + "</invoke>\n"
        for name, arguments in calls
    )
    return f"<minimax:tool_call>\n{invokes}</minimax:tool_call>"


def kimi(calls):
    written = "".join(
        f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{dumps(arguments)}<|tool_call_end|>"
        for index, (name, arguments) in enumerate(calls)
    )
    return f"<|tool_calls_section_begin|>{written}<|tool_calls_section_end|>"


def gemma(opener, quote, closer):
    def value(item):
        if isinstance(item, dict):
            return "{" + ",".join(f"{key}:{value(inner)}" for key, inner in item.items()) + "}"
        if isinstance(item, list):
            return "[" + ",".join(map(value, item)) + "]"
        return f"{quote}{item}{quote}" if isinstance(item, str) else dumps(item)

    return lambda calls: "".join(f"{opener}call:{name}{value(arguments)}{closer}" for name, arguments in calls)


def each(template, joint="", around="{}"):
    return lambda calls: around.format(joint.join(template.format(name, dumps(given)) for name, given in calls))


SECTION = "<｜tool▁calls▁begin｜>{}<｜tool▁calls▁end｜>"
WRITERS = {
    "hermes": lambda calls: "\n".join(f"<tool_call>\n{dumps(call)}\n</tool_call>" for call in objects(calls)),
    "hermes list": lambda calls: f"<tool_call>{json.dumps(objects(calls))}</tool_call>",
    "mistral list": lambda calls: f"[TOOL_CALLS] {dumps(objects(calls))}",
    "mistral args": each("[TOOL_CALLS]{}[ARGS]{}"),
    "llama": lambda calls: "; ".join(map(dumps, objects(calls, "parameters"))),
    "llama tagged": lambda calls: f"<|python_tag|>{'; '.join(map(dumps, objects(calls, 'parameters')))}<|eom_id|>",
    "llama function": each("<function={}>{}</function>"),
    "qwen xml": qwen_xml,
    "deepseek v3": each(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{}\n```json\n{}\n```<｜tool▁call▁end｜>", "\n", SECTION
    ),
    "deepseek v3.1": each("<｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}<｜tool▁call▁end｜>", "", SECTION),
    "dsml": dsml,
    "glm 4.6": glm("\n"),
    "glm 4.7": glm(""),
    "kimi": kimi,
    "gemma": gemma("<|tool_call>", '<|"|>', "<tool_call|>"),
    "function gemma": gemma("<start_function_call>", "<escape>", "<end_function_call>"),
    "minimax": minimax,
    "lfm": lambda calls: f"<|tool_call_start|>{python_list(calls)}<|tool_call_end|>",
    "lfm json": lambda calls: f"<|tool_call_start|>{dumps(objects(calls))}<|tool_call_end|>",
    "phi": lambda calls: f"functools{dumps(objects(calls))}",
    "phi tagged": lambda calls: f"<|tool_call|>{dumps(objects(calls))}<|/tool_call|>",
    "harmony": each("<|start|>assistant<|channel|>commentary to=functions.{} <|constrain|>json<|message|>{}<|call|>"),
    "pythonic": python_list,
    "pythonic tagged": lambda calls: f"<|python_start|>{python_list(calls)}<|python_end|>",
    "json": lambda calls: dumps(objects(calls)),
    "json fenced": lambda calls: f"```json\n{json.dumps(objects(calls), indent=2)}\n```",
}

STRING = {"type": "string"}
TOOLS = {
    "tide": {"type": "object", "properties": {"port": STRING}},
    "jot": {"type": "object", "properties": {"line": STRING, "copies": {"type": "integer"}}},
    "pan": {"type": "object", "properties": {"dx": {"type": "integer"}, "path": {"type": "array"}}},
    "beep": {"type": "object", "properties": {}},
}


class Parsed(NamedTuple):
    text: str = ""
    calls: list = []
    thought: str = ""
    problems: list = []


def parse(text, cuts=(), tools=TOOLS, **options):
    parser = TextCallParser(tools, **options)
    pieces = [piece for a, b in pairwise([0, *sorted(cuts), len(text)]) for piece in parser.feed(text[a:b])]
    pieces += parser.close()
    found = [piece for piece in pieces if isinstance(piece, TextCall)]
    return Parsed(
        "".join(piece for piece in pieces if isinstance(piece, str)),
        [(call.name, call.arguments) for call in found if not call.problem],
        "".join(piece.text for piece in pieces if isinstance(piece, Thought)),
        [(call.name, call.problem.cut, str(call.problem), call.raw) for call in found if call.problem],
    )


def parse_at_every_split(text, **options):
    whole = parse(text, **options)
    for cuts in [*([at] for at in range(len(text))), range(len(text))]:
        assert parse(text, cuts, **options) == whole, cuts
    return whole
