"""The sanitizer's figures: the cost of a search, its peers, linearity and covert capacity.

docs/sanitizer.md says how to install the peers. Times are CPU time, the best of several runs.
"""

import argparse
import ast
import gettext
import logging
import math
import sys
import time
import timeit
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from types import ModuleType

import emoji
import regex

from ..policy.text import INPUT_LIMIT, sanitize
from .rig import Rig
from .text_cost import PLAIN, fill, searches

# Other text cleaners, each as a function from text to text.

Cleaner = Callable[[str], str]


def _plugin_0_2(text: str) -> str:
    """Written from a description of its rule, not its code. Without the cut at 240."""
    return "".join(
        " " if point in "\n\r\t" else point
        for point in text
        if point in "\n\r\t" or unicodedata.category(point) not in ("Cc", "Cf")
    )


def _llm_guard() -> Cleaner:
    """Its own InvisibleText scanner, without the package initializers, which import torch."""
    spec = find_spec("llm_guard")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("llm_guard")
    for name in ("llm_guard", "llm_guard.input_scanners"):
        sys.modules[name] = package = ModuleType(name)
        package.__path__ = [str(Path(spec.origin).parents[1].joinpath(*name.split(".")))]
    structlog = import_module("structlog")
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR),
        cache_logger_on_first_use=True,
    )
    scanner = import_module("llm_guard.input_scanners.invisible_text").InvisibleText()
    return lambda text: str(scanner.scan(text)[0])


def _hermes_list() -> Cleaner:
    """Deletes the characters that Hermes's scanner detects. They are read from its source."""
    source = Path(
        str(metadata.distribution("hermes-agent").locate_file("tools/threat_patterns.py"))
    )
    for node in ast.parse(source.read_bytes()).body:
        match node:
            case ast.Assign([ast.Name("INVISIBLE_CHARS")], ast.Call(args=[listed])):
                deletions = dict.fromkeys(map(ord, ast.literal_eval(listed)))
                return lambda text: text.translate(deletions)
    raise ImportError("this Hermes keeps its list elsewhere")


def peers() -> tuple[dict[str, Cleaner], list[str]]:
    """The peers by column heading, and the names of those that are not installed."""
    found: dict[str, Cleaner] = {"0.2 plugin (reimplemented)": _plugin_0_2}
    absent = []
    loaders = {"llm-guard": _llm_guard, "ftfy": lambda: import_module("ftfy").fix_text}
    for name, load in (loaders | {"hermes-agent": _hermes_list}).items():
        try:
            found[f"{name} {metadata.version(name)}"] = load()
        except (ImportError, FileNotFoundError):
            absent.append(name)
    return found, absent


EVERY = "".join(map(chr, range(sys.maxunicode + 1)))
INVISIBLE = regex.findall(
    r"[\p{DI}\p{Cc}\p{Cf}\p{Zl}\p{Zp}\u2800\U0001d159\U00013441\U00013442\U00016fe4]", EVERY
)
MIXED = (
    "Will \U0001f9d1\u200d\U0001f373 win in K\xf6ln? \u0642\u06cc\u0645\u062a\u200c\u0647\u0627 "
    "\u660e\u5929\u4e0a\u6d77 \u0915\u094d\u200d\u0937 CAN\u200bARY "
)
# Each is repeated to length, and aims at one rule's worst case.
SHAPES = {
    "prose": PLAIN,
    "mixed scripts": MIXED,
    "joiner after each letter": "a\u200d",
    "endless emoji chain": "\U0001f469\u200d",
    "endless flags": "\U0001f1ef",
    "one pile of marks": "\u0301\u0316",
    "many piles of marks": "x\u0316\u0317\u0318\u0319",
    "unclosed tags": "<a",
    "unclosed brackets": "[\\[a",
    "link definitions": "[a]:",
    "endless path": "/a-",
    "media directives": "MEDIA: ",
    "spaces and lines": "a" + " " * 50 + "\n" * 5,
    "nested escapes": "&amp;amp;lt;x %252541 \\x5cx5cx41 ",
}
# A carrier is repeated to fill a box. Hidden code points may go anywhere in it.
CARRIERS = {
    "English words": "the ",
    "Emoji": "\U0001f600",
    "Devanagari conjuncts": "\u0915\u094d",
    "Myanmar letters": "\u1000",
    "Mongolian letters": "\u1820",
    "Ideographs": "\u845b",
    "Arabic letters": "\u0647",
    "Digits, spaced": "1 ",
    "Emoji, spaced": "\U0001f600 ",
    "Mongolian letters, spaced": "\u1820 ",
}


def ours(text: str) -> str:
    return sanitize(text, INPUT_LIMIT).text


def seconds(work: Callable[[], object], number: int = 1, repeat: int = 3) -> float:
    return min(timeit.repeat(work, timer=time.process_time, number=number, repeat=repeat)) / number


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in chain((header, ["---"] * len(header)), rows):
        print("| " + " | ".join(row) + " |", flush=True)
    print()


def translations(folder: Path) -> list[str]:
    """Short non-ASCII messages without markup, from the system's gettext catalogs."""
    found: set[str] = set()
    for path in folder.glob("*/LC_MESSAGES/*.mo"):
        try:
            with path.open("rb") as file:
                found.update(vars(gettext.GNUTranslations(file))["_catalog"].values())
        except (OSError, ValueError, LookupError):
            continue
    markup = regex.compile(r"[\x00-\x1f<>\[\]|&%\\@]|  |^ | $")
    return sorted(t for t in found if len(t) <= 240 and not t.isascii() and not markup.search(t))


