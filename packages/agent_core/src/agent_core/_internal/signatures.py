"""Signatures for ``help`` and notebooks, which cannot read ``**options: Unpack[Options]`` as editors do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any


class _SpelledOut(Signature):
    """It is printed without ``**options``, which adds nothing to the options that are listed."""

    def _printed(self) -> Signature:
        named = [each for each in self.parameters.values() if each.kind is not Parameter.VAR_KEYWORD]
        return Signature(named, return_annotation=self.return_annotation)

    def __str__(self) -> str:
        return str(self._printed())

    def format(self, **style: Any) -> str:
        """What ``help`` calls from Python 3.13."""
        printed: Any = self._printed()
        return str(printed.format(**style))


def spell_out_options(function: Callable[..., Any], options: type, defaults: Mapping[str, Any]) -> None:
    """Lists the keys of a TypedDict in the function's signature. One that ``defaults`` lacks defaults to None."""
    signature = Signature.from_callable(function)
    *named, rest = signature.parameters.values()
    for name, hint in options.__annotations__.items():
        annotation = getattr(hint, "__forward_arg__", hint)
        named.append(Parameter(name, Parameter.KEYWORD_ONLY, default=defaults.get(name), annotation=annotation))
    named.append(rest.replace(annotation=f"Unpack[{options.__name__}]"))
    vars(function)["__signature__"] = _SpelledOut(named, return_annotation=signature.return_annotation)
