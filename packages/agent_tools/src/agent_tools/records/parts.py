"""``ToolCall`` and ``ToolResult``: the parts that tools add to messages.

They are stored, so a field may be added, with a default, but never renamed or removed. A result keeps its whole value,
and ``shown`` is the share of it that the model is sent.
"""

from __future__ import annotations

from typing import Any, Literal, Self, TypeAlias, TypeVar, cast

from attrs import evolve, field, frozen

from agent_core import Media, Message, Part, Timing, Usage
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import cached_property, json_text

ResultStatus: TypeAlias = Literal["ok", "error", "denied", "interrupted"]
ValueT = TypeVar("ValueT", bound=Part | Message)

READ_RESULT = "read_result"
ENTRY = "workflow"
"""The name of the call that is a workflow's function."""

_SMALLEST_CLEARED = 300


@frozen
class ToolCall(Part):
    """A call as the model made it. With a ``problem`` it never runs, and ``arguments`` is only a valid stand-in."""

    kind = "tools.call"
    unsent = ("replay", "nonce")
    traced_ending = "tool_call"
    id: str
    name: str
    arguments: JSONObject = field(factory=dict)
    problem: str | None = None
    nonce: str | None = field(default=None, eq=False, repr=False, kw_only=True)
    """Drawn when the reply came, so that equal replies, such as a cache gives, make different idempotency keys."""

    def size(self) -> int:
        """About how many characters of the model's context window the call takes."""
        return len(self.name) + len(str(self.arguments))

    def traced(self) -> JSONObject:
        """The call, as a span holds it."""
        return {"type": "tool_call", "id": self.id, "name": self.name, "arguments": self.arguments}

    def __str__(self) -> str:
        return f"called {self.name}({json_text(self.arguments)})"


