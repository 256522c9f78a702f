"""A loaded Hugging Face chat model, with the caches of its latest prompts. transformers' ``generate`` writes the reply.

All of it blocks, and importing it takes seconds. A reply depends on its prompt and settings alone: neither the caches
nor the model's own generation defaults change it.
"""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
import transformers

from ...errors import ContextOverflowError
from ..settings import Settings
from .weights import load_model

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
        self._model.generation_config = transformers.GenerationConfig(use_cache=True)
        # Sliding windows and recurrent layers forget the past, so their caches cannot be wound back.
        layers = transformers.DynamicCache(config=self._model.config).layers
        self._rewinds = {type(layer) for layer in layers} <= {transformers.DynamicLayer}
        for module in self._model.modules():
            if type(module) is torch.nn.Linear:  # Reading a long prompt is one step of a minute, so check within it.
                module.register_forward_pre_hook(self._check_cancelled)

    def complete(
        self, prompt: str, settings: Settings, emit: Callable[[str], object], cancelled: threading.Event
    ) -> Completion:
        """Continue the prompt, handing its text to `emit` as it comes."""
        self._cancelled = cancelled
        settings = cast(Settings, {name: value for name, value in settings.items() if value is not None})
        tokens: list[int] = self._tokenizer(prompt, add_special_tokens=False, verbose=False).input_ids
        limit = settings.get("max_tokens", DEFAULT_MAX_TOKENS)
        if self._window:
            if len(tokens) >= self._window:
                raise ContextOverflowError(f"The prompt has {len(tokens):,} tokens; the model takes {self._window:,}.")
            limit = min(limit, self._window - len(tokens))
        cache, reused = self._cache_for(tokens)
        reply = _Reply(self._tokenizer, settings.get("stop", ()), emit)
        inputs = torch.tensor([tokens], device=self._model.device)

        def has_ended(sequences: Any, scores: Any, **_: Any) -> Any:
            token = int(sequences[0, -1])
            reply.has_ended = token in self._ends or reply.add(token)
            return torch.tensor([reply.has_ended], device=sequences.device)

        with torch.inference_mode(), torch.random.fork_rng(enabled="seed" in settings):
            if "seed" in settings:
                torch.manual_seed(settings["seed"])
            written: list[int] = self._model.generate(
                inputs,
                attention_mask=torch.ones_like(inputs),
                cache=cache,
                max_new_tokens=limit,
                prefill_chunk_size=_PIECE_TOKENS if self._packed else None,
                stopping_criteria=[has_ended],
                **_sampling(settings),
            )[0].tolist()
        reply.finish()
        if self._rewinds:
            self._keep(written, cache)
        return Completion(len(tokens), reused, len(written) - len(tokens), not reply.has_ended)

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


def _sampling(settings: Settings) -> dict[str, Any]:
    """The likeliest token is taken, unless there is a temperature."""
    if not (temperature := settings.get("temperature")):
        return {"do_sample": False}
    return {"do_sample": True, "temperature": float(temperature), "top_p": settings.get("top_p", 1.0), "top_k": 0}


class _Reply:
    """Turns tokens into text. Special tokens are kept, because markup is often made of them."""

    def __init__(self, tokenizer: Any, stops: Sequence[str], emit: Callable[[str], object]) -> None:
        self.has_ended = False
        self._tokens: list[int] = []
        self._tokenizer, self._emit = tokenizer, emit
        self._stops = [stop for stop in ([stops] if isinstance(stops, str) else stops) if stop]
        self._text = ""
        self._sent = 0

    def add(self, token: int) -> bool:
        """Whether the token completed a stop sequence."""
        self._tokens.append(token)
        self._text = self._tokenizer.decode(self._tokens, clean_up_tokenization_spaces=False)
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
