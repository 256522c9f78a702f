"""Runs a program on Monty, in a process of its own, one round at a time.

A round lasts until the program can go no further without an answer. Given the same seed, times and answers, it does
the same again. Monty's async interface is not used, because its threads can abort Python as it exits.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from attrs import Factory, define, frozen

from agent_core.extend import JSONObject, to_json_value
from agent_core.extend.plumbing import json_text

from ...errors import ToolError
from ...records.parts import as_text
from . import dialect

if TYPE_CHECKING:
    from pydantic_monty import FunctionSnapshot, SyncSnapshot

_MAX_EXPORTED_CHARS = 10_000_000
_CHARS_PER_VALUE = 8
_OTHER_STEPS = 20_000
_NATIVE = "pydantic_monty._monty"

_loading: dict[int, threading.Lock] = {}
"""By process, since a fork may come while one is held."""
_loaded_by: int | None = None


@frozen
class Limits:
    calls: int
    seconds: float
    memory: int
    output: int
    results: int
    timeout: float


@frozen
class Asked:
    """A call that the program has made."""

    name: str
    args: list[Any]
    kwargs: JSONObject


@define
class Round:
    """What the program asked for, by its own ids. With ``ended``, it never awaited any of that."""

    calls: dict[int, Asked] = Factory(dict)
    sleeps: dict[int, float] = Factory(dict)
    read_clock: bool = False
    ended: bool = False
    value: Any = None


class Interpreter:
    """Its methods block, and any thread may call them."""

    def __init__(self, code: str, functions: Collection[str], limits: Limits, seed: str) -> None:
        self.printed = ""
        self._code, self._functions, self._limits, self._seed = code, functions, limits, seed
        self._lock, self._stack = threading.Lock(), ExitStack()
        self._snapshot: SyncSnapshot | None = None
        self._pid: int | None = None
        self._closed = False
        self._calls = self._exported_chars = 0

    def advance(self, answers: Mapping[int, Any], now: float) -> Round:
        """Answers all of the last round, each with a value or an exception. Raises ToolError if the program fails."""
        _renew_after_fork()
        import pydantic_monty as monty

        with self._lock:
            try:
                return self._run(self._resume(answers), now)
            except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
                raise ToolError(self._explained(dialect.as_written(error.display()))) from None
            except monty.MontyError as error:
                raise ToolError(f"The interpreter stopped: {error}") from None

    def close(self) -> None:
        self._closed = True
        if self._pid and self._lock.locked():  # Otherwise this would wait until the program is out of time.
            with suppress(OSError):
                os.kill(self._pid, signal.SIGTERM)
        with self._lock:
            self._stack.close()

    def _explained(self, traceback: str) -> str:
        """Adds what to do, where the interpreter's own words do not say."""
        cause = traceback.rpartition("\n")[2]
        if "feed time limit" in cause:
            return (
                f"TimeoutError: The code may compute for {self._limits.seconds:g} s, and reached that time limit. "
                "Look for an endless loop, or do the job in smaller parts."
            )
        if "coroutine" in cause:
            return f"{traceback}\nA call gives its result only when it is awaited. Add await."
        return traceback

    def _resume(self, answers: Mapping[int, Any]) -> SyncSnapshot:
        from pydantic_monty import FunctionSnapshot, FutureSnapshot

        if isinstance(self._snapshot, FutureSnapshot):
            # In the order of asking, because the program's branches go on in the order of their answers.
            awaited = sorted(self._snapshot.pending_call_ids)
            return self._snapshot.resume({id: _settled(answers[id]) for id in awaited})
        if isinstance(self._snapshot, FunctionSnapshot):
            return self._snapshot.resume({"return_value": None})
        return self._start()

    def _start(self) -> SyncSnapshot:
        from pydantic_monty import Monty

        self._require_open()
        limits = self._limits
        # Where it can be had, CPU time keeps a busy machine from failing a program that passed before its pause.
        on_linux = sys.platform == "linux"
        pool = Monty(max_processes=1, request_timeout=limits.timeout, execution_clock="cpu" if on_linux else "wall")
        checkout = self._stack.enter_context(pool).checkout(
            limits={
                "max_feed_duration_secs": limits.seconds,
                "max_memory": limits.memory,
                "max_suspensions": 4 * limits.calls + _OTHER_STEPS,
            },
            os_policy={"datetime": "call_host", "sleep": "call_host", "random_start": {"seed": self._seed}},
        )
        session = self._stack.enter_context(checkout)
        self._pid = session.worker_pid
        self._require_open()
        session.feed_run(dialect.prelude(self._code))
        functions = {name: _placeholder(name) for name in self._functions}
        return session.feed_start(dialect.adapted(self._code), inputs=functions, print_callback=self._print)

    def _require_open(self) -> None:
        if self._closed:
            raise ToolError("The code was stopped.")

    def _run(self, snapshot: SyncSnapshot, now: float) -> Round:
        from pydantic_monty import FunctionSnapshot, MontyComplete, NameLookupSnapshot

        round = Round()
        while isinstance(snapshot, FunctionSnapshot | NameLookupSnapshot):
            if isinstance(snapshot, NameLookupSnapshot):
                snapshot = snapshot.resume()  # Without a value, it is a NameError.
            elif not snapshot.is_os_function:
                snapshot = self._call(snapshot, round)
            elif snapshot.function_name in ("time.sleep", "asyncio.sleep"):
                self._count_call()
                round.sleeps[snapshot.call_id] = snapshot.args[0]
                if snapshot.function_name == "time.sleep":
                    break
                snapshot = snapshot.resume({"future": ...})
            elif snapshot.function_name in ("time.time", "datetime.now", "date.today"):
                round.read_clock = True
                snapshot = snapshot.resume({"return_value": _clock(snapshot, now)})
            else:
                snapshot = snapshot.resume_not_handled()
        if isinstance(snapshot, MontyComplete):
            round.ended, round.value = True, self._export(snapshot.output)
        self._snapshot = snapshot
        return round

    def _call(self, snapshot: FunctionSnapshot, round: Round) -> SyncSnapshot:
        name = snapshot.function_name
        if name not in self._functions:
            return snapshot.resume({"exception": NameError(f"name {name!r} is not defined")})
        self._count_call()
        round.calls[snapshot.call_id] = Asked(name, self._export(snapshot.args), self._export(snapshot.kwargs))
        return snapshot.resume({"future": ...})

    def _count_call(self) -> None:
        self._calls += 1
        if self._calls > self._limits.calls:
            raise ToolError(f"The code may make {self._limits.calls:,} calls and sleeps. Do the job in smaller parts.")

    def _print(self, stream: str, text: str) -> None:
        if len(self.printed) <= self._limits.output:
            self.printed += text

    def _export(self, value: Any) -> Any:
        """A value of the program's as JSON data."""
        try:
            data = to_json_value(self._measured(value))
            json_text(data)  # An integer can be too long to write.
        except (ValueError, RecursionError) as error:
            raise ToolError(f"An argument or the last value of the code cannot be kept: {error}.") from None
        return data

    def _measured(self, value: Any) -> Any:
        """It counts as it goes, since a list that holds one item many times is small only in the program's memory."""
        from pydantic_monty import MontyClassProxy

        self._exported_chars += _CHARS_PER_VALUE
        if isinstance(value, str | bytes):
            self._exported_chars += len(value)
        elif isinstance(value, int):
            self._exported_chars += value.bit_length() // 4
        if self._exported_chars > _MAX_EXPORTED_CHARS:
            raise ValueError(f"together they are over the limit of {_MAX_EXPORTED_CHARS:,} characters")
        if isinstance(value, MontyClassProxy):
            value = value.attributes
        if isinstance(value, Mapping):
            return {as_text(to_json_value(self._measured(key))): self._measured(item) for key, item in value.items()}
        if isinstance(value, Collection) and not isinstance(value, str | bytes):
            items = [self._measured(item) for item in value]
            # A set's order differs from one process to the next.
            if isinstance(value, set | frozenset):
                return sorted(items, key=str)
            return items
        return value


