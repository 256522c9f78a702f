"""The search for a form of one request that its provider takes."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator

from attrs import evolve

from ...context.messages import Message
from ...errors import ContextOverflowError, ProviderError
from ..model import Model, memory_for
from ..protocol import Request
from .fitting import fit
from .memory import with_remedies
from .omissions import attachment_keys, current_message, long_text_key
from .refusal import Refusal, Remedy
from .remedies import for_attachments, for_long_texts, for_small_window, remedies

logger = logging.getLogger("agent_core")

MAX_MENDS = 10
"""How many further requests one model call may spend on refusals."""

_UNSUPPORTED = r"support|requires?\b|required for|not (allowed|accepted|enabled|permitted)|reads only"
_ACCOUNT = r"credit|billing|balance|quota|spend|api.key"
_MODERATION = r"content.(policy|filter|management)|moderation"
# A refusal of a schema quotes the user's own names, such as get_balance.
_SCHEMA = r"schema|propert|declaration"
# Request ids and times, which differ between two refusals of the same thing.
_VARYING = re.compile(r"(?=[\w:.-]{12})[\w:.-]*\d[\w:.-]*")
_UNCHANGED = Remedy("", named=False)


class Mending:
    """Tries one remedy at a time. It is kept if the provider's complaint changes, and undone if it does not."""

    def __init__(self, model: Model, request: Request) -> None:
        self._model, self._memory, self._original = model, memory_for(model), request
        self._kept: list[tuple[Remedy, Refusal]] = []
        self._trial: list[Remedy] = []
        self._untried: Iterator[list[Remedy]] = iter(())
        self._refusal: Refusal | None = None
        self.error: ProviderError | None = None
        """The refusal that is being mended."""
        self.body = b""
        """What was sent last, if the provider shows it."""
        self._refused_bodies: set[int] = set()
        self._mends = 0

    def request(self) -> Request:
        """The request to send next."""
        profile, omitted = self._model.profile, self._memory.omitted
        applied = [remedy for remedy, _ in self._kept] + self._trial
        if applied:
            profile = with_remedies(profile, applied)
            omitted = omitted | {key: None for remedy in applied for key in remedy.omits}
        self._sent = fit(self._original, profile, omitted, self._before_send)
        return self._sent

    def _before_send(self, body: bytes) -> None:
        if self.error and self._trial != [_UNCHANGED] and hash(body) in self._refused_bodies:
            raise self.error  # The remedy makes no difference, so the answer is known.
        self.body = body
        if self._original.on_body:
            self._original.on_body(body)

    def try_another(self, error: ProviderError, *, last_retry: bool) -> bool:
        """After a failure: whether there is another form of the request to send."""
        if error is not self.error and self._mends == MAX_MENDS:
            return False
        refusal = Refusal(self._words(error), self.body)
        first = self.error
        if first and (self._is_same(refusal) or error.status in (404, 405)):
            self._trial = next(self._untried, [])
            if not self._trial:
                self.error = self._refusal = None
                if error.status != first.status:  # The remedy led to a path that is not there.
                    raise first from None
                return False
        else:
            untried = self._trials(error, refusal, last_retry)
            trial = next(untried, None)
            if not trial:
                if first and not error.retryable:
                    error.args = (f"{error} (This followed a change to the request. At first: {first})",)
                return False
            self._keep_trial()
            self.error, self._refusal, self._trial, self._untried = error, refusal, trial, untried
        if error is not first:
            self._refused_bodies.add(hash(self.body))
            self._mends += 1
        return True

    def _keep_trial(self) -> None:
        if self._refusal:
            self._kept += [(remedy, self._refusal) for remedy in self._trial if remedy is not _UNCHANGED]

    def _is_same(self, refusal: Refusal) -> bool:
        return self._refusal is not None and _VARYING.sub("", refusal.text) == _VARYING.sub("", self._refusal.text)

    def _words(self, error: ProviderError) -> str:
        said = str(error).removeprefix(self._model.name).removeprefix(f" (HTTP {error.status})").removeprefix(": ")
        name = re.escape(self._model.provider.model)
        said = re.sub(rf"(?<![\w-]){name}(?![\w-])", "the model", said)  # A name such as "o3-vision" points nowhere.
        if error.param:
            return f"{said} ({error.param})"
        return said

    def _trials(self, error: ProviderError, refusal: Refusal, last_retry: bool) -> Iterator[list[Remedy]]:
        request, provider = self._sent, self._model.provider
        if error.param == "model" or (refusal.mentions(_ACCOUNT) and not refusal.mentions(_SCHEMA)):
            return
        # Left in, an attachment that no model has answered would fail every later turn.
        unanswered = ([remedy] for remedy in for_attachments(request, provider, refusal, "unanswered"))
        if isinstance(error, ContextOverflowError):
            yield from ([remedy] for remedy in for_small_window(refusal))
            yield from unanswered if error.status == 413 else ()
            return
        if refusal.mentions(_MODERATION) and not refusal.mentions(_SCHEMA):
            yield from unanswered if not error.retryable else ()
            return
        blames_request = error.status in (200, 400, 415, 422) and not error.retryable
        # llama.cpp and Ollama refuse with 500, routers with 404, Bedrock with 403, and a local one with no status.
        may_blame = error.status in (403, 404, 500, 501) or (error.status is None and not error.retryable)
        if blames_request or ((may_blame or error.status == 200) and refusal.mentions(_UNSUPPORTED)):
            yield from self._remedies(refusal, guess=blames_request)
        if may_blame and error.status is not None and (last_retry or not error.retryable):
            yield from unanswered

    def _remedies(self, refusal: Refusal, *, guess: bool) -> Iterator[list[Remedy]]:
        request, provider = self._sent, self._model.provider
        extension_remedies = getattr(request.extension, "remedies", None)
        harmless = [*(extension_remedies(request, provider, refusal) if extension_remedies else ())]
        harmless += remedies(request, provider, refusal)
        lossy = list(for_attachments(request, provider, refusal, "unseen"))
        seen = list(for_attachments(request, provider, refusal, "all"))
        yield from ([remedy] for remedy in (*harmless, *lossy, *seen) if remedy.named)
        if not guess:
            return
        last_resorts = _last_resorts(harmless, [*lossy, *for_long_texts(request)], seen if seen != lossy else [])
        for trial in _harmless_guesses(harmless):
            # However many settings there are, what would break the conversation for good gets its turn.
            if self._mends + len(last_resorts) < MAX_MENDS:
                yield trial
        yield from last_resorts

    def accepted(self, reply: Message) -> None:
        """Remembers what it took, and tells the user once."""
        model = self._model
        self._memory.served_model = reply.served_model or self._memory.served_model
        self._keep_trial()
        if self._memory.omitted and (current := current_message(self._sent.messages)):
            self._memory.readmit([*attachment_keys(current).values(), long_text_key(current)])
        for remedy, refusal in self._kept:
            if not remedy.needs_confirming or not self._memory.is_new(f"suspected {sorted(remedy.omits)}"):
                self._memory.learn(remedy)
            if self._memory.is_new(remedy.summary):
                logger.warning(
                    "%s refused a request, and took it after %s. It said: %s", model.name, remedy.summary, refusal.text
                )
        for name, wanted in self._original.settings.items():
            sent = self._sent.settings.get(name)
            # What a refusal has just taught was told above, with the provider's words.
            if sent != wanted and self._memory.is_new(f"{name}={sent!r}") and not self._kept:
                instead = "it is left out" if sent is None else f"{sent!r} is sent"
                logger.warning("%s does not take %s=%r, so %s.", model.name, name, wanted, instead)
        del self._sent  # It refers back to this object, which would keep each body until the collector ran.


