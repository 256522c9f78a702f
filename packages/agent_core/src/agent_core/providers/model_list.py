"""Tells the user which models there are, when the one that they named is gone."""

from __future__ import annotations

import difflib
import re

from .._internal.jsonio import JSONObject
from ..errors import ProviderError
from .protocol import Provider

_SHOWN = 30
_LONGEST_NAME = 200
_NAME_KEYS = {
    "data": ("id", "name"),
    "models": ("id", "name"),
    "publisherModels": ("name",),
    "modelSummaries": ("modelId",),
    "inferenceProfileSummaries": ("inferenceProfileId",),
}


def model_names(listing: JSONObject) -> list[str]:
    """From a server's list of models, in the form of any built-in provider."""
    names = []
    for field, keys in _NAME_KEYS.items():
        entries = listing.get(field)
        if isinstance(entries, list):
            names += [next(filter(None, map(entry.get, keys)), None) for entry in entries if isinstance(entry, dict)]
    shown = [name[:_LONGEST_NAME] for name in names if isinstance(name, str) and name.isprintable()]
    return list(dict.fromkeys(re.sub(r"^(publishers/[^/]+/)?models/", "", name) for name in shown))


async def add_offered_models(error: ProviderError, provider: Provider) -> None:
    """Whatever the error's words, a model that its own server does not list is the likely cause."""
    said = str(error).removeprefix(f"{provider.name}:{provider.model}")
    names_model = provider.model in said or "model id" in said.lower()
    suspect = error.param == "model" or error.status in (404, 410) or (error.status == 400 and names_model)
    list_models = getattr(provider, "list_models", None)
    if not suspect or not list_models:
        return
    offered: list[str] = await list_models()
    if error.param != "model" and any(name.startswith(provider.model) for name in offered):
        return
    others = [name for name in offered if name != provider.model]
    if others:
        nearest = difflib.get_close_matches(provider.model, others, _SHOWN, 0)
        more = f", and {len(others) - _SHOWN} more" if len(others) > _SHOWN else ""
        error.args = (f"{str(error).rstrip('.')}. The models on offer are: {', '.join(nearest)}{more}.",)
