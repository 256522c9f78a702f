"""The order in which the steps of one call end.

Steps that overlap end one at a time, in the order of what ended them, and a replay ends them in that order again. So
the earliest event wins a race, however late a worker comes, and it wins in every replay. Nor does a replay end a step
before the code has asked for those that began while it ran, as code does once a time limit has passed.

An event inside a step, such as a child's signal, has its turn too. It gives the step a head start: later events wait
until that has ended, waits again or comes to new work. No work begins while the code has yet to hear of an event that
may cancel it, since its outcome would then be unknown.
"""

from __future__ import annotations

import asyncio
import heapq
import math
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import NamedTuple

from agent_core.extend.plumbing import cached_property

from ..records.parts import ToolCall, ToolResult
from ..records.pending import call_state, has_work_inside
from .replay import number_of
from .suspension import Inner
from .waits import WAIT_NAMES

# Turns of the event loop in which code gets from one call to its next, through several levels of gather.
_LULL_TURNS = 25
LOOK_SECONDS = 0.01
PATIENCE_SECONDS = 2.0
"""How long code that awaits something of its own gets to come back to its record."""
CLEANED_UP = "cleaned_up"
"""It begins the name of the place at which a cancelled step's cleanup ended."""


class _Entry(NamedTuple):
    place: float
    ended_at: float
    arrival: int
    turn: asyncio.Future[None]
    started_at: float | None
    """Only for a step that ran, and has its place from an earlier run."""
    in_its_turn: Callable[[asyncio.Future[None]], Awaitable[None]] | None
    is_news: bool
    """It came from outside, as a signal does, and no earlier run has heard of it."""


class _HeadStart(NamedTuple):
    order: Order
    woken_at: float
    end: asyncio.Event


_HEAD_STARTS: ContextVar[tuple[_HeadStart, ...]] = ContextVar("head_starts", default=())
"""Those of the steps that the running code is inside."""


async def end_head_starts() -> None:
    """For code that has come to new work. Returns once its callers have heard their news."""
    for head_start in reversed(_HEAD_STARTS.get()):
        head_start.end.set()
        await head_start.order.hear_news()


