"""Keeps text that may identify a person out of messages, and out of the names of columns."""

import hashlib
import re

from mixture_agents.data.table_format import NESTING

HIDDEN = "<hidden>"
PEOPLE = "user|customer|cust|client|member|visitor|person|patient|account|subscriber|owner|session"
# What is an identifier wherever it stands: an address, a UUID or a hash, or a telephone number.
SURELY = re.compile(
    r"[^\s@]+@\S+|\b(?=[-0-9a-f]*[a-f])(?:[0-9a-f]-?){16,}\b"
    r"|(?<![-\d.,])(?!\d{4}-\d\d-\d\d|\d\d?-\d\d?-\d{4})[+(]*(?:\d[-() ]{0,2}){8,}\d(?![.,:]?\d)",
    re.IGNORECASE,
)
PERHAPS = re.compile(rf"(?:\d[-.() ]{{0,2}}){{6}}|\b(?:u|id|{PEOPLE})[-_ #]?\d", re.IGNORECASE)


def masked(text: str) -> str:
    return SURELY.sub(HIDDEN, text[:200])


def in_quotes(message: str) -> str:
    """Masks any identifier that the message quotes."""
    return re.sub(r"(?<=')[^\s']+(?=')", lambda quoted: masked(quoted[0]), message)


def in_path(path: str) -> str:
    """Replaces each part of the path that is an identifier with its hash."""
    return NESTING.join(
        f"id_{hashlib.sha256(part.encode(errors='replace')).hexdigest()[:16]}"
        if SURELY.search(part[:200])
        else part
        for part in path.split(NESTING)
    )
