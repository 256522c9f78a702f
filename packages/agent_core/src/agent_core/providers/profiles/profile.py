"""``Profile``: what a model takes, what its name says of that, and the nearest reasoning effort that it accepts.

A profile is immutable. It may be incomplete, because a refusal corrects it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from attrs import evolve, field, frozen

from ..._internal.properties import cached_property
from ..settings import Settings

BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 32_768}
"""The tokens that stand for each level of reasoning effort."""
LEVELS = ("none", *BUDGETS)

_SAMPLING = ("temperature", "top_p")

# These find the name inside a router's or a cloud's, as in "openai/gpt-6.1-sol" or "us.anthropic.claude-opus-5-5-v1:0".
_CLAUDE = re.compile(r"claude-([a-z]+)-(\d)(?:[-.](\d))?(?!\d)")
_GPT = re.compile(r"(?<![a-z])(?:chat)?gpt-(3|\d+)(?:\.(\d+))?")
_O_SERIES = re.compile(r"(^|[/:])o[134](-|$)")
_GEMINI = re.compile(r"gemini-(\d+)(?:\.(\d+))?")
_MISTRAL = re.compile(r"(mis|mix|codes|magis|devs|minis|pix)tral")
_OTHER_FAMILIES = re.compile(r"(?<![a-z])(nova(?![a-z])|qwen|grok)")
_SIZE = re.compile(r"(?<![a-z\d.])(?:(\d+(?:\.\d+)?)b|\d{3}m)(?![a-z])")
# The first that fits counts. Any other model's window is learnt from its first refusal.
_WINDOWS = (
    (r"claude-([a-z]+-)?(4[-.][6-8]|5)(?!\d)", 1_000_000),
    (r"claude-([a-z]+-)?[34](?!\d)", 200_000),
    (r"gpt-(4o|4-turbo|5[\d.]*-chat)", 128_000),
    (r"gpt-(5(\.[1-3])?(?![.\d])|5\.\d-(mini|nano|cyber))", 272_000),
    (r"gpt-(4\.1|5\.[4-6]|6)(?!\d)", 922_000),
    (_O_SERIES.pattern, 200_000),
    (r"gemini-(2\.[05]|3(\.\d)?)-(pro|flash)(?!.*(image|tts))|gemini-4", 1_048_576),
)


def _as_names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


@frozen(kw_only=True, cache_hash=True)
class Profile:
    """What a model takes. It need not be complete, because a provider's refusal corrects it.

    ``refuses`` takes the names of settings, and top_p_with_temperature, effort, effort:LEVEL, reasoning_budget,
    output_schema, instructions, cache, stream_options, reasoning_summary, encrypted_reasoning, user_after_result,
    replay, missing_reasoning, forced_choice, no_choice, strict, references and property_names. A runtime may add names
    of its own.

    Example:
        >>> profile = Profile.of("gpt-6.1-sol", max_tokens=16_000)
        >>> profile.takes("effort:none")
        False
    """

    family: str | None = None
    """One of "claude", "gpt", "gemini", "mistral", "nova", "qwen" and "grok", if it is known."""
    refuses: frozenset[str] = field(default=frozenset(), converter=_as_names)
    """Settings and features to do without, such as "temperature", "effort:none" or "forced_choice"."""
    refuses_while_reasoning: frozenset[str] = field(default=frozenset(), converter=_as_names)
    max_tokens: int | None = None
    """The longest reply that it can be asked for."""
    context_window: int | None = None
    """The most tokens that it reads. A conversation is summarised before it gets there."""
    max_temperature: float | None = None
    budget_range: tuple[int, int] | None = None
    """The smallest and the largest reasoning budget that it takes."""
    reasons_by_default: bool = False
    thinking_off: str = "disabled"
    """The type of thinking by which Claude is told not to."""
    summarises_reasoning: bool = False
    """It shows its reasoning only when it is asked for a summary."""
    binds_reasoning: bool = False
    """It takes its reasoning back only while all that came before is unchanged."""
    schema_with_calls: bool = False
    """It can still make calls under an output schema. Most servers' grammars leave no room for one."""
    caches_instructions: bool = True
    """If not, they are sent as a leading message, which it does cache."""
    searches_web: bool = False
    """It has a web search of its own in Chat Completions."""
    bills_each_search: bool = True
    """If not, a reply has one fee however often the provider searched for it."""
    small: bool = False
    """It has two billion parameters or fewer, and needs simpler prompts."""
    format: str | None = None
    """The wire format to use, where its endpoint has more than one."""

    @staticmethod
    def of(name: str, **changes: Any) -> Profile:
        """What we know of the model with this name, with any fields replaced."""
        known = _with_window(name.lower())
        return evolve(known, **changes) if changes else known

    def takes(self, feature: str) -> bool:
        """Whether nothing says that the model refuses this setting or feature."""
        return feature not in self.refuses

    @cached_property
    def while_reasoning(self) -> Profile:
        """The profile for a request in which the model reasons."""
        return evolve(self, refuses=self.refuses | self.refuses_while_reasoning)


def nearest_reasoning(wanted: str | int, profile: Profile) -> str | int | None:
    """The level or budget to send. None if the model can be told nothing about reasoning."""
    nearest = _nearest_form(wanted, profile)
    if profile.budget_range and isinstance(nearest, int) and nearest > 0:
        return min(max(nearest, profile.budget_range[0]), profile.budget_range[1])
    return nearest