def _renew_after_fork() -> None:
    """Gives a forked child a Monty of its own, if its parent has used Monty.

    Monty starts its threads once, and a child has none of them. To use it there hangs the child, and the parent too,
    whose poller it shares. A library can be loaded afresh only from another file.
    """
    global _loaded_by
    pid = os.getpid()
    with _loading.setdefault(pid, threading.Lock()):
        if _loaded_by not in (None, pid):
            original = str(sys.modules[_NATIVE].__file__)
            with tempfile.TemporaryDirectory() as folder:
                spec = importlib.util.spec_from_file_location(_NATIVE, shutil.copy(original, folder))
                assert spec and spec.loader
                native = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(native)
            native.__file__ = original  # For this process's own children.
            sys.modules[_NATIVE] = native
            importlib.reload(sys.modules["pydantic_monty"])
        importlib.import_module(_NATIVE)
        _loaded_by = pid


def _placeholder(name: str) -> Callable[[], None]:
    """Monty takes only its name, and reports each call under that."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _settled(answer: Any) -> Any:
    return {"exception" if isinstance(answer, Exception) else "return_value": answer}


def _clock(snapshot: FunctionSnapshot, now: float) -> Any:
    moment = datetime.fromtimestamp(now, UTC)
    if snapshot.function_name == "time.time":
        return now
    if snapshot.function_name == "date.today":
        return moment.date()
    zone = snapshot.args[0]
    if zone:
        return moment.astimezone(zone)
    return moment.replace(tzinfo=None)