def compare(cleaners: dict[str, Cleaner], sample: list[str], quick: bool) -> None:
    qualified = emoji.STATUS["fully_qualified"]
    sequences = [key for key, data in emoji.EMOJI_DATA.items() if data["status"] == qualified]
    assigned = [point for point in INVISIBLE if not regex.match(r"\p{Cn}", point)]
    joined = [text for text in sample if "\u200c" in text or "\u200d" in text]
    size = 25_000 if quick else 250_000

    def left(label: str, points: list[str]) -> list[str]:
        counts = (sum(p in clean(f"a{p}b") for p in points) for clean in cleaners.values())
        return [f"{label}, of {len(points):,}", *(f"{count:,}" for count in counts)]

    def unchanged(label: str, texts: list[str]) -> list[str]:
        nfc = partial(unicodedata.normalize, "NFC")
        counts = (sum(clean(t) in (t, nfc(t)) for t in texts) for clean in cleaners.values())
        return [f"{label}, of {len(texts):,}", *(f"{count:,}" for count in counts)]

    def timed(label: str, text: str, scale: float, number: int, repeat: int) -> list[str]:
        times = (seconds(partial(clean, text), number, repeat) for clean in cleaners.values())
        return [label, *(f"{each * scale:,.1f}" for each in times)]

    table(
        ["", *cleaners],
        [
            left("Invisible code points left in `a?b`", INVISIBLE),
            left("The assigned ones among them", assigned),
            unchanged("Fully-qualified emoji unchanged", sequences),
            unchanged("Translations unchanged, NFC aside", sample),
            unchanged("Those with ZWJ or ZWNJ", joined),
            timed("\xb5s for a 100-character ASCII question", fill(PLAIN, 100), 1e6, 500, 15),
            timed("\xb5s for 100 characters in mixed scripts", fill(MIXED, 100), 1e6, 100, 9),
            timed(f"ms for {size:,} characters in mixed scripts", fill(MIXED, size), 1e3, 1, 3),
        ],
    )


def linearity(size: int) -> None:
    rows = []
    for name, unit in SHAPES.items():
        # Multiline, and cut just short of the end, so that every stage sees the whole input.
        # In whole units, since where the cut falls can decide how many rounds the rules take.
        small, large = (
            seconds(partial(sanitize, "a" + fill(unit, n), n, multiline=True))
            for n in (most - most % len(unit) for most in (size // 10, size))
        )
        rows.append([name, f"{small * 1e3:,.1f}", f"{large * 1e3:,.1f}", f"{large / small:.1f}"])
    table(["Input", f"ms for {size // 10:,}", f"ms for {size:,}", "Ratio"], rows)


def capacity(unit: str, limit: int = 240) -> float:
    """log2 of the number of look-alike texts that pass, found by asking the sanitizer."""

    def passes(variant: str) -> bool:
        text = unit + variant + unit[0]
        return ours(text) == text

    # A prepended sign such as U+0600 is drawn, so it hides nothing.
    ignorable = regex.findall(r"\p{DI}", "".join(INVISIBLE))
    hidden = [point for point in ignorable if any(map(passes, _grown(unit, point)))]
    layer = {unit.replace(" ", space) for space in regex.findall(r"\p{Zs}", EVERY[:0x3001])}
    variants: set[str] = set()
    while layer := set(filter(passes, layer)):
        variants |= layer
        layer = {grown for variant in layer for h in hidden for grown in _grown(variant, h)}

    longest = max(variants, key=len)
    budget = len(ours(longest * limit + unit[0])) - len(unit * limit) - 1
    extras = Counter(len(variant) - len(unit) for variant in variants)
    ways, best = Counter({0: 1}), 1
    for units in range(1, limit // len(unit) + 1):
        room = min(budget, limit - units * len(unit))
        longer: Counter[int] = Counter()
        for used, count in ways.items():
            for extra, choices in extras.items():
                if used + extra <= room:
                    longer[used + extra] += count * choices
        ways, best = longer, max(best, longer.total())
    return math.log2(best)


def _grown(text: str, point: str) -> list[str]:
    return [text[:at] + point + text[at:] for at in range(1, len(text) + 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the sanitizer and its peers.")
    parser.add_argument("--peers", type=Path, help="a folder that the peers were installed into")
    parser.add_argument("--locales", type=Path, default=Path("/usr/share/locale"))
    parser.add_argument("--quick", action="store_true", help="smaller samples and inputs")
    parser.add_argument("--cost", action="store_true", help="only the cost of a search")
    parser.add_argument("--seed", type=int, default=0, help="for breeding costly texts")
    args = parser.parse_args()
    if args.peers:
        sys.path.append(str(args.peers))

    with Rig(args.quick, args.seed) as rig:
        header = ["Question and outcomes", "ms, plain", "ms, worst", "Ratio (at most 5)"]
        table(header, searches(rig))
    if args.cost:
        return
    found, absent = peers()
    sample = translations(args.locales)[:: 50 if args.quick else 1]
    compare({"This sanitizer": ours, **found}, sample, args.quick)
    if absent:
        print(f"Not installed, so not measured: {', '.join(absent)}.\n")
    linearity(20_000 if args.quick else 1_000_000)
    bits = ([name, f"{capacity(unit):.0f}"] for name, unit in CARRIERS.items())
    table(["Carrier", "Bits in 240 code points"], bits)
    if not args.quick:
        unseen = set(INVISIBLE)
        left = sum(not unseen.isdisjoint(sanitize(f"a{point}b").text) for point in EVERY)
        print(f"Of {len(EVERY):,} code points in `a?b`, {left} left an invisible one.")


if __name__ == "__main__":
    main()
