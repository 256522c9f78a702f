"""What the routes and protocols do with a conversation: view it, change its settings, decide calls and start turns.

A ``Service`` lasts as long as the app, and a ``Visit`` for one owner's request. A turn outlasts the request that
started it. The decisions of one request are recorded together or not at all.
"""

from __future__ import annotations

import asyncio
import hashlib
import logging
from collections.abc import Callable, Coroutine, Sequence
from contextlib import aclosing, suppress
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

from attrs import asdict, evolve
from starlette.exceptions import HTTPException
from starlette.requests import Request

from agent_core import AgentError, Context, Media, Model, Settings
from agent_core.extend import Events, JSONObject, charges_in
from agent_core.extend.plumbing import cached_property
from agent_core.extend.storage import turn_model

from ...conversations import Conversation, ConversationNotFoundError, Conversations
from ...conversations.conversation import decide, of_app, replacing
from ...conversations.conversations import WorkerOptions, start_due, tell_workers
from ...conversations.jobs import jobs_of
from ...conversations.memory import Memory, memory_of
from ...conversations.queue import BY_APP, REFUSAL, queued
from ...conversations.turns import TurnOptions
from ...errors import DecisionError, ToolError
from ...records.calls import record
from ...records.parts import ToolCall
from ...records.pending import CallState, call_state, open_calls, parent_of, path_to
from ...runtime.admission import check
from ...runtime.decisions import approve, deny, supply
from ...runtime.handoffs import Team
from ...sources.mcp.questions import is_question, problem_with
from ...sources.mcp.server import MCPServer
from ...sources.planning import latest_plan
from ...tools.groups import ToolGroup
from ...tools.tool import Tool
from ..model_choice import CHOSEN_MODEL, kept_choice, paused_model, sent_to, was_sent
from ..status import cost_fields, cost_of
from .auth import OWNER, call
from .bodies import ATTACHMENT_LIMITS, ChatSettings, Decision
from .errors import error_text, log_exception, stored_error_text
from .rendering import views
from .rendering.diffs import diff_with_file

logger = logging.getLogger("agent_tools")

_ERROR = "app.error"
"""The state key of a failed turn's text for the page. The store's own record is for operators, and may say more."""
_NO_PROBLEMS = {_ERROR: None, REFUSAL: None}


class Service:
    """What all requests to one app share: the store, the models, background tasks and change notifications."""

    def __init__(
        self,
        store: Conversations[Any],
        models: Sequence[Model | str] = (),
        deps: Callable[[str], Any] | None = None,
        title: str = "",
        address: str | None = None,
    ) -> None:
        self.store, self.deps, self.title, self.address = store, deps, title, address
        self.team = Team(store.agent)
        self.is_app = False
        """Otherwise it serves one request on a route of the user's own, which brings its deps."""
        self.models = {store.agent.model.name: store.agent.model}
        for given in models:
            model = given if isinstance(given, Model) else Model(given)
            self.models.setdefault(model.name, model)
        self.tasks: set[asyncio.Task[None]] = set()
        """The tasks that read runs' events. Cancelling them stops no run."""
        self.starting: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        """Of two that start a conversation's due turn, the loser would take the next with what it noted for this."""
        self._changes: WeakValueDictionary[tuple[str, str], asyncio.Event] = WeakValueDictionary()

    @cached_property
    def memory(self) -> Memory:
        return memory_of(self.store, self.team.groups)

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def deps_of(self, owner: str) -> Any:
        return await call(self.deps, owner) if self.deps else owner or None

    @property
    def worker_options(self) -> WorkerOptions:
        return WorkerOptions(models=list(self.models.values()), turn_options=self._turn_options)

    def inform_workers(self) -> None:
        """Other code may begin turns in the store too, with deps that allow less. Those never get the app's."""

        async def if_ours(chat: Conversation[Any]) -> TurnOptions:
            if not await asyncio.to_thread(lambda: was_sent(chat.context)):
                return TurnOptions()
            options = await self._turn_options(chat)
            # Only now, since making the deps may take long.
            return options if await asyncio.to_thread(lambda: BY_APP in chat.context.state) else TurnOptions()

        self.is_app = True
        tell_workers(self.store, self.worker_options | {"turn_options": if_ours})

    async def _turn_options(self, chat: Conversation[Any]) -> TurnOptions:
        def prepare() -> None:
            context = chat.context
            for message in islice(queued(context), 0 if open_calls(context) else 1):
                model = message.model or self.store.agent.model.name
                chat.set_state(sent_to(model, context) | _kept_error(chat, context))

        deps = await self.deps_of(chat.owner)  # First, since another turn may pass meanwhile.
        await asyncio.to_thread(prepare)
        return TurnOptions(deps=deps)

    def next_change(self, chat: Conversation[Any]) -> asyncio.Event:
        return self._changes.setdefault((chat.owner, chat.id), asyncio.Event())

    def announce_change(self, chat: Conversation[Any]) -> None:
        if change := self._changes.pop((chat.owner, chat.id), None):
            change.set()


