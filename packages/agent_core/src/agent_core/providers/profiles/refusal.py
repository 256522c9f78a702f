"""A provider's refusal of a request, and a remedy: a change of the model's profile that may mend it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from attrs import evolve, field, frozen

from ..._internal.jsonio import JSONObject, json_bytes
from .profile import Profile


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
    """A correction of a model's profile, for something that a refusal has named."""

    summary: str
    """What is done, as in "leaving out temperature"."""
    refuses: tuple[str, ...] = field(default=(), kw_only=True)
    """Added to the profile's ``refuses``."""
    depends_on_reasoning: bool = field(default=False, kw_only=True)
    """They are added to ``refuses_while_reasoning`` instead, since the model was reasoning."""
    changes: Mapping[str, Any] = field(factory=dict, kw_only=True)
    """Other fields of the profile."""
    settings: tuple[str, ...] = field(default=(), kw_only=True)
    """Those that the refusal named. Later requests get the remedy only if they have the same values for them."""
    is_costly: bool = field(default=False, kw_only=True)
    """It gives up something of use, and a refusal seldom says all that it depends on. So a later request gets it only
    if it is not much smaller, and alike in streaming, reasoning, output schema, attachments and what a runtime adds."""
    omits: frozenset[int] = field(default=frozenset(), kw_only=True)
    """The keys of attachments, of long messages and of replies' reasoning to leave out."""

    def values_in(self, settings: Mapping[str, Any]) -> list[Any]:
        """What a request with these settings has for those that were refused."""
        return [settings.get(name) for name in self.settings]


def with_remedies(profile: Profile, remedies: Iterable[Remedy]) -> Profile:
    always, while_reasoning = set(profile.refuses), set(profile.refuses_while_reasoning)
    changes: dict[str, Any] = {}
    for remedy in remedies:
        (while_reasoning if remedy.depends_on_reasoning else always).update(remedy.refuses)
        changes |= remedy.changes
    return evolve(profile, refuses=always, refuses_while_reasoning=while_reasoning, **changes)


def schema_feature(schema: JSONObject) -> str:
    """The name under which a profile refuses one JSON Schema."""
    return f"schema:{zlib.crc32(json_bytes(schema)):08x}"
