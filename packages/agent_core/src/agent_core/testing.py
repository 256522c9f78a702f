"""For testing agents without a provider: a scripted model, and ways to keep real ones out."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from ._internal.jsonio import json_text
from .context.messages import CHARS_PER_TOKEN, Message, Usage
from .context.parts import Part, Text
from .errors import ProviderError
from .events import Events, ModelFinished, TextDelta
from .providers import overrides
from .providers.function import fingerprint
from .providers.model import Model, as_model
from .providers.protocol import Provider, Request
from .schema import to_json_value

__all__ = ["ScriptedModel", "forbid_real_models", "override"]


class ScriptedModel(Provider):
    """Gives the replies in order, and keeps the ``requests`` that it got. Pass it as an agent's model.

    A reply is text, a part or a list of parts, a ``Message``, an exception to raise, a function of the request that
    returns one of those, or any other value, which becomes JSON. Usage is estimated from the length.
    """

    name = model = "scripted"
    format = "neutral"

    def __init__(self, *replies: Any) -> None:
        self._replies = deque(replies)
        self._script = replies
        self.requests: list[Request] = []

    def identity(self) -> Any:
        """The whole script, so that a cache keeps two scripts apart."""
        return [fingerprint(reply) if callable(reply) else repr(reply) for reply in self._script]

    async def generate(self, request: Request) -> Events:
        """Records the request, and streams the next reply word by word."""
        self.requests.append(request)
        if not self._replies:
            raise ProviderError(f"The scripted model has no reply for request {len(self.requests)}.")
        reply = self._replies.popleft()
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, BaseException):
            raise reply
        if not isinstance(reply, Message):
            parts = _parts(reply)
            sizes = sum(message.size for message in request.messages), sum(part.size() for part in parts)
            reply = Message("assistant", parts, usage=Usage(*(size // CHARS_PER_TOKEN + 1 for size in sizes)))
        for word in re.findall(r"\S+\s*|\s+", reply.text):
            yield TextDelta(word)
        yield ModelFinished(reply)


def _parts(reply: Any) -> tuple[Part, ...]:
    items = reply if isinstance(reply, list) and any(isinstance(item, Part) for item in reply) else [reply]
    texts = (item if isinstance(item, str | Part) else json_text(to_json_value(item)) for item in items)
    return tuple(Text(item) if isinstance(item, str) else item for item in texts)


@contextmanager
def override(model: Model | str | Provider | Callable[[Request], Any]) -> Iterator[None]:
    """Within the block, every agent uses this model: for replies and summaries, as a sub-agent, and in any thread.

    Example:
        >>> with override(ScriptedModel("Hello")):
        ...     Agent("anthropic:claude-sonnet-5-5").run("Hi").text
        'Hello'
    """
    replacement = as_model(model)
    outer = overrides.own_model.get()
    overrides.own_model.set(replacement)
    overrides.models.append(replacement)
    try:
        yield
    finally:
        overrides.models.remove(replacement)
        overrides.own_model.set(outer)  # A fixture may end in another context than it began in, where reset fails.


def forbid_real_models() -> AbstractContextManager[Any]:
    """From now on, a call to any provider's model or to a local one raises ``ConfigurationError``.

    Call it once in ``conftest.py``, or use it in a ``with`` statement to forbid them only there.
    """
    prohibition = object()
    overrides.prohibitions.append(prohibition)
    stack = ExitStack()
    stack.callback(overrides.prohibitions.remove, prohibition)
    return stack
