"""Parts: what a message is made of.

A part is an immutable value with a namespaced ``kind``, by which it is stored. Another package adds a kind by
subclassing ``Part``, and one that nothing installed knows is loaded and saved unchanged.
"""

from __future__ import annotations

import base64
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from attrs import asdict, evolve, field, frozen

from .._internal.arguments import explains_arguments, of_type
from .._internal.extras import installed
from .._internal.jsonio import JSONObject
from ..errors import PromptError

MAX_MEDIA_BYTES = 100 * 2**20
# Providers charge an image by its pixels, not by its bytes: about 1,000 tokens.
_MEDIA_SIZE = 4000

PART_TYPES: dict[str, type[Part]] = {}


@frozen
class Part:
    """A piece of a message. A subclass with a namespaced ``kind`` can be stored and loaded.

    ``replay`` holds what only the provider that wrote the part understands, such as a signature.
    """

    kind: ClassVar[str]
    unsent: ClassVar[tuple[str, ...]] = ("replay",)
    """The fields that do not change what the model reads, and so are no part of a cache's key."""
    traced_role: ClassVar[str | None] = None
    """The GenAI conventions' role for a message that holds such a part, if they have one of its own."""
    traced_ending: ClassVar[str | None] = None
    """Likewise, their name for the normal ending of a reply that holds one."""
    replay: JSONObject | None = field(default=None, kw_only=True, repr=False)

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            PART_TYPES[cls.kind] = cls

    def size(self) -> int:
        """About how many characters of the model's context window the part takes."""
        return 0

    def shortened(self, size: int) -> Self:
        """The part cut to about ``size`` characters, if it can be cut without loss."""
        return self

    def cleared(self) -> Self:
        """A line in the place of an old result, if the model has a way to get that back."""
        return self

    def carried(self) -> tuple[str, str] | None:
        """A key and a text that is still sent once the part has been dropped. Of one key, the latest counts."""
        return None

    def file_bytes(self) -> int:
        """How many bytes of a request its images and other binary files take."""
        return 0

    def without_media(self) -> Part:
        """The part for a model that has refused its image or file."""
        return self

    def traced(self) -> JSONObject | None:
        """The part as OpenTelemetry's GenAI conventions write it, for a span that captures content."""
        return None


@frozen
class Text(Part):
    """A piece of text."""

    kind = "core.text"
    text: str = field(validator=of_type(str))

    def size(self) -> int:
        """The length of its text."""
        return len(self.text)

    def traced(self) -> JSONObject:
        """Its text."""
        return {"type": "text", "content": self.text}


@frozen
class Reasoning(Part):
    """The model's thinking. It is sent back only to its model, or to that provider's other Claudes or Geminis."""

    kind = "core.reasoning"
    text: str = field(validator=of_type(str))
    prefix: int | None = field(default=None, kw_only=True, eq=False, repr=False)
    """A checksum of all that the model had been sent, for models that take it back only after the same."""

    def traced(self) -> JSONObject:
        """Its text, without any signature."""
        return {"type": "reasoning", "content": self.text}


