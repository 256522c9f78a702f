"""Going back in a conversation, for another version or for a fork. Nothing here reads or writes the database.

Versions part only next to a user message, where no call is without its result. Going back rewinds the state, but
never what has been spent.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from attrs import frozen

from agent_core import ConfigurationError, Context, Message
from agent_core.extend.storage import WAITING_CHARGE, keys_under, rewound, with_charges_of

from ..records.calls import calls
from ..records.parts import calls_in
from ..records.pending import CALL_STATE, RETIRED_IDS, call_state, forgetting, open_calls, unfinished_calls
from ..runtime.decisions import left_to_original
from ..runtime.guard import UNTRUSTED
from ..runtime.waits import INBOX


@frozen
class Replacement:
    """Asks that a turn replace a user message with its input or, if it has none, answer that message again."""

    index: int | None
    """The message's. None stands for the latest, and needs a turn without input."""
    state: Mapping[str, Any]
    """Changes to the rewound state."""

    def position(self, log: Sequence[Message], has_input: bool) -> int:
        if self.index is None and not has_input:
            return answer_position(log)
        return input_position(self.index, log) + (not has_input)


class Change(NamedTuple):
    """A key of the state had the value ``before`` until it was changed, at this length of the log."""

    length: int
    name: str
    before: Any


def is_lasting(name: str) -> bool:
    """The other keys need no history: work that is under way is over by the next user message, and the inbox stays."""
    return not name.startswith((CALL_STATE, WAITING_CHARGE, INBOX))


def rewind(context: Context, length: int, history: Sequence[Change]) -> Context:
    """The first messages with the state that they had, but with all that has been spent since."""
    state = {name: value for name, value in context.state.items() if is_lasting(name)}
    undone = {change.name: change.before for change in reversed(history) if change.length > length}
    earlier = Context(context.messages[:length], state).with_state(undone)
    # A fork, an import or an older database has no history of these keys, so they may describe later messages.
    about_messages = {UNTRUSTED, *(earlier.state.keys() - rewound(earlier, length).state.keys())}
    undated = about_messages - {change.name for change in history if change.length <= length}
    return succeeding(context, earlier.with_state(dict.fromkeys(undated)))


def succeeding(replaced: Context, version: Context) -> Context:
    """The version with the replaced one's spending and inbox. An approval meant for that one will fit no new call."""
    waiting = [call.id for call in open_calls(replaced) if re.fullmatch(r"call\d{5,}", call.id)]
    retired = sorted({*replaced.state.get(RETIRED_IDS, ()), *waiting})
    inbox = {name: replaced.state[name] for name in keys_under(replaced.state, INBOX)}
    return with_charges_of(replaced, _without_inbox(version).with_state({RETIRED_IDS: retired or None} | inbox))


def _without_inbox(context: Context) -> Context:
    return context.with_state(dict.fromkeys(keys_under(context.state, INBOX)))


def has_run_calls(context: Context) -> bool:
    begun = any(call_state(context, call).get("started") for *_, call in unfinished_calls(context))
    return begun or any(call.status not in ("pending", "denied") for call in calls(context))


def _position_of(index: object, log: Sequence[Message]) -> int:
    if type(index) is not int or not -len(log) <= index < len(log):
        raise ConfigurationError(f"There is no message at the index {index!r}: the conversation has {len(log)}.")
    return index % len(log)


def input_position(index: int | None, log: Sequence[Message]) -> int:
    position = _position_of(index, log)
    if log[position].role != "user":
        raise ConfigurationError(
            f"Only a user message can be edited, and the one at the index {index} has the role {log[position].role!r}. "
            "For another answer, use regenerate."
        )
    return position


def withdrawal_position(index: int, log: Sequence[Message]) -> int:
    position = _position_of(index, log)
    if not any(message.role == "user" for message in log[max(position - 1, 0) : position + 1]):
        raise ConfigurationError(
            f"The message at the index {index} is in the middle of an answer. "
            "Name a user message, or the first reply to one."
        )
    return position


def answer_position(log: Sequence[Message]) -> int:
    """Where the answer to the latest user message begins, or will."""
    for position in reversed(range(len(log))):
        if log[position].role == "user":
            return position + 1
    raise ConfigurationError("The conversation has no user message to answer again. Send one.")


def forked(context: Context, length: int | None) -> Context:
    """A copy that repeats no call of the original unless someone decides that it shall."""
    context = _without_inbox(context)
    log = context.messages
    if length is not None and (not isinstance(length, int) or not 0 <= length <= len(log)):
        raise ConfigurationError(f"messages must be from 0 to {len(log)}, the conversation's length, not {length!r}.")
    if length and calls_in(log[length - 1]):
        length += 1  # Their results.
    if length is not None and length < len(log):
        return rewound(context, length).with_state(forgetting(context, open_calls(context)))
    return left_to_original(context)
