"""What a role's `toolsets` and `commands` can give someone whom the lobby answers."""

# With /reset, which is another name for /new.
GUEST_COMMANDS = frozenset({"delphi", "help", "start", "new", "reset", "stop"})

EVERY_TOOLSET = frozenset({"*", "all"})

# Hermes's toolsets apart from `web` and `search`. The lobby does not rely on this list being
# whole: it offers no tool of Hermes's that has not been reviewed.
_FOR_OWNERS = frozenset(
    """
    a2a bot_room browser browser-cdp browser-use catalog clarify code_execution coding computer_use
    connections context_engine cronjob debugging delegation desktop_ui discord discord_admin
    feishu_doc feishu_drive file google_meet homeassistant image_gen kanban memory messaging moa
    mqtt onboarding project safe session_search skills spotify terminal todo tts video video_gen
    vision x_search yuanbao
    """.split()  # noqa: SIM905
)


def is_ours(toolset: str) -> bool:
    return toolset.startswith("hermes-gensyn-delphi")


def is_for_owners(toolset: str) -> bool:
    """Whether it is a toolset of Hermes's with tools that the lobby never offers."""
    # Each platform has a bundle, such as hermes-telegram, that holds the terminal.
    return toolset in _FOR_OWNERS or (toolset.startswith("hermes-") and not is_ours(toolset))