# With slots, a cached property slows the reading of every field.
@frozen(slots=False, getstate_setstate=True)
class ToolResult(Part):
    """``value`` is the whole result as JSON data, or the error's text. The model sees ``shown``.

    A tool's value becomes JSON data as follows.

    - Dates are in ISO form, decimals are strings, and bytes are base64.
    - An object gives its fields, or its own ``__str__`` unless it is a model, a dataclass or an attrs class.
    - A generator, cursor or query set is a list of up to 1,000,000 items, read within the timeout.
    - A row or a named tuple is keyed by column, and a response of httpx or requests has ``status_code`` and ``text``.
    - A SQLAlchemy instance that has expired and cannot be loaded says so. Use ``expire_on_commit=False``.
    - A pandas table gives its columns keyed by the index, or ``index``, ``columns`` and ``data`` if a label repeats.
    """

    kind = "tools.result"
    unsent = ("replay", "timing", "usage", "details", "inner", "keep", "decision", "composed", "marks")
    traced_role = "tool"
    call_id: str
    name: str
    status: ResultStatus
    value: Any = None
    media: tuple[Media, ...] = ()
    limit: int | None = None
    """How many characters the model is shown, if not all. A result that has been cleared has 0."""
    edited_arguments: JSONObject | None = None
    remark: str | None = None
    """A word from the loop to the model, after the value."""
    final: bool = False
    usage: Usage | None = None
    timing: Timing | None = field(default=None, eq=False)
    inner: tuple[Part, ...] = field(default=(), repr=False)
    """The calls that were made inside this one, each followed by its result. The model is not sent them."""
    details: JSONObject | None = None
    """What the tool tells programs and pages. The model is not sent it."""
    handed_to: str | None = None
    """The name of the agent that has the conversation from here on."""
    untrusted: str | None = None
    """Words for a result, this or one just before or inside it, that others could have written."""
    composed: bool = False
    """Its tool runs code or an agent, or calls other tools, so a model may have put the value together."""
    private: JSONObject | None = None
    """Where ``text`` leaves parts of the value out: True for a key, or the same again for what is inside it.

    Only a final value has private fields, since the run's output is built from it.
    """
    keep: Literal["all", "latest"] | None = None
    """Its tool's option: it is never cleared, and is carried past a summary."""

    decision: JSONObject | None = field(default=None, eq=False, kw_only=True)
    """If the call was decided: ``by`` whom, ``at`` what time, and the ``arguments`` shown, if not the model's."""
    marks: JSONObject | None = field(default=None, eq=False, repr=False, kw_only=True)
    """What a final or supplied value's data does not say, such as its class. With these it is built again."""

    def inner_calls(self) -> list[tuple[ToolCall, ToolResult]]:
        """Each inner call with its result."""
        return cast("list[tuple[ToolCall, ToolResult]]", list(zip(self.inner[::2], self.inner[1::2], strict=True)))

    @cached_property
    def text(self) -> str:
        return as_text(self.public_value)

    @property
    def public_value(self) -> Any:
        """The value without its private fields."""
        return _without(self.value, self.private)

    @property
    def shown(self) -> str:
        """The text that the model is sent. If it is cut, it says how to read on."""
        text = self.text
        if self.limit == 0:
            text = (
                f"[Cleared: {len(text):,} characters from {self.name}. Reopen: {READ_RESULT}(call_id={self.call_id!r})]"
            )
        elif self.limit is not None:
            text = (
                f"{text[: self.limit]}\n[Cut at {self.limit:,} of {len(text):,} characters. To read on, call "
                f"{READ_RESULT} with call_id={json_text(self.call_id)} and start={self.limit}.]"
            )
        if self.status == "error":
            text = f"Error: {text}"
        if self.edited_arguments is not None:
            text = f"[The user edited the arguments to {json_text(self.edited_arguments)}.]\n{text}"
        if self.remark:
            text = f"{text}\n[{self.remark}]"
        return text if text.strip() else "(no output)"  # Anthropic and some templates refuse an empty result.

    def size(self) -> int:
        """About how many characters of the model's context window the result takes."""
        return len(self.shown) + sum(media.size() for media in self.media)

    def shortened(self, size: int) -> Self:
        """The result with at most ``size`` characters shown. The rest can be read in pages."""
        shown = len(self.text) if self.limit is None else self.limit
        if size >= shown:
            return self
        return evolve(self, limit=size)

    def cleared(self) -> Self:
        """A line that says what was there. A short result says more in as little room."""
        if self.keep or self.size() < _SMALLEST_CLEARED:
            return self
        attached = ", ".join(media.name or media.media_type for media in self.media)
        return evolve(self, limit=0, media=(), remark=f"It had attached: {attached}." if attached else None)

    def carried(self) -> tuple[str, str] | None:
        """Its text, if its tool declares that its results are kept."""
        if not self.keep:
            return None
        return self.name + (self.text if self.keep == "all" else ""), str(self)

    def file_bytes(self) -> int:
        """Those of its attachments."""
        return sum(media.file_bytes() for media in self.media)

    def without_media(self) -> Self:
        """The result with a remark in place of the attachments that are not text."""
        kept = tuple(media for media in self.media if media.is_text)
        if kept == self.media:
            return self
        remark = f"You cannot read this result's attachment. {self.remark or ''}".strip()
        return evolve(self, media=kept, remark=remark)

    def traced(self) -> JSONObject:
        """What the model is shown, as a span holds it."""
        return {"type": "tool_call_response", "id": self.call_id, "response": self.shown}

    def __str__(self) -> str:
        return f"{self.name} returned: {self.shown}"


def as_text(value: Any) -> str:
    """JSON data as it is shown: a string bare, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json_text(value)


def _without(value: Any, private: Any) -> Any:
    if not isinstance(private, dict):
        return value
    if isinstance(value, dict):
        return {key: _without(item, private.get(key)) for key, item in value.items() if private.get(key) is not True}
    if isinstance(value, list):
        return [_without(item, private.get(str(index))) for index, item in enumerate(value)]
    return value


def changed(value: ValueT, **fields: Any) -> ValueT:
    """``evolve`` for changes that are rarely needed: it copies only if a field differs."""
    for name, new in fields.items():
        if getattr(value, name) != new:
            return evolve(value, **fields)
    return value


def calls_in(message: Message) -> list[ToolCall]:
    return [part for part in message.parts if isinstance(part, ToolCall)]


def media_in(message: Message) -> list[Media]:
    return [part for part in message.parts if isinstance(part, Media)]


def results_in(message: Message) -> list[ToolResult]:
    return [part for part in message.parts if isinstance(part, ToolResult)]
