"""Texts as vectors: from an OpenAI-compatible server, from Gemini, from a local model or from a function.

Keys and addresses follow ``Model``'s rules. An embedding is no part of a run, so no hook, budget or ledger sees it.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._internal.arguments import explains_arguments
from .._internal.bridge import in_thread, resolve, run_sync
from .._internal.extras import require_extra
from ..errors import ConfigurationError, ProviderError
from .model import Model, limiter_for
from .overrides import check_allowed
from .retries import retry_delay

if TYPE_CHECKING:
    from .http import HTTPProvider

_BATCH = 64  # Gemini takes 100.


@explains_arguments
class Embedder:
    """Turns texts into vectors, which lie close together if the texts mean the same.

    Args:
        source: "provider:name", "local:name", or a function, sync or async, from a list of texts to their vectors.
        query_prefix: Put before each query, for a model that was trained so. E5's is "query: ".
        document_prefix: Likewise, for the texts that are searched.
        **options: ``Model``'s for reaching the server, retries and rate limits, such as ``base_url`` and ``api_key``.
            Of its settings only ``extra_body`` applies, as in ``{"extra_body": {"dimensions": 256}}``.
    """

    def __init__(
        self,
        source: str | Callable[[list[str]], Any],
        *,
        query_prefix: str = "",
        document_prefix: str = "",
        **options: Any,
    ) -> None:
        self.query_prefix, self.document_prefix = query_prefix, document_prefix
        self._function = source if callable(source) else None
        if callable(source):
            self.name: str = getattr(source, "__qualname__", type(source).__qualname__)
            return
        self._model = Model(source, **options)
        self.name, provider = self._model.name, self._model.provider
        if not source.partition(":")[2]:
            raise ConfigurationError("An Embedder needs a model, such as local:sentence-transformers/all-MiniLM-L6-v2.")
        if unused := self._model.settings.keys() - {"extra_body"}:
            raise ConfigurationError(f"An Embedder has no use for the setting {min(unused)}.")
        if provider.name == "local":
            require_extra("A local Embedder", "local", "torch", "transformers")
        elif provider.format not in ("openai", "openai-chat", "gemini") or provider.name == "vertex":
            raise ConfigurationError(f"{self.name} cannot embed. Use an OpenAI-compatible server, Gemini or local.")

    def embed(self, texts: Sequence[str], *, query: bool = False) -> list[list[float]]:
        """A vector for each text. ``query`` says that they are questions, and not what is searched."""
        return run_sync(self.aembed(texts, query=query))

    async def aembed(self, texts: Sequence[str], *, query: bool = False) -> list[list[float]]:
        """As ``embed``."""
        if isinstance(texts, str):
            raise ConfigurationError("embed takes a list of texts. Put the text in one.")
        vectors: list[list[float]] = []
        for start in range(0, len(texts), _BATCH):
            prefix = self.query_prefix if query else self.document_prefix
            batch = [prefix + text for text in texts[start : start + _BATCH]]
            given = await self._batch(batch, query)
            try:
                made = [[float(number) for number in vector] for vector in given]
            except (TypeError, ValueError, KeyError):
                made = []
            sizes = {len(vector) for vector in (*vectors[:1], *made)}
            if len(made) != len(batch) or len(sizes) > 1 or 0 in sizes or not math.isfinite(sum(map(sum, made))):
                raise ProviderError(f"{self.name} did not give one vector of numbers for each text.", code="malformed")
            vectors += made
        return vectors

    async def _batch(self, texts: list[str], query: bool) -> Any:
        if self._function:
            return await resolve(await in_thread(self._function, texts))
        check_allowed(self.name)
        provider: Any = self._model.provider
        if provider.name == "local":
            return await in_thread(_embed_locally, provider.model, texts)
        model, limiter, retries, waited = self._model, limiter_for(self._model), 0, 0.0
        while True:
            ticket = await limiter.enter()
            try:
                return await _ask(provider, texts, query, model.settings.get("extra_body") or {})
            except ProviderError as error:
                delay = retry_delay(model, error, retries)
                if not error.retryable or retries >= model.max_retries or waited + delay > model.max_retry_wait:
                    raise
            finally:
                limiter.leave(ticket, answered=False)
            retries, waited = retries + 1, waited + delay
            await asyncio.sleep(delay)


async def _ask(provider: HTTPProvider, texts: list[str], query: bool, extra: Mapping[str, Any]) -> Any:
    """The vectors are taken out lazily, so that the caller's check covers a reply of the wrong form."""
    if provider.format == "gemini":
        model = provider.model if "/" in provider.model else f"models/{provider.model}"
        task = "RETRIEVAL_QUERY" if query else "RETRIEVAL_DOCUMENT"
        requests = [{"model": model, "content": {"parts": [{"text": text}]}, "taskType": task} for text in texts]
        reply = await provider.post(
            f"/{model}:batchEmbedContents", {"requests": [{**each, **extra} for each in requests]}
        )
        return (item["values"] for item in reply.get("embeddings") or ())
    reply = await provider.post("/embeddings", {"model": provider.model, "input": texts, **extra})
    items = [item for item in reply.get("data") or () if isinstance(item, dict)]
    return (item["embedding"] for item in sorted(items, key=lambda item: item.get("index") or 0))


def _embed_locally(name: str, texts: list[str]) -> Any:
    from .local.embeddings import embed

    return embed(name, texts)
