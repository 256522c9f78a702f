"""The ``agent-core`` command. Every failure ends here, as one line and an exit status."""

from __future__ import annotations

import io
import logging
import os
import signal
import sys
from typing import NoReturn

import click

from .commands import cli

__all__ = ["main"]


def main() -> NoReturn:
    debug = os.environ.get("AGENT_CORE_DEBUG", "") not in ("", "0")
    _prepare_process(debug)
    try:
        status = cli.main(prog_name="agent-core", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        status = _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        status = _fail("Interrupted.", 128 + signal.SIGINT)
    except Exception as error:
        if debug:
            raise
        status = _fail(error, 1)
    sys.exit(status)


def _prepare_process(debug: bool) -> None:
    if debug:
        logging.basicConfig()
        for name in ("agent_core", "agent_tools"):
            logging.getLogger(name).setLevel(logging.DEBUG)
    else:
        logging.lastResort = _WarningLines()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Leaving by an exception lets commands and MCP servers be ended too.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))


def _fail(error: Exception | str, status: int) -> int:
    from .screen import Screen

    Screen(stderr=True).error(error)
    return status


class _WarningLines(logging.Handler):
    """Python's own handler would print tracebacks, and control characters as they are."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._last = ""

    def emit(self, record: logging.LogRecord) -> None:
        from .screen import Screen, one_line

        cause = f" ({record.exc_info[1]!r})" if record.exc_info and record.exc_info[1] else ""
        if (line := one_line(record.getMessage() + cause, 2000)) != self._last:
            self._last = line
            Screen(stderr=True).say(("Warning: ", "yellow"), line)