class Visit:
    """One owner's request. The methods that are not async use the database, so they belong in a thread."""

    def __init__(self, service: Service, owner: str, deps: Any, groups: Sequence[ToolGroup] = ()) -> None:
        self.service, self.store, self.owner, self.deps = service, service.store, owner, deps
        self.groups = groups
        """Those that the owner is permitted, and so may see and switch."""

    @classmethod
    async def of(cls, request: Request) -> Visit:
        service, owner = request.app.state.service, request.scope[OWNER]
        deps = await service.deps_of(owner)
        return cls(service, owner, deps, [group for group in service.team.groups if await call(group.permits, deps)])

    def find(self, id: str) -> Conversation[Any] | None:
        with suppress(ConversationNotFoundError):
            return self.store.get(id, owner=self.owner)
        return None

    def may_sign_in(self, group: ToolGroup) -> bool:
        """To a server that all owners share, one of many could otherwise give them all their own account."""
        return isinstance(group, MCPServer) and (group.is_per_owner or not self.owner)

    def config(self) -> JSONObject:
        return {
            "user": hashlib.sha256(self.owner.encode(errors="replace")).hexdigest()[:16],
            "title": self.service.title,
            "models": list(self.service.models),
            "groups": [
                views.group_view(group, self.deps, may_sign_in=self.may_sign_in(group)) for group in self.groups
            ],
            "attachments": ATTACHMENT_LIMITS,
            "memory": self.service.memory in self.groups or bool(self.service.memory.list(owner=self.owner)),
        }

    def view(
        self, chat: Conversation[Any], context: Context | None = None, *, running: bool | None = None, start: int = 0
    ) -> JSONObject:
        """The conversation, or its ``context`` with the messages from ``start``. Its settings are always the latest."""
        if running is None:
            running = chat.is_running()
        latest = chat.context
        context = context or latest
        messages = views.message_views(context, running, start)
        for message in messages[-1:]:
            self._compare_with_files(message)
        return self.settings(chat, latest) | {
            "status": "running" if running else views.status_of(context),
            "error": None if running else _error_of(chat, latest),
            "usage": asdict(context.usage),
            **cost_fields(*cost_of(charges_in(context))),
            "versions": views.versions_view(chat.versions, context),
            "compactions": views.compaction_views(context),
            "plan": list(latest_plan(context)),
            "messages": messages,
        }

    def settings(self, chat: Conversation[Any], latest: Context) -> JSONObject:
        groups = {group.name: group.is_on(latest) and not group.unavailable for group in self.groups}
        return views.info_view(chat.info) | {
            "model": self._model(latest).name,
            "groups": groups,
            "queued": views.queue_view(latest),
            "refusal": (refusal := latest.state.get(REFUSAL)) and stored_error_text(refusal),
            "jobs": {name: views.job_view(job) for name, job in jobs_of(chat, latest).items()},
            "handed_to": self._successor(latest),
        }

    def _successor(self, context: Context) -> JSONObject | None:
        """The agent that has the conversation, unless it is the first. The chosen model is only the first's."""
        team = self.service.team
        name = team.successor_in(context.messages)
        agent = team.member(name) if name else None
        return {"agent": name, "model": agent.model.name} if agent and agent is not self.store.agent else None

    def _compare_with_files(self, message: JSONObject) -> None:
        """A sub-agent's tools are not known here, so an inner call keeps the diff of its arguments."""
        waiting = [call for call in message.get("calls", ()) if call["waiting_for"] and not call["parent"]]
        if not waiting:
            return
        team = self.service.team
        toolbox = team.catalog(team.member(message["agent"]) or self.store.agent).toolbox
        permitted = {group.name for group in self.groups}
        groups = [group for group in toolbox.groups if group.name in permitted]
        tools = [*toolbox.tools, *(tool for group in groups for tool in group.tools)]
        for view in waiting:
            view["diff"] = diff_with_file(view, tools)

    def check(self, settings: ChatSettings) -> None:
        if settings.model is not None and settings.model not in self.service.models:
            choices = ", ".join(self.service.models)
            raise HTTPException(400, f"The model {settings.model[:100]!r} is not offered here. Choose from: {choices}.")
        groups = {group.name: group for group in self.groups}
        for name, enabled in settings.groups.items():
            if name not in groups:  # The same answer for a forbidden group, whose name is not this owner's to learn.
                raise HTTPException(400, f"There is no group {name[:100]!r}. Yours are: {', '.join(groups) or 'none'}.")
            if enabled and groups[name].unavailable:
                raise HTTPException(400, f"The group {name!r} is unavailable: {groups[name].unavailable}")

    def configure(self, chat: Conversation[Any], settings: ChatSettings) -> None:
        self.check(settings)
        if settings.title is not None:
            if not any(character.isprintable() and not character.isspace() for character in settings.title):
                raise HTTPException(400, "A title must not be blank.")
            chat.rename(settings.title.strip())
        if settings.model is not None:
            chat.set_state({CHOSEN_MODEL: settings.model})
        for name, enabled in settings.groups.items():
            chat.set_group(name, enabled)

    async def start(
        self,
        chat: Conversation[Any],
        content: list[str | Media] | None = None,
        decisions: Sequence[Decision] = (),
        tools: Sequence[Tool] = (),
        settings: Settings | None = None,
    ) -> Events:
        """Starts a turn, which goes on whatever becomes of the request."""
        model = await asyncio.to_thread(self._prepare, chat, decisions, resuming=content is None)
        return await self._start_on(model, chat, content, tools=tools, settings=settings or None)

    async def _start_on(
        self, model: Model, chat: Conversation[Any], content: list[str | Media] | None, **options: Any
    ) -> Events:
        # The agent's own has to be named only to take over a turn that failed on another.
        own = model is self.store.agent.model and not await asyncio.to_thread(lambda: turn_model(chat.context))
        handle = of_app(chat) if self.service.is_app else chat
        events = await handle.astart(content, deps=self.deps, model=None if own else model, **options)
        self.service.announce_change(chat)
        return events

    async def start_again(
        self,
        chat: Conversation[Any],
        index: int | None,
        content: list[str | Media] | None,
        tools: Sequence[Tool] = (),
        shared: JSONObject | None = None,
    ) -> Events:
        """Starts a turn that replaces a user message, by default the latest, or without ``content`` its answer."""
        model = await asyncio.to_thread(lambda: self._model(chat.context))
        state = await asyncio.to_thread(kept_choice, chat) | sent_to(model.name) | _NO_PROBLEMS | (shared or {})
        return await self._start_on(model, replacing(chat, index, state), content, tools=tools)

    async def enqueue(self, chat: Conversation[Any], content: list[str | Media], key: str | None) -> None:
        await asyncio.to_thread(lambda: chat.enqueue(content, key=key, model=self._model(chat.context).name))
        self.service.announce_change(chat)
        await self.answer_queue(chat)

    async def answer_queue(self, chat: Conversation[Any]) -> None:
        if await asyncio.to_thread(chat.is_running):
            self.service.in_background(self._go_on_afterwards(chat))
        else:
            await self._go_on(chat)

    async def _go_on_afterwards(self, chat: Conversation[Any]) -> None:
        """The running turn may be another client's or another process's, which knows nothing of the page's queue."""
        await end_of_turn(chat)
        await self._go_on(chat)

    async def _go_on(self, chat: Conversation[Any]) -> None:
        """Answers the next queued message if it is due, so that the page's queue needs no worker."""
        with suppress(AgentError):  # Another request or a worker has been first.
            context = await asyncio.to_thread(lambda: chat.context)
            if self.deps is not None and open_calls(context) and BY_APP not in context.state:
                return  # The turn is another caller's, and must not go on with the app's deps.
            async with self.service.starting.setdefault((chat.owner, chat.id), asyncio.Lock()):
                events = await start_due(self.store, chat, self.service.worker_options)
            if events:
                self.service.announce_change(chat)
                self.follow(chat, events)

    def follow(self, chat: Conversation[Any], events: Events) -> None:
        """Follows a run in the background, to keep its error for a tab that opens later."""
        self.service.in_background(self._follow(chat, events))

    async def keep_error(self, chat: Conversation[Any], error: Exception) -> None:
        logger.warning("A turn failed: %s", error, exc_info=None if isinstance(error, AgentError) else error)

        def keep() -> None:
            chat.set_state({_ERROR: {"text": error_text(error), "after": len(chat.context.messages)}})

        try:
            await asyncio.to_thread(keep)
        except AgentError:
            logger.debug("The error was not kept: the conversation or its database is gone.", exc_info=True)
        self.service.announce_change(chat)

    async def _follow(self, chat: Conversation[Any], events: Events) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    log_exception(event)
        except Exception as error:
            await self.keep_error(chat, error)
        await self._go_on(chat)

    def _prepare(self, chat: Conversation[Any], decisions: Sequence[Decision], *, resuming: bool) -> Model:
        """Records the decisions and the turn's model, or nothing if a turn is running or that model is gone."""
        context = chat.context
        name = (resuming and paused_model(context)) or self._model(context).name
        if name not in self.service.models:
            raise HTTPException(409, f"This turn was sent to {name}, which is not offered here. Send a new message.")
        state = _kept_error(chat, context, resuming=resuming) | _NO_PROBLEMS
        decide(chat, lambda latest: _decided(decisions, latest, self.owner).with_state(sent_to(name, latest) | state))
        return self.service.models[name]

    def _model(self, context: Context) -> Model:
        return self.service.models.get(context.state.get(CHOSEN_MODEL, ""), self.store.agent.model)


