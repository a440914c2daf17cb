"""Caller ids, spelled the same way in the file and at run time."""

import re
from dataclasses import dataclass
from typing import NoReturn

LOCAL = "local"
CRON = "cron"
UNKNOWN = "unknown"
DEFAULT_RULE = "default"
CHAT_PLATFORM = "opchat"
MAX_LENGTH = 320  # an e-mail address

# Stands for every user id on a platform that is too long or cannot be printed.
UNREADABLE = "?"

# How the rule for everyone who has one of a Discord server's roles begins.
DISCORD_ROLE = "discord:role:"

_PLATFORM = re.compile(r"[A-Za-z0-9_.-]{1,64}")


@dataclass(frozen=True, slots=True)
class Caller:
    """Who is asking: an id, and what else is known of them that bears on their rights.

    It is deliberately not a string, so that none of that is lost by passing the id alone.
    """

    id: str
    rule: str | None = None  # their entry in [callers], if it is under another of their ids
    suspects: tuple["Caller", ...] = ()  # where the speaker is in doubt: everyone it may be
    unproven: bool = False  # several people can write under this id, so it is never an owner's
    overheard: bool = False  # strangers read the answer, so an owner has only a guest's scopes
    groups: tuple[str, ...] = ()  # the roles that their platform gives them, as "discord:role:555"

    @classmethod
    def of(cls, caller: object) -> "Caller":
        return caller if isinstance(caller, Caller) else cls(canonical(caller))

    @property
    def platform(self) -> str:
        """Empty for `local`, `cron` and `unknown`."""
        platform, colon, _ = self.id.partition(":")
        return platform if colon else ""

    def __str__(self) -> NoReturn:
        raise TypeError("a Caller is not text: pass it on whole, or use its id")


def canonical(caller: object) -> str:
    """The id that rules, quotas and the audit trail use. Applying it twice changes nothing."""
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


def is_person(rule: str) -> bool:
    """Whether an entry of [callers] is about one person, and not about a kind of caller."""
    is_wide = rule.endswith(":*") or rule.startswith(DISCORD_ROLE)
    return ":" in rule and not is_wide and not is_anonymous(rule)


# A user's id as an owner types it, for `public` and `/delphi block`.

# Those that Hermes ships with. A plugin can add others.
PLATFORMS = frozenset(
    """
    api_server bluebubbles buzz dingtalk discord email feishu google_chat irc line matrix
    mattermost ntfy photon qqbot signal simplex slack sms teams telegram webhook wecom
    wecom_callback weixin whatsapp whatsapp_cloud yuanbao
    """.split()  # noqa: SIM905
)

_NUMBERED = ("telegram", "discord")
_NUMBER = re.compile(r"-?[1-9][0-9]{0,19}")


def needs_number(platform: str, user: str) -> bool:
    """Whether this is no number, on a platform whose ids all are."""
    return platform in _NUMBERED and not _NUMBER.fullmatch(user)


def exact(platform: str, typed: str, forbidden: str = "") -> str:
    """One person's caller id, typed with its platform or without. It has none of `forbidden`.

    Raises ValueError.
    """
    user = re.sub(rf"(?i)^{re.escape(platform)}: *", "", typed.strip())
    name = canonical(f"{platform}:{user.upper() if platform == 'slack' else user}")
    if is_anonymous(name) or re.search(rf"[\s*,{re.escape(forbidden)}]", user):
        problem = "That is not one exact user id."
    elif needs_number(platform, user):
        problem = f"A user id on {platform} is a number, not a name."
    elif platform != "webhook" and ":" in user and user.partition(":")[0].lower() in PLATFORMS:
        problem = f"That id is from another platform than {platform}."
    else:
        return name
    raise ValueError(f"{problem} /delphi whoami shows a user their own.")
