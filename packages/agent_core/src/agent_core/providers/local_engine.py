"""Runs a Hugging Face chat model with transformers. All of it blocks, and importing it takes seconds."""

from __future__ import annotations

import copy
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import transformers

from ..errors import ContextOverflowError
from .local_weights import load_model
from .settings import Settings

DEFAULT_MAX_TOKENS = 1024
# A run alternates between a few prompts, so several caches are kept. The default model needs 0.2 MB a token.
_KEPT_CACHES, _KEPT_TOKENS = 3, 4096
# A CPU reads a prompt no faster in longer pieces, and they take more memory.
_PIECE_TOKENS = 120


class Cancelled(Exception):
    """Nobody is waiting for the reply any more."""


class Completion(NamedTuple):
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    ran_out: bool


class Engine:
    """One loaded model. It is not safe for two threads at once."""

    def __init__(self, name: str, tokenizer: Any) -> None:
        self._model, self._packed = load_model(name)
        self._tokenizer = tokenizer
        self._caches: list[tuple[list[int], Any]] = []
        self._cancelled = threading.Event()
        self._window = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        ends = self._model.generation_config.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None}
        self._model.generation_config = transformers.GenerationConfig()  # Only the request's settings apply.
        # Sliding windows and recurrent layers forget the past, so their caches cannot be wound back.
        layers = transformers.DynamicCache(config=self._model.config).layers
        self._rewinds = {type(layer) for layer in layers} <= {transformers.DynamicLayer}
        parameters = inspect.signature(self._model.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"  # transformers renamed it.
        for module in self._model.modules():
            if type(module) is torch.nn.Linear:  # Reading a long prompt is one step of a minute, so check within it.
                module.register_forward_pre_hook(self._check_cancelled)

    def complete(
        self, prompt: str, settings: Settings, emit: Callable[[str], object], cancelled: threading.Event
    ) -> Completion:
        """Continue the prompt, handing its text to `emit` as it comes."""
        self._cancelled = cancelled
        tokens: list[int] = self._tokenizer(prompt, add_special_tokens=False, verbose=False).input_ids
        limit = settings.get("max_tokens", DEFAULT_MAX_TOKENS)
        if self._window:
            if len(tokens) >= self._window:
                raise ContextOverflowError(f"The prompt has {len(tokens):,} tokens; the model takes {self._window:,}.")
            limit = min(limit, self._window - len(tokens))
        cache, reused = self._cache_for(tokens)
        reply = _Reply(self._tokenizer, self._ends, settings.get("stop", ()), emit)
        inputs = torch.tensor([tokens], device=self._model.device)
        with torch.inference_mode():
            if self._rewinds and self._packed:
                for piece in inputs[:, reused:].split(_PIECE_TOKENS, dim=1)[:-1]:
                    self._model.base_model(input_ids=piece, use_cache=True, **{self._cache_name: cache})
            self._model.generate(
                inputs,
                attention_mask=torch.ones_like(inputs),
                max_new_tokens=limit,
                use_cache=True,
                logits_processor=_sampling(settings),
                stopping_criteria=[lambda written, scores, **_: reply.add(int(written[0, -1]))],
                **({self._cache_name: cache} if self._rewinds else {}),
            )
        reply.finish()
        if self._rewinds:
            self._keep(tokens + reply.tokens, cache)
        return Completion(len(tokens), reused, len(reply.tokens), not reply.ended)

    def _new_cache(self) -> Any:
        cache = transformers.DynamicCache(config=self._model.config)
        if self._packed:
            cache.layers = [_HalfLayer() for _ in cache.layers]
        return cache

    def _cache_for(self, tokens: list[int]) -> tuple[Any, int]:
        """A cache of the longest start of these tokens that was read before, and its length."""
        shared = [_shared(seen, tokens[:-1]) for seen, _ in self._caches]
        if not any(shared):
            return self._new_cache() if self._rewinds else None, 0
        length = max(shared)
        seen, kept = self._caches[shared.index(length)]
        if length > len(seen) / 2:  # Mostly the same prompt, so the new cache takes its place.
            del self._caches[shared.index(length)]
        cache = copy.copy(kept)
        cache.layers = [copy.copy(layer) for layer in kept.layers]  # Layers replace their tensors, so can share them.
        if surplus := cache.get_seq_length() - length:
            cache.crop(-surplus)
        return cache, length

    def _keep(self, tokens: list[int], cache: Any) -> None:
        self._caches = [*self._caches, (tokens[: cache.get_seq_length()], cache)][-_KEPT_CACHES:]
        while len(self._caches) > 1 and sum(len(seen) for seen, _ in self._caches) > _KEPT_TOKENS:
            del self._caches[0]

    def _check_cancelled(self, module: object, inputs: object) -> None:
        if self._cancelled.is_set():
            raise Cancelled


class _HalfLayer(transformers.DynamicLayer):  # type: ignore[misc]
    """Caches a 32-bit model's keys and values in 16 bits."""

    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        keys, values = super().update(keys.half(), values.half(), *args, **kwargs)
        return keys.float(), values.float()


def _shared(first: list[int], second: list[int]) -> int:
    """How many tokens the two have in common at their start."""
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _sampling(settings: Settings) -> list[Callable[[Any, Any], Any]]:
    """Steps after which the highest score is a fair sample. Without a temperature there are none."""
    temperature = settings.get("temperature")
    if not temperature:
        return []
    random = torch.Generator().manual_seed(settings["seed"]) if "seed" in settings else None

    def add_gumbel_noise(tokens: Any, scores: Any) -> Any:
        # `do_sample` draws from torch's global generator, which is the application's to seed and use.
        return scores - torch.empty(scores.shape).exponential_(generator=random).log().to(scores.device)

    return [
        transformers.TemperatureLogitsWarper(float(temperature)),
        transformers.TopPLogitsWarper(settings.get("top_p", 1.0)),
        add_gumbel_noise,
    ]


class _Reply:
    """Turns tokens into text. Special tokens are kept, because markup is often made of them."""

    def __init__(self, tokenizer: Any, ends: set[int], stops: Sequence[str], emit: Callable[[str], object]) -> None:
        self.tokens: list[int] = []
        self.ended = False
        self._tokenizer, self._ends, self._emit = tokenizer, ends, emit
        self._stops = [stop for stop in ([stops] if isinstance(stops, str) else stops) if stop]
        self._text = ""
        self._sent = 0

    def add(self, token: int) -> bool:
        """Whether the reply has ended, with an end token or a stop sequence."""
        if not self.ended:  # On a GPU, `generate` may run a step past the end.
            self.tokens.append(token)
            self.ended = token in self._ends or self._decode()
        return self.ended

    def _decode(self) -> bool:
        """Sends the new text, unless it completes a stop sequence. Returns whether it does."""
        self._text = self._tokenizer.decode(self.tokens, clean_up_tokenization_spaces=False)
        if found := [self._text.index(stop) for stop in self._stops if stop in self._text]:
            self._text = self._text[: min(found)]
            return True
        # Half a character decodes to U+FFFD, and half a stop sequence must not be shown.
        self._send(len(self._text.rstrip("\ufffd")) - max((len(stop) - 1 for stop in self._stops), default=0))
        return False

    def finish(self) -> None:
        self._send(len(self._text))

    def _send(self, end: int) -> None:
        if end > self._sent:
            self._emit(self._text[self._sent : end])
            self._sent = end
