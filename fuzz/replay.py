"""Runs reproducers again: one that was printed, or all those in a saved report."""

import json
import time
from pathlib import Path
from typing import Any

from ..base.decoding import NotText
from .campaign import Run
from .corpus import built_in
from .target import CannotRun, Case, Data
from .targets import TARGETS
from .trial import VERSION, Tally, Trial

MAX_MIB = 16


class BadReproducer(Exception):
    pass


def _contents(name: str) -> bytes:
    with Path(name).open("rb") as file:
        data = file.read((MAX_MIB << 20) + 1)
    if len(data) > MAX_MIB << 20:
        raise BadReproducer(f"{name}: larger than {MAX_MIB} MiB")
    return data


def _document(given: str) -> Any:
    try:
        return json.loads(given if given.lstrip().startswith("{") else _contents(given))
    except OSError as error:
        raise BadReproducer(f"{given[:100]}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise BadReproducer(f"{given}: {NotText(error)}") from None
    except (ValueError, RecursionError) as error:
        raise BadReproducer(f"not JSON: {error}") from None


def _versioned(value: Any) -> Data:
    version = value.get("version") if isinstance(value, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise BadReproducer("it was written by a newer release. Update the plugin")
    if version != VERSION:
        raise BadReproducer("expected a reproducer, or a report written with --json")
    return dict(value)


def read(given: str) -> list[Data]:
    """`given` is JSON, or the name of a file of it."""
    document = _versioned(_document(given))
    found = [document]
    if isinstance(findings := document.get("findings"), list):
        found = [_versioned(isinstance(f, dict) and f.get("reproducer")) for f in findings]
    for each in found:
        if each.get("target") not in list(TARGETS) or not isinstance(each.get("case"), dict):
            raise BadReproducer(f"it needs a case, and one of the targets {', '.join(TARGETS)}")
        kinds = TARGETS[each["target"]].needs
        if not any(each["case"].keys() >= set(keys.split()) for keys in kinds):
            raise BadReproducer(f"not a case of that target, which has: {' or '.join(kinds)}")
    return found


def replay(reproducers: list[Data]) -> Run:
    run, began = Run("replay"), time.monotonic()
    for each in reproducers:
        tally = run.tallies.setdefault(each["target"], Tally())
        try:
            with TARGETS[each["target"]](built_in()) as target:
                trial = Trial(target)
                trial.run(Case(["replay"], each["case"]))
                tally.add(trial.tally)
        except CannotRun as reason:
            tally.not_run = str(reason)
    run.seconds = time.monotonic() - began
    return run
