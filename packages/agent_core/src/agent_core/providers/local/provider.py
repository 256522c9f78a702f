"""``local:NAME``: a Hugging Face chat model in this process."""

from __future__ import annotations

import asyncio
import re
import threading
from contextlib import aclosing
from functools import cache
from typing import TYPE_CHECKING, Any

from ..._internal.bridge import in_thread
from ..._internal.extras import require_extra
from ..._internal.jsonio import JSONObject, json_bytes
from ...context.messages import Message, Usage
from ...context.parts import Media
from ...errors import AgentError, ConfigurationError, ProviderError
from ...events import Emit, Events, ModelFinished, relay
from ..endpoints import Endpoint
from ..overrides import check_allowed
from ..protocol import Provider, Request
from ..replay import sendable_parts
from ..thinking import ThinkingSplitter, split_thinking, template_variables
from ..wire import chat

if TYPE_CHECKING:
    from .engine import Engine

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_STOP_SECONDS = 2.0

# Models stay loaded for the life of the process. One reply is written at a time, as each uses the whole device.
_tokenizer_lock, _engine_lock = threading.Lock(), threading.Lock()


class LocalProvider(Provider):
    """``model`` is a name on the Hugging Face Hub or a folder. Nothing is imported or loaded until it is needed."""

    name = "local"
    format = "chat-template"

    def __init__(self, model: str = "") -> None:
        self.model = model or DEFAULT_MODEL

    async def describe(self) -> JSONObject:
        template = (await self._tokenizer()).chat_template
        return {"chat_template": "\n".join(template.values()) if isinstance(template, dict) else template}

    async def generate(self, request: Request) -> Events:
        prompt = await self.render(request)
        if request.on_body:
            await request.on_body(json_bytes({"model": self.model, "prompt": prompt}))
        check_allowed(f"local:{self.model}")
        async with aclosing(relay(lambda emit: self._complete(prompt, request, emit))) as events:
            async for event in events:
                yield event

    async def _tokenizer(self) -> Any:
        def load() -> Any:
            with _tokenizer_lock:
                return _load_tokenizer(self.model)

        return await in_thread(load)

    async def render(self, request: Request) -> str:
        """The prompt that the model's chat template makes of a request."""
        tokenizer = await self._tokenizer()
        turns = self._turns(request)
        controls = _control_tokens(self.model)
        options = template_variables(request.settings) | _defused(dict(request.extra_body), controls)
        options |= request.settings.get("extra_body") or {}
        attempts = [turns]
        if request.instructions:
            # Some templates refuse a system message. Those models read instructions at the start of the first turn.
            system = {"role": "system", "content": request.instructions}
            attempts = [[system, *turns], _joined([{**system, "role": "user"}, *turns])]
        for messages in _defused(attempts, controls):
            try:
                return str(
                    tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **options)
                )
            except Exception as error:  # A template is a program, and can fail in any way.
                problem = error
        raise ProviderError(f"local:{self.model}: its chat template refused the conversation: {problem}") from problem

    def _turns(self, request: Request) -> list[JSONObject]:
        turns = []
        for message in request.messages:
            parts = sendable_parts(self, message)
            if media := next((part for part in parts if isinstance(part, Media)), None):
                raise ProviderError(f"local:{self.model} reads only text, not media ({media.media_type}).")
            turns += [
                turn | {"content": turn["content"] or ""} for turn in chat.encode(message.role, parts, Endpoint())
            ]
        return _joined(turns)

    async def _complete(self, prompt: str, request: Request, emit: Emit) -> None:
        loop, cancelled, splitter = asyncio.get_running_loop(), threading.Event(), ThinkingSplitter()
        pieces: list[str] = []

        def receive(text: str) -> None:
            pieces.append(text)
            for event in splitter.feed(text):
                emit(event)

        def work() -> Any:
            with _engine_lock:
                engine = _load_engine(self.model)
                return engine.complete(
                    prompt, request.settings, lambda t: loop.call_soon_threadsafe(receive, t), cancelled
                )

        if prompt.rstrip().endswith("<think>"):  # The template has begun the reply's reasoning.
            receive("<think>")
        elif prompt.rstrip().endswith("</think>"):  # Or ended it, and the white space that follows is not the answer.
            receive("<think></think>")
        working = asyncio.create_task(in_thread(work))
        try:
            completion = await asyncio.shield(working)
        except AgentError:
            raise
        except Exception as error:
            raise ProviderError(f"local:{self.model}: {type(error).__name__}: {error}") from error
        finally:
            # Wait for the thread to notice: Python aborts if it exits while another thread is inside torch.
            cancelled.set()
            working.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.wait([working], timeout=_STOP_SECONDS)
            working.cancel()
        for event in splitter.close():
            emit(event)
        usage = Usage(completion.input_tokens, completion.output_tokens, completion.cached_tokens)
        parts = tuple(split_thinking("".join(pieces)))
        reply = Message("assistant", parts, finish_reason="length" if completion.ran_out else "stop", usage=usage)
        emit(ModelFinished(reply))


def _joined(turns: list[JSONObject]) -> list[JSONObject]:
    """Many templates refuse two user turns in a row."""
    joined: list[JSONObject] = []
    for turn in turns:
        if joined and joined[-1]["role"] == turn["role"] == "user":
            turn = {"role": "user", "content": f"{joined.pop()['content']}\n\n{turn['content']}"}
        joined.append(turn)
    return joined


def _defused(value: Any, controls: re.Pattern[str]) -> Any:
    """Puts a zero-width space in each control token, or a message could end its own turn and forge another."""
    if isinstance(value, str):
        return controls.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", value)
    if isinstance(value, dict):
        return {_defused(key, controls): _defused(item, controls) for key, item in value.items()}
    if isinstance(value, list):
        return [_defused(item, controls) for item in value]
    return value


@cache
def _control_tokens(model: str) -> re.Pattern[str]:
    special = [token.content for token in _load_tokenizer(model).added_tokens_decoder.values() if token.special]
    return re.compile("|".join(map(re.escape, special)) or "(?!)")


@cache
def _load_tokenizer(model: str) -> Any:
    require_extra(f"local:{model}", "local", "torch", "transformers")
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        advice = "Give a model's name on the Hugging Face Hub, or a folder."
        raise ProviderError(f"local:{model} could not be loaded. {advice} ({reason})") from error
    if not tokenizer.chat_template:
        raise ConfigurationError(f"local:{model} has no chat template. Use the chat or instruct version of the model.")
    return tokenizer


@cache
def _load_engine(model: str) -> Engine:
    from .engine import Engine

    return Engine(model, _load_tokenizer(model))
