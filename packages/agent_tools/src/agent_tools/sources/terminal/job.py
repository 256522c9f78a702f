"""One command, from its start to its end. Threads attend to it, because it may outlive the event loop that began it."""

from __future__ import annotations

import asyncio
import codecs
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Literal, TypeAlias

from . import process
from .emulator import Emulator

Outcome: TypeAlias = Literal["running", "succeeded", "failed", "timed_out", "stopped"]

_STREAMED_CHARS = 200_000
_DRAIN_SECONDS = 0.5
_STOP_SECONDS = process.GRACE_SECONDS + 2


class ShellJob:
    def __init__(
        self,
        launch: AbstractContextManager[Sequence[str]],
        cwd: Path,
        env: Mapping[str, str],
        report: Callable[[str], None] | None,
        *,
        is_background: bool,
    ) -> None:
        self.began = time.monotonic()
        self.exit_status: int | None = None
        self._launch, self._cwd, self._env, self._report = launch, cwd, env, report
        self._is_background = is_background
        self._process: process.Process | None = None
        self._stopped_as: Outcome | None = None
        self._screen = Emulator()
        self._lock = threading.Lock()
        self._ended: Future[None] = Future()
        self._ended.set_running_or_notify_cancel()  # So that a waiter who gives up does not cancel it.
        threading.Thread(target=self._run, name="terminal job", daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._ended.done()

    @property
    def outcome(self) -> Outcome:
        if self._stopped_as:
            return self._stopped_as
        if not self.has_ended:
            return "running"
        if self.exit_status == 0:
            return "succeeded"
        return "failed"

    def new_output(self) -> str:
        with self._lock:
            return self._screen.take()

    async def wait(self, seconds: float) -> None:
        """Returns when the command has ended, or after that long. Raises what kept it from starting."""
        ended = asyncio.wrap_future(self._ended)
        try:
            await asyncio.wait([ended], timeout=seconds)
        finally:
            ended.cancel()
        if self.has_ended:
            self._ended.result()

    async def stop(self, outcome: Outcome = "stopped") -> None:
        """Ends the command and all that it started. That goes ahead even if this is cancelled."""
        with self._lock:
            if self.exit_status is None or (self._is_background and not self.has_ended):
                self._stopped_as = self._stopped_as or outcome
            if self._process:
                self._process.stop()
        with suppress(Exception):
            await self.wait(_STOP_SECONDS)

    def _run(self) -> None:
        try:
            with ExitStack() as cleanup:
                argv = cleanup.enter_context(self._launch)
                with self._lock:
                    if not self._stopped_as:
                        self._process = process.start(argv, self._cwd, self._env)
                if self._process:
                    self._follow(self._process)
        except Exception as error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)
        if self._process:
            self._process.wait_for_all()

    def _follow(self, running: process.Process) -> None:
        reader = threading.Thread(target=self._read, args=[running], name="terminal output", daemon=True)
        reader.start()
        self.exit_status = running.exit_status()
        while self._is_background and reader.is_alive() and not self._stopped_as:
            reader.join(_DRAIN_SECONDS)  # Models add & to a background command, and mean the job to go on.
        if self._stopped_as:
            running.wait_for_all()
        reader.join(_DRAIN_SECONDS)  # What was started with & may hold the pipe open for ever.

    def _read(self, running: process.Process) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        room = _STREAMED_CHARS
        while (data := running.read()) and not self.has_ended:
            text = decoder.decode(data)
            with self._lock:
                self._screen.feed(text)
            if self._report and text and room > 0:
                self._report(text[:room])
                room -= len(text)
        running.close_output()
