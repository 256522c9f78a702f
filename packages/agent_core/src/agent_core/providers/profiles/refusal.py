"""A provider's refusal of a request, and a change that may mend it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from ..._internal.jsonio import JSONObject, json_bytes


@frozen
class Refusal:
    """What a provider said, without the model's name, and the body that it was sent."""

    text: str
    body: bytes = field(default=b"", repr=False)

    def mentions(self, pattern: str) -> bool:
        """Whether the regular expression is found in the text, in any letter case."""
        return re.search(pattern, self.text, re.IGNORECASE) is not None


@frozen
class Remedy:
    """A correction of a model's profile. It is remembered only if the provider then takes the request."""

    summary: str
    """What is done, as in "leaving out temperature"."""
    named: bool = field(kw_only=True)
    """Whether the refusal points at it. Those are tried first."""
    refuses: tuple[str, ...] = field(default=(), kw_only=True)
    depends_on_reasoning: bool = field(default=False, kw_only=True)
    """A model that was reasoning may take it when it is not."""
    changes: Mapping[str, Any] = field(factory=dict, kw_only=True)
    """Other fields of the profile."""
    omits: frozenset[int] = field(default=frozenset(), kw_only=True)
    """The keys of attachments, of long messages and of replies' reasoning to leave out."""
    last_guess: bool = field(default=False, kw_only=True)
    """Unless it is named, it is tried after all other harmless ones, and never together with them."""
    needs_confirming: bool = field(default=False, kw_only=True)
    """It may have worked by chance, so it is remembered only when it has worked twice."""


def schema_feature(schema: JSONObject) -> str:
    """The name under which a profile refuses one JSON Schema."""
    return f"schema:{zlib.crc32(json_bytes(schema)):08x}"
