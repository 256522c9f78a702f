"""Finds the stored conversation that an OpenAI client's request belongs to. That protocol has no id for one.

Each request leaves marks in its conversation's state, named for digests: of the request, of its history, and of that
history with the reply. A later request goes to the conversation that has the longest beginning of its history.

- If no other request has gone on from there, it goes on there, with the tools' results that the client never saw.
- Otherwise it is an edit, another answer, or another chat with the same words. It gets a copy up to that point.
- A request that is sent again gets the turn that it began, so its calls do not run twice.
"""

from __future__ import annotations

import hashlib
import re
import threading
import time
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from attrs import frozen

from agent_core import Context, Media, Message
from agent_core.extend import JSONObject, ValidationError
from agent_core.extend.plumbing import json_text
from agent_core.extend.storage import keys_under

from ....conversations import Conversation
from ....conversations.conversations import holding
from ....conversations.versions import forked
from ....records.parts import calls_in
from ..service import Visit

_REQUEST = "openai.request."
"""Its value has ``at``, the length of the log when the request came, and ``owed`` if it got no whole answer."""
_HISTORY = "openai.history."
"""Its value is the length of the log at that point."""
_BEGINNINGS = 8
_REPEAT_SECONDS = 600
_LINK = re.compile("/#c=[0-9a-f]{32}")
_PLACING = threading.Lock()


class Said(NamedTuple):
    """A client's message of the user or the assistant. Its calls are left out: the server did not make them."""

    role: str
    content: Sequence[str | Media]

    @property
    def text(self) -> str:
        return "\n".join(item for item in self.content if isinstance(item, str))

    @property
    def message(self) -> Message:
        return Message.user(*self.content) if self.role == "user" else Message.assistant(self.text)


@frozen
class Asked:
    """A client's request, reduced to what identifies it."""

    said: Sequence[Said]
    sender: str
    """Whatever tells the client's users and chats apart."""
    digest: str
    is_retry: bool

    @property
    def follows_a_pause(self) -> bool:
        replies = [said for said in self.said if said.role == "assistant"]
        return bool(replies and _LINK.search(replies[-1].text))

    def marks(self, *more: Said) -> list[str]:
        """One for each beginning of the history."""
        marks = [""]
        for said in (*self.said, *more):
            # A reply with a link names its conversation, even if the client has shortened or reworded what came before.
            before = "" if said.role == "assistant" and _LINK.search(said.text) else marks[-1]
            files = [item.data for item in said.content if isinstance(item, Media)]
            marks.append(_HISTORY + digest([self.sender, before, said.role, said.text.split(), files]))
        return marks[1:]


@frozen
class Place:
    """Where a request's turn goes: in ``chat``, from the position ``at``. It ``is_repeated`` if that turn exists."""

    asked: Asked
    chat: Conversation[Any]
    at: int
    new: Sequence[Said]
    """The user's messages that are to be answered."""
    is_repeated: bool = False

    def inputs(self, context: Context) -> list[int]:
        return [index for index in range(self.at, len(context.messages)) if context.messages[index].role == "user"]

    def note(self, *, owed: bool, reply: str = "", length: int = 0) -> None:
        marks: JSONObject = {_REQUEST + self.asked.digest: {"at": self.at, "owed": owed}}
        if reply:
            marks[self.asked.marks(Said("assistant", [reply]))[-1]] = length
        self.chat.set_state(marks)


def digest(value: Any) -> str:
    return hashlib.sha256(json_text(value).encode(errors="replace")).hexdigest()[:32]


def place(visit: Visit, asked: Asked, state: Mapping[str, Any]) -> Place:
    """Finds or makes the request's conversation. For a new turn, it leaves the marks there and sets ``state``."""
    marks, request = asked.marks(), _REQUEST + asked.digest
    with _PLACING:
        holders = holding(visit.store, visit.owner, [request, *marks[-_BEGINNINGS:]])
        if request in holders and (begun := _begun(asked, holders[request])):
            return begun
        if asked.said[-1].role == "assistant":
            return _rest_of_reply(asked, holders.get(marks[-1]), marks[-1])
        chat, new = _conversation(visit, asked.said, marks, holders)
        at = len(chat.context.messages)
        chat.set_state({**state, request: {"at": at, "owed": False}, marks[-1]: at})
        return Place(asked, chat, at, new)


def _requests(context: Context) -> list[JSONObject]:
    return sorted((context.state[key] for key in keys_under(context.state, _REQUEST)), key=lambda mark: mark["at"])


def _is_owed(chat: Conversation[Any], request: JSONObject) -> bool:
    """A process that died has left no note."""
    return bool(request["owed"]) or (len(chat.context.messages) > request["at"] and chat.status == "unfinished")


def _begun(asked: Asked, chat: Conversation[Any]) -> Place | None:
    context = chat.context
    request = context.state[_REQUEST + asked.digest]
    found = Place(asked, chat, request["at"], _last_inputs(asked.said), is_repeated=True)
    is_old = chat.info.updated_at < time.time() - _REPEAT_SECONDS and chat.status not in ("running", "waiting")
    if is_old or _requests(context)[-1]["at"] > found.at or len(found.inputs(context)) > 1:
        return None
    turn = context.messages[found.at :]
    # Whoever stops a reply and asks again wants another, and without calls that costs nothing but tokens.
    was_stopped = turn and turn[-1].finish_reason == "cancelled" and not any(map(calls_in, turn))
    return found if asked.is_retry or (_is_owed(chat, request) and not was_stopped) else None


def _rest_of_reply(asked: Asked, chat: Conversation[Any] | None, mark: str) -> Place:
    """A client's "Continue" sends no new message."""
    if chat:
        context = chat.context
        if not (found := Place(asked, chat, context.state[mark], (), is_repeated=True)).inputs(context):
            return found
    raise ValidationError("the last message must be the user's, or the latest reply that this app gave.")


def _last_inputs(said: Sequence[Said]) -> list[Said]:
    return list(takewhile(lambda each: each.role == "user", reversed(said)))[::-1]


def _conversation(
    visit: Visit, said: Sequence[Said], marks: Sequence[str], holders: Mapping[str, Conversation[Any]]
) -> tuple[Conversation[Any], Sequence[Said]]:
    """It has all that was said, except the messages that are given with it."""
    start, known, first_new = Context(), 0, len(said) - len(_last_inputs(said))
    for count in reversed(range(1, len(said))):
        if (chat := holders.get(marks[count - 1])) is None:
            continue
        context, unknown = chat.context, said[count:first_new]
        position = context.state[marks[count - 1]]
        later = [request for request in _requests(context) if request["at"] >= position]
        if said[count - 1].role == "user":
            if len(later) == 1 and _is_owed(chat, later[0]) and _is_part_of_answer(unknown, context, position):
                return chat, said[max(count, first_new) :]
        elif later or unknown:
            start, known = forked(context, min(later[0]["at"], len(context.messages)) if later else None), count
            break
        else:
            return chat, said[count:]
    log = [*start.messages, *(each.message for each in said[known:first_new])]
    unmarked = Context(log, start.state).with_state(dict.fromkeys(keys_under(start.state, "openai.")))
    return visit.store.create(owner=visit.owner, context=unmarked), said[first_new:]


def _is_part_of_answer(said: Sequence[Said], context: Context, position: int) -> bool:
    """After a stop or an error, the client keeps as much of the reply as had reached it."""
    answer = "".join(message.text for message in context.messages[position:] if message.role == "assistant")
    kept = "".join("".join(each.text.split()) for each in said)
    return len(context.messages) > position and len(said) < 2 and "".join(answer.split()).startswith(kept)
