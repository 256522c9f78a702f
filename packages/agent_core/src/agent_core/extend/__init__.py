"""What the author of a provider, a wire format or a runtime needs, beyond the names in ``agent_core``.

``storage`` adds what a store of conversations needs, and ``plumbing`` the helpers that our other package shares.
"""

from .._internal.bridge import run_sync
from .._internal.jsonio import JSONObject
from ..context.context import charges_in
from ..context.costs import estimated_cost, total_cost
from ..context.messages import Charge
from ..context.parts import Native
from ..errors import ValidationError
from ..events import Events
from ..providers.endpoints import Endpoint
from ..providers.model import register_provider
from ..providers.profiles.refusal import Refusal, Remedy
from ..providers.protocol import ItemReader, Provider, RequestExtension
from ..providers.replay import readable_by
from ..providers.wire import WireFormat, register_wire_format
from ..runtime.compaction import Compaction, transcript
from ..runtime.hooks import call_hooks
from ..runtime.model_call import call_model
from ..runtime.prompts import brief_agent
from ..runtime.registry import Loop, LoopFactory, Runtime, register_runtime
from ..schema import Field, Shape, to_json_value

__all__ = [
    "Charge",
    "Compaction",
    "Endpoint",
    "Events",
    "Field",
    "ItemReader",
    "JSONObject",
    "Loop",
    "LoopFactory",
    "Native",
    "Provider",
    "Refusal",
    "Remedy",
    "RequestExtension",
    "Runtime",
    "Shape",
    "ValidationError",
    "WireFormat",
    "brief_agent",
    "call_hooks",
    "call_model",
    "charges_in",
    "estimated_cost",
    "readable_by",
    "register_provider",
    "register_runtime",
    "register_wire_format",
    "run_sync",
    "to_json_value",
    "total_cost",
    "transcript",
]
