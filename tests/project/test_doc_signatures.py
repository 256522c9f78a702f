"""Checks each signature and call that the manual writes in its prose against ``inspect.signature``."""

import ast
import inspect
import re
import typing
from collections import defaultdict
from importlib import import_module

import pytest

from agent_tools import files, terminal, web
from tests.project.test_docs import PAGES, name
from tests.project.test_public_api import MODULES

MENTION = re.compile(r"(?P<row>^\| )?`(?:await |async |@)?(?:[\w.]+\.)?(?P<name>\w+)\((?P<text>[^`]*)\)`", re.M)
OTHER_LIBRARIES = re.compile(r'trio\.|`Field\(|run\("streamable-http"')  # Their names are also ours.
OMITTED = "..."


@pytest.fixture(scope="module")
def functions():
    """Everything that a reader could mean by a name: functions, classes, their methods, and the model's tools."""
    found = defaultdict(list)
    public = [getattr(module, each) for module in map(import_module, MODULES) for each in module.__all__]
    for thing in [each for each in public if inspect.isfunction(each) or inspect.isclass(each)]:
        if not (inspect.isclass(thing) and issubclass(thing, Exception | dict)):
            found[thing.__name__].append(thing)
        for method_name, method in inspect.getmembers(thing, inspect.isroutine):
            if inspect.isfunction(method) or inspect.ismethod(method):
                found[method_name].append(method)
    for group in (files(), terminal(), web()):
        for tool in group.tools:
            found[tool.name].append(tool.function)
    return found


def parameters_of(function):
    listed = inspect.signature(function).parameters.values()
    return [each for each in listed if each.name != "self" and "ToolContext" not in str(each.annotation)]


def split(text):
    """The items between top-level commas, each as its keyword and its value's source."""
    text = re.sub(r"=(?=,|$)", f"={OMITTED}", text)
    while (flatter := re.sub(r"([(\[{][^()\[\]{},]*),", r"\1;", text)) != text:
        text = flatter
    for item in filter(None, (item.strip() for item in text.split(","))):
        keyword = re.fullmatch(r"(\w+)=(.*)", item, re.DOTALL)
        yield keyword.groups() if keyword else (None, item)


def is_default(source, parameter):
    try:
        value = ast.literal_eval(source)
    except (ValueError, SyntaxError):
        return False
    return value == parameter.default and isinstance(value, bool) == isinstance(parameter.default, bool)


def faults(text, function, *, is_heading=False):
    """A call must bind, and name its arguments as the function does. A signature must also have its order and defaults.

    It is a signature if it begins with the first parameter, and has a ``*``, shows a default or heads a table's row.
    """
    listed, items = parameters_of(function), list(split(text))
    by_name = {each.name: each for each in listed}
    positional = [each for each in listed if each.kind <= each.VAR_POSITIONAL]
    takes_options = any(each.kind is each.VAR_KEYWORD for each in listed)
    shows_default = any(keyword in by_name and is_default(value, by_name[keyword]) for keyword, value in items)
    written_names = [keyword or value for keyword, value in items]
    begins_at_first = bool(items and listed) and written_names[0] in ("*", listed[0].name)
    is_signature = begins_at_first and (is_heading or shows_default or "*" in written_names)
    after_star = False
    for position, (keyword, value) in enumerate(items):
        written = keyword or value
        if written == OMITTED:
            return
        if written.startswith("*"):
            after_star = True
        elif (keyword or after_star) and written not in by_name:
            if not (takes_options and written in option_names(function)):
                yield f"there is no {written}"
        elif after_star:
            if by_name[written].kind is not inspect.Parameter.KEYWORD_ONLY:
                yield f"{written} is not keyword-only"
        elif is_signature or not keyword:
            yield from positional_faults(written, position, positional)
        if is_signature and keyword in by_name and value != OMITTED and not is_default(value, by_name[keyword]):
            yield f"the default of {keyword} is {by_name[keyword].default!r}"


def positional_faults(written, position, positional):
    if positional and positional[-1].kind is inspect.Parameter.VAR_POSITIONAL and position >= len(positional) - 1:
        return
    if position >= len(positional):
        yield f"{written} cannot be given by position"
    elif written.isidentifier() and written != positional[position].name:
        yield f"{written} stands in the place of {positional[position].name}"


def option_names(function):
    """The keys behind ``**options``."""
    function = inspect.unwrap(function.__init__ if inspect.isclass(function) else function)
    forms = [function, *typing.get_overloads(function)]
    names = re.findall(r"Unpack\[(\w+)", str([form.__annotations__ for form in forms]))
    return [key for each in names for key in function.__globals__[each].__annotations__]


def disagreements(markdown, functions):
    prose = re.sub(r"```.*?```", "", markdown, flags=re.DOTALL)
    for mention in MENTION.finditer(prose):
        if OTHER_LIBRARIES.search(mention[0]):
            continue
        is_heading = bool(mention["row"])
        found = [list(faults(mention["text"], each, is_heading=is_heading)) for each in functions[mention["name"]]]
        if found and all(found):
            yield f"{mention['name']}({mention['text']}): {min(found, key=len)[0]}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_signatures_agree_with_the_code(page, functions):
    assert list(disagreements(page.read_text(encoding="utf-8"), functions)) == []


@pytest.mark.parametrize(
    ("markdown", "fault"),
    [
        ('`open(id, owner="")`', "owner cannot be given by position"),
        ('`open(id, *, owner="me")`', "the default of owner is ''"),
        ("`deny(context, id, reason)`", "id stands in the place of call_id"),
        ("`Sandbox(*, readable=())`", "readable is not keyword-only"),
        ("`agent.run(input, history=[])`", "there is no history"),
        ("`@tool(needs_aproval=True)`", "there is no needs_aproval"),
        ("| `read_file(path, start_line=0)` |", "the default of start_line is 1"),
    ],
)
def test_a_wrong_signature_is_found(markdown, fault, functions):
    [found] = disagreements(markdown, functions)
    assert found.endswith(fault)
