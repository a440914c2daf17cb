"""A summary of the audit trail in Prometheus's text format, for a textfile collector.

Every metric is a gauge over the period that was summed up. A counter would fall each time that an
old file is rotated away, and Prometheus would take that for a restart and count the rest twice.

Labels hold only names that we or the operator chose: roles, tools and codes. None holds a caller.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from ...policy.text import reveal

Sample = tuple[Mapping[str, str], float]  # its labels and its value

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def exposition(summary: Mapping[str, Any]) -> str:
    lines = []
    for name, meaning, samples in _metrics(summary):
        lines += [f"# HELP delphi_{name} {meaning}", f"# TYPE delphi_{name} gauge"]
        lines += (f"delphi_{name}{_labels(labels)} {value}" for labels, value in samples)
    return "".join(f"{line}\n" for line in lines)


def _metrics(summary: Mapping[str, Any]) -> Iterator[tuple[str, str, Iterable[Sample]]]:
    def by_role(figure: str, **labels: str) -> list[Sample]:
        return [({"role": row["role"], **labels}, row[figure]) for row in summary["roles"]]

    def counted(table: str, *names: str) -> list[Sample]:
        return [({name: row[name] for name in names}, row["calls"]) for row in summary[table]]

    calls = [
        ({"tool": row["tool"], "result": result}, row[result])
        for row in summary["tools"]
        for result in ("ok", "failed", "refused")
    ]
    turns = by_role("turns", result="ran") + by_role("turns_refused", result="refused")
    tokens = [
        sample
        for kind in ("input", "cached", "output")
        for sample in by_role(f"{kind}_tokens", kind=kind)
    ]
    nothing = summary["searches_empty"]
    searches = [
        ({"result": "found"}, summary["searches"] - nothing),
        ({"result": "nothing"}, nothing),
    ]
    yield "callers", "Callers seen.", by_role("callers")
    yield "calls", "Calls to tools, and commands.", calls
    yield "upstream_requests", "Requests sent upstream.", by_role("requests")
    yield "turns", "Questions to the lobby's model.", turns
    yield "model_requests", "Requests to the lobby's model.", by_role("steps")
    yield "tokens", "Tokens of the lobby's model.", tokens
    yield "cost", "What those tokens cost, in the currency of the policy's prices.", by_role("cost")
    yield "unpriced_tokens", "Tokens spent while no price was set.", by_role("unpriced_tokens")
    yield "refusals", "Refusals, by code.", counted("refusals", "reason")
    yield "failures", "Failures, by cause.", counted("failures", "tool", "outcome", "reason")
    yield "searches", "Searches for a market.", searches
    yield "audit_damaged_lines", "Lines that could not be read.", [({}, summary["damaged_lines"])]
    with suppress(ValueError):  # There is no event.
        last = datetime.fromisoformat(summary["last"] or "").timestamp()
        yield "audit_last_event_timestamp_seconds", "When the last event was.", [({}, last)]


def _labels(labels: Mapping[str, str]) -> str:
    pairs = (f'{name}="{reveal(value).translate(_ESCAPES)}"' for name, value in labels.items())
    return f"{{{','.join(pairs)}}}" if labels else ""
