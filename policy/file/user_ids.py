"""A user's id as an owner types it, for `public` and `/delphi block`."""

import re

from .callers import canonical, is_anonymous

# Those that Hermes ships with. A plugin can add others.
PLATFORMS = frozenset(
    """
    api_server bluebubbles buzz dingtalk discord email feishu google_chat irc line matrix
    mattermost ntfy photon qqbot signal simplex slack sms teams telegram webhook wecom
    wecom_callback weixin whatsapp whatsapp_cloud yuanbao
    """.split()  # noqa: SIM905
)

_NUMBERED = ("telegram", "discord")


def exact(platform: str, typed: str, forbidden: str = "") -> str:
    """One person's caller id, typed with its platform or without. It has none of `forbidden`.

    Raises ValueError.
    """
    user = re.sub(rf"(?i)^{re.escape(platform)}: *", "", typed.strip())
    name = canonical(f"{platform}:{user.upper() if platform == 'slack' else user}")
    if is_anonymous(name) or re.search(rf"[\s*,{re.escape(forbidden)}]", user):
        problem = "That is not one exact user id."
    elif platform in _NUMBERED and not re.fullmatch(r"-?[1-9][0-9]{0,19}", user):
        problem = f"A user id on {platform} is a number, not a name."
    elif platform != "webhook" and ":" in user and user.partition(":")[0].lower() in PLATFORMS:
        problem = f"That id is from another platform than {platform}."
    else:
        return name
    raise ValueError(f"{problem} /delphi whoami shows a user their own.")