@explains_arguments
@frozen
class Media(Part):
    """An image or a file: base64 ``data``, or a ``url`` that the provider fetches.

    Chat Completions carries audio only as wav or mp3, and takes a URL only for an image, except on OpenRouter.
    """

    kind = "core.media"
    media_type: str
    data: str | None = field(default=None, repr=False, validator=of_type(str))
    url: str | None = field(default=None, validator=of_type(str))
    name: str | None = None

    @classmethod
    @explains_arguments
    def from_bytes(cls, content: bytes, media_type: str, name: str | None = None) -> Media:
        """Content that is in memory, with its media type, such as "image/png"."""
        _check_size(len(content), name or "The attachment")
        return cls(_bare(media_type), data=base64.b64encode(content).decode(), name=name)

    @classmethod
    @explains_arguments
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Media:
        """A local file. An installed reader turns a document, or text in another encoding, into plain text."""
        file = Path(path)
        try:
            _check_size(file.stat().st_size, str(file))
            content = file.read_bytes()
        except OSError as error:
            raise PromptError(f"Cannot read {file}: {error.strerror}.") from error
        named = _guess_type(file.name) or "text/plain"
        for read in () if media_type else installed("agent_core.readers"):
            media: Media | None = read(content, file.name)
            if media:  # Of a text file, the name says more, as in text/csv.
                return evolve(media, media_type=named) if media.is_text and _is_textual(named) else media
        return cls.from_bytes(content, media_type or named, file.name)

    @classmethod
    @explains_arguments
    def from_url(cls, url: str, media_type: str | None = None) -> Media:
        """An address that the provider fetches. Without ``media_type``, the ending of its name gives the type."""
        media_type = media_type or _guess_type(url.partition("#")[0].partition("?")[0])
        if not media_type:
            raise PromptError(f"The type of {url} is not clear from its name. Pass media_type.")
        return cls(_bare(media_type), url=url)

    def __attrs_post_init__(self) -> None:
        if (self.data is None) == (self.url is None):
            raise PromptError("Media needs either data or a url.")
        if self.is_text:
            self.as_text()  # Refuse it now: once in a context, it would fail every later request.

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """So that it can be a field of a pydantic model, which then holds it as any other record does."""
        from pydantic_core import core_schema

        hints = {"media_type": str, "data": str | None, "url": str | None, "name": str | None, "replay": None}
        form = {key: core_schema.typed_dict_field(handler(hint), required=hint is str) for key, hint in hints.items()}

        def built(value: Any, load: Callable[[Any], JSONObject]) -> Media:
            try:
                return value if isinstance(value, cls) else cls(**load(value))
            except PromptError as error:  # So that a union tries its next member.
                raise ValueError(str(error)) from error

        written = core_schema.plain_serializer_function_ser_schema(
            lambda media, info: asdict(media) if info.mode_is_json() and isinstance(media, cls) else media,
            info_arg=True,
        )
        fields = core_schema.typed_dict_schema(form)
        return core_schema.no_info_wrap_validator_function(built, fields, serialization=written)

    @property
    def is_image(self) -> bool:
        """Whether it is sent as a picture. An SVG file is sent as text."""
        return self.media_type.startswith("image/") and not self.is_text

    @property
    def is_text(self) -> bool:
        """Whether it is a text file, which every model can read."""
        return _is_textual(self.media_type) and self.data is not None

    @property
    def uri(self) -> str:
        """Its address, or its content as a ``data:`` URI."""
        return self.url or f"data:{self.media_type};base64,{self.data}"

    def as_text(self) -> Text:
        """A text file as a text part, which every model can read."""
        try:
            content = base64.b64decode(self.data or "").decode("utf-8-sig")
        except ValueError:
            name = self.name or "The attachment"
            raise PromptError(
                f"{name} is not UTF-8 text. Give its media_type, or install the documents extra."
            ) from None
        return Text(f"Attached file {self.name or self.media_type}:\n" + content.replace("\r\n", "\n"))

    def size(self) -> int:
        """The length of a text file, or a fixed estimate for other media."""
        if self.is_text:
            return len(self.data or "") * 3 // 4
        return _MEDIA_SIZE

    def file_bytes(self) -> int:
        """The length of its data, unless it is a text file."""
        return 0 if self.is_text else len(self.data or "")

    def without_media(self) -> Part:
        """A text file as it is, or else a note that says what was attached."""
        if self.is_text:
            return self
        return Text(f"[An attachment that you cannot read: {self.name or self.media_type}]")


@frozen
class Native(Part):
    """Wire JSON that core does not interpret, and its place: a content block, message fields or a top-level item."""

    kind = "core.native"
    place: Literal["block", "field", "item"]
    data: JSONObject = field(validator=of_type(dict))

    def size(self) -> int:
        """The length of its data as text."""
        return len(str(self.data))


@frozen
class UnknownPart(Part):
    """A stored part of a kind that nothing installed knows. It is saved again unchanged."""

    stored: dict[str, Any]


def kind_of(part: Part) -> str:
    if isinstance(part, UnknownPart):
        return str(part.stored["kind"])
    return part.kind


def _bare(media_type: str) -> str:
    """Without the parameters that a Content-Type header has. Those of raw sound, such as its rate, are needed."""
    kind = media_type.lower().partition(";")[0].strip()
    return media_type.lower() if kind in ("audio/pcm", "audio/l16") else kind


def _is_textual(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("json", "xml", "yaml", "toml"))


def _guess_type(name: str) -> str | None:
    import mimetypes

    # The built-in table alone: the system's differs by machine, and calls TypeScript a video.
    table = mimetypes.MimeTypes()
    table.add_type("image/webp", ".webp")
    guess = table.guess_type(name)[0]
    if guess in ("application/x-sh", "application/javascript"):
        return None
    return guess


def _check_size(size: int, name: str) -> None:
    if size > MAX_MEDIA_BYTES:
        raise PromptError(f"{name} has {size:,} bytes; the limit is {MAX_MEDIA_BYTES:,}.")
