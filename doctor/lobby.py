"""What the lobby needs of Hermes, what it can cost, and the jobs that may be a stranger's."""

import math
import shlex
from collections.abc import Iterator

from ..gate import money
from ..gate.access import EffectivePolicy
from ..hermes import host
from ..hermes.backstop import JOBS_FILE, doubtful_jobs
from ..lobby.model import ProviderError
from ..lobby.turn import FIRST_QUESTION_TOKENS, most_cost
from ..policy.file import BLOCKED, OWNER, Policy, Role
from ..policy.file.callers import CHAT_PLATFORM, is_person
from ..policy.file.model import Price
from .audited import Site
from .check import Check, Place, Status, in_config, some
from .fixes import steps

_MOST_JOBS = 20


def checks(site: Site) -> Iterator[Check]:
    if not site.policy.gateway.guarded:
        return
    if host.version() is not None:
        yield _doors(site)
    if not site.label:  # Hermes resolves a model only for the profile that it runs in.
        yield _model(site)
    if price := site.policy.gateway.price:
        yield from _spend(site, price)
    yield from _jobs(site)


def _doors(site: Site) -> Check:
    name = site.id("doors")
    missing = [x.name for x in host.missing_names(site.policy.gateway.guarded)]
    if site.inside_hermes and any(
        x.toolsets for x in site.policy.roles.values() if x.name != OWNER
    ):
        missing += host.missing_internals("toolsets")
    if missing:
        detail = f"This Hermes lacks {some(missing)}, which the lobby needs."
        return Check(name, "fail", detail, "Update the plugin, or go back to a tested Hermes.")
    detail = "This Hermes has every name that the doors need."
    return Check(name, "pass", detail, "/delphi health says whether each door is attached.")


def _model(site: Site) -> Check:
    name, place = site.id("model"), in_config(site.profile, "model")
    if not site.inside_hermes:  # Importing Hermes would write to its home.
        detail = "Only Hermes can tell whether the lobby has a model."
        return Check(name, "warn", detail, f"{site.hermes} gensyn doctor", place)
    from ..hermes.model import chosen_model

    try:
        provider, model = chosen_model()
    except ProviderError as error:
        detail = f"The lobby has no model, so it can answer only commands: {error}."
        return Check(name, "fail", detail, f"{site.hermes} model", place)
    detail = f"The lobby uses the model {some([model])}, from {some([provider])}."
    return Check(name, "pass", detail, "Nothing to do.", place)


def _spend(site: Site, price: Price) -> Iterator[Check]:
    parts, total, first = [], 0, most_cost(price, FIRST_QUESTION_TOKENS)
    for role in _answered_roles(site.policy):
        most, by = math.ceil((role.pool_tokens_per_day or 0) * money.dearest(price)), "tokens"
        if role.pool_spend_per_day is not None:
            cap, key = money.millionths(role.pool_spend_per_day), "pool_spend_per_day"
            most, by = min((cap, "spend"), (most, by))
            if 0 < cap < first:
                detail = (
                    f"The role {role.name} gets no answer from the model: a question reserves about"
                    f" {money.shown(first)}, and its {key} is {money.shown(cap)}."
                )
                fix = site.edit.set(
                    f"roles.{role.name}.{key}", math.ceil(20 * first / money.MILLION)
                )
                place = Place(site.edit.file, ("roles", role.name, key))
                yield Check(site.id("spend", role.name), "warn", detail, fix, place)
        parts.append(f"{role.name} {money.shown(most)}, by pool_{by}_per_day")
        total += most
    if parts:
        detail = (
            f"The lobby's model can cost at most {money.shown(total)} a day, and"
            f" {money.shown(30 * total)} in 30 days: {'; '.join(parts)}. Owners are not counted."
        )
        fix = f"To cap a role: {site.program} policy set roles.ROLE.pool_spend_per_day AMOUNT"
        yield Check(
            site.id("spend"), "pass", detail, fix, Place(site.edit.file, ("gateway", "price"))
        )


def _answered_roles(policy: Policy) -> list[Role]:
    """Where no platform is open to anyone, a rule for everyone else admits nobody."""
    names = set(policy.held)
    if not policy.gateway.public and CHAT_PLATFORM not in policy.gateway.guarded:
        names = {name for x, name in policy.callers.items() if is_person(x) or x in policy.groups}
    return [policy.roles[name] for name in sorted(names - {OWNER, BLOCKED})]


def _jobs(site: Site) -> Iterator[Check]:
    name, place = site.id("jobs"), Place(site.profile.home / JOBS_FILE)
    try:
        jobs = doubtful_jobs(EffectivePolicy(site.policy, site.profile.home))
    except (OSError, ValueError, RecursionError):
        detail = f"{place.file} cannot be read, so who made its jobs is unknown."
        yield Check(name, "warn", detail, f"{site.hermes} cron list", place)
        return
    # Those with a script come first, since nothing stops a script.
    jobs.sort(key=lambda job: (not (job.stopped and job.script), not job.stopped))
    for job in jobs[:_MOST_JOBS]:
        maker = f"{some([job.creator])}, who is not an owner" if job.creator else "someone unknown"
        detail = f"The scheduled job {some([job.id])} ({some([job.name])}) was made by {maker}."
        detail += " It gets no model." if job.stopped else " It runs in Hermes's own agent."
        status: Status = "warn"
        if job.stopped and job.script:
            status, detail = "fail", f"{detail} But its script still runs on this machine."
        remove = f"{site.hermes} cron remove -- {shlex.quote(some([job.id]))}"
        yield Check(name, status, detail, steps("Unless it is yours:", remove), place)
    if more := jobs[_MOST_JOBS:]:
        detail = f"{len(more)} more jobs are not known to be an owner's."
        yield Check(name, "warn", detail, f"{site.hermes} cron list", place)
