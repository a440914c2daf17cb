"""The kinds of row that the rule tables hold, and what each does to a text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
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
class TextRule:
    name: str  # the key under which a box counts this rule's changes
    pattern: str
    why: str
    _: KW_ONLY
    only: Literal["line", "multiline"] | None = None
    routine: bool = False  # tidying that honest text often needs; no sign of an attack


@dataclass(frozen=True, kw_only=True)
class Keep(TextRule):
    """A context in which a script or an emoji needs a member of the class `spares`.

    The pattern matches that one code point. With `accept`, it may match more: `accept` is given
    the match and how many this text has kept before, and says whether its members stay.
    """

    spares: str
    accept: Callable[[regex.Match[str], int], bool] | None = None


@dataclass(frozen=True, kw_only=True)
class CharacterClass(TextRule):
    """A set of code points, none of them printable ASCII. A run of them becomes `becomes`."""

    becomes: str = ""

    def step(self, keeps: Sequence[Keep]) -> Callable[[str], tuple[str, int]]:
        """Applies this row. One pattern holds its contexts, so that few matches run any Python."""
        member, head = self.pattern, f"(?<!{self.pattern})"  # only a run's first member can stay
        spared = "|".join(keep.pattern for keep in keeps if not keep.accept)
        checks = {keep.name: keep.accept for keep in keeps if keep.accept}
        branches = [f"{head}(?P<{keep.name}>{keep.pattern})" for keep in keeps if keep.accept]
        run = f"{member}(?<!{head}(?={spared}){member}){member}*+" if spared else f"{member}++"
        members, pattern = f"{member}++", "|".join([*branches, run])

        def apply(text: str) -> tuple[str, int]:
            kept = dict.fromkeys(checks, 0)

            def replace(found: regex.Match[str]) -> str:
                if not (name := found.lastgroup):
                    return self.becomes
                if not checks[name](found, kept[name]):
                    return unicode_pattern(members).sub("", found[0])
                kept[name] += 1
                return found[0]

            cleaned, runs = unicode_pattern(pattern).subn(replace if checks else self.becomes, text)
            return cleaned, len(text) - len(cleaned) + runs * len(self.becomes)

        return apply


@dataclass(frozen=True, kw_only=True)
class Rewrite(TextRule):
    """Rewrites each match, and counts those that changed. Never matches printable ASCII."""

    becomes: Callable[[str], str]
    unless: Callable[[str], bool] | None = None  # a quick test that there is nothing to rewrite

    def apply(self, text: str) -> tuple[str, int]:
        if self.unless and self.unless(text):
            return text, 0
        changed = 0

        def replace(found: regex.Match[str]) -> str:
            nonlocal changed
            new = self.becomes(found[0])
            changed += new != found[0]
            return new

        return unicode_pattern(self.pattern).sub(replace, text), changed


@dataclass(frozen=True, kw_only=True)
class Trim(TextRule):
    """Replaces surplus white space with `becomes`."""

    becomes: str = ""

    def apply(self, text: str) -> tuple[str, int]:
        return plain_pattern(self.pattern).subn(self.becomes, text)


@dataclass(frozen=True, kw_only=True)
class Token(TextRule):
    """Something that software acts on. One ordinary space breaks it, by default after the match.

    A zero-width space would itself be hidden, deleting could join a new token, and fullwidth
    look-alikes fold back under NFKC.
    """

    split: Callable[[re.Match[str]], str] = lambda found: found[0] + " "

    def apply(self, text: str) -> tuple[str, int]:
        broken = plain_pattern(self.pattern).sub(self.split, text)
        return broken, len(broken) - len(text)


@dataclass(frozen=True, kw_only=True)
class Escape(TextRule):
    """A notation that later software may decode. `read` returns a false alarm unchanged.

    Decoders differ on an ill-formed escape. `read` makes the best of it, and `read_strictly` leaves
    it, so that what is decoded beside it can complete it.
    """

    read: Callable[[str], str]
    sign: str
    read_strictly: Callable[[str], str] | None = None

    def readings(self, text: str) -> set[str]:
        pattern = plain_pattern(f"({self.pattern})")
        parts, readings = pattern.split(text), set()
        escapes = parts[1::2]
        for read in filter(None, (self.read, self.read_strictly)):
            parts[1::2] = map(read, escapes)
            readings.add("".join(parts))
        return readings

    def apply(self, text: str) -> tuple[str, int]:
        parts = plain_pattern(f"({self.pattern})").split(text)
        # Only an entity's name can be a false alarm, as in "Smith&Sons".
        parts[1::2] = [
            each
            if each[0] == "&" and each[1] != "#" and self.read(each) == each
            else each.replace(self.sign, self.sign + " ")
            for each in parts[1::2]
        ]
        broken = "".join(parts)
        return broken, len(broken) - len(text)
