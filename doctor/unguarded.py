"""What Hermes's agent gives away where it answers non-owners by design.

That is the operator chat while it is not guarded, the API server and webhooks.
"""

import re
from collections.abc import Iterator

from ..hermes import host
from ..hermes.opchat.config import TOOLSETS
from ..home import files
from ..home.config import HomeConfig, flag, mapping, names
from ..policy.file.callers import CHAT_PLATFORM
from .check import Check, Place
from .fixes import config_fix
from .places import in_config
from .site import Site

_MEMORIES = {"memory_enabled": "MEMORY.md", "user_profile_enabled": "USER.md"}


def operator_chat(site: Site) -> Iterator[Check]:
    """Anyone can open a thread. Its adapter refuses other tools, and takes no command or skill."""
    profile = site.profile
    if not flag((block := profile.platform(CHAT_PLATFORM)).get("enabled"), bool(block)):
        return
    leaks = ["your SOUL.md"] if _has_own_soul(profile) else []
    if str(profile.get("memory", "provider") or "").strip():
        leaks.append("what memory.provider recalls of you")
    detail = f"{CHAT_PLATFORM} is not guarded, so a thread's prompt holds {' and '.join(leaks)}."
    if not leaks:
        detail = f"{CHAT_PLATFORM} is not guarded, and has no SOUL.md of yours to give away."
    fix, place = site.edit.add("gateway.guard", CHAT_PLATFORM), Place(site.edit.file, ("gateway",))
    yield Check(site.id(CHAT_PLATFORM, "guard"), "fail" if leaks else "pass", detail, fix, place)


def _has_own_soul(profile: HomeConfig) -> bool:
    """Hermes writes a SOUL.md into each new home. Only the installed one knows its text."""
    text = files.text(profile.home / "SOUL.md").strip()
    scaffold = re.fullmatch(r"(?s)# Hermes Agent Persona\s*<!--.*?-->", text)
    return bool(text) and not scaffold and not host.is_stock_soul(text)


def memory(profile: HomeConfig) -> Check:
    paths = {key: profile.home / "memories" / name for key, name in _MEMORIES.items()}
    shown = [
        path.name
        for key, path in paths.items()
        if profile.get("memory", key) is not False and path.is_file() and path.stat().st_size
    ]
    fix = config_fix(profile, {("memory", key): False for key in _MEMORIES})
    place = in_config(profile, "memory", "memory_enabled")
    if not shown:
        return Check("chat.memory", "pass", "No saved memory is in a thread's prompt.", fix, place)
    detail = f"Hermes puts {' and '.join(shown)} in each thread's prompt, even with no memory tool."
    return Check("chat.memory", "fail", detail, fix, place)


def other_toolsets(
    profile: HomeConfig, platform: str
) -> tuple[list[str], dict[tuple[str, ...], object]]:
    """What config.yaml gives a platform beside Delphi's tools, and the setting that ends that."""
    written = profile.get("platform_toolsets", platform)
    # Hermes ignores anything but a list, and gives the platform its whole default.
    listed = set(names(written)) if isinstance(written, list) else {"Hermes's default tools"}
    servers = mapping(profile.get("mcp_servers")).items()
    if "no_mcp" not in listed:
        listed |= {str(name) for name, x in servers if flag(mapping(x).get("enabled"), True)}
    listed -= {*TOOLSETS, "no_mcp", *names(profile.get("agent", "disabled_toolsets"))}
    others = sorted(listed - {f"{host.PLUGIN}-bridges"})  # the gate holds those to a role
    return others, {("platform_toolsets", platform): [*TOOLSETS, "no_mcp"]}
