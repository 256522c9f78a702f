"""What a store needs to keep a conversation piece by piece: its messages, its state and its costs."""

from ..context.context import with_charges_of
from ..context.costs import WAITING_CHARGE, added_charges, likely_cost
from ..context.state import keys_under, state_changes
from ..context.stored_form import dump_message, dump_part, load_message, load_part
from ..runtime.lifecycle import CONVERSATION_ID
from ..runtime.run import Keeper, ModelCall
from ..runtime.turn import turn_model
from ..runtime.view import compactions, rewound

__all__ = [
    "CONVERSATION_ID",
    "WAITING_CHARGE",
    "Keeper",
    "ModelCall",
    "added_charges",
    "compactions",
    "dump_message",
    "dump_part",
    "keys_under",
    "likely_cost",
    "load_message",
    "load_part",
    "rewound",
    "state_changes",
    "turn_model",
    "with_charges_of",
]
