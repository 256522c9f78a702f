"""Vectors from a Hugging Face encoder, on the CPU. All of it blocks, and importing it takes seconds."""

from __future__ import annotations

import json
import threading
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers

from ...errors import ConfigurationError

_AT_ONCE = 16
_MAX_TOKENS = 512
_lock = threading.Lock()


def embed(name: str, texts: list[str]) -> list[list[float]]:
    vectors = []
    with _lock, torch.inference_mode():
        tokenizer, model, pooling = _load(name)
        limit = min(tokenizer.model_max_length, _MAX_TOKENS)
        for start in range(0, len(texts), _AT_ONCE):
            batch = texts[start : start + _AT_ONCE]
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=limit, return_tensors="pt")
            states, mask = model(**tokens).last_hidden_state, tokens["attention_mask"].unsqueeze(-1)
            if pooling.get("pooling_mode_cls_token"):
                pooled = states[:, 0]
            elif pooling.get("pooling_mode_lasttoken"):
                pooled = states[range(len(batch)), mask.sum((1, 2)) - 1]
            else:
                pooled = (states * mask).sum(1) / mask.sum(1)
            vectors += torch.nn.functional.normalize(pooled).tolist()
    return vectors


@cache
def _load(name: str) -> tuple[Any, Any, dict[str, Any]]:
    """With what sentence-transformers' own file says about pooling, if the model has one."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False, padding_side="right")
        model = transformers.AutoModel.from_pretrained(name, trust_remote_code=False, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"Cannot load the embedding model {name}: {error}") from error
    try:
        pooling = json.loads(Path(transformers.utils.cached_file(name, "1_Pooling/config.json")).read_bytes())
    except OSError:
        pooling = {}
    return tokenizer, model, pooling