def _harmless_guesses(harmless: list[Remedy]) -> Iterator[list[Remedy]]:
    """For a refusal whose words led nowhere."""
    unnamed = [remedy for remedy in harmless if not remedy.named]
    yield from ([remedy] for remedy in unnamed if not remedy.last_guess)
    # It may refuse several things in the same words. All of a trial is remembered, so it grows by one at a time.
    together = _combinable(harmless)
    yield from (together[:count] for count in range(2, len(together) + 1))
    yield from ([remedy] for remedy in unnamed if remedy.last_guess)


def _last_resorts(harmless: list[Remedy], lossy: list[Remedy], seen: list[Remedy]) -> list[list[Remedy]]:
    trials = [[remedy] for remedy in lossy if not remedy.named]
    together = _combinable(harmless)
    if together:
        trials.insert(0, together)
    if lossy and len(together) + len(lossy) > 1:
        trials.append([*together, *lossy])
    if seen and not seen[0].named:
        # The model has taken these before. Only a refusal that comes again, and ends when they go, is about them.
        trials += [[_UNCHANGED], *([evolve(remedy, needs_confirming=True)] for remedy in seen)]
    return trials


def _combinable(remedies: list[Remedy]) -> list[Remedy]:
    leaving_out = [remedy for remedy in remedies if (remedy.refuses or remedy.omits) and not remedy.last_guess]
    return [evolve(remedy, changes={}) for remedy in leaving_out]
