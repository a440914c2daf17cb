"""`/delphi stats`: the last 24 hours of the audit file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from ...gate import audit
from ...gate.audit.file import AuditFileError
from ...gate.audit.summary import summarize
from ...policy.file import BLOCKED
from ...policy.file.callers import MAX_LENGTH
from ...policy.text import sanitize
from .asked import Asked
from .health import pool_lines

ROWS = 5


def answer(asked: Asked) -> str:
    effective = asked.services.runtime.policies.current()
    policy = effective.policy
    if policy.audit.file is None:
        fix = "To keep one, run: hermes gensyn policy set audit.file audit.jsonl"
        lines = ["There is no audit file to count from." + f" {fix}" * (not effective.problem)]
    else:
        audit.flush()
        try:
            lines = list(_day(summarize(policy.audit.file, datetime.now(UTC) - timedelta(days=1))))
        except AuditFileError as error:
            lines = [f"The audit file {error}."]
    if effective.problem:
        return "\n".join([*lines, f"The policy file is broken: {effective.problem}"])
    bans = sum(role == BLOCKED for role in policy.callers.values())
    return "\n".join([*lines, f"Bans in the policy file: {bans}", *pool_lines(asked, policy)])


def _day(day: dict[str, Any]) -> Iterator[str]:
    people: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in (*day["callers"], *day["spend"]):
        people[row["caller"]].update({x: n for x, n in row.items() if isinstance(n, int)})
    yield "In the last 24 hours"
    yield f"Callers: {len(people):,}"
    yield "Turns: {turns:,}, with {tokens:,} tokens; {turns_refused:,} more refused".format_map(day)
    yield "Calls: {calls:,}, of which {failed:,} failed and {refused:,} were refused".format_map(
        day
    )
    yield "Upstream requests: {requests:,}".format_map(day)
    for title, rows in (("Refusals", day["refusals"]), ("Failures", day["failures"])):
        causes: Counter[str] = Counter()
        for row in rows:
            causes[row["reason"]] += row["calls"]
        if causes:
            yield f"{title}: " + ", ".join(f"{x} {n:,}" for x, n in causes.most_common(ROWS))

    def refused(caller: str) -> int:
        return people[caller]["refused"] + people[caller]["turns_refused"]

    # Someone who floods the bot may have spent nothing.
    spenders = sorted(people, key=lambda x: (-people[x]["tokens"], -people[x]["calls"]))[:ROWS]
    floods = [x for x in sorted(people, key=refused, reverse=True)[:2] if refused(x)]
    yield from ["Busiest:"] if people else []
    for caller in dict.fromkeys([*spenders, *floods]):
        figures = "turns {turns:,}, tokens {tokens:,}, calls {calls:,}".format_map(people[caller])
        yield f"- {sanitize(caller, MAX_LENGTH).text} ({figures}, refused {refused(caller):,})"
