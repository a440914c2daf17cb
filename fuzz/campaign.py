"""A whole run: the reviewer's texts first, then each target for its share of the time."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..base.decoding import NotText
from . import guided
from .corpus import CorpusFile, Sample, built_in
from .target import Broken, CannotRun, Case, Data
from .targets import TARGETS
from .targets.sanitizer import Sanitizer, cases_of
from .trial import VERSION, Tally, Trial, run_plain

ENGINES = {"atheris": guided.run, "plain": run_plain}
_MIXED_IN = 500  # of the reviewer's texts, spread evenly, also feed the generators


class TextVerdict(NamedTuple):
    """What became of one of the reviewer's texts."""

    path: Path
    entry: Sample
    acted: list[str]  # the rules that changed its box, or `cut`, or `unchanged`
    broken: dict[str, str]  # each promise that it broke, and how


@dataclass
class Run:
    engine: str
    seed: int | None = None
    sources: Sequence[CorpusFile] = ()
    tallies: dict[str, Tally] = field(default_factory=dict)
    verdicts: list[TextVerdict] = field(default_factory=list)
    seconds: float = 0
    interrupted: bool = False

    @property
    def ok(self) -> bool:
        flawed = any(tally.findings or tally.not_run for tally in self.tallies.values())
        return not flawed and not self.interrupted


# Told the stage, how much of that stage's whole is done (0 to 1), and the stage's tally.
Watcher = Callable[[str, float, Tally], None]


def _try_each(run: Run, watch: Watcher) -> None:
    texts = [(source.path, entry) for source in run.sources for entry in source.entries]
    with Sanitizer(()) as target:
        trial = Trial(target)
        trial.tally = run.tallies.setdefault(target.name, Tally())
        for done, (path, entry) in enumerate(texts, 1):
            outcomes = [trial.judge(case) for case in cases_of(entry)]
            broken = {o.promise: o.detail[:500] for o in outcomes if isinstance(o, Broken)}
            acted = [] if isinstance(outcomes[0], Broken) else outcomes[0]
            run.verdicts.append(TextVerdict(path, entry, acted, broken))
            watch("your corpus", done / len(texts), trial.tally)


def _follow(
    name: str, tallies: Iterator[Tally], seconds: float, into: Tally, watch: Watcher
) -> None:
    latest, started = Tally(), 0.0
    try:
        for latest in tallies:
            started = started or time.monotonic()
            watch(name, min(0.99, (time.monotonic() - started) / seconds), latest)
        watch(name, 1, latest)
    except CannotRun as reason:
        latest.not_run = str(reason)
    finally:
        into.add(latest)


def conduct(run: Run, names: Sequence[str], seconds: float, watch: Watcher) -> None:
    """Fills in `run`, as far as it gets before an interrupt."""
    began = time.monotonic()
    theirs = [entry for source in run.sources for entry in source.entries]
    corpus = [
        *built_in(),
        *(Sample(e.technique, e.text) for e in theirs[:: len(theirs) // _MIXED_IN + 1]),
    ]
    try:
        if theirs:
            _try_each(run, watch)
        deadline, shares = time.monotonic() + seconds, [TARGETS[name].share for name in names]
        for index, name in enumerate(names):
            # Starting a target takes time from the later ones, but never more than half of theirs.
            left = (deadline - time.monotonic()) / sum(shares[index:])
            allowed = shares[index] * max(left, seconds / sum(shares) / 2)
            with closing(
                ENGINES[run.engine](TARGETS[name](corpus), run.seed or 0, allowed)
            ) as each:
                _follow(name, each, allowed, run.tallies.setdefault(name, Tally()), watch)
    except KeyboardInterrupt:
        run.interrupted = True
    run.seconds = time.monotonic() - began


# Runs reproducers again: one that was printed, or all those in a saved report.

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


def read_reproducers(given: str) -> list[Data]:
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
