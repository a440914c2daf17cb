"""The kinds of row that the rule tables hold, and what each does to a text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import regex


@cache
def unicode_pattern(source: str) -> regex.Pattern[str]:
    """Compile with `regex`, which has the properties and the recent Unicode that `re` lacks."""
    import regex

    return regex.compile(source, regex.VERSION1)


@cache
def plain_pattern(source: str) -> re.Pattern[str]:
    """Compile with `re`, so that "word" and "any case" mean what they mean to Hermes's parsers."""
    return re.compile(source)


@dataclass(frozen=True)
class Rule:
    name: str  # the key under which a box counts this rule's changes
    pattern: str
    why: str
    _: KW_ONLY
    only: Literal["line", "multiline"] | None = None
    routine: bool = False  # tidying that honest text often needs; no sign of an attack


@dataclass(frozen=True, kw_only=True)
class Keep(Rule):
    """A context in which a script or an emoji needs a member of the class `spares`."""

    spares: str
    accept: Callable[[regex.Match[str]], bool] | None = None
    most: int | None = None  # times in one text


def _spared(text: str, start: int, keeps: Sequence[Keep], uses: Counter[str]) -> str:
    for keep in keeps:
        found = unicode_pattern(keep.pattern).match(text, start)
        if found and uses[keep.name] != keep.most and (keep.accept is None or keep.accept(found)):
            uses[keep.name] += 1
            return found[0]
    return ""


@dataclass(frozen=True, kw_only=True)
class CharacterClass(Rule):
    """A set of code points, none of them printable ASCII. A run of them becomes `becomes`."""

    becomes: str = ""

    def apply(self, text: str, keeps: Sequence[Keep]) -> tuple[str, int]:
        runs = unicode_pattern(self.pattern + "+")
        if not runs.search(text):
            return text, 0
        if not keeps:
            cleaned, count = runs.subn(self.becomes, text)
            return cleaned, len(text) - len(cleaned) + count * len(self.becomes)

        # One match rules out every context, which is the answer for most hostile input.
        in_context = unicode_pattern("|".join(keep.pattern for keep in keeps)).match
        uses: Counter[str] = Counter()
        removed = 0

        def replace(run: regex.Match[str]) -> str:
            nonlocal removed
            # Only the head of a run can have the visible neighbour that a context asks for.
            start, end = run.span()
            kept = _spared(text, start, keeps, uses) if in_context(text, start) else ""
            lost = end - start - len(kept)
            removed += lost
            return kept + self.becomes if lost else kept

        return runs.sub(replace, text), removed


@dataclass(frozen=True, kw_only=True)
class Rewrite(Rule):
    """Rewrites each match, and counts those that changed. Never matches printable ASCII."""

    becomes: Callable[[str], str]

    def apply(self, text: str) -> tuple[str, int]:
        changed = 0

        def replace(found: regex.Match[str]) -> str:
            nonlocal changed
            new = self.becomes(found[0])
            changed += new != found[0]
            return new

        return unicode_pattern(self.pattern).sub(replace, text), changed


@dataclass(frozen=True, kw_only=True)
class Trim(Rule):
    """Replaces surplus white space with `becomes`."""

    becomes: str = ""

    def apply(self, text: str) -> tuple[str, int]:
        return plain_pattern(self.pattern).subn(self.becomes, text)


def _space_after(found: re.Match[str]) -> str:
    return found[0] + " "


@dataclass(frozen=True, kw_only=True)
class Token(Rule):
    """Something that software acts on. One ordinary space breaks it, by default after the match.

    A zero-width space would itself be hidden, deleting could join a new token, and fullwidth
    look-alikes fold back under NFKC.
    """

    split: Callable[[re.Match[str]], str] = _space_after

    def apply(self, text: str) -> tuple[str, int]:
        broken = plain_pattern(self.pattern).sub(self.split, text)
        return broken, len(broken) - len(text)


def _read_match(read: Callable[[str], str], found: re.Match[str]) -> str:
    return read(found[0])


@dataclass(frozen=True, kw_only=True)
class Escape(Rule):
    """A notation that later software may decode. `read` returns a false alarm unchanged.

    Decoders differ on an ill-formed escape. `read` makes the best of it, and `read_strictly` leaves
    it, so that what is decoded beside it can complete it.
    """

    read: Callable[[str], str]
    sign: str
    read_strictly: Callable[[str], str] | None = None

    def readings(self, text: str) -> set[str]:
        pattern = plain_pattern(self.pattern)
        readers = filter(None, (self.read, self.read_strictly)) if self.sign in text else ()
        return {pattern.sub(partial(_read_match, read), text) for read in readers}

    def apply(self, text: str) -> tuple[str, int]:
        def split(found: re.Match[str]) -> str:
            escape = found[0]
            if self.read(escape) == escape:
                return escape
            return escape.replace(self.sign, self.sign + " ")

        broken = plain_pattern(self.pattern).sub(split, text)
        return broken, len(broken) - len(text)
