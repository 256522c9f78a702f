"""The terminal chat's commands that edit or withdraw a message, ask again, and move between versions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import frozen

from agent_core import ConfigurationError, Media

from ...conversations import Conversation
from ...conversations.rewinding import answer_position
from ..branching import branch_at
from .screen import Screen, one_line
from .turn import Chat, UnsavedChat


@frozen
class VersionCommands:
    """The user's messages are numbered from 1, and so are versions."""

    screen: Screen
    current: Callable[[], Chat]
    take_turn: Callable[[Any], None]
    replay: Callable[[], None]

    @property
    def _chat(self) -> Conversation[Any]:
        chat = self.current()
        if isinstance(chat, UnsavedChat):
            raise ConfigurationError("Only a stored conversation has versions, and this one is not stored yet.")
        return chat

    def edit(self, argument: str) -> None:
        number, _, text = argument.partition(" ")
        if not number.isdecimal() or not text.strip():
            self._list_messages()
            self.screen.say("/edit NUMBER TEXT replaces one, and asks again from there.", style="dim")
            return
        position = self._position(number)
        attached = [part for part in self._chat.context.messages[position].parts if isinstance(part, Media)]
        self._answer_again(position, [*attached, text.strip()] if attached else text.strip())

    def regenerate(self, _: str) -> None:
        self._answer_again(answer_position(self._chat.context.messages), None)

    def withdraw(self, number: str) -> None:
        position = self._position(number or str(len(self._inputs())))
        branch_at(self._chat, position)
        self.screen.say("The message is withdrawn, with all that followed it. /versions can bring it back.")
        self._mention_calls(position)

    def versions(self, argument: str) -> None:
        places = {self._name(place.index): place for place in self._chat.versions}
        if not argument:
            for name, place in places.items():
                self.screen.say((name.ljust(12), "cyan"), f"version {place.current + 1} of {place.count}")
            hint = f"To move to another: /versions {next(iter(places), '')} 1"
            self.screen.say(hint if places else "There is one version. /edit and /regenerate make more.", style="dim")
            return
        name, _, number = " ".join(argument.lower().split()).rpartition(" ")
        if name not in places or number not in map(str, range(1, places[name].count + 1)):
            raise ConfigurationError(f"There is no version {argument!r}. /versions lists them.")
        self._chat.switch_version(places[name].index, int(number) - 1)
        self.replay()
        self._mention_calls(places[name].index)

    def _answer_again(self, position: int, input: Any) -> None:
        go_back = branch_at(self._chat, position)
        try:
            self._mention_calls(position)
            self.take_turn(input)
        finally:
            go_back()

    def _mention_calls(self, position: int) -> None:
        if any(place.made_calls for place in self._chat.versions if place.index == position):
            self.screen.say("Calls that were made in another version are not undone.", style="yellow")

    def _inputs(self) -> list[int]:
        return [index for index, message in enumerate(self._chat.context.messages) if message.role == "user"]

    def _position(self, number: str) -> int:
        positions = {str(count): position for count, position in enumerate(self._inputs(), 1)}
        if number not in positions:
            raise ConfigurationError(f"You have sent no message number {number}. /edit lists them.")
        return positions[number]

    def _name(self, index: int) -> str:
        earlier = [position for position in self._inputs() if position < index]
        return f"answer {len(earlier)}" if index - 1 in earlier else f"message {len(earlier) + 1}"

    def _list_messages(self) -> None:
        log = self._chat.context.messages
        for number, position in enumerate(self._inputs(), 1):
            self.screen.say((f"{number:>3}  ", "cyan"), one_line(log[position].text, 70))
