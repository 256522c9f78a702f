"""What may mend a refused request, nearest first.

Words only decide the order. A remedy that the refusal does not name is still tried if the request uses what it changes,
so a wording that we have never seen is mended too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, TypeAlias

from ...context.messages import Message
from ...context.parts import Media
from ..protocol import Provider, Request
from ..replay import wrote
from .effort import BUDGETS, LEVELS, nearest_reasoning
from .memory import with_remedies
from .omissions import attachment_keys, current_message, long_text_key, replay_key
from .refusal import Refusal, Remedy, schema_feature

Attachments: TypeAlias = Literal["unanswered", "unseen", "all"]
"""Those that no model has answered, those that this model has not, or all."""

_SETTING_WORDS = {
    "top_p": r"top[ _-]?p\b|nucleus|sampling",
    "temperature": r"temperature|sampling",
    "seed": r"seed\b",
    "stop": r"\bstop(\b|_?sequence)",
}
# Fields that we add unasked. Every server at least ignores them, unless it says otherwise.
_FIELD_WORDS = {
    "stream_options": r"stream_options|include_usage",
    "encrypted_reasoning": r"\binclude\b|encrypted.content",
    "reasoning_summary": r"summar|display|include_?thoughts",
    "cache": r"cach(e|ing)",
}
_OUT_OF_RANGE = r"\brange\b|between|less than|greater than|maximum|minimum|at most|[<>]="
_REASONING = r"effort|reasoning|thinking|budget"
_REPLAY = (
    r"signature|\bblocks?\b|encrypted|\bbound\b|\bitem\b|reasoning_(content|details)|messages?\W+\d.*(think|reason)"
)
_HISTORY = r"think|reason|thought|earlier|previous|history|conversation|prefix|replay|stale|\bturn|argument|request"
# Nearly every request has reasoning to leave out, so a refusal that says next to nothing goes to the fallbacks at once.
# It is measured in bytes, because some languages have no spaces.
_SHORTEST_REASON = 24
_UNKNOWN_FIELD = r"unknown|unrecogni[sz]ed|unexpected|extra (input|field)|not permitted|unsupported (param|prop|field)"
_SCHEMA = r"response.?format|schema|output.?(config\.)?format|text\.format|response.?mime|grammar|structured.output"
_THIS_SCHEMA = r"too (large|complex|many|deep)|grammar|invalid schema|propert|keyword|union|optional|limit|exceed"
_MEDIA = r"\b(image|vision|multi.?modal|media|mime|audio|video|pdf|attachment|fetch content|file input)"
_MAX_TOKENS_FIELD = re.compile(rb'"(max_?(?:output_?|completion_)?tokens)":(\d+)', re.IGNORECASE)
_WINDOW = re.compile(r"context \w+ (?:is|of) (?:only )?(\d{3,9})\b", re.IGNORECASE)
_USUAL_MAX_TOKENS = (8192, 4096)


def remedies(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    """``request`` is the one that was refused, as it was fitted."""
    yield from _for_replay(request, provider, refusal)
    for feature, words in _FIELD_WORDS.items():
        if request.profile.takes(feature) and refusal.mentions(words):
            yield Remedy(f"leaving out {feature}", named=True, refuses=(feature,))
    if all(map(refusal.mentions, (_SETTING_WORDS["top_p"], "temperature", r"\bboth\b|together|only one"))):
        yield Remedy("leaving out top_p beside temperature", named=True, refuses=("top_p_with_temperature",))
    yield from _for_settings(request, refusal, "top_p", "temperature")
    yield from _for_max_tokens(request, provider, refusal)
    yield from _for_schema(request, refusal)
    yield from _for_reasoning(request, refusal)
    yield from _for_settings(request, refusal, "seed", "stop")
    if refusal.mentions(r"\b(system|developer)\W* ?(role|message|prompt|instruction|with)"):
        yield Remedy("sending the instructions as a user message", named=True, refuses=("instructions",))


def _for_settings(request: Request, refusal: Refusal, *names: str) -> Iterator[Remedy]:
    for name in names:
        if request.settings.get(name) is None:
            continue
        named = refusal.mentions(_SETTING_WORDS[name])
        if not named or not refusal.mentions(_OUT_OF_RANGE):
            yield Remedy(f"leaving out {name}", named=named, refuses=(name,), depends_on_reasoning=request.is_reasoning)
        elif name == "temperature":
            limit = _largest_number_below(request.settings["temperature"], refusal)
            if limit:
                yield Remedy(f"sending temperature={limit:g}", named=True, changes={"max_temperature": limit})


def _for_max_tokens(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    sent = _MAX_TOKENS_FIELD.search(refusal.body)
    if not sent:
        return
    field, count = sent[1].decode(), int(sent[2])
    named = refusal.mentions(r"max(imum)?[ _]?(output|completion|new)?[ _]?tokens|output (token )?limit")
    stated = int(_largest_number_below(count, refusal)) - refusal.mentions("exclusive")
    if named and stated >= 256:
        yield Remedy(f"sending max_tokens={stated}", named=True, changes={"max_tokens": stated})
    is_set = "max_tokens" in request.settings
    if is_set and provider.format == "openai-chat" and request.profile.takes(field):
        yield Remedy(f"sending {field} under its other name", named=named, refuses=(field,), last_guess=True)
    if is_set or named or refusal.mentions(rf"\b{count}\b|tokens"):
        for usual in (limit for limit in _USUAL_MAX_TOKENS if limit < count):
            yield Remedy(f"sending max_tokens={usual}", named=named, changes={"max_tokens": usual}, last_guess=True)


def for_small_window(refusal: Refusal) -> Iterator[Remedy]:
    """For an overflow that no cut of the conversation can mend, because max_tokens alone fills the window."""
    sent, window = _MAX_TOKENS_FIELD.search(refusal.body), _WINDOW.search(refusal.text)
    if sent and window and int(sent[2]) >= int(window[1]):
        half = int(window[1]) // 2
        yield Remedy(f"sending max_tokens={half}", named=True, changes={"max_tokens": half})


def _largest_number_below(limit: float, refusal: Refusal) -> float:
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", refusal.text)
    numbers = map(float, re.findall(r"(?<![\w-])(?<!\d\.)\d+(?:\.\d+)?(?![\w-])", text))
    return max((number for number in numbers if number < limit), default=0)


def _for_schema(request: Request, refusal: Refusal) -> Iterator[Remedy]:
    if request.output_schema:
        named = refusal.mentions(_SCHEMA)
        any_schema = named and not refusal.mentions(_THIS_SCHEMA)
        feature = "output_schema" if any_schema else schema_feature(request.output_schema)
        yield Remedy("stating the output's schema in the prompt alone", named=named, refuses=(feature,))


def _for_reasoning(request: Request, refusal: Refusal) -> Iterator[Remedy]:
    sent, named = request.settings.get("reasoning"), refusal.mentions(_REASONING)
    if sent is None:
        if request.profile.reasons_by_default:
            yield Remedy("not asking it to reason", named=named, changes={"reasons_by_default": False})
        return

    def without(summary: str, *features: str) -> Remedy:
        return Remedy(f"sending {summary}", named=named, refuses=features)

    no_reasoning = without("no reasoning setting", "effort", "effort:none", "reasoning_budget")
    if isinstance(sent, int) and sent:
        yield without("an effort in place of the reasoning budget", "reasoning_budget")
        yield no_reasoning
        return
    level = sent or "none"
    listed = [other for other in LEVELS if other != level and refusal.mentions(rf"\b{other}\b")]
    named = named or refusal.mentions(rf"\b{re.escape(level)}\b")
    if listed and refusal.mentions(r"support|one of|expect|allowed|valid|must be|accept"):
        unlisted = {level, *BUDGETS} - set(listed)
        yield without(f"the nearest effort to {level!r} that it lists", *(f"effort:{other}" for other in unlisted))
    elif refusal.mentions(_UNKNOWN_FIELD) and not refusal.mentions(rf"\b{re.escape(level)}\b"):
        yield no_reasoning
    as_budget = without("no effort, but a reasoning budget if its API has one", "effort", f"effort:{level}")
    if refusal.mentions(r"adaptive|thinking.?level is not"):
        yield as_budget
    nearest = without(f"the nearest effort to {level!r}", f"effort:{level}")
    yield nearest
    neighbour = nearest_reasoning(level, with_remedies(request.profile, [nearest]))
    if isinstance(neighbour, str):  # It may refuse that one in the same words.
        yield without(f"the nearest effort to {level!r} but {neighbour!r}", f"effort:{level}", f"effort:{neighbour}")
    yield as_budget
    yield no_reasoning


def _for_replay(request: Request, provider: Provider, refusal: Refusal) -> Iterator[Remedy]:
    own = (replay_key(message) for message in request.messages if wrote(provider, message))
    keys = frozenset(key for key in own if key is not None)
    if not keys:
        return
    named = refusal.mentions(_REPLAY)
    if not named and not refusal.mentions(_HISTORY) and len(refusal.text.encode(errors="replace")) < _SHORTEST_REASON:
        return
    if refusal.mentions(r"reasoning|thinking") and refusal.mentions(f"{_UNKNOWN_FIELD}|is unsupported") and named:
        yield Remedy("never sending its reasoning back", named=True, refuses=("replay",))
    if not request.profile.binds_reasoning:
        summary = "leaving out reasoning whose conversation has changed"
        yield Remedy(summary, named=named, changes={"binds_reasoning": True})
    yield Remedy("leaving out its earlier reasoning", named=named, omits=keys)


def for_attachments(request: Request, provider: Provider, refusal: Refusal, which: Attachments) -> Iterator[Remedy]:
    """Notes in place of attachments. Those of the message being answered always stay."""
    current = current_message(request.messages)
    images: set[int] = set()
    others: set[int] = set()
    for message, following in pairwise([*request.messages, None]):
        if message and message is not current and _is_among(which, message, following, provider):
            for position, key in attachment_keys(message).items():
                part = message.parts[position]
                (others if isinstance(part, Media) and not part.is_image else images).add(key)
    named = refusal.mentions(_MEDIA)
    if images and others:  # More models read images than anything else.
        yield Remedy("sending notes in place of earlier files", named=named, omits=frozenset(others))
    if images or others:
        yield Remedy("sending notes in place of earlier attachments", named=named, omits=frozenset(images | others))


def for_long_texts(request: Request) -> Iterator[Remedy]:
    """Excerpts in place of earlier messages whose own turns failed."""
    failed = (message for message, following in pairwise(request.messages) if following.role == "user")
    keys = frozenset(key for key in map(long_text_key, failed) if key is not None)
    if keys:
        yield Remedy("sending only the start of a long message that was never answered", named=False, omits=keys)


def _is_among(which: Attachments, message: Message, following: Message | None, provider: Provider) -> bool:
    if which == "all" or following is None or following.role != "assistant":
        return True
    # A reply that follows a runtime's attachment may have been written without it.
    return which == "unseen" and (message.role == "runtime" or not wrote(provider, following))
