"""What a provider, a runtime or a store needs, beyond the names in ``agent_core``."""

from . import telemetry
from ._internal.arguments import explains_arguments
from ._internal.bridge import MaybeAwaitable, Waiter, call_back, in_thread, resolve, run_sync
from ._internal.extras import require_extra
from ._internal.jsonio import JSONObject, StaticList, json_text, parse_json, well_formed
from ._internal.loops import require_loop
from .context.context import charges_in, with_charges_of
from .context.costs import WAITING_CHARGE, added_charges, estimated_cost, likely_cost, total_cost
from .context.memo import Fold, Memo
from .context.messages import Charge
from .context.parts import Native
from .context.state import keys_under, state_changes
from .context.stored_form import dump_message, dump_part, load_message, load_part
from .errors import OptionTypeError, ValidationError
from .events import Emit, Events, relay
from .providers.endpoints import ENDPOINTS, Endpoint
from .providers.model import register_provider
from .providers.profiles.refusal import Refusal, Remedy, schema_feature
from .providers.protocol import ItemReader, Provider, RequestExtension
from .providers.replay import readable_by
from .providers.wire import WireFormat, register_wire_format
from .runtime.bulk import Bulk
from .runtime.compaction import Compaction, transcript
from .runtime.hooks import call_hooks, defines, revised_by
from .runtime.lifecycle import CONVERSATION_ID
from .runtime.model_call import call_model
from .runtime.prompts import brief_agent
from .runtime.registry import Loop, LoopFactory, Runtime, register_runtime
from .runtime.run import Keeper, ModelCall
from .runtime.turn import turn_model
from .runtime.window import compactions, rewound
from .schema import Field, Shape, Subschema, resolve_reference, signature_of, to_json_value

__all__ = [
    "CONVERSATION_ID",
    "ENDPOINTS",
    "WAITING_CHARGE",
    "Bulk",
    "Charge",
    "Compaction",
    "Emit",
    "Endpoint",
    "Events",
    "Field",
    "Fold",
    "ItemReader",
    "JSONObject",
    "Keeper",
    "Loop",
    "LoopFactory",
    "MaybeAwaitable",
    "Memo",
    "ModelCall",
    "Native",
    "OptionTypeError",
    "Provider",
    "Refusal",
    "Remedy",
    "RequestExtension",
    "Runtime",
    "Shape",
    "StaticList",
    "Subschema",
    "ValidationError",
    "Waiter",
    "WireFormat",
    "added_charges",
    "brief_agent",
    "call_back",
    "call_hooks",
    "call_model",
    "charges_in",
    "compactions",
    "defines",
    "dump_message",
    "dump_part",
    "estimated_cost",
    "explains_arguments",
    "in_thread",
    "json_text",
    "keys_under",
    "likely_cost",
    "load_message",
    "load_part",
    "parse_json",
    "readable_by",
    "register_provider",
    "register_runtime",
    "register_wire_format",
    "relay",
    "require_extra",
    "require_loop",
    "resolve",
    "resolve_reference",
    "revised_by",
    "rewound",
    "run_sync",
    "schema_feature",
    "signature_of",
    "state_changes",
    "telemetry",
    "to_json_value",
    "total_cost",
    "transcript",
    "turn_model",
    "well_formed",
    "with_charges_of",
]
