"""Runs a Hugging Face chat model with transformers. All of it blocks, and importing it takes seconds."""

from __future__ import annotations

import copy
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
import transformers

from ...errors import ContextOverflowError
from ..settings import Settings
from .weights import load_model

DEFAULT_MAX_TOKENS = 1024
# A run alternates between a few prompts, so several caches are kept. The default model needs 0.2 MB a token.
_KEPT_CACHES, _KEPT_TOKENS = 3, 4096
# The latest replies are kept to guess from. A wrong guess costs time and never changes a reply.
_RECALLED_TOKENS = 512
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
        self._written: list[int] = []
        self._cancelled = threading.Event()
        self._window = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        ends = self._model.generation_config.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None}
        # Sliding windows and recurrent layers forget the past, so their caches cannot be wound back.
        layers = transformers.DynamicCache(config=self._model.config).layers
        self._rewinds = {type(layer) for layer in layers} <= {transformers.DynamicLayer}
        # With 32-bit weights, a CPU takes nearly as long to check a guess as to write it.
        self._guesses = self._rewinds and (self._packed or self._model.device.type != "cpu")
        self._parameters = inspect.signature(self._model.forward).parameters
        self._cache_name = "cache" if "cache" in self._parameters else "past_key_values"  # transformers renamed it.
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
        reply = _Reply(self._tokenizer, settings.get("stop", ()), emit)
        count, stopped = 0, False
        with torch.inference_mode():
            for token in islice(self._generate(tokens, cache, reused, _sampler(settings)), limit):
                count += 1
                if stopped := token in self._ends or reply.add(token):
                    break
        reply.finish()
        self._written = (self._written + tokens[-4:] + reply.tokens)[-_RECALLED_TOKENS:]
        if self._rewinds:  # In the place of the last token, the cache may hold a wrong guess.
            self._keep(tokens + reply.tokens[: count - 1], cache)
        return Completion(len(tokens), reused, count, not stopped)

    def _generate(self, prompt: list[int], cache: Any, read: int, choose: Callable[[Any], int]) -> Iterator[int]:
        """Tokens without end. Each step also checks a guess at the tokens after it, and keeps those that were right.

        `generate` can guess too, but then reads the whole prompt again on top of a cache that already holds it.
        """
        tokens, guess = list(prompt), list[int]()
        while self._packed and len(tokens) - read > _PIECE_TOKENS:
            _, cache = self._read(tokens[read : read + _PIECE_TOKENS], cache, scored=1)
            read += _PIECE_TOKENS
        while True:
            scores, cache = self._read(tokens[read:] + guess, cache, scored=len(guess) + 1)
            for row, guessed in zip(scores, [*guess, None], strict=True):
                tokens.append(choose(row))  # One draw for each token, so that guesses cannot change a seeded reply.
                yield tokens[-1]
                if tokens[-1] != guessed:
                    break
            read = len(tokens) - 1
            if guess and cache.get_seq_length() > read:
                cache.crop(read - cache.get_seq_length())
            guess = _guess(self._written + tokens) if self._guesses else []

    def _read(self, tokens: list[int], cache: Any, scored: int) -> tuple[Any, Any]:
        """The scores of what may follow each of the last `scored` tokens, and the cache that now holds them all."""
        inputs = torch.tensor([tokens], device=self._model.device)
        trim = {"logits_to_keep": scored} if "logits_to_keep" in self._parameters else {}
        output = self._model(input_ids=inputs, use_cache=True, **{self._cache_name: cache}, **trim)
        return output.logits[0, -scored:], getattr(output, self._cache_name)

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


def _guess(tokens: list[int]) -> list[int]:
    """What followed the last few tokens when they last appeared. Replies often copy a prompt or each other."""
    earlier = [at for at in range(len(tokens) - 1, 3, -1) if tokens[at - 1] == tokens[-1]]
    for matched, length in ((4, 12), (3, 10), (2, 8), (1, 5)):
        for at in earlier:
            if tokens[at - matched : at] == tokens[-matched:]:
                return tokens[at : at + length]
    return []


def _sampler(settings: Settings) -> Callable[[Any], int]:
    """Picks a token by its score: the likeliest, unless there is a temperature."""
    temperature = settings.get("temperature")
    if not temperature:
        return lambda scores: int(scores.argmax())
    nucleus = transformers.TopPLogitsWarper(settings.get("top_p", 1.0))
    random = torch.Generator().manual_seed(settings["seed"]) if "seed" in settings else None

    def sample(scores: Any) -> int:
        odds = nucleus(None, scores[None].float().cpu() / temperature).softmax(-1)
        return int(torch.multinomial(odds, 1, generator=random))

    return sample


class _Reply:
    """Turns tokens into text. Special tokens are kept, because markup is often made of them."""

    def __init__(self, tokenizer: Any, stops: Sequence[str], emit: Callable[[str], object]) -> None:
        self.tokens: list[int] = []
        self._tokenizer, self._emit = tokenizer, emit
        self._stops = [stop for stop in ([stops] if isinstance(stops, str) else stops) if stop]
        self._text = ""
        self._sent = 0

    def add(self, token: int) -> bool:
        """Whether the token completed a stop sequence."""
        self.tokens.append(token)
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
