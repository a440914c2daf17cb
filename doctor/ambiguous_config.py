"""What a profile's files leave in doubt about who is admitted. None of it counts as harmless."""

from collections.abc import Iterator

from ..hermes.audience import gateway_switches
from ..home import files
from ..home.config import flag, mapping
from .audited import Site
from .check import Check, Place, Status, in_config, of_variable, some
from .fixes import config_fix, env_fix, steps


def checks(site: Site) -> Iterator[Check]:
    profile = site.profile
    for dotenv in profile.dotenvs:
        for line in dotenv.unclear[:5]:
            detail = (
                f"{dotenv.file}, line {line}, is not one NAME=value. Hermes skips such a line or"
                " splits it, so what it sets is unknown."
            )
            fix = f"On line {line}, close the quotes or split the settings. Or start it with #."
            yield Check(site.id("config"), "fail", detail, fix, Place(dotenv.file, (), line))
        yield from _first_line(site, dotenv)
        yield from _unset(site, dotenv)
    status: Status = "fail" if site.policy.gateway.guarded else "warn"
    for file, yaml in profile.yamls.items():
        for line in yaml.repeats[:5]:
            detail = (
                f"{file}, line {line}, repeats a key. Hermes 0.19 drops all that is under the"
                " earlier one, and later releases refuse the file."
            )
            fix = f"Move what is under line {line} to the earlier key, and remove the repeat."
            yield Check(site.id("repeated_key"), status, detail, fix, Place(file, (), line))
    yield from _elsewhere(site)


def _first_line(site: Site, dotenv: files.Dotenv) -> Iterator[Check]:
    for name, _, line in dotenv.assignments[:1]:
        if dotenv.marked and line == 1:
            detail = (
                f"{dotenv.file} starts with a byte-order mark, so Hermes 0.19 does not see"
                f" {some([name])} on line 1."
            )
            # Without its list of users, a platform is open to whatever opens the whole gateway.
            is_open = any(gateway_switches(site.profile, site.profile.variables))
            status: Status = "fail" if is_open and "_ALLOWED_" in name else "warn"
            fix = "Put an empty line at the top of the file, or save it as UTF-8 with no mark."
            yield Check(site.id("first_line"), status, detail, fix, Place(dotenv.file, (), 1))


def _unset(site: Site, dotenv: files.Dotenv) -> Iterator[Check]:
    variables = site.profile.variables
    for name, value, line in {x.name: x for x in dotenv.assignments}.values():
        unset = [x for x in files.references(value) if x not in variables]
        if unset and "_ALLOW" in name:
            detail = (
                f"{some([name])} takes its value from {some(unset)}, which is not set here. If the"
                " gateway's service sets it, it decides who is admitted."
            )
            note = "This leaves it blank. Put in the value that the gateway should have:"
            fix = steps(note, env_fix(site.profile, dict.fromkeys(unset, "")))
            yield Check(site.id("variables"), "warn", detail, fix, Place(dotenv.file, (), line))


def _elsewhere(site: Site) -> Iterator[Check]:
    profile = site.profile
    sources = [
        k for k, v in mapping(profile.get("secrets")).items() if flag(mapping(v).get("enabled"))
    ]
    if sources and not site.inside_hermes:  # inside Hermes, they have been fetched already
        detail = (
            f"Variables from {some(list(map(str, sources)))} were not read, and can admit people."
        )
        fix = site.edit.accept(
            "exposure.secrets", "Once it passes inside Hermes, which reads them:"
        )
        yield Check(site.id("secrets"), "warn", detail, fix, in_config(profile, "secrets"))
    if profile.variables.get("GATEWAY_RELAY_URL") or profile.platform("relay"):
        detail = "A relay decides whom this gateway admits, so its audience cannot be checked."
        note = "Once each platform behind the relay admits only owners:"
        fix = site.edit.accept("exposure.relay", note)
        place = of_variable(profile, "GATEWAY_RELAY_URL")
        yield Check(site.id("relay"), "warn", detail, fix, place)
    elif not site.audiences:
        for _, name, keys, _ in gateway_switches(profile, profile.variables):
            detail = f"{name} is on: any platform that you add will admit everyone."
            fix = config_fix(profile, {keys: False}) if keys else env_fix(profile, {name: "false"})
            place = in_config(profile, *keys) if keys else of_variable(profile, name)
            yield Check(site.id("platforms"), "warn", detail, fix, place)
    if profile.get("plugins", "isolation") == "host" and not site.policy.gateway.guarded:
        detail = "Plugins run in a host process, where Hermes names no caller: all are one guest."
        place = in_config(profile, "plugins", "isolation")
        fix = config_fix(profile, {("plugins", "isolation"): "in_process"})
        yield Check(site.id("isolation"), "warn", detail, fix, place)
