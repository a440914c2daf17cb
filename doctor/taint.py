"""Whether a stranger's words can act in the owner's conversation, and what runs there unasked."""

from collections.abc import Iterator

from ..base.stored import Database, StoreError
from ..gate.settings import Settings
from ..hermes import host
from ..hermes.audience import KEYED
from ..hermes.opchat.config import handover_settings
from ..hermes.settings import HermesSettings
from ..hermes.taint import marks
from ..hermes.taint.channels import CHANNELS, open_channels
from ..policy.file import Policy
from ..policy.file.callers import CHAT_PLATFORM
from .audited import Site, policy_fix
from .check import Check, Place, in_config, some
from .fixes import access_fix, config_fix, steps

_ISOLATION = ("plugins", "isolation")


def checks(settings: Settings, policy: Policy) -> Iterator[Check]:
    taint, place = policy.taint, Place(None, ("taint", "mode"))
    if taint.mode == "off":
        detail = "Whatever a market's creator tells the owner's model to do, it can do."
        yield Check("taint", "warn", detail, policy_fix(settings).set("taint.mode", "ask"), place)
        return
    free = ["the Delphi tools", "chat_hermes", "web_search", "tool search", "the to-do list"]
    detail = (
        f"Once a conversation has read a stranger's words, these run freely: {', '.join(free)},"
        " this plugin's skills"
    )
    if taint.allow:
        detail += f", and by [taint] allow: {some(sorted(taint.allow), len(taint.allow))}"
    detail += f". Any other tool {'needs approval' if taint.mode == 'ask' else 'is blocked'}."
    for job, tools in taint.jobs.items():
        detail += f" The job {some([job])} may also use: {some(sorted(tools), len(tools))}."
    yield Check("taint", "pass", detail, "A stranger can direct each tool that is allowed.", place)

    if isinstance(settings, HermesSettings) and (missing := host.missing_internals("taint")):
        detail = f"This Hermes lacks {some(missing)}, so a call that needs approval is blocked."
        yield Check("taint.hermes", "fail", detail, "Update the plugin, or use a tested Hermes.")
    yield from _marks(settings)


def _marks(settings: Settings) -> Iterator[Check]:
    file = settings.data_dir() / marks.FILE_NAME
    if not file.exists():
        return
    database = Database(file, marks.FORMAT, create=False)
    try:
        with database.transaction(write=False) as rows:
            rows.execute("SELECT count(*) FROM marks")
    except StoreError as error:
        detail = f"{error}. Until it can, every conversation counts as tainted."
        fix = access_fix(file, "Restore it, or remove it and begin new conversations with /new.")
        yield Check("taint.marks", "fail", detail, fix)
    finally:
        database.close()


def of_gateway(site: Site) -> Iterator[Check]:
    """The ways around the limits that one profile's config.yaml opens."""
    profile = site.profile
    if site.policy.taint.mode == "off":
        return
    if names := handover_settings(profile.config, profile.variables):
        detail = (
            f"With {', '.join(names)}, Hermes hands each turn to another program, whose tools pass"
            " no hook. Nothing limits a conversation that has read a stranger's words."
        )
        note = f"Remove {', '.join(names)}, and choose a model that Hermes runs itself:"
        fix, place = steps(note, f"{site.hermes} model"), in_config(profile, *names[0].split("."))
        yield Check(site.id("taint"), "fail", detail, fix, place)
    elif profile.get(*_ISOLATION) == "host":
        detail = "Plugins run in a host process, where this one cannot follow a conversation."
        fix = config_fix(profile, {_ISOLATION: "in_process"})
        yield Check(site.id("taint"), "fail", detail, fix, in_config(profile, *_ISOLATION))
    for platform in sorted(site.audiences.keys() - {*KEYED, CHAT_PLATFORM}):
        if changes := open_channels(profile, platform):
            shown = " and ".join(f"{CHANNELS[path[-1]]} ({path[-1]})" for path in changes)
            detail = (
                f"On {platform}, {shown}. No hook sees those words first, so a stranger's order"
                " can put a secret in a link, whose preview the chat then fetches."
            )
            name, place = site.id(platform, "side_channels"), in_config(profile, *min(changes))
            yield Check(name, "warn", detail, config_fix(profile, changes), place)
