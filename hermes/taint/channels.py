"""Hermes's settings under which a model's words reach a chat before any hook can see them."""

from ...home.config import HomeConfig, flag, mapping

# By the key under display.platforms.PLATFORM that turns each off.
CHANNELS = {
    "streaming": "a reply is shown while it is written",
    "show_reasoning": "the model's reasoning is shown",
}


def open_channels(profile: HomeConfig, platform: str) -> dict[tuple[str, ...], object]:
    """For each that is on for this platform, the change to config.yaml that turns it off."""
    streaming = mapping(profile.gateway_setting("streaming"))
    everywhere = {
        "streaming": flag(streaming.get("enabled")) and streaming.get("transport") != "off",
        "show_reasoning": flag(profile.get("display", "show_reasoning")),
    }
    paths = {name: ("display", "platforms", platform, name) for name in CHANNELS}
    return {
        path: False for name, path in paths.items() if flag(profile.get(*path), everywhere[name])
    }
