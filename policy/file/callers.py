"""Caller ids, spelled the same way in the file and at run time."""

import re

LOCAL = "local"
CRON = "cron"
UNKNOWN = "unknown"
DEFAULT_RULE = "default"
CHAT_PLATFORM = "opchat"
MAX_LENGTH = 320  # an e-mail address

# Stands for every user id on a platform that is too long or cannot be printed.
UNREADABLE = "?"

_PLATFORM = re.compile(r"[A-Za-z0-9_.-]{1,64}")


class Caller(str):
    """A canonical id, with what else is known of the person. Only our own code makes one."""

    rule: str | None  # their entry in [callers], if it is under another of their ids
    suspects: tuple[str, ...]  # where the speaker is in doubt: everyone it may be
    unproven: bool  # several people can write under this id, so it is never an owner's
    overheard: bool  # strangers read the answer, so an owner has only a guest's scopes

    def __new__(
        cls,
        name: str,
        rule: str | None = None,
        suspects: tuple[str, ...] = (),
        *,
        unproven: bool = False,
        overheard: bool = False,
    ) -> "Caller":
        caller = super().__new__(cls, name)
        caller.rule, caller.suspects = rule, suspects
        caller.unproven, caller.overheard = unproven, overheard
        return caller


def canonical(caller: object) -> str:
    """The id that rules, quotas and the audit trail use. Applying it twice changes nothing."""
    if isinstance(caller, Caller):
        return caller
    if not isinstance(caller, str):
        return UNKNOWN
    platform, colon, user = caller[: MAX_LENGTH + 1].partition(":")
    if not _PLATFORM.fullmatch(platform) or (colon and not user) or caller == DEFAULT_RULE:
        return UNKNOWN
    if not colon:
        return caller
    platform = platform.lower()
    if len(caller) > MAX_LENGTH or not user.isprintable():
        # The platform stays, so that an odd id does not slip out from under "discord:*".
        user = UNREADABLE
    elif platform == "email" and user.isascii():
        # Elsewhere case tells users apart (Matrix, LINE), so folding it could hand over a role.
        user = user.lower()
    return f"{platform}:{user}"


def is_anonymous(caller: str) -> bool:
    return caller == UNKNOWN or caller.partition(":")[2] == UNREADABLE
