"""Loads a model's weights for the device at hand."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers

# These only call their linear layers. Others may read the weights, or cast their inputs to the weights' type.
_WIDENED_TYPES = {"llama", "mistral", "qwen2", "qwen3", "phi3", "smollm3", "gemma", "gemma2", "gemma3_text", "granite"}
# Few enough weights to stay in the processor's cache between being widened and being used.
_BLOCK_SIZE = 2**19


def load_model(name: str) -> Any:
    """Most CPUs only emulate 16-bit floats, several times slower, so on a CPU all arithmetic is in 32 bits."""
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        return _load(name, dtype="auto", device_map="auto")
    if transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type not in _WIDENED_TYPES:
        return _load(name, dtype=torch.float32)
    model = _load(name, dtype="auto")
    if model.dtype != torch.float32:
        _widen_as_used(model)
    return model


def _load(name: str, **placement: Any) -> Any:
    with _loading_bar_only_on_a_terminal():
        return transformers.AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False, **placement)


def _widen_as_used(model: Any) -> None:
    """Leaves the large weights in their 16 bits. That halves the memory, and the arithmetic is the same."""
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.forward = partial(_multiply, module)
        elif isinstance(module, torch.nn.Embedding):
            module.register_forward_hook(lambda module, inputs, output: output.float())
        else:
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()


def _multiply(linear: Any, rows: Any) -> Any:
    blocks = linear.weight.split(max(_BLOCK_SIZE // linear.in_features, 1))
    widened = torch.empty(blocks[0].shape, dtype=torch.float32)
    products = [torch.nn.functional.linear(rows, widened[: len(block)].copy_(block)) for block in blocks]
    product = torch.cat(products, dim=-1)
    if linear.bias is None:
        return product
    return product + linear.bias


@contextmanager
def _loading_bar_only_on_a_terminal() -> Iterator[None]:
    """In a log it is hundreds of lines at every start. A download's bar is the Hub's own, and stays."""
    set_hook = getattr(transformers.logging, "set_tqdm_hook", lambda hook: None)  # Early 5.x releases lack it.
    previous = set_hook(lambda bar, args, options: bar(*args, **{**options, "disable": None, "leave": False}))
    try:
        yield
    finally:
        set_hook(previous)
