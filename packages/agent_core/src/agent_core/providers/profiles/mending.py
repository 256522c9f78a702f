"""Fits one model call's request to the model's profile, and mends it when the provider refuses it.

- A request is changed only for what a refusal names (``remedies.named``). The one exception is a history that would
  otherwise fail every later turn (``remedies.for_history``).
- Remedies add up, and none is undone. A call is sent again at most ``MAX_MENDS`` times, and never with the same body.
- What it took is remembered once the provider has taken the request, and the user is warned once.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal, NamedTuple, cast

from attrs import evolve

from ..._internal.jsonio import json_bytes
from ...context.messages import Message
from ...errors import ContextOverflowError, ProviderError
from ..errors import NOT_ITS_WORDS
from ..model import Model, known_profile, memory_for
from ..protocol import Request
from ..replay import without_replay
from ..settings import Settings
from . import remedies
from .omissions import attachment_keys, current_message, long_text_key, without_omitted
from .profile import Profile, is_reasoning, nearest_reasoning
from .refusal import Refusal, Remedy, schema_feature, with_remedies

logger = logging.getLogger("agent_core")

MAX_MENDS = 3
"""How many further requests one model call may spend on refusals."""

_OPTIONAL_SETTINGS = ("top_p", "temperature", "seed", "stop")
_UNSUPPORTED = r"support|requires?\b|required for|not (allowed|accepted|enabled|permitted)|reads only|container not"
_ACCOUNT = r"credit|billing|balance|quota|spend|api.key"
_MODERATION = r"content.(policy|filter|management)|moderation|guardrail|usage polic"
_PASSING = r"temporar|(try again|retry) (later|in\b|after)"
_QUOTED = r"""(?<!\w)(['"`])(.{1,2000}?)\1(?!\w)"""
# A refusal of a schema quotes the user's own names, such as get_balance.
_SCHEMA = r"schema|propert|declaration"
_SENTENCE_END = r"[.;!] "
# A sentence without such words may only happen to mention a setting. After a stray error, any remedy seems to work.
_REFUSING = (
    r"support|allow|permit|accept|deprecat|unknown|unrecogni|unexpected|invalid|\bvalid|available|enabled|forbid|refus"
    r"|reject|requir|exceed|range|maximum"
    r"|\b(must|should|only|no|not a|cannot|can't|too|use|needs?|remove|extra|bound|fixed)\b"
)


class OtherKeyError(Exception):
    """Nothing was sent, and the request is to be made again."""


class _Mend(NamedTuple):
    remedy: Remedy
    refusal: Refusal
    is_remembered: Literal["at once", "if needed twice", "never"] = "at once"


class Mending:
    def __init__(self, model: Model, request: Request) -> None:
        self._model, self._memory, self._original = model, memory_for(model), request
        self._mends: list[_Mend] = []
        self._untried: Iterator[_Mend] = iter(())
        self._first_error: ProviderError | None = None
        self._refused_body = b""
        self._key: int | None = self._memory.last_key
        self._refitted = False
        self.error: ProviderError | None = None
        """The refusal that is being mended. It is raised again, unsent, if a remedy changes nothing."""
        self.body = b""
        """What was sent last, if the provider shows it."""

    def request(self, on_billed: Callable[[Message], bool]) -> Request:
        """The request to send next."""
        profile, omitted = known_profile(self._model), self._memory.omitted
        applied = self._lessons() + [mend.remedy for mend in self._mends]
        if applied:
            profile = with_remedies(profile, applied)
            omitted = omitted.union(*(remedy.omits for remedy in applied))
        self.body = b""
        callbacks = {"on_body": self._before_send, "on_key": self._on_key, "on_billed": on_billed}
        self._sent = _fitted(self._original, profile, omitted, **callbacks)
        return self._sent

    def _lessons(self) -> list[Remedy]:
        return self._memory.remedies(self._original, self._key)

    def _on_key(self, digest: int) -> None:
        """The request was fitted for the key that was used last. If this one has other lessons, it is fitted again."""
        applied = self._lessons()
        self._key = self._memory.last_key = digest
        if applied != self._lessons() and not self._refitted:
            self._refitted = True
            raise OtherKeyError

    async def _before_send(self, body: bytes) -> None:
        if self.error and body == self._refused_body:
            raise self.error
        self.body = body
        if self._original.on_body:
            await self._original.on_body(body)

    def try_another(self, error: ProviderError, *, last_retry: bool) -> bool:
        """After a failure: whether there is another form of the request to send."""
        if error is self.error:
            self._mends.pop()
        elif self._first_error and error.status in (404, 405) and "format" in self._mends[-1].remedy.changes:
            raise self._first_error from None  # The remedy led to a path that is not there.
        else:
            self._refused_body = self.body
            self._untried = self._mends_for(error, Refusal(self._words(error), self.body), self._sent, last_retry)
        applied = [mend.remedy for mend in self._mends]
        mend = next((mend for mend in self._untried if mend.remedy not in applied), None)
        if mend and len(self._mends) < MAX_MENDS:
            self._mends.append(mend)
            self.error, self._first_error = error, self._first_error or error
            return True
        if mend:  # The provider names still more, so the next call goes on from here.
            self._learn([mend for mend in self._mends if not mend.remedy.omits])
        if not self._mends:
            self._first_error = None
        elif not error.retryable:
            error.args = (f"{error} (This followed a change to the request. At first: {self._first_error})",)
        self.error = None
        return False

    def _words(self, error: ProviderError) -> str:
        said = str(error).removeprefix(self._model.name).removeprefix(f" (HTTP {error.status})").removeprefix(": ")
        name = re.escape(self._model.provider.model)
        said = re.sub(rf"(?<![\w-]){name}(?![\w-])", "the model", said)  # A name such as "o3-vision" points nowhere.
        said = re.sub(NOT_ITS_WORDS, lambda found: "url" if found[0].rstrip(".").encode() in self.body else "", said)
        said = re.sub(_QUOTED, lambda quoted: "..." if self._is_echo(quoted[2]) else quoted[0], said)
        return f"{said} ({error.param})" if error.param else said

    def _is_echo(self, quoted: str) -> bool:
        """Whether these are words of the request, which name nothing whatever they say."""
        return " " in quoted.strip() and json_bytes(quoted.removesuffix("..."))[1:-1] in self.body

    def _mends_for(self, error: ProviderError, refusal: Refusal, sent: Request, last_retry: bool) -> Iterator[_Mend]:
        provider, status = self._model.provider, error.status
        if error.param == "model" or (refusal.mentions(_ACCOUNT) and not refusal.mentions(_SCHEMA)):
            return
        blames_request = status in (200, 400, 415, 422) and not error.retryable
        # llama.cpp and Ollama refuse with 500, routers with 404, Bedrock with 403, and a local one with no status.
        may_blame = status in (403, 404, 500, 501) or (status is None and not error.retryable)
        is_refusal = blames_request or ((may_blame or status == 200) and refusal.mentions(_UNSUPPORTED))
        may_be_history = blames_request or (may_blame and status is not None and (last_retry or not error.retryable))
        if isinstance(error, ContextOverflowError):
            yield from (_Mend(remedy, refusal) for remedy in remedies.for_small_window(refusal))
            yield from (_Mend(remedy, refusal, "never") for remedy in remedies.for_long_message(sent, refusal))
            may_be_history = False  # The window makes room, and knows what is old.
        elif is_refusal and (refusal.mentions(_SCHEMA) or not refusal.mentions(_MODERATION)):
            sentences = (evolve(refusal, text=text) for text in re.split(_SENTENCE_END, refusal.text))
            refusing = [refusal] if error.param else sentences
            is_certain = not refusal.mentions(_PASSING) and any(
                each.mentions(_REFUSING) and any(remedies.named(sent, provider, each)) for each in refusing
            )
            for remedy in remedies.named(sent, provider, refusal):
                yield _Mend(remedy, refusal, "at once" if is_certain else "if needed twice")
        if may_be_history:
            yield from (_Mend(remedy, refusal) for remedy in remedies.for_history(sent, provider))

    def accepted(self, reply: Message) -> None:
        """Remembers what it took, and tells the user once."""
        name, memory = self._model.name, self._memory
        memory.served_model = reply.served_model or memory.served_model
        if memory.omitted and (current := current_message(self._sent.messages)):
            memory.readmit([*attachment_keys(current).values(), long_text_key(current)])
        self._learn(self._mends)
        for setting, wanted in self._original.settings.items():
            sent = self._sent.settings.get(setting)
            # What a refusal has just taught was told above, with the provider's words.
            if sent != wanted and memory.is_new(f"{setting}={sent!r}") and not self._mends:
                instead = "it is left out" if sent is None else f"{sent!r} is sent"
                logger.warning("%s does not take %s=%r, so %s.", name, setting, wanted, instead)
        del self._sent, self._untried  # They refer back to this object, which would keep each body until a collection.

    def _learn(self, mends: list[_Mend]) -> None:
        settings = self._original.settings
        for remedy, refusal, when in mends:
            suspicion = f"suspected {remedy.summary} {remedy.values_in(settings)} {hash(remedy.omits)}"
            if when == "at once" or (when == "if needed twice" and not self._memory.is_new(suspicion)):
                self._memory.learn(remedy, self._original, self._key)
            if self._memory.is_new(remedy.summary):
                text = "%s refused a request, which was mended by %s. It said: %s"
                logger.warning(text, self._model.name, remedy.summary, refusal.text)


def _fitted(request: Request, profile: Profile, omitted: Collection[int], **callbacks: Any) -> Request:
    """The request as the profile allows it, changed as little as can be."""
    settings, messages, schema = request.settings, request.messages, request.output_schema
    if (wanted := settings.get("reasoning")) is not None and (profile.refuses or profile.budget_range):
        nearest = {**settings, "reasoning": nearest_reasoning(wanted, profile)}
        settings = cast(Settings, {name: value for name, value in nearest.items() if value is not None})
    if is_reasoning(settings, profile):
        profile = profile.while_reasoning
    if omitted:
        messages = without_omitted(messages, omitted)
    if profile.refuses:
        if not profile.takes("replay"):
            messages = [without_replay(message) for message in messages]
        if schema and not (profile.takes("output_schema") and profile.takes(schema_feature(schema))):
            schema = None
    settings = _fitted_settings(settings, profile)
    return evolve(request, messages=messages, settings=settings, output_schema=schema, profile=profile, **callbacks)


def _fitted_settings(settings: Settings, profile: Profile) -> Settings:
    if not settings and profile.takes("cache"):
        return settings
    fitted: dict[str, Any] = {
        name: value for name, value in settings.items() if name not in _OPTIONAL_SETTINGS or profile.takes(name)
    }
    for name, limit in (("max_tokens", profile.max_tokens), ("temperature", profile.max_temperature)):
        if limit is not None and fitted.get(name) is not None:
            fitted[name] = min(fitted[name], limit)
    if fitted.get("temperature") is not None and not profile.takes("top_p_with_temperature"):
        fitted.pop("top_p", None)
    if not profile.takes("cache"):
        fitted["cache"] = False
    return cast(Settings, fitted)
