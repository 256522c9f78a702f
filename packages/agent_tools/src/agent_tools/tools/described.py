"""Tools whose results have a type that is described to model-written code, but not enforced."""

from __future__ import annotations

from typing import Any

from attrs import field, frozen

from agent_core.extend import JSONObject

from .tool import Tool


@frozen(eq=False)
class DescribedTool(Tool):
    result_schema: JSONObject = field(kw_only=True, repr=False)

    def data_of(self, value: Any) -> Any:
        """The part of a result that the schema describes, without a wrapper or the prose that a model gets."""
        described = set(self.result_schema.get("properties") or ())
        for keys, wanted in (({"text", "data"}, "data"), ({"result"}, "result")):
            if self.result_schema and isinstance(value, dict) and set(value) == keys and described != keys:
                value = value[wanted]
        return value