class Order:
    def __init__(self, inner: Inner) -> None:
        self.activity = 0
        """It grows whenever a step begins, joins the line or ends."""
        self.ended_alone: ToolCall | None = None
        """The latest step, if it has no place yet."""
        self._inner = inner
        self._line: list[_Entry] = []
        """A heap."""
        self._news = 0
        """How many of its entries are news."""
        self._giving: asyncio.Task[None] | None = None
        self._head_starts: dict[str, _HeadStart] = {}
        self._head_start_seconds = PATIENCE_SECONDS

    @cached_property
    def _last_place(self) -> int:
        numbers = range(1, self._inner.replay.length + 1)
        names = (f"{kind}.{number}" for number in numbers for kind in ("place", CLEANED_UP))
        return max((self._inner.saved(name) or 0 for name in names), default=0)

    @property
    def has_line(self) -> bool:
        return bool(self._line)

    def place_of(self, call: ToolCall) -> int | None:
        place: int | None = self._inner.saved(f"place.{number_of(call.id)}")
        return place

    def next_place(self) -> int:
        self._last_place += 1
        return self._last_place

    def save_place(self, call: ToolCall, place: int | None) -> None:
        self._inner.save(f"place.{number_of(call.id)}", place)

    def note_next(self, after: str) -> None:
        """A step that ended alone is known by the one that follows it. If that is in another task, it needs a place."""
        call, self.ended_alone = self.ended_alone, None
        if call and number_of(call.id) != after:
            self.save_place(call, self.next_place())

    async def wait_to_begin(self, call: ToolCall) -> None:
        """What has happened meanwhile may cancel the step."""
        context = self._inner.run.context
        state = call_state(context, call)
        if has_work_inside(context, call):
            await self._wait_to_go_on(call, None if state.get("suspended") else state.get("woken_at"))
        elif call.name not in WAIT_NAMES and "result" not in state:
            await self.hear_news(may_be_late=bool(state))
            if "waiting_for" not in state:
                await end_head_starts()

    async def hear_news(self, *, may_be_late: bool = False) -> None:
        """News ``may_be_late`` for a step on record, which a replay can ask for before the waits beside it."""
        if self._news or may_be_late:
            await self._join(math.inf, math.inf, is_news=True)  # It counts as news, so no later step overtakes it.

    async def _wait_to_go_on(self, call: ToolCall, woken_at: float | None) -> None:
        if woken_at is None:
            await self._join(math.inf, math.inf)
            return
        head_start = self._head_starts[call.id] = _HeadStart(self, woken_at, asyncio.Event())

        async def let_go_ahead(turn: asyncio.Future[None]) -> None:
            # Without room it would wait for other calls, and those may be waiting in this line.
            if not turn.done() and self._inner.scheduler.has_room(call):
                turn.set_result(None)
                try:
                    await asyncio.wait_for(head_start.end.wait(), self._head_start_seconds)
                except TimeoutError:  # Its code awaits something of its own, and to wait for each would add up.
                    self._head_start_seconds = LOOK_SECONDS
            head_start.end.set()

        await self._join(math.inf, woken_at, in_its_turn=let_go_ahead, is_news=True)

    def on_start(self, call: ToolCall) -> None:
        """In the task of a step that begins or goes on."""
        if head_start := self._head_starts.get(call.id):
            _HEAD_STARTS.set((*_HEAD_STARTS.get(), head_start))

    def end_head_start(self, call: ToolCall) -> None:
        if head_start := self._head_starts.pop(call.id, None):
            head_start.end.set()

    def turn_to_end(self, call: ToolCall, place: int | None, result: ToolResult | None) -> asyncio.Future[None]:
        """The end of a cleanup has no result."""
        started_at = result.timing.started_at if place and result and result.timing else None
        head_start = self._head_starts.get(call.id)
        woken_at = head_start.woken_at if head_start and not head_start.end.is_set() else None
        self.end_head_start(call)
        is_news = not place and (woken_at is not None or call.name in WAIT_NAMES)
        return self._join(place or math.inf, woken_at or _ended_at(result), started_at, is_news=is_news)

    async def hold_line(self, place: int, until: Callable[[asyncio.Future[None]], Awaitable[None]]) -> None:
        """No later step ends before ``until`` returns. Its argument is done once this is cancelled."""
        await self._join(place, 0, in_its_turn=until)

    def put(self, place: int, event: Callable[[], object]) -> None:
        """Has something happen in its turn."""
        self._join(place, 0).add_done_callback(lambda _: event())

    async def lull(self, *, for_line: bool = True) -> None:
        """Waits until the code has stopped asking for steps, and has had the results that wait their turn."""
        seen = None
        while seen != self.activity:
            if for_line and self._giving:
                await asyncio.shield(self._giving)
            seen = self.activity
            for _ in range(_LULL_TURNS):
                await asyncio.sleep(0)

    async def close(self) -> None:
        if self._giving:
            await self._giving

    def _join(
        self,
        place: float,
        ended_at: float,
        started_at: float | None = None,
        in_its_turn: Callable[[asyncio.Future[None]], Awaitable[None]] | None = None,
        is_news: bool = False,
    ) -> asyncio.Future[None]:
        """Gives what is done once it is this entry's turn."""
        self.activity += 1
        self._news += is_news
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._line, _Entry(place, ended_at, self.activity, turn, started_at, in_its_turn, is_news))
        if not self._giving or self._giving.done():
            self._giving = asyncio.create_task(self._give_in_turn())
        return turn

    async def _give_in_turn(self) -> None:
        while self._line:
            await self.lull(for_line=False)
            if await self._waited_for_a_later_step(self._line[0]):
                continue
            entry = heapq.heappop(self._line)
            self._news -= entry.is_news
            if entry.in_its_turn:
                await entry.in_its_turn(entry.turn)
            if not entry.turn.done():
                entry.turn.set_result(None)

    async def _waited_for_a_later_step(self, entry: _Entry) -> bool:
        """For one that began while this one ran. The code gets as long to ask for it as it took then."""
        inner = self._inner
        if entry.started_at is None or not (later := inner.replay.pop_begun_before(entry.ended_at)):
            return False
        call, began_at = later
        deadline = time.monotonic() + max(began_at - entry.started_at, 0) + PATIENCE_SECONDS
        while inner.is_open and inner.replay.is_left(call) and time.monotonic() < deadline:
            await asyncio.sleep(LOOK_SECONDS)
        if inner.replay.is_left(call):  # The code has changed, and to wait for each of the others would add up.
            inner.replay.forget_starts()
        return True


def _ended_at(result: ToolResult | None) -> float:
    if result and result.timing:
        return result.timing.started_at + result.timing.duration
    return float(result.decision["at"]) if result and result.decision else time.time()
