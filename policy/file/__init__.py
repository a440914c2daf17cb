"""The policy file: bytes in, a frozen `Policy` or a `PolicyError` that names the line out.

`syntax` reads TOML, `schema` checks each value, `resolve` checks them against each other and fills
in defaults, and `source` follows the file on disk. Imports only the rest of `policy`.
"""

from .model import BLOCKED, EVERY, GUEST, OWNER, Entry, Key, Policy, Rate, Role
from .resolve import DEFAULT, parse
from .source import PolicySource
from .syntax import PolicyError

__all__ = [
    "BLOCKED",
    "DEFAULT",
    "EVERY",
    "GUEST",
    "OWNER",
    "Entry",
    "Key",
    "Policy",
    "PolicyError",
    "PolicySource",
    "Rate",
    "Role",
    "parse",
]