async def end_of_turn(chat: Conversation[Any]) -> None:
    """Waits for the running turn. If that fails, its error stays with the conversation, and is not raised here."""
    with suppress(Exception):
        async with aclosing(chat.awatch()) as events:
            async for _ in events:
                pass


def _error_of(chat: Conversation[Any], latest: Context) -> str | None:
    """Of a turn that a worker or another program started, there is only the store's record."""
    kept = latest.state.get(_ERROR, {})
    if kept.get("after") == len(latest.messages):
        return str(kept["text"])
    return (stored := chat.error) and stored_error_text(stored)


def _kept_error(chat: Conversation[Any], latest: Context, *, resuming: bool = False) -> JSONObject:
    """A new message wipes out why the last turn failed. The first reason stays, since a later may be a refusal's."""
    key = f"{views.ERROR_BEFORE}user-{sum(message.role == 'user' for message in latest.messages) + 1}"
    if resuming:
        return {key: None}
    return {key: error} if key not in latest.state and (error := _error_of(chat, latest)) else {}


def _decided(decisions: Sequence[Decision], context: Context, by: str) -> Context:
    """Unlike a program, a tab may not take back a decision: it may be another tab's, and about to be acted on."""
    for decision in decisions:
        call = ToolCall(decision.call_id, "the call", {})
        state = call_state(context, call)
        if decision.action == "approve":
            context = approve(context, call.id, decision.arguments, by=by)
        elif decision.action == "deny":
            context = deny(context, call.id, decision.reason, by=by)
        else:
            _check_answer(context, decision)
            context = supply(context, call.id, decision.value, by=by)
        if state.get("approved") and "waiting_for" not in state:
            raise DecisionError(f"The call {call.id!r} has been approved already, so it takes no other decision.")
        edit = call_state(context, call).get("arguments")
        if edit is not None:
            _check_edit(evolve(call, arguments=edit), state)
    return context


def _check_answer(context: Context, decision: Decision) -> None:
    """Otherwise an MCP server's question would end as done, and be asked anew with an empty form."""
    if path := path_to(context, decision.call_id):
        asked = record(path[-1], None, parent=parent_of(decision.call_id))
        if is_question(asked) and (problem := problem_with(asked.arguments, decision.value)):
            raise HTTPException(400, problem)


def _check_edit(call: ToolCall, state: CallState) -> None:
    """Otherwise the call would fail when it runs, and its approval be used up."""
    if "parameters" in state:
        try:
            check(call, Tool.from_schema(call.name, "", state["parameters"]))
        except ToolError as error:
            raise HTTPException(400, f"The edited arguments are not valid: {error.__cause__}.") from None
