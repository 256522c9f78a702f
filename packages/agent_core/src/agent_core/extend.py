"""What a provider, a runtime or a store needs, beyond the names in ``agent_core``."""

from . import telemetry
from .bridge import in_thread, run_sync
from .compaction import Compaction
from .driver import CONVERSATION_ID
from .errors import ValidationError
from .events import Emit, Events, relay
from .extras import require_extra
from .hooks import MaybeAwaitable, resolve, revised
from .jsonio import JSONObject, StaticList, json_text, parse_json, well_formed
from .parts import Native
from .providers.base import Provider, readable_by, register_provider
from .providers.endpoints import ENDPOINTS, Endpoint
from .providers.wire.common import is_closed
from .request import RequestExtension
from .runtime import Loop, Runtime, register_runtime
from .schema import Field, Shape, to_json_value
from .step import call_model
from .storage import dump_message, dump_part, load_message, load_part

__all__ = [
    "CONVERSATION_ID",
    "ENDPOINTS",
    "Compaction",
    "Emit",
    "Endpoint",
    "Events",
    "Field",
    "JSONObject",
    "Loop",
    "MaybeAwaitable",
    "Native",
    "Provider",
    "RequestExtension",
    "Runtime",
    "Shape",
    "StaticList",
    "ValidationError",
    "call_model",
    "dump_message",
    "dump_part",
    "in_thread",
    "is_closed",
    "json_text",
    "load_message",
    "load_part",
    "parse_json",
    "readable_by",
    "register_provider",
    "register_runtime",
    "relay",
    "require_extra",
    "resolve",
    "revised",
    "run_sync",
    "telemetry",
    "to_json_value",
    "well_formed",
]
