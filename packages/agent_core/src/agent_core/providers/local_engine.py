"""Runs a Hugging Face chat model with transformers. All of it blocks, and importing it takes seconds."""

from __future__ import annotations

import copy
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import torch
import transformers

from ..errors import ContextOverflowError
from .settings import Settings

DEFAULT_MAX_TOKENS = 1024
# A run alternates between a few prompts, so several caches are kept. The default model needs 0.4 MB a token.
_KEPT_CACHES, _KEPT_TOKENS = 3, 4096
# The latest replies are kept to guess from. A wrong guess costs time and never changes a reply.
_RECALLED_TOKENS = 512
# These call their linear layers and never read the weights, which packing makes opaque.
_PACKABLE = {"llama", "mistral", "qwen2", "qwen3", "phi3", "smollm3", "gemma", "gemma2", "gemma3_text", "granite"}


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
        on_cpu = not torch.cuda.is_available() and not torch.backends.mps.is_available()
        # Most CPUs only emulate 16-bit floats, which reads a prompt several times slower.
        placement = {"dtype": torch.float32} if on_cpu else {"dtype": "auto", "device_map": "auto"}
        with _loading_bar_only_on_a_terminal():
            self._model = transformers.AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False, **placement)
        self._tokenizer = tokenizer
        self._caches: list[tuple[list[int], Any]] = []
        self._written: list[int] = []
        self._cancelled = threading.Event()
        self._window = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        ends = self._model.generation_config.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None}
        # Sliding windows and recurrent layers forget the past, so their caches cannot be wound back.
        self._rewinds = {type(layer) for layer in self._new_cache().layers} <= {transformers.DynamicLayer}
        linears = [module for module in self._model.modules() if type(module) is torch.nn.Linear]
        packed = on_cpu and self._model.config.model_type in _PACKABLE and _pack(linears)
        self._guesses = self._rewinds and (packed or not on_cpu)
        self._parameters = inspect.signature(self._model.forward).parameters
        self._cache_name = "cache" if "cache" in self._parameters else "past_key_values"  # transformers renamed it.
        for linear in linears:  # Reading a long prompt is one step of a minute or more, so check within the step.
            linear.register_forward_pre_hook(self._check_cancelled)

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
        if self._rewinds:
            self._keep(tokens + reply.tokens, cache)
        return Completion(len(tokens), reused, count, not stopped)

    def _generate(self, prompt: list[int], cache: Any, read: int, choose: Callable[[Any], Any]) -> Iterator[int]:
        """Tokens without end. Each step also checks a guess at the tokens after it, and keeps those that were right.

        `generate` can guess too, but then reads the whole prompt again on top of a cache that already holds it.
        """
        tokens, guess = list(prompt), list[int]()
        while True:
            inputs = torch.tensor([tokens[read:] + guess], device=self._model.device)
            trim = {"logits_to_keep": len(guess) + 1} if "logits_to_keep" in self._parameters else {}
            output = self._model(input_ids=inputs, use_cache=True, **{self._cache_name: cache}, **trim)
            cache = getattr(output, self._cache_name)
            chosen = choose(output.logits[0, -len(guess) - 1 :]).tolist()
            right = _shared(guess, chosen)
            if right < len(guess):
                cache.crop(right - len(guess))
            tokens += chosen[: right + 1]
            read = len(tokens) - 1
            yield from chosen[: right + 1]
            guess = _guess(self._written + tokens) if self._guesses else []

    def _new_cache(self) -> Any:
        return transformers.DynamicCache(config=self._model.config)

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


@contextmanager
def _loading_bar_only_on_a_terminal() -> Iterator[None]:
    """In a log it is hundreds of lines at every start. A download's bar is the Hub's own, and stays."""
    set_hook = getattr(transformers.logging, "set_tqdm_hook", lambda hook: None)  # Early 5.x releases lack it.
    previous = set_hook(lambda bar, args, options: bar(*args, **{**options, "disable": None, "leave": False}))
    try:
        yield
    finally:
        set_hook(previous)


def _pack(linears: list[Any]) -> bool:
    """Lay the weights out for oneDNN, which then multiplies a dozen rows almost as fast as one.

    These are the operators that `torch.compile` uses. They are not public, so any build may lack them.
    """
    try:
        reorder, multiply = torch.ops.mkldnn._reorder_linear_weight, torch.ops.mkldnn._linear_pointwise
        multiply(torch.ones(1, 16), reorder(torch.ones(16, 16), 16), None, "none", [], "")
    except (AttributeError, RuntimeError):
        return False
    for linear in linears:
        weight, bias = reorder(linear.weight.detach(), 16), linear.bias
        del linear.weight
        linear.weight = weight
        linear.forward = lambda rows, weight=weight, bias=bias: multiply(rows, weight, bias, "none", [], "")
    return True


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


def _sampler(settings: Settings) -> Callable[[Any], Any]:
    """Picks a token for each row of scores: the likeliest, unless there is a temperature."""
    temperature = settings.get("temperature")
    if not temperature:
        return lambda scores: scores.argmax(-1)
    nucleus = transformers.TopPLogitsWarper(settings.get("top_p", 1.0))
    random = torch.Generator().manual_seed(settings["seed"]) if "seed" in settings else None

    def sample(scores: Any) -> Any:
        odds = nucleus(None, scores.float().cpu() / temperature).softmax(-1)
        return torch.multinomial(odds, 1, generator=random)[:, 0]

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
