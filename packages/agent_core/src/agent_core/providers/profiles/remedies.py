"""The table of what a provider can refuse: the words that name each thing, and what is sent in its place.

A row applies only if the refusal has its words and the request has its thing. Earlier rows come first, since a refusal
may also name the circumstances, as in "temperature is not supported while thinking". ``request`` is always the one that
was refused, as it was fitted, so what an earlier remedy took out is not found again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import TypeAlias

from attrs import evolve

from ...context.parts import Media, Reasoning
from ..protocol import Provider, Request
from ..replay import wrote
from .omissions import attachment_keys, current_message, long_text_key, replay_key
from .profile import BUDGETS, LEVELS
from .refusal import Refusal, Remedy, schema_feature

_Row: TypeAlias = Callable[[Request, Provider, Refusal], Iterator[Remedy]]

_SETTINGS = {
    "top_p": r"top[ _-]?p\b|nucleus|sampling",
    "temperature": r"temperature|sampling",
    "seed": r"seed\b",
    "stop": r"\bstop(\b|_?sequence)",
}
# Fields that we add unasked. Every server at least ignores them, unless it says otherwise.
_OUR_FIELDS = {
    "stream_options": r"stream_options|include_usage",
    "encrypted_reasoning": r"\binclude\b|encrypted.content",
    "reasoning_summary": r"summar|display|include_?thoughts",
    "cache": r"cach(e|ing)",
}
_REPLAY = (
    r"signature|\bblocks?\b|encrypted|\bbound\b|\bitem\b|reasoning_(content|details)|messages?\W+\d.*(think|reason)"
    r"|(earlier|previous|prior|stale|replayed) (think|reason|thought)"
)
_MAX_TOKENS = r"max(imum)?[ _]?(output|completion|new)?[ _]?tokens|output (token )?limit|(completion|output) tokens"
_OUTPUT_SCHEMA = (
    r"response.?(format|mime)|schema|output.?(config\.)?format|text\.format|grammar|structured.output|json mode"
)
_REASONING = r"effort|reason(ing|\b)|think|budget|\b(minimal|xhigh)\b"
_ALL_SETTINGS = _SETTINGS | {"max_tokens": _MAX_TOKENS, "reasoning": _REASONING, "cache": _OUR_FIELDS["cache"]}
_INSTRUCTIONS = r"\b(system|developer)\W* ?(role|message|prompt|instruction|with)"
_IMAGES = r"\b(image|vision)"
# The last two are all that Ollama says of a PDF, and Groq of an image.
_MEDIA = (
    rf"{_IMAGES}|\b(multi.?modal|media|mime|audio|video|pdf|attachment|(document|file|url|link)s?\b|s3uri"
    r"|message format|content must be a string)"
)

_UNKNOWN_FIELD = r"unknown|unrecogni[sz]ed|unexpected|extra (input|field)|not permitted|unsupported (param|prop|field)"
_OUT_OF_RANGE = r"\brange\b|between|less than|greater than|maximum|minimum|at most|[<>]="
_TOO_HIGH = r"too (large|high|big|many)|exceed|out of range"
_THIS_SCHEMA = r"too (large|complex|many|deep)|grammar|invalid schema|propert|keyword|union|optional|limit|exceed"
# A number is a limit only where it is called one. "Worker 512" is not.
_STATED_LIMIT = (
    r"(?i)(?:\b(?:at most|up to|max|maximum|limit|limited|cap(?:s|ped)?|ceiling|exceeds?|above|below|than)\b|[<>≤]=?"
    r"|(?:between|from|range|\[)\D{0,12}[01](?:\.0)?(?: \(inclusive\))? ?(?:and|to|,|\.\.|-))"
    r"(?:[\s`'\"(:=]|\b(?:of|is|at|to|or|equal|for|the|this|model|allowed|value|output|completion|\w*tokens)\b)*"
    r"(\d+(?:\.\d+)?)(?![\w-])"
)
_OF_SOMETHING_ELSE = r" (?!tokens)[a-z]{3,}s\b"  # As in "the limit of 512 connections".
_BETWEEN_NAMES = r"[\s,/'\"`]*((and|n?or)[\s'\"`]+)?"
_MAX_TOKENS_FIELD = rb'(?i)"(max_?(?:output_?|completion_)?tokens)":(\d+)'
_WINDOW = r"(?i)(?:context \w+ (?:is|of) (?:only )?|must be <= |\(TPM\): Limit )(\d{3,9})\b"
_STATED_RANGE = r"(?i)(?:between|from|range\D{0,12}) ?(\d+) ?(?:and|to|,|\.\.|-) ?(\d+)"
_USUAL_MAX_TOKENS = (8192, 4096)
_LEAST_MAX_TOKENS = 256
_LEAST_GROWTH = 1000
_MOST_LEVELS_TRIED = 2  # So that the last mend is left for sending none.
_BINDING = Remedy("leaving out reasoning whose conversation has changed", changes={"binds_reasoning": True})


def named(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    """The remedies for what the refusal names, nearest first."""
    own = request.extension.remedies(request, provider, refusal) if request.extension else ()
    rows = (row(request, provider, refusal) for words, row in _TABLE if refusal.mentions(words))
    # The other settings that it names are the circumstances, outside which a lesson does not hold.
    circumstances = [name for name, words in _ALL_SETTINGS.items() if refusal.mentions(words)]
    for remedy in chain(own, chain.from_iterable(rows)):
        yield evolve(remedy, settings=tuple(dict.fromkeys([*remedy.settings, *circumstances])))


def _missing_reasoning(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    yield Remedy("sending blank reasoning with the replies that have none", refuses=("missing_reasoning",))


def _replay(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    own = (replay_key(message) for message in request.messages if wrote(provider, message))
    if not (keys := frozenset(key for key in own if key is not None)):
        return
    if refusal.mentions(r"reasoning|thinking") and refusal.mentions(f"{_UNKNOWN_FIELD}|is unsupported"):
        yield Remedy("never sending its reasoning back", refuses=("replay",))
    if not request.profile.binds_reasoning:
        yield _BINDING
    yield Remedy("leaving out its earlier reasoning", omits=keys)


def _our_fields(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    for feature, words in _OUR_FIELDS.items():
        if request.profile.takes(feature) and refusal.mentions(words):
            yield Remedy(f"leaving out {feature}", refuses=(feature,))


def _settings(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    sent = (name for name in _SETTINGS if request.settings.get(name) is not None)
    places = {name: found.span() for name in sent if (found := re.search(f"(?i){_SETTINGS[name]}", refusal.text))}
    if places.keys() >= {"top_p", "temperature"} and refusal.mentions(r"\bboth\b|together|only one"):
        yield Remedy("leaving out top_p beside temperature", refuses=("top_p_with_temperature",), settings=("top_p",))
    if refusal.mentions(_OUT_OF_RANGE):
        if "temperature" in places and (limit := _stated_limit(refusal, below=request.settings["temperature"])):
            changes = {"max_temperature": limit}
            yield Remedy(f"sending temperature={limit:g}", changes=changes, settings=("temperature",))
        if not refusal.mentions(rf"\bunset\b|{_REASONING}"):  # Otherwise the value is wrong only beside reasoning.
            places = {name: place for name, place in places.items() if name == "stop"}  # There may be too many.
    if names := _first_list(places, refusal.text):
        summary = f"leaving out {', '.join(names)}{' (which we enforce ourselves)' if names[-1] == 'stop' else ''}"
        yield Remedy(summary, refuses=names, depends_on_reasoning=request.is_reasoning, settings=names)


def _first_list(places: dict[str, tuple[int, int]], text: str) -> tuple[str, ...]:
    """The first name in the text, and those listed with it. A refusal may go on to list the settings that it takes."""
    ordered = sorted(places, key=places.__getitem__)
    listed = ordered[:1]
    for before, name in pairwise(ordered):
        if not re.fullmatch(_BETWEEN_NAMES, text[places[before][1] : places[name][0]]):
            break
        listed.append(name)
    return tuple(name for name in _SETTINGS if name in listed)


def _max_tokens(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    if not (sent := re.search(_MAX_TOKENS_FIELD, refusal.body)) or refusal.mentions(_STATED_LIMIT + _OF_SOMETHING_ELSE):
        return
    field, count = sent[1].decode(), int(sent[2])
    stated = int(_stated_limit(refusal, below=count)) - refusal.mentions("exclusive")
    if stated >= _LEAST_MAX_TOKENS:
        yield _lowering_max_tokens(stated)
    elif refusal.mentions(_TOO_HIGH):
        yield from (_lowering_max_tokens(usual) for usual in _USUAL_MAX_TOKENS if usual < count)
    elif provider.format == "openai-chat" and all(map(refusal.mentions, (field, f"{_UNKNOWN_FIELD}|support|instead"))):
        yield Remedy(f"sending {field} under its other name", refuses=(field,))


def _lowering_max_tokens(limit: int) -> Remedy:
    return Remedy(
        f"sending max_tokens={limit}", changes={"max_tokens": limit}, settings=("max_tokens",), is_costly=True
    )


def _stated_limit(refusal: Refusal, below: float) -> float:
    limits = map(float, re.findall(_STATED_LIMIT, _without_commas(refusal.text)))
    return max((limit for limit in limits if limit < below), default=0)


def _without_commas(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)


def _output_schema(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    if request.output_schema:
        feature = schema_feature(request.output_schema) if refusal.mentions(_THIS_SCHEMA) else "output_schema"
        yield Remedy("stating the output's schema in the prompt alone", refuses=(feature,), is_costly=True)


def _reasoning(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    def sending(summary: str, *refused: str) -> Remedy:
        return Remedy(f"sending {summary}", refuses=refused, settings=("reasoning",))

    if refusal.mentions(rf"^\W*({'|'.join(_SETTINGS.values())})"):  # Reasoning is only the circumstance.
        return
    sent = request.settings.get("reasoning")
    nothing = sending("no reasoning setting", "effort", "effort:none", "reasoning_budget")
    if sent is None:
        if request.profile.reasons_by_default:
            yield Remedy("not asking it to reason", changes={"reasons_by_default": False}, settings=("reasoning",))
        return
    if isinstance(sent, int) and sent:
        if stated := re.search(_STATED_RANGE, _without_commas(refusal.text)):
            changes = {"budget_range": (int(stated[1]), int(stated[2]))}
            yield Remedy("sending the nearest reasoning budget in its range", changes=changes, settings=("reasoning",))
        yield sending("no reasoning budget, but an effort if it takes one", "reasoning_budget")
        yield nothing
        return
    level = sent or "none"
    listed = {other for other in LEVELS if other != level and refusal.mentions(rf"\b{other}\b")}
    names_value = refusal.mentions(rf"\b{re.escape(level)}\b|\bvalue|effort level|{_MAX_TOKENS}")
    names_value &= sum(not request.profile.takes(f"effort:{other}") for other in BUDGETS) < _MOST_LEVELS_TRIED
    if listed and refusal.mentions(r"support|one of|expect|allowed|valid|must be|accept"):
        unlisted = sorted({level, *BUDGETS} - listed)
        yield sending(f"the nearest effort to {level!r} that it lists", *(f"effort:{other}" for other in unlisted))
    elif names_value or (level == "none" and not refusal.mentions(_UNKNOWN_FIELD)):
        yield sending(f"the nearest effort to {level!r}", f"effort:{level}")
    yield sending("no effort, but a reasoning budget if its API has one", "effort", f"effort:{level}")
    yield nothing


def _instructions(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    yield Remedy("sending the instructions as a user message", refuses=("instructions",))


def _container(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    if sent := re.search(rb'"container":"([\w-]+)"', refusal.body):
        yield Remedy(
            "asking for a new container, without the files of the last", refuses=(f"container:{sent[1].decode()}",)
        )


def _order(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    yield Remedy("putting a short reply between results and a user's message", refuses=("user_after_result",))


def _attachments(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    """Those of the message being answered always stay. Of the rest, what no model has answered goes first."""
    if unanswered := _unanswered(request, texts=False):
        yield Remedy("sending notes in place of attachments that were never answered", omits=unanswered)
    current = current_message(request.messages)
    images: set[int] = set()
    files: set[int] = set()
    for message in request.messages:
        for position, key in attachment_keys(message).items() if message is not current else ():
            part = message.parts[position]
            (files if isinstance(part, Media) and not part.is_image else images).add(key)
    kinds = [("files", files), ("images", images)]
    for kind, keys in reversed(kinds) if refusal.mentions(_IMAGES) else kinds:
        if keys:
            yield Remedy(f"sending notes in place of earlier {kind}", omits=frozenset(keys))


_TABLE: tuple[tuple[str, _Row], ...] = (
    ("container", _container),
    (r"reasoning_content.*(is missing|must be passed back)", _missing_reasoning),
    (_REPLAY, _replay),
    ("|".join(_OUR_FIELDS.values()), _our_fields),
    ("|".join(_SETTINGS.values()), _settings),
    (_MAX_TOKENS, _max_tokens),
    (_OUTPUT_SCHEMA, _output_schema),
    (_REASONING, _reasoning),
    (_INSTRUCTIONS, _instructions),
    (r"role\W+user\W+after role|roles must alternate", _order),
    (_MEDIA, _attachments),
)


def for_small_window(refusal: Refusal) -> Iterator[Remedy]:
    """For an overflow where max_tokens takes more than half of the window, and the conversation less.

    The conversation is left room to double, so that it is seldom refused again.
    """
    if (sent := re.search(_MAX_TOKENS_FIELD, refusal.body)) and (window := _window_in(refusal)):
        asked, half = int(sent[2]), window // 2
        room = _room_left(refusal, asked)
        if asked >= window or (asked > half and room >= half):
            spare = 0 if refusal.mentions("at least") else room - max(window - room, _LEAST_GROWTH)
            yield _lowering_max_tokens(max(half, spare))


def _window_in(refusal: Refusal) -> int | None:
    found = re.search(_WINDOW, _without_commas(refusal.text))
    return int(found[1]) if found else None


def for_long_message(request: Request, refusal: Refusal) -> Iterator[Remedy]:
    """For a message that fits the window, but not beside max_tokens. It cannot be cut, so the reply gets the rest."""
    sent, current = re.search(_MAX_TOKENS_FIELD, refusal.body), current_message(request.messages)
    if not sent or not current or 2 * current.size < sum(message.size for message in request.messages):
        return
    room = _room_left(refusal, asked := int(sent[2]))
    if refusal.mentions("at least"):  # vLLM stops counting at the first token too many.
        room //= 2
    if _LEAST_MAX_TOKENS <= room < asked:
        yield _lowering_max_tokens(room)


def _room_left(refusal: Refusal, asked: int) -> int:
    """The window less the prompt, if the refusal states those and the max_tokens that was asked for. Otherwise 0."""
    stated = {int(number) for number in re.findall(r"\d{1,9}", _without_commas(refusal.text))}
    sums = {number for number in stated if number - asked in stated} - {_window_in(refusal)}
    sizes = sorted(stated - sums - {asked})[-2:]
    return sizes[1] - sizes[0] if asked in stated and len(sizes) == 2 else 0


def for_history(request: Request, provider: Provider) -> Iterator[Remedy]:
    """Here the history names the cause, whatever the refusal's words. Left in, it would fail every later turn."""
    own = (part for message in request.messages if wrote(provider, message) for part in message.parts)
    if not request.profile.binds_reasoning and any(isinstance(part, Reasoning) and part.prefix for part in own):
        yield _BINDING  # It changes the request only where a checksum shows that the conversation has changed.
    if keys := _unanswered(request, texts=True):
        yield Remedy("sending notes in place of attachments and long texts that were never answered", omits=keys)


def _unanswered(request: Request, *, texts: bool) -> frozenset[int]:
    current = current_message(request.messages)
    keys: set[int | None] = set()
    for message, following in pairwise([*request.messages, None]):
        if message and message is not current and (following is None or following.role != "assistant"):
            keys.update(attachment_keys(message).values(), [long_text_key(message)] if texts else ())
    return frozenset(key for key in keys if key is not None)
