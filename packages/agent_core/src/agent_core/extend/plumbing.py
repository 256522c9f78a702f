"""Helpers that our other package shares with core: JSON, threads, schemas, caches and checks of arguments.

Yours may use them too, but they can change with any minor release.
"""

from .. import telemetry
from .._internal.arguments import explains_arguments
from .._internal.bridge import MaybeAwaitable, Waiter, call_back, in_thread, resolve
from .._internal.extras import require_extra
from .._internal.jsonio import StaticList, json_text, parse_json, well_formed
from .._internal.loops import require_loop, sole_use_of_loop
from .._internal.properties import cached_property
from ..context.memo import Fold, Memo
from ..errors import OptionTypeError
from ..events import Emit, Written, relay
from ..prompt.attachments import as_media, attach, detached, labelled_in, reattached, require_read
from ..providers.endpoints import ENDPOINTS
from ..providers.profiles.refusal import schema_feature
from ..runtime.bulk import Bulk
from ..runtime.gateway import wrapped_by_hooks
from ..runtime.hooks import defines, revised_by
from ..runtime.variables import keep_variables
from ..schema import Subschema, resolve_reference, signature_of
from ..schema.hints import declared_fields, is_private
from ..schema.round_trips import (
    Unbuilt,
    as_read,
    change_in,
    kinds_in,
    mark_unset,
    marks_of,
    rebuilt,
    unset_in,
    with_kinds,
)

__all__ = [
    "ENDPOINTS",
    "Bulk",
    "Emit",
    "Fold",
    "MaybeAwaitable",
    "Memo",
    "OptionTypeError",
    "StaticList",
    "Subschema",
    "Unbuilt",
    "Waiter",
    "Written",
    "as_media",
    "as_read",
    "attach",
    "cached_property",
    "call_back",
    "change_in",
    "declared_fields",
    "defines",
    "detached",
    "explains_arguments",
    "in_thread",
    "is_private",
    "json_text",
    "keep_variables",
    "kinds_in",
    "labelled_in",
    "mark_unset",
    "marks_of",
    "parse_json",
    "reattached",
    "rebuilt",
    "relay",
    "require_extra",
    "require_loop",
    "require_read",
    "resolve",
    "resolve_reference",
    "revised_by",
    "schema_feature",
    "signature_of",
    "sole_use_of_loop",
    "telemetry",
    "unset_in",
    "well_formed",
    "with_kinds",
    "wrapped_by_hooks",
]
