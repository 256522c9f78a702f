"""Loads a model's weights for the device at hand."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

# These only call their linear layers. Others may read the weights, or cast their inputs to the weights' type.
_PACKABLE = {"llama", "mistral", "qwen2", "qwen3", "phi3", "smollm3", "gemma", "gemma2", "gemma3_text", "granite"}
# Packing needs a 32-bit copy. In blocks of this many outputs the copy is small, and packing is twice as fast.
_BLOCK_OUTPUTS = 1024


def load_model(name: str) -> tuple[Any, bool]:
    """The model, on a GPU if there is one, and whether its weights are packed.

    Most CPUs only emulate 16-bit arithmetic, several times slower. So a CPU computes in 32 bits, from weights that
    stay in 16 where PyTorch can do that.
    """
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        return _load(name, dtype="auto", device_map="auto"), False
    if not _is_packable(name):
        return _load(name, dtype=torch.float32), False
    model = _load(name, dtype="auto")
    files = _weight_files(name)
    pack = partial(_pack, scratch=threading.local())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for path, module in model.named_modules():
            if type(module) is torch.nn.Linear:
                weight = _read_weight(model, module, path, files)
                module.forward = partial(_multiply, list(pool.map(pack, weight.split(_BLOCK_OUTPUTS))), module.bias)
                del module.weight
            elif isinstance(module, torch.nn.Embedding):
                module.register_forward_hook(lambda module, tokens, vectors: vectors.float())
            else:
                for parameter in module.parameters(recurse=False):
                    parameter.data = parameter.data.float()
    return model, True


def _load(name: str, **placement: Any) -> Any:
    with _loading_bar_only_on_a_terminal():
        return transformers.AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False, **placement)


def _is_packable(name: str) -> bool:
    try:
        _pack(torch.ones(1, 1), threading.local())(torch.ones(1, 1))
    except (AttributeError, RuntimeError):  # This build of PyTorch, or this CPU, has no FBGEMM.
        return False
    config, _ = transformers.PreTrainedConfig.get_config_dict(name)
    return config.get("model_type") in _PACKABLE and "quantization_config" not in config


def _pack(weight: Any, scratch: threading.local) -> Any:
    """PyTorch's layer for 16-bit weights and 32-bit arithmetic. It rounds no activation."""
    if not hasattr(scratch, "widened"):  # A new copy for each block leaves holes in the heap as large as the model.
        scratch.widened = torch.empty(0, dtype=torch.float32)
    layer = torch.ao.nn.quantized.dynamic.Linear(1, 1, dtype=torch.float16)  # At its real size it would pack zeros.
    layer.set_weight_bias(scratch.widened.resize_(weight.shape).copy_(weight), None)
    return layer


def _multiply(blocks: list[Any], bias: Any, rows: Any) -> Any:
    product = torch.cat([block(rows) for block in blocks], dim=-1)
    return product if bias is None else product + bias


def _weight_files(name: str) -> dict[str, Path]:
    """The safetensors file that holds each weight. The model has been downloaded by now."""
    folder = Path(transformers.utils.cached_file(name, "config.json")).parent
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.exists():
        with safetensors.safe_open(whole, "pt") as tensors:
            return dict.fromkeys(tensors.keys(), whole)
    if index.exists():
        return {key: folder / file for key, file in json.loads(index.read_bytes())["weight_map"].items()}
    return {}


def _read_weight(model: Any, linear: Any, path: str, files: dict[str, Path]) -> Any:
    """Opens the file anew, since what is read through the model's own mapping would stay in memory."""
    key = f"{path}.weight"
    key = model.all_tied_weights_keys.get(key, key)
    if key not in files:
        return linear.weight.detach()
    with safetensors.safe_open(files[key], "pt") as tensors:
        return tensors.get_tensor(key)


@contextmanager
def _loading_bar_only_on_a_terminal() -> Iterator[None]:
    """In a log it is hundreds of lines at every start. A download's bar is the Hub's own, and stays."""
    set_hook = getattr(transformers.logging, "set_tqdm_hook", lambda hook: None)  # Early 5.x releases lack it.
    previous = set_hook(lambda bar, args, options: bar(*args, **{**options, "disable": None, "leave": False}))
    try:
        yield
    finally:
        set_hook(previous)
