"""A bridge's table as the sandbox takes it."""

from pathlib import Path

from ..gate.settings import Settings
from ..home.config import root_home
from ..policy.bridges.model import Bridge
from ..policy.file import Policy
from ..sandbox.confine.bridge import Profile, Program


def program(bridge: Bridge, policy: Policy, settings: Settings) -> Program:
    return Program(bridge.command, bridge.read, _private(policy, settings))


def profile(bridge: Bridge, policy: Policy, settings: Settings) -> Profile:
    return Profile(program(bridge, policy, settings), policy.sandbox.backend, settings.environ)


def _private(policy: Policy, settings: Settings) -> tuple[Path, ...]:
    """What no `read` may expose. Other Hermes profiles hold keys too, so their homes count."""
    home = settings.home().absolute()
    usual = Settings({"HOME": settings.environ.get("HOME", "")}).home()
    ours = (settings.data_dir(), settings.policy_path()[0], policy.audit.file)
    return tuple(
        dict.fromkeys(path.absolute() for path in (home, root_home(home), usual, *ours) if path)
    )
