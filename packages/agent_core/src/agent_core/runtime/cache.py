"""``ReplyCache``: replies that are kept in a file, and given again for the same request to the same model.

The cache stands directly before each model, inside all other hooks and the fallbacks. So its key is of the request as
it is really sent, and of the model that really answers.

The file is JSON Lines, only grows, and may be shared by processes. Each line stands alone, so any may be deleted:

- ``key``: a digest of all that can change the reply.
- ``version``: 2. A line of version 1 has none, and its key knows a model only by the name of the agent's first.
- ``request``: only to explain a miss. Of the messages it has those since the last reply, so the file grows linearly.
- ``reply``: the message, in a context's stored form.
"""

from __future__ import annotations

import asyncio
import difflib
import hashlib
import json
import os
import threading
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import Future
from contextlib import aclosing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from attrs import evolve

from .._internal.arguments import explains_arguments
from .._internal.jsonio import MAX_DEPTH, JSONObject, exact_json_text, json_bytes, parse_json
from ..context.memo import Memo
from ..context.messages import Message, Usage
from ..context.parts import Media, Native, Reasoning
from ..context.stored_form import dump_message, dump_part, load_message
from ..errors import ConfigurationError, GuardrailError, ProviderError
from ..events import Events, ModelFinished, ModelRestarted
from ..providers.endpoints import KEY_HEADERS
from ..providers.model import Model
from ..providers.protocol import Request
from ..providers.retries import unsent_deltas
from ..providers.settings import merge_settings
from ..schema import to_json_value
from .hooks import Hook
from .run import Run

_VERSION = 2
_DIGESTS = Memo[str]("core.cache.digest")
_OPENING = b'{"key"'
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SHOWN_LINES = 40
_SHOWN_CHARS = 200


class NotRecordedError(GuardrailError):
    """It ends the whole run, so that a sub-agent's miss is not passed to its caller's model."""


@explains_arguments
class ReplyCache(Hook):
    """Answers a request that was answered before from a file, at no cost. It also serves the agent's sub-agents.

    Two models are the same if their name, address and headers are, apart from a key. A scripted model is known by its
    script, and a function by its code and the values that it was made with. Equal requests that are made at once share
    one reply, unless they are streamed.

    Args:
        path: A JSON Lines file, which is made if it is missing. Processes may share it.
        replay_only: If true, any other request raises ``GuardrailError``, and nothing is sent.

    Example:
        >>> agent = Agent("anthropic:claude-sonnet-5-5", hooks=[ReplyCache("replies.jsonl")])
    """

    inherited = True

    def __init__(self, path: str | os.PathLike[str], *, replay_only: bool = False) -> None:
        self._file = _File(Path(path).expanduser().absolute())
        self._replay_only = replay_only
        self._in_flight: dict[str, tuple[Run, Future[None]]] = {}

    def __deepcopy__(self, _: Any) -> Self:
        return self


async def cached(cache: ReplyCache, run: Run, request: Request, model: Model, first: Model, live: Events) -> Events:
    """The kept reply of ``model``, or else the ``live`` call's, which is then kept. ``first`` is the agent's choice."""
    file, description = cache._file, _describe(request, model)
    key = _digest(description)
    sender, ended = cache._in_flight.get(key, (run, None))
    if ended and sender is not run:
        await asyncio.wrap_future(ended)
    try:
        record = file.find(key) or (_find_version_1(file, request, model, first) if file.has_version_1 else None)
        if not record and cache._replay_only:
            raise _miss(file, description, _describe_version_1(request, first))
    except OSError as error:
        raise ConfigurationError(f"The reply cache {file.path} cannot be read: {error.strerror}.") from error
    if not record:
        with _sending(cache, key, run, request):
            async with aclosing(live):
                async for event in live:
                    if isinstance(event, ModelFinished):
                        finished = event
                    else:
                        yield event
            try:
                # An equal request may have been answered meanwhile. Going on from another reply would miss in replay.
                if not (record := file.find(key)):
                    file.add(key, description, dump_message(finished.message))
            except OSError as error:  # The reply is paid for, so it is not thrown away.
                run.warn_once("cache", f"The reply cache {file.path} cannot be written: {error.strerror}.")
        if not record:
            yield finished
            return
        if request.stream:
            yield ModelRestarted(ProviderError("An equal request was answered first."))
    run.usage += Usage(0, 0)  # With no call at all, the run's counts would read as unknown.
    reply = evolve(load_message(record["reply"]), usage=Usage(0, 0), cost=Decimal(0), bills=(), charges=None)
    for delta in unsent_deltas(reply, None) if request.stream else ():
        yield delta
    yield ModelFinished(reply)


