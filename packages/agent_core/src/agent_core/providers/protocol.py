"""The interfaces around a model call: ``Provider``, the ``Request`` that it gets, and ``RequestExtension``.

A request is in no provider's format, and a provider makes one attempt at it. Every optional member is declared here,
with its default.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from attrs import field, frozen

from .._internal.jsonio import JSONObject
from ..context.messages import Message
from ..events import Event, Events
from .profiles.profile import Profile, is_reasoning
from .profiles.refusal import Refusal, Remedy
from .settings import Settings


class Provider:
    """One model at one place. A subclass sets ``name`` and ``model``, and writes ``generate``. The rest has defaults.

    Retries, limits, hooks and tracing are not its job.
    """

    name: str
    model: str
    format: str | None = None
    """The wire format whose native parts it takes and gives. With None it gets only text and media; with
    "neutral" it gets an extension's own parts as they are."""
    address: str = ""
    """Its base URL, without any login."""
    reports_cost: bool = False
    """Whether each reply says what it cost, so that a budget in dollars needs no prices."""
    report: JSONObject | None = None
    """What ``describe`` gives, if that is known without asking."""

    def generate(self, request: Request) -> Events:
        """Makes one attempt. Yields any deltas and then ``ModelFinished``, or raises ``ProviderError``."""
        raise NotImplementedError(f"{type(self).__name__} must define generate(request).")

    async def describe(self) -> JSONObject:
        """What the backend reports about itself, such as its chat template."""
        return {}

    async def list_models(self) -> list[str]:
        """The names that its server offers, for the error when this one is gone."""
        return []

    def in_format(self, format: str) -> Provider:
        """The same model in another wire format, if it has one."""
        return self

    def identity(self) -> Any:
        """JSON data that tells it from another provider of the same name and model, for a cache's keys."""
        return self.address or None

    def account(self) -> Hashable | None:
        """Stands for its address and key. Models of one name and account share what refusals have taught them."""
        return None


class RequestExtension(Protocol):
    """Lets a runtime put its own parts in a request. Subclass it to get the defaults."""

    async def size(self) -> int:
        """Before compaction: about how many characters it adds to the request, beside the messages."""
        return 0

    def how_to_recall(self) -> str:
        """A sentence that tells the model how to look up messages that are not sent, if it can."""
        return ""

    async def prepare(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Once for each model call, after compaction: the messages to send."""
        return messages

    def apply(self, request: Request, provider: Provider) -> Events:
        """Lowers its parts to native ones, calls ``provider.generate``, and lifts the events that come back.

        It is called afresh for each attempt and each fallback, so nothing else ever sees a provider's own form.
        """

    def remedies(self, request: Request, provider: Provider, refusal: Refusal) -> Iterable[Remedy]:
        """Corrections of the profile for what the refusal names of its additions. ``apply`` must heed them."""
        return ()

    def form(self) -> Hashable:
        """Stands for what it adds at each step of a run. A costly remedy holds only where this is the same."""
        return None

    def describe(self) -> JSONObject:
        """What it adds to the request, as JSON data, so that a cache can tell two requests apart."""
        return {}

    def accept(self, reply: Message) -> Message | None:
        """Once for each model call, after the hooks: the reply to store, or None to set it aside and ask again."""
        return reply


class ItemReader(NamedTuple):
    """Makes an extension's own events from the raw items of a stream."""

    read: Callable[[JSONObject], Iterable[Event]]
    marker: str = ""
    """Text that is in each item that it needs, so that the others cost nothing."""


@frozen
class Request:
    """What a model is asked, in no provider's format. A hook changes it with ``attrs.evolve``."""

    messages: Sequence[Message]
    """The conversation to send, oldest first."""
    instructions: str = ""
    """The system prompt, already rendered."""
    settings: Settings = field(factory=Settings)
    """How the model should write, such as its temperature."""
    output_schema: JSONObject | None = None
    """For the provider's JSON Schema mode. The instructions state it too, so a provider may ignore it."""
    stream: bool = False
    """Whether the reply is asked for piece by piece."""
    extra_body: Mapping[str, Any] = field(factory=dict)
    """Fields that are added to the provider's request body."""
    extension: RequestExtension | None = None
    on_body: Callable[[bytes], Awaitable[None]] | None = None
    """A provider calls it with the exact body, just before sending."""
    purpose: Literal["reply", "summary"] = field(default="reply", kw_only=True)
    """Whether it asks for the conversation's next reply, or for a summary of its older messages."""
    cache_points: tuple[int, ...] = field(default=(0,), kw_only=True, repr=False)
    """The starts of the messages that a later request will share, each as the number of replies that follow it."""
    profile: Profile = field(default=Profile(), repr=False)
    """What the model takes. It is set for each attempt, and the settings are already fitted to it."""
    item_reader: ItemReader | None = field(default=None, kw_only=True, repr=False)
    """A provider gives it the raw items of a stream, and passes on the events that it makes of them."""
    on_key: Callable[[int], None] | None = field(default=None, kw_only=True, repr=False)
    """A provider that learns its key only as it sends calls it with a digest of that, so that lessons stay apart."""
    on_billed: Callable[[Message], bool] | None = field(default=None, kw_only=True, repr=False)
    """A provider may call it with each response that reports usage, so that one which fails counts too. For a reply
    that is cut short, the answer says whether the budget allows another request."""

    @property
    def is_reasoning(self) -> bool:
        """Whether the model will reason, because it is asked to or by default."""
        return is_reasoning(self.settings, self.profile)
