"""The inspector in a terminal. Each thing is one line, so that ``grep`` can find it."""

from __future__ import annotations

import json
from typing import Any

from agent_core import ConfigurationError
from agent_core.extend.plumbing import json_text

from ...conversations import Conversation, ConversationNotFoundError, Conversations
from ...conversations.info import ConversationStatus
from ...conversations.transcript import decision_line
from ...records.calls import arguments_used
from ..inspector.timeline import URGENT_FIRST, Entry, Timeline, duration, inbox, moment, standing, tokens
from ..status import money
from .screen import Screen, one_line

_STYLES = {"failed": "red", "waiting": "yellow", "unfinished": "magenta", "running": "blue", "idle": "green"}
_LISTED = 20


def find(store: Conversations[Any], id: str, owner: str | None) -> Conversation[Any]:
    """Without an owner, the id must be only one owner's."""
    if owner is not None:
        return store.get(id, owner=owner)
    owners, after = [], None
    while True:
        page = store.list(everyone=True, limit=1000, after=after)
        owners += [info.owner for info in page.items if info.id == id]
        if not (after := page.next):
            break
    if len(owners) > 1:
        raise ConfigurationError(
            f"{len(owners)} owners have a conversation {id!r}. Name one, as in --owner {owners[0]!r}."
        )
    if not owners:
        raise ConversationNotFoundError(f"There is no conversation {id!r}.")
    return store.get(id, owner=owners[0])


def show_list(store: Conversations[Any], status: ConversationStatus | None, owner: str | None) -> None:
    screen, limit, is_empty = Screen(), 1000 if status else _LISTED, True
    for shown in [status] if status else URGENT_FIRST:
        page = store.list(owner=owner or "", everyone=owner is None, status=shown, limit=limit)
        for info in page.items:
            names = f"{one_line(info.id, 200)}  {one_line(info.owner, 200) or '-'}  {one_line(info.title, 60)}"
            error = (f"  {one_line(info.error, 200)}" if info.error else "", "red")
            screen.say((f"{shown:<11}", _STYLES[shown]), (f"{moment(info.updated_at)}  ", "dim"), names, error)
            is_empty = False
        if page.next:
            screen.say(f"There are more. {'--page' if status else f'--status {shown}'} lists them.", style="dim")
    if is_empty:
        screen.say("No conversations.", style="dim")


def show_inbox(store: Conversations[Any], owner: str | None) -> None:
    screen, waiting = Screen(), [(info, call) for info, call in inbox(store) if owner in (None, info.owner)]
    for info, call in waiting:
        where = one_line(f"{moment(info.updated_at)}  {info.id}  {info.owner or '-'}  {call.id}", 1000)
        what = one_line(f"{call.name}({json_text(arguments_used(call))})", 2000)
        screen.say((f"{where}  ", "dim"), what, (f"  {standing(call)}", "yellow"))
        if call.reason:
            screen.say(f"  {one_line(call.reason, 1000)}", style="dim")
    if not waiting:
        screen.say("No call waits.", style="dim")


def show_conversation(chat: Conversation[Any], step: int | None, text: str | None) -> None:
    screen, timeline = Screen(), Timeline(chat)
    if step:
        _show_step(screen, timeline.step(step))
    elif text:
        screen.say(timeline.find(text))
    else:
        _show_timeline(screen, timeline)


def _show_timeline(screen: Screen, timeline: Timeline) -> None:
    info = timeline.info
    screen.say(
        (one_line(f"{info.id}  {info.owner or '-'}  {info.title}", 500), "bold"),
        (f"  {info.status}", _STYLES[info.status]),
    )
    if info.error:
        screen.say(info.error, style="red")
    screen.say(", ".join(f"{name}: {value}" for name, value in timeline.totals.items()), style="dim")
    for entry in timeline.entries:
        _show_entry(screen, entry)


def _show_entry(screen: Screen, entry: Entry) -> None:
    facts = [duration(entry.seconds)]
    if step := entry.step:
        facts += [step.model, tokens(step), money(step.cost, step.estimated_cost)]
    if call := entry.call:
        facts += [standing(call), decision_line(call)]
    when = moment(entry.at)[11:] if entry.step or entry.seconds is not None else ""
    screen.say(
        (f"{entry.number or '':>4} {when:8} {'  ' * entry.depth}", "dim"),
        (one_line(entry.name, 80), "cyan" if entry.call else "bold"),
        f" {one_line(entry.text, 100)}".rstrip(),
        ("".join(f" · {one_line(fact, 300)}" for fact in facts if fact), "dim"),
        (entry.note and f"  {one_line(entry.note, 300)}", "yellow"),
        (entry.problem and f"  {one_line(entry.problem, 300)}", "red"),
    )


def _show_step(screen: Screen, entry: Entry) -> None:
    _show_entry(screen, entry)
    for change in entry.changes() or ():
        screen.say(change.title, style="bold")
        for line in change.lines:
            screen.say(line, style={"+": "green", "-": "red"}.get(line[0], "dim"))
    if entry.step and (body := entry.step.body) is not None:
        screen.say("The request", style="bold")
        screen.say(json.dumps(body, indent=2, ensure_ascii=False))
    else:
        screen.say(
            "The request was not recorded. That needs record=True, and no text that a check withheld.", style="dim"
        )
