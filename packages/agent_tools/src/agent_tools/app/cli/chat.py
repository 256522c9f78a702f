"""``agent-core chat``: a conversation in the terminal, and its slash commands.

An error or Ctrl-C ends the turn, never the chat. A conversation is stored from its first message on, so that looking
around leaves no empty ones.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from attrs import frozen
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings

from agent_core import Agent, AgentError, BudgetError, ConfigurationError, GuardrailError, Media, Result
from agent_core.extend import charges_in, run_sync, to_json_value
from agent_core.extend.plumbing import resolve

from ...conversations import Conversation, Conversations
from ...conversations.conversation import replacing, switch_version, withdraw
from ...conversations.info import is_answer
from ...conversations.versions import answer_position
from ...records.calls import call_families
from ...records.citations import Retrieved
from ...records.parts import as_text, calls_in, media_in
from ...records.pending import open_calls
from ...runtime.handoffs import Team
from ...tools.groups import ToolGroup
from ...tools.toolbox import Toolbox
from ..model_choice import CHOSEN_MODEL, kept_choice, paused_model, sent_to
from ..status import cost_of, money, waiting_calls
from .display import Display, signature
from .hooks import only_there, other_folder
from .options import sibling_model
from .run import why_unfinished
from .screen import Screen, one_line
from .turn import Approver, Chat, UnsavedChat, take_turn
from .typeahead import Typeahead

_REPLAYED_MESSAGES = 20
_LISTED_CONVERSATIONS = 20
_COMMAND = re.compile(r"/[^\W\d_]+(?= |$)")  # Not a message that begins with a path.


def latest_here(store: Conversations[Any]) -> str:
    """The id of the latest conversation that did not begin in another folder."""
    page = store.list()
    while True:
        for info in page.items:
            if not other_folder(store.get(info.id).context):
                return info.id
        if not page.next:
            raise ConfigurationError("No conversation of this folder is stored yet, so there is none to continue.")
        page = store.list(after=page.next)


class TerminalChat:
    def __init__(self, agent: Agent[Any], store: Conversations[Any] | None, *, approve_all: bool) -> None:
        self._agent, self._first_model, self._store = agent, agent.model, store
        self._chat: Chat = UnsavedChat(agent)
        self._attachments: list[Media] = []
        self._screen = Screen()
        self._display = Display(self._screen, self._screen, agent.name)
        self._approver = Approver(approve_all)
        self._typeahead = Typeahead(self._screen)
        self._history = InMemoryHistory()
        versions = VersionCommands(self._screen, lambda: self._chat, self._turn, self._replay)
        self._commands: dict[str, tuple[Callable[[str], None], str, str]] = {
            "/tools": (self._tools, "[NAME [on|off]]", "List the groups of tools, or switch one."),
            "/model": (self._model, "[PROVIDER:NAME]", "Show the model, or go on with another."),
            "/attach": (self._attach, "FILE", "Send an image or a file with the next message."),
            "/retry": (self._retry, "", "Carry on after an error, a stop or an open question."),
            "/edit": (versions.edit, "[NUMBER TEXT]", "List your messages, or replace one and ask again."),
            "/regenerate": (versions.regenerate, "", "Ask for another answer to your last message."),
            "/withdraw": (versions.withdraw, "[NUMBER]", "Take back your last message, or all from that one on."),
            "/versions": (versions.versions, "[PLACE NUMBER]", "List the versions that those made, or go to one."),
            "/export": (versions.export, "FILE", "Save every version in a new .md or .json file."),
            "/history": (self._list, "", "List stored conversations."),
            "/open": (self.open, "ID", "Continue a stored conversation."),
            "/new": (self._new, "", "Start a new conversation."),
            "/usage": (self._usage, "", "Show this conversation's tokens and cost."),
            "/help": (self._help, "", "Show this list."),
            "/quit": (lambda _: sys.exit(0), "", "Leave. So does Ctrl-D."),
        }

    def converse(self) -> None:
        read_line = self._line_editor() if sys.stdin.isatty() else input
        self._screen.say("/help lists the commands. Ctrl-C stops a turn, and Ctrl-D leaves.", style="dim")
        try:
            while True:
                try:
                    self._handle(self._queued_line() or read_line().strip())
                except KeyboardInterrupt:
                    continue
                except EOFError:
                    return
                except AgentError as error:
                    self._screen.error(error)
        finally:
            if not isinstance(self._chat, UnsavedChat):
                self._screen.say(f"To continue: agent-core chat --conversation {self._chat.id}", style="dim")

    def _queued_line(self) -> str | None:
        """A message stays queued while calls are open, since to send it would close them."""
        lines = self._typeahead.lines
        if not lines or (not _COMMAND.match(lines[0]) and open_calls(self._chat.context)):
            return None
        self._history.append_string(lines[0])
        self._screen.say(("\n> ", "bold cyan"), lines[0])
        return lines.popleft()

    def open(self, id: str, *, keep_model: bool = False) -> None:
        if not id:
            raise ConfigurationError("Name the conversation: /open ID. /history lists them.")
        self._chat = self._stored().get(id)
        self._replay()
        if not keep_model and (saved := self._chat.context.state.get(CHOSEN_MODEL)):
            self._model(saved)

    def _line_editor(self) -> Callable[[], str]:
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        completer = WordCompleter(list(self._commands), sentence=True)
        session: PromptSession[str] = PromptSession(
            history=self._history, key_bindings=keys, completer=completer, complete_while_typing=False
        )
        return lambda: session.prompt([("bold ansicyan", "\n> ")], default=self._typeahead.take_unfinished())

    def _handle(self, line: str) -> None:
        if _COMMAND.match(line):
            word, _, argument = line.partition(" ")
            name = "/quit" if word.lower() == "/exit" else word.lower()
            if name not in self._commands:
                raise ConfigurationError(f"There is no command {word}. /help lists them.")
            self._commands[name][0](argument.strip())
        elif line:
            attachments, self._attachments = self._attachments, []
            self._turn([*attachments, line] if attachments else line)

    def _turn(self, input: Any, version: Chat | None = None) -> None:
        try:
            chat, agent = self._saved(), self._agent
            if version is None:
                agent = self._resuming_agent() if input is None else agent
                chat.set_state(sent_to(agent.model.name, chat.context))
            result = take_turn(chat, input, agent, self._display, self._approver, version, self._typeahead.listening)
        except KeyboardInterrupt:
            self._screen.say("\nStopped. /retry carries on.", style="yellow")
        except Exception as error:
            self._screen.error(error)
            if not isinstance(error, GuardrailError | BudgetError):  # The same again would end the same way.
                self._screen.say("/retry tries again.", style="dim")
        else:
            if result.status != "done":
                self._screen.say(why_unfinished(result), style="yellow")
            elif not _was_streamed(result, is_typed=bool(self._agent.typed_output)):
                self._display.write_reply(as_text(to_json_value(result.output)))

    def _resuming_agent(self) -> Agent[Any]:
        name = paused_model(self._chat.context)
        if name is None or name == self._agent.model.name:
            return self._agent
        if name.partition(":")[0] != self._first_model.provider.name:  # Its address is not known.
            raise ConfigurationError(f"This turn was sent to {name}. Choose that model again, or send a new message.")
        self._screen.say(f"This turn goes on with {name}, which it was sent to.", style="dim")
        return self._agent.copy(model=sibling_model(self._first_model, name))

    def _saved(self) -> Chat:
        if self._store and isinstance(self._chat, UnsavedChat):
            self._chat = self._store.create(context=self._chat.context)
        return self._chat

    def _stored(self) -> Conversations[Any]:
        if self._store is None:
            raise ConfigurationError("This chat has no store, so there are no other conversations.")
        return self._store

    def _replay(self) -> None:
        context = self._chat.context
        families = call_families(context)
        self._display.retrieved = Retrieved(context.messages)
        if (hidden := len(context.messages) - _REPLAYED_MESSAGES) > 0:
            self._screen.say(f"({hidden} earlier messages are not shown)", style="dim")
        for message in context.messages[-_REPLAYED_MESSAGES:]:
            if message.role == "user":
                self._history.append_string(message.text)
                self._screen.say(("\n> ", "bold cyan"), message.text)
            elif message.role == "assistant":
                self._display.write_reply(message.text)
                self._display.credit(message)
                for part in calls_in(message):
                    for call in families[part.id]:
                        self._display.outcome(call, signature(call))
        if folder := other_folder(context):
            self._screen.say(only_there(folder), style="yellow")
        elif waiting_calls(context):
            self._screen.say("A call waits for your decision. /retry asks again.", style="yellow")

    def _tools(self, argument: str) -> None:
        toolbox, groups = Toolbox.of(self._agent.tools), Team(self._agent).groups
        if argument:
            self._switch(groups, argument)
        context = self._chat.context
        for group in groups:
            reason = run_sync(group.why_off(context, None))
            about = group.description if reason in (None, "switched off") else reason
            switch = ("off ", "dim") if reason else ("on  ", "green")
            self._screen.say(switch, (group.name, "bold"), (f"  {one_line(about or '', 300)}", "dim"))
        if toolbox.tools or not groups:
            self._screen.say(f"Always on: {', '.join(tool.name for tool in toolbox.tools) or 'no tools'}")

    def _switch(self, groups: Sequence[ToolGroup], argument: str) -> None:
        words = argument.split()
        position = next((word for word in words if word.lower() in ("on", "off")), None)
        name = " ".join(word for word in words if word != position)
        group = next((group for group in groups if group.name.lower() == name.lower()), None)
        if group is None:
            raise ConfigurationError(f"There is no group {name!r}. /tools lists them.")
        enabled = position.lower() == "on" if position else not group.is_on(self._chat.context)
        if enabled and (group.unavailable or not run_sync(resolve(group.permits(None)))):
            raise ConfigurationError(f"{group.name} is {run_sync(group.why_off(self._chat.context, None))}.")
        self._chat.set_group(group.name, enabled)

    def _model(self, name: str) -> None:
        if name:
            self._agent = self._agent.copy(model=sibling_model(self._first_model, name))
            self._chat.set_state({CHOSEN_MODEL: self._agent.model.name})
        self._screen.say(f"Model: {self._agent.model.name}")

    def _attach(self, path: str) -> None:
        if not path:
            raise ConfigurationError("Name the file: /attach FILE.")
        self._attachments.append(Media.from_path(os.path.expanduser(path.strip("'\""))))
        self._screen.say(f"{self._attachments[-1].name} goes with your next message.", style="dim")

    def _retry(self, _: str) -> None:
        messages = self._chat.context.messages
        if not messages or is_answer(messages[-1]):
            raise ConfigurationError("Nothing is unfinished. Type a message.")
        self._turn(None)

    def _list(self, _: str) -> None:
        found = self._stored().list(limit=_LISTED_CONVERSATIONS).items
        for info in found:
            updated = f"  {datetime.fromtimestamp(info.updated_at):%Y-%m-%d %H:%M}  "
            self._screen.say((info.id, "cyan"), (updated, "dim"), one_line(info.title, 60))
        self._screen.say("/open ID continues one." if found else "No conversation is stored yet.", style="dim")

    def _new(self, _: str) -> None:
        self._chat, self._display.retrieved = UnsavedChat(self._agent), Retrieved()
        if self._agent.model is not self._first_model:
            self._chat.set_state({CHOSEN_MODEL: self._agent.model.name})
        self._screen.say("This is a new conversation.", style="dim")

    def _usage(self, _: str) -> None:
        context = self._chat.context
        usage, cost = context.usage, money(*cost_of(charges_in(context)))
        price = cost and f", {cost}"
        self._screen.say(f"{usage.input_tokens or 0:,} tokens in, {usage.output_tokens or 0:,} out{price}")

    def _help(self, _: str) -> None:
        for name, (_action, argument, meaning) in self._commands.items():
            self._screen.say((f"{name} {argument}".ljust(26), "cyan"), meaning)
        self._screen.say("Alt-Enter starts a new line, and the up arrow recalls a message.", style="dim")


def _was_streamed(result: Result[Any], *, is_typed: bool) -> bool:
    """False if a tool ended the run with a value. An answer that was cut and carried on ends with the last reply."""
    said = result.message.text if result.message else ""
    return result.output == said or (bool(said) and (is_typed or str(result.output).endswith(said)))


@frozen
class VersionCommands:
    """The user's messages are numbered from 1, and so are versions."""

    screen: Screen
    current: Callable[[], Chat]
    take_turn: Callable[[Any, Chat], None]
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
        attached = media_in(self._chat.context.messages[position])
        content = [*attached, text.strip()] if attached else text.strip()
        self.take_turn(content, replacing(self._chat, position, kept_choice(self._chat)))
        self._mention_calls(position)

    def regenerate(self, _: str) -> None:
        position = answer_position(self._chat.context.messages)
        self.take_turn(None, replacing(self._chat, None, kept_choice(self._chat)))
        self._mention_calls(position)

    def withdraw(self, number: str) -> None:
        position = self._position(number or str(len(self._inputs())))
        withdraw(self._chat, position, kept_choice(self._chat))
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
        switch_version(self._chat, places[name].index, int(number) - 1, kept_choice(self._chat))
        self.replay()
        self._mention_calls(places[name].index)

    def export(self, path: str) -> None:
        path = os.path.expanduser(path.strip("'\""))
        if not path.lower().endswith((".md", ".json")):
            raise ConfigurationError("Name a file that ends in .md or .json: /export FILE.")
        text = self._chat.export("json" if path.lower().endswith(".json") else "markdown")
        try:
            with open(path, "x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise ConfigurationError(f"{path} cannot be made: {error.strerror}. Name another file.") from None
        self.screen.say(f"Saved in {path}.", style="dim")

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