def _nearest_form(wanted: str | int, profile: Profile) -> str | int | None:
    if isinstance(wanted, int) and wanted and profile.takes("reasoning_budget"):
        return wanted
    level = as_level(wanted)
    if level == "none" and profile.takes("effort:none"):
        return wanted
    levels = [other for other in BUDGETS if profile.takes("effort") and profile.takes(f"effort:{other}")]
    if level not in LEVELS and profile.takes("effort") and profile.takes(f"effort:{level}"):
        return level  # One that is newer than this table.
    position = LEVELS.index(level) if level in LEVELS else len(LEVELS)
    if levels:
        middle = LEVELS.index("medium")
        return min(levels, key=lambda other: (abs(LEVELS.index(other) - position), abs(LEVELS.index(other) - middle)))
    if profile.takes("reasoning_budget"):
        return BUDGETS.get(level, BUDGETS["minimal" if level == "none" else "xhigh"])
    return None


def as_level(wanted: str | int) -> str:
    """A budget in tokens becomes the nearest level."""
    if isinstance(wanted, str):
        return wanted
    if wanted <= 0:
        return "none" if wanted == 0 else "medium"  # To Gemini, -1 means that the model decides.
    return min(BUDGETS, key=lambda level: abs(BUDGETS[level] - wanted))


def is_reasoning(settings: Settings, profile: Profile) -> bool:
    wanted = settings.get("reasoning")
    if wanted is None:
        return profile.reasons_by_default
    return wanted not in ("none", 0)


@lru_cache(maxsize=256)
def _with_window(name: str) -> Profile:
    window = next((tokens for pattern, tokens in _WINDOWS if re.search(pattern, name)), None)
    return evolve(_known(name), context_window=window)


def _known(name: str) -> Profile:
    """The profile for a name.

    Only released generations get limits. If a later one had lost a limit, no refusal would tell us.
    """
    if "claude" in name:
        return _claude(name)
    if found := _GPT.search(name):
        return _gpt(name, _version(*found.groups()))
    if _O_SERIES.search(name):
        refuses = (*_SAMPLING, "effort:none", "effort:minimal", "effort:xhigh")
        return Profile(family="gpt", refuses=refuses, reasons_by_default=True, schema_with_calls=True)
    if "gemini-" in name:
        return _gemini(name)
    size = _SIZE.search(name.rpartition("/")[2]) or _SIZE.search(name)  # A gateway's path may have "us-east-2b".
    small = float(size[1] or 0) <= 2 if size else "smollm2" in name
    if _MISTRAL.search(name):
        return Profile(family="mistral", small=small)
    family = _OTHER_FAMILIES.search(name)
    return Profile(family=family[1] if family else None, small=small)


def _version(major: str, minor: str | None) -> tuple[int, int]:
    return int(major), int(minor or 0)


def _claude(name: str) -> Profile:
    found = _CLAUDE.search(name)
    if not found:
        return Profile(family="claude", schema_with_calls=True)
    line, version = found[1], _version(found[2], found[3])
    refuses: set[str] = set()
    max_tokens = None
    if version <= (4, 5):
        refuses.add("effort")
    if version == (4, 5):
        max_tokens = 64_000
    if version in ((4, 5), (4, 6)):
        refuses.add("top_p_with_temperature")
    if version == (4, 6):
        refuses.add("effort:xhigh")
    if (4, 6) <= version <= (5, 6):
        max_tokens = 128_000
    if (4, 7) <= version <= (5, 6):
        refuses |= {*_SAMPLING, "reasoning_budget"}
    always_reasons = line in ("fable", "mythos") and version[0] == 5
    pauses_thinking = (line, version) == ("sonnet", (5, 5))
    if always_reasons or (version in ((5, 5), (5, 6)) and line != "haiku"):
        refuses |= {"forced_choice"} if pauses_thinking else {"effort:none", "forced_choice"}
    return Profile(
        family="claude",
        refuses=refuses,
        refuses_while_reasoning=(*_SAMPLING, "forced_choice") if version <= (4, 5) else (),
        max_tokens=max_tokens,
        reasons_by_default=version[0] == 5,
        thinking_off="between_tools" if pauses_thinking else "disabled",
        summarises_reasoning=version >= (4, 7),
        binds_reasoning=always_reasons or version >= (5, 5),
        schema_with_calls=True,
    )


def _gpt(name: str, version: tuple[int, int]) -> Profile:
    if version < (5, 0):
        return Profile(
            family="gpt", refuses="encrypted_reasoning", schema_with_calls=True, searches_web="search" in name
        )
    refuses = {"effort:minimal"} if (5, 1) <= version < (7, 0) else set()
    if version[0] == 6 and ("astra" in name or (version >= (6, 1) and "sol" in name)):
        refuses.add("effort:none")
    if "-pro" in name and version <= (5, 5):
        refuses |= {"effort:none", "effort:minimal", "effort:low"}
    return Profile(
        family="gpt",
        refuses=refuses,
        refuses_while_reasoning=_SAMPLING if version < (7, 0) else (),
        reasons_by_default="chat" not in name and not (5, 1) <= version < (5, 5),
        summarises_reasoning=version >= (5, 1),
        schema_with_calls=True,
        caches_instructions=version < (6, 2),
        searches_web="search" in name,
    )


def _gemini(name: str) -> Profile:
    found = _GEMINI.search(name)
    if "gemini-helium" in name:
        return Profile(family="gemini", reasons_by_default=True, schema_with_calls=True)
    if not found:
        return Profile(family="gemini", refuses="effort:xhigh")
    version = _version(*found.groups())
    if version < (3, 0):
        return Profile(family="gemini", refuses="effort", bills_each_search=False)
    refuses = set()
    if (3, 7) <= version < (5, 0) or (version <= (3, 1) and "-pro" in name):
        refuses |= {"effort:none", "effort:minimal"}
    if version < (4, 0) or "argon" in name or "carbon" in name:
        refuses.add("effort:xhigh")
    return Profile(family="gemini", refuses=refuses, reasons_by_default=True, schema_with_calls=True)