@contextmanager
def _sending(cache: ReplyCache, key: str, run: Run, request: Request) -> Iterator[None]:
    """Meanwhile, other runs with the same request wait for this reply, and so do not pay for one of their own."""
    ended: Future[None] = Future()
    ended.set_running_or_notify_cancel()  # So that a waiter which is cancelled does not cancel it for the others.
    if not request.stream:  # A stream may stand still for as long as its reader likes.
        cache._in_flight[key] = (run, ended)
    try:
        yield
    finally:
        cache._in_flight.pop(key, None)
        ended.set_result(None)


def _describe(request: Request, model: Model) -> JSONObject:
    """All that can change the reply, and nothing that changes between two runs."""
    messages = request.messages
    start = next((n + 1 for n in reversed(range(len(messages))) if messages[n].role == "assistant"), 0)
    earlier = _DIGESTS.each(messages[:start], lambda message: _digest(_describe_message(message)))
    # Replaying needs no key. Any other header may choose the model or the tenant at a gateway.
    headers = sorted(header for header in model.headers.items() if header[0] not in KEY_HEADERS)
    served_by = [model.provider.identity() or model.base_url, headers]
    return (
        _describe_options(request, model)
        | {
            "served_by": _digest(served_by),  # An address may hold a secret.
            "earlier_messages": _digest(earlier),
            "messages": [_describe_message(message) for message in messages[start:]],
        }
    )


def _describe_version_1(request: Request, first: Model) -> JSONObject:
    options = {name: value for name, value in _describe_options(request, first).items() if name != "calling"}
    return options | {"messages": list(map(_describe_message, request.messages))}


def _find_version_1(file: _File, request: Request, model: Model, first: Model) -> JSONObject | None:
    record = file.find(_digest(_describe_version_1(request, first)))
    if record and record["reply"].get("model") and "{provider}:{model}".format_map(record["reply"]) != model.name:
        return None
    return record


def _describe_options(request: Request, model: Model) -> JSONObject:
    # The order in which settings were given means nothing. Elsewhere the model sees the order.
    settings: dict[str, Any] = dict(sorted(merge_settings(model.settings, request.settings).items()))
    if "extra_body" in settings:  # Some gateways take a key there.
        settings["extra_body"] = _digest(to_json_value(settings["extra_body"]))
    description = {
        "model": model.name,
        "instructions": request.instructions,
        "settings": to_json_value(settings),
        "output_schema": request.output_schema,
        "extra_body": request.extra_body and _digest(to_json_value(request.extra_body)),
    }
    for name, value in (request.extension.describe() if request.extension else {}).items():
        description[f"added_{name}" if name in description else name] = value  # It must hide none of the request's.
    return {name: value for name, value in description.items() if value}


def _describe_message(message: Message) -> JSONObject:
    parts = [part for part in message.parts if message.role != "assistant" or not isinstance(part, Reasoning | Native)]
    return {"role": message.role, "parts": [_as_seen(dump_part(part), part.unsent) for part in parts]}


def _as_seen(part: JSONObject, unsent: Container[str]) -> JSONObject:
    """Without what the library only notes beside a part, and with a digest in place of a file's content."""
    seen = {name: value for name, value in part.items() if name not in unsent}
    if isinstance(seen.get("data"), str):
        seen["data"] = _digest(seen["data"])
    if "media" in seen:
        seen["media"] = [_as_seen(media, Media.unsent) for media in seen["media"]]
    return seen


def _digest(description: Any) -> str:
    return hashlib.sha256(json_bytes(description)).hexdigest()[:32]


