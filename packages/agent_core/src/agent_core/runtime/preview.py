"""Shows the request that a run would make, by stopping the run just before it is sent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

from .._internal.jsonio import JSONObject, parse_json
from ..context.messages import Message
from ..errors import ConfigurationError
from ..providers.protocol import Request
from .cache import ReplyCache
from .hooks import Hook
from .run import Run


def first_body(run_with: Callable[[Sequence[Hook]], object], hooks: Sequence[Hook]) -> JSONObject:
    try:
        run_with([_NoSummary(), *(hook for hook in hooks if not isinstance(hook, ReplyCache)), _Stop()])
    except _Previewed as previewed:
        body: JSONObject = parse_json(previewed.args[0].decode())
        return body
    raise ConfigurationError("A hook answered before any request was made.")


class _Previewed(BaseException):
    """Not an Exception, so that no hook or retry takes it for a failure."""


class _NoSummary(Hook):
    async def wrap_model_call(
        self, run: Run, request: Request, call_next: Callable[[Request], Awaitable[Message]]
    ) -> Message:
        if request.purpose == "summary":
            return Message.assistant("[A model would write the summary here.]")
        return await call_next(request)


class _Stop(Hook):
    def before_send(self, run: Run, body: bytes) -> None:
        raise _Previewed(body)
