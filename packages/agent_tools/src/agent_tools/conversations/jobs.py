"""Background jobs: work that a turn leaves running in its process, such as a terminal's command.

- How each stands is in the conversation's inbox, so it is the same in all versions, and a fork has none.
- A job holds a lock, as a run does. One that has no recorded ending and no lock has ended with its process.
- It is stopped when its conversation is gone, or its record asks for that, whichever process is the cause.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent_core import AgentError, Context
from agent_core.extend import JSONObject, run_sync

from ..runtime.waits import INBOX, inbox
from .info import Ref
from .sql.rows import new_token

if TYPE_CHECKING:
    from .conversation import Conversation
    from .sql.reading import Standing
    from .sql.store import Store

_JOB = f"{INBOX}job."


class KeptJob:
    """The side of the process that runs the job. Its methods block."""

    def __init__(self, store: Store, ref: Ref, name: str, title: str, stop: Callable[[], object]) -> None:
        self._store, self._ref, self._key, self._title, self._stop = store, ref, _JOB + name, title, stop
        self._token = new_token()
        self._revision: int | None = None
        self._unsubscribe = store.watcher.subscribe(ref.key, self._look)
        try:
            store.database.hold(self._token)
            self._record({"outcome": "running", "lock": self._token})
        except AgentError:
            self._let_go()
            raise

    def end(self, details: JSONObject) -> None:
        with suppress(AgentError):  # The conversation is gone, or the job will count as lost.
            self._record(details)
        self._let_go()

    def _record(self, details: JSONObject) -> None:
        change = {self._key: details | {"title": self._title}}
        self._store.changes.set_state(self._ref, lambda context: context.with_state(change), only_idle=False)

    def _let_go(self) -> None:
        self._unsubscribe()
        with suppress(AgentError):
            run_sync(self._store.database.release(self._token))

    def _look(self, standing: Standing | None) -> None:
        if standing is None:
            self._stop()
        elif standing.revision != self._revision:
            if self._store.load(self._ref).state.get(self._key, {}).get("is_to_stop"):
                self._stop()
            self._revision = standing.revision


def jobs_of(chat: Conversation[Any], context: Context) -> dict[str, JSONObject]:
    """Each job's ``title``, ``outcome`` and any ``exit_status``, by its name. The outcome may be "lost"."""
    if locks := {record["lock"] for record in inbox(context, "job").values() if "lock" in record}:
        with chat._store.database.reading() as connection:
            locks -= chat._store.database.live_among(connection, locks)
    if locks:  # These are free. A job records its ending before it lets go, which may have been just now.
        context = chat.context
    return {
        key.removeprefix(_JOB): {
            "title": record["title"],
            "outcome": "lost" if record.get("lock") in locks else record["outcome"],
            "exit_status": record.get("exit_status"),
        }
        for key, record in inbox(context, "job").items()
    }


def stop_job(chat: Conversation[Any], name: str) -> None:
    """Asks the job's process to stop it, without waiting. One that has ended is left as it is."""

    def ask(context: Context) -> Context:
        record = context.state.get(_JOB + name, {})
        return context.with_state({_JOB + name: record | {"is_to_stop": True}}) if "lock" in record else context

    chat._store.changes.set_state(chat._ref, ask, only_idle=False)
