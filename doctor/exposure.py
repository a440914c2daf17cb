"""Whom the Hermes gateway around this plugin lets in, in every profile of its home.

Roles mean nothing to someone who has Hermes's terminal, and a terminal in one profile can read the
key of any.
"""

from collections.abc import Iterator
from pathlib import Path

from ..gate.settings import POLICY, Settings
from ..hermes import audience
from ..hermes.audience import audiences
from ..hermes.settings import HermesSettings
from ..home.config import HomeConfig, other_homes
from ..home.files import ON_DISK, Draft, Unreadable
from ..policy.file import DEFAULT, Policy, PolicyError, PolicySource
from ..policy.text import reveal
from . import ambiguous_config, lobby, platforms
from .audited import Borrowed, Site
from .check import Check, Place
from .fixes import access_fix, mend_policy

# Each has `checks(site)`, and is run once for each profile.
MODULES = (platforms, lobby, ambiguous_config)


def checks(settings: Settings, policy: Policy, draft: Draft = ON_DISK) -> list[Check]:
    home, inside = settings.home(), isinstance(settings, HermesSettings)
    # The gateway is judged by the policy that it reads, whichever file this shell names.
    theirs = isinstance(settings, Borrowed) and Settings(settings.hermes).get(POLICY)
    same = draft is not ON_DISK or theirs is False or theirs == settings.get(POLICY)
    found: list[Check] = []
    try:
        profile = HomeConfig(home, settings.environ, draft)
        found += _of_profile("", profile, policy if same else None, inside)
        for name, folder in other_homes(home):
            found += _of_another(profile, f"{name}/", folder)
    except (Unreadable, OSError) as error:
        found.append(_unreadable("", error, home))
    if not found:
        detail, fix = "No chat platform is turned on.", "Run doctor again after you add one."
        found.append(Check("exposure.platforms", "pass", detail, fix))
    return found


def _of_profile(
    label: str, profile: HomeConfig, policy: Policy | None, asks: bool
) -> Iterator[Check]:
    """With no `policy`, it reads the one that the profile's gateway would."""
    path, named = profile.policy_path()
    try:
        policy = policy or PolicySource(path, named).current()
    except PolicyError as error:
        policy = DEFAULT  # so nobody on a platform counts as an owner, and none as guarded
        detail = f"The gateway's policy cannot be used. {reveal(str(path))}: {error}"
        place = Place(path, (), error.line)
        yield Check(f"exposure.{label}policy", "fail", detail, mend_policy(path), place)
    admitted = audiences(profile, audience.plugin_platforms(profile, asks))
    site = Site(label, profile, policy, admitted, asks)
    for module in MODULES:
        yield from map(site.weighed, module.checks(site))


def _of_another(first: HomeConfig, label: str, home: Path) -> list[Check]:
    try:
        # Hermes has not loaded this profile's plugins, so it cannot be asked about them.
        return list(_of_profile(label, first.sibling(home), None, False))
    except (Unreadable, OSError) as error:
        return [_unreadable(label, error, home)]


def _unreadable(label: str, error: Unreadable | OSError, home: Path) -> Check:
    if isinstance(error, OSError):
        error = Unreadable(Path(error.filename or home), f"cannot be read ({error.strerror})")
    detail = f"Whom the gateway admits is unknown: {reveal(str(error))}."
    place = Place(error.file, (), error.line)
    return Check(f"exposure.{label}config", "fail", detail, access_fix(error.file), place)