def _miss(file: _File, description: JSONObject, in_version_1: JSONObject) -> NotRecordedError:
    """Lines of version 1 are compared in their own form, so that the change of form does not hide the real one."""
    changes = _difference(description, (record["request"] for record in file.records() if "version" in record))
    changes = changes or _difference(in_version_1, (record["request"] for record in file.records()))
    nearest = f"It differs from the nearest one like this:\n{changes}" if changes else "The file holds none."
    return NotRecordedError(
        f"{file.path} has no reply to this request. Record it by running once without replay_only. {nearest}"
    )


def _difference(wanted: JSONObject, recorded: Iterable[JSONObject]) -> str | None:
    """How a request differs from the nearest of the recorded ones, if there are any."""
    lines = _lines(wanted)
    words = set(" ".join(lines).split())
    nearest = min(map(_lines, recorded), key=lambda other: len(words ^ set(" ".join(other).split())), default=None)
    if nearest is None:
        return None
    changes = list(difflib.unified_diff(nearest, lines, "recorded", "requested", n=2, lineterm=""))[:_SHOWN_LINES]
    return "\n".join(_around_change(line, changes) for line in changes)


def _lines(description: JSONObject) -> list[str]:
    return json.dumps(description, indent=1, ensure_ascii=False).replace("\\n", "\\n\n").split("\n")


def _around_change(line: str, changes: list[str]) -> str:
    """A long line, cut to where it leaves its counterpart."""
    if len(line) <= _SHOWN_CHARS:
        return line
    counterparts = [other for other in changes if {line[0], other[0]} == {"+", "-"}]
    shared = max((_shared_length(line[1:], other[1:]) for other in counterparts), default=0)
    start = max(shared - _SHOWN_CHARS // 2, 0) + 1
    return f"{line[0]}{'...' if start > 1 else ''}{line[start : start + _SHOWN_CHARS]}..."


def _shared_length(first: str, second: str) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class _File:
    """Only each record's place is held in memory. A line that a kill has cut short is passed over."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_version_1 = False
        self._offsets: dict[str, int] = {}
        self._read_to = 0
        self._lock = threading.Lock()

    def find(self, key: str) -> JSONObject | None:
        with self._lock:
            if key in self._offsets:
                record = self._record_at(self._offsets[key])
                if record and record["key"] == key:
                    return record
                self._offsets, self._read_to = {}, 0  # The file has been edited or replaced.
            self._read_on()
            if key not in self._offsets:
                return None
            return self._record_at(self._offsets[key])

    def add(self, key: str, request: JSONObject, reply: JSONObject) -> None:
        line = exact_json_text({"key": key, "version": _VERSION, "request": request, "reply": reply})
        data = line.encode("utf-8", "backslashreplace") + b"\n"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "a+b", buffering=0, opener=_private) as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    data = b"\n" + data
            file.write(data)  # One write in append mode, so that two processes' lines cannot mix.

    def records(self) -> Iterator[JSONObject]:
        return (record for _, line in self._lines(0) if (record := _parsed(line)))

    def _read_on(self) -> None:
        """From where it left off, so that it also sees what other processes add."""
        if self.path.exists() and self.path.stat().st_size < self._read_to:
            self._offsets, self._read_to = {}, 0
        for offset, line in self._lines(self._read_to):
            if record := _parsed(line):
                self._offsets[record["key"]] = offset
                self.has_version_1 = self.has_version_1 or "version" not in record
            elif offset == 0 and not _may_be_cut_record(line):
                raise ConfigurationError(f"{self.path} is not a reply cache. Give ReplyCache a file of its own.")
            if line.endswith(b"\n"):
                self._read_to = offset + len(line)

    def _record_at(self, offset: int) -> JSONObject | None:
        return next((_parsed(line) for _, line in self._lines(offset)), None)

    def _lines(self, offset: int) -> Iterator[tuple[int, bytes]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(offset)
            for line in file:
                yield offset, line
                offset += len(line)


def _parsed(line: bytes) -> JSONObject | None:
    try:
        record = parse_json(line.decode("utf-8-sig"), 2 * MAX_DEPTH)
    except ValueError:
        return None
    is_record = (
        isinstance(record, dict) and isinstance(record.get("key"), str) and record.keys() >= {"request", "reply"}
    )
    return record if is_record else None


def _may_be_cut_record(line: bytes) -> bool:
    return _OPENING.startswith(line.removeprefix(_BYTE_ORDER_MARK).strip()[: len(_OPENING)])


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
