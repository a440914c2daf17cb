"""Applies the rule tables until the text stops changing, and cuts it to length."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import accumulate
from types import MappingProxyType
from typing import NamedTuple, NoReturn

from .characters import CLASSES, CONTEXTS, LINE_ENDS, MARKS, TRIMS
from .escapes import ESCAPES, decodes_badly
from .links import defang_foreign
from .markup import ATTACHABLE, TOKENS
from .rule import (
    CharacterClass,
    Escape,
    Keep,
    TextRule,
    Token,
    Trim,
    plain_pattern,
    unicode_pattern,
)

RULES: tuple[TextRule, ...] = (*LINE_ENDS, *CLASSES, *CONTEXTS, *MARKS, *TRIMS, *TOKENS, *ESCAPES)
ROUTINE = frozenset(rule.name for rule in RULES if rule.routine)
_PAID_FOR = ROUTINE | {rule.name for rule in ESCAPES}  # escapes are charged by their trials

DEFAULT_LIMIT = 240
INPUT_LIMIT = 1 << 20  # code points; the rest is never looked at
ROUNDS = 8
_WORK_PER_RULE = 40  # for a rule that acts and is not routine: the text must be gone over again
_FREE_STAGES = 5  # honest text has settled by then, even if it was cut
PLACEHOLDER = "(blank)"

# Alone, \X counts back over a whole run of flags at each flag, which is quadratic.
_GRAPHEME = r"\p{Regional_Indicator}{2}(?=\p{Regional_Indicator})|\X"
_ASCII = frozenset(map(chr, range(0x20, 0x7F)))
_NO_CHANGES: Mapping[str, int] = MappingProxyType({})
Afford = Callable[[int], bool]  # takes an amount of work, and says whether it may be done
_Step = tuple[str, Callable[[str], tuple[str, int]]]


class Cleaned(NamedTuple):
    text: str
    truncated: bool
    changes: Mapping[str, int]  # rule name -> count, in the order applied
    blank: bool = False  # nothing visible was left, and `text` is the placeholder


def _is_printable_ascii(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _work(text: str) -> int:
    """What one pass of the rules over `text` costs, in the units of `afford`."""
    return 15 + len(text) // (10 if _is_printable_ascii(text) else 2)


def _apply(steps: Iterable[_Step], text: str, changes: dict[str, int]) -> str:
    for name, step in steps:
        text, count = step(text)
        if count:
            changes[name] = changes.get(name, 0) + count
    return text


class _Plan:
    """The rows of one table that apply to one mode, sorted into stages."""

    def __init__(self, table: tuple[TextRule, ...], multiline: bool) -> None:
        self.table = table
        mode = "multiline" if multiline else "line"
        rules = [rule for rule in table if rule.only in (None, mode)]
        keeps = [rule for rule in rules if isinstance(rule, Keep)]
        self._classes = [
            (rule.pattern, (rule.name, rule.step([k for k in keeps if k.spares == rule.name])))
            for rule in rules
            if isinstance(rule, CharacterClass)
        ]
        # Matches what no class and no rule for marks acts on, which is most text in any script.
        self._others = rf"[^\p{{M}}{''.join(pattern for pattern, _ in self._classes)}]++"
        self._line_ends = [(r.name, r.apply) for r in LINE_ENDS if r in rules]
        self._marks = [(r.name, r.apply) for r in MARKS if r in rules]
        self._nfc = [step for step in self._marks if step[0] == "nfc"]
        # Without the contexts: an escaped joiner is hidden text even where a plain one is not.
        classes = [r.pattern for r in rules if isinstance(r, CharacterClass) and not r.routine]
        self._hidden = rf"[\p{{Cc}}\p{{Zl}}\p{{Zp}}{''.join(classes)}]"
        self.trims = [(rule.name, rule.apply) for rule in rules if isinstance(rule, Trim)]
        self.tokens = [(rule.name, rule.apply) for rule in rules if isinstance(rule, Token)]
        self.escapes = [rule for rule in rules if isinstance(rule, Escape)]

        # The fast path is the rows' own patterns, joined. Anchored ones go apart, because one
        # anchor in the alternation would make `re` try every branch at every position.
        patterns = [rule.pattern for rule in rules if isinstance(rule, Trim | Token | Escape)]
        anchored = [each for each in patterns if each.startswith((r"\A", "(?m:^)"))]
        self._at_start = re.compile("|".join(anchored))
        self._anywhere = re.compile("|".join(each for each in patterns if each not in anchored))

    def leaves_alone(self, text: str) -> bool:
        return _is_printable_ascii(text) and not self._matches(text)

    def _matches(self, text: str) -> bool:
        return "\n" in text or bool(self._anywhere.search(text) or self._at_start.match(text))

    def tidy(self, text: str, changes: dict[str, int]) -> str:
        if not _is_printable_ascii(text):
            text = _apply(self._line_ends, text, changes)
            # Each class is looked for among the few code points that could be its members.
            if rare := unicode_pattern(self._others).sub("", "".join(set(text) - _ASCII)):
                found = [step for each, step in self._classes if unicode_pattern(each).search(rare)]
                text = _apply(found, text, changes)
            marks = self._marks if rare and unicode_pattern(r"\p{M}").search(rare) else self._nfc
            text = _apply(marks, text, changes)
        return _apply(self.trims, text, changes)

    def defuse(self, afford: Afford, text: str, changes: dict[str, int]) -> str:
        if not self._matches(text):
            return text
        afford(20)  # counted, but tokens are broken whatever the answer
        text = _apply(self.tokens, text, changes)
        if decodes_badly(text, self.escapes, partial(self._is_worse, afford, text), afford):
            text = _apply(((rule.name, rule.apply) for rule in self.escapes), text, changes)
        return text

    def _is_worse(self, afford: Afford, text: str, decoded: str) -> bool:
        if not afford(_work(decoded)):
            return True
        if not _is_printable_ascii(decoded):
            hidden = unicode_pattern(self._hidden)
            if len(hidden.findall(decoded)) > len(hidden.findall(text)):
                return True
        changes: dict[str, int] = {}
        _apply(self.tokens, self.tidy(decoded, changes), changes)
        return not ROUTINE.issuperset(changes)


_plans: dict[bool, _Plan] = {}


def _plan(multiline: bool) -> _Plan:
    plan = _plans.get(multiline)
    if plan is None or plan.table is not RULES:
        plan = _plans[multiline] = _Plan(RULES, multiline)
    return plan


def cut(text: str, limit: int) -> str:
    """The longest prefix of at most `limit` code points that splits no grapheme."""
    if len(text) <= limit:
        return text
    if _is_printable_ascii(text[limit - 1 : limit + 1]):
        return text[:limit]
    return "".join(unicode_pattern(_GRAPHEME).findall(text[: limit + 1])[:-1])


def sanitize(
    text: str,
    limit: int = DEFAULT_LIMIT,
    *,
    multiline: bool = False,
    defang: bool = False,
    read: int = INPUT_LIMIT,
    afford: Afford = lambda work: True,
) -> Cleaned:
    """Remove what a reader cannot see, break what software would act on, and cut at `limit`.

    Cleaning comes before cutting, so invisible padding cannot push text out. A second pass
    changes nothing. `multiline` keeps line breaks and indentation. Only the first `read` code
    points are looked at. `afford` is asked for the work that honest text seldom needs. If it says
    no, the escapes are broken untried, or the text is withheld.

    `defang` leaves nothing clickable but Delphi's own market links. It comes after the cut, which
    could turn such a link into another, so each sign can take the text two code points further.
    """
    cleaned = _clean(text, limit, multiline, read, afford)
    shown, signs = defang_foreign(cleaned.text) if defang else (cleaned.text, 0)
    if not signs:
        return cleaned
    changes = MappingProxyType({**cleaned.changes, "defanged": signs})
    return cleaned._replace(text=shown, changes=changes)


def _clean(text: str, limit: int, multiline: bool, read: int, afford: Afford) -> Cleaned:
    if limit < 1:
        raise ValueError("limit must be at least 1")
    plan = _plan(multiline)
    read = min(read, INPUT_LIMIT)
    limit = min(limit, read)
    if 0 < len(text) <= limit and plan.leaves_alone(text):
        return Cleaned(text, False, _NO_CHANGES)

    truncated = len(text) > read
    text = cut(text, read)
    changes: dict[str, int] = {}
    settled = False
    # One rule's output can be another's input, and breaking a token makes the text longer. So the
    # two stages take turns, until both have left the text as it was.
    for turn, stage in enumerate((plan.tidy, partial(plan.defuse, afford)) * ROUNDS):
        before, made = text, dict[str, int]()
        text = stage(text, made)
        changes.update({name: changes.get(name, 0) + count for name, count in made.items()})
        work = _WORK_PER_RULE * len(made.keys() - _PAID_FOR) if made else 0
        if (work := work + (turn >= _FREE_STAGES) * _work(text)) and not afford(work):
            break
        truncated |= len(text) > limit
        text = cut(text, limit)
        if not text:
            return Cleaned(PLACEHOLDER[:limit], truncated, MappingProxyType(changes), blank=True)
        if settled and text == before:
            return Cleaned(text, truncated, MappingProxyType(changes))
        settled = text == before
    return Cleaned(PLACEHOLDER[:limit], True, MappingProxyType(changes), blank=True)


# Makes a JSON receipt safe to show without changing its value.
#
# A receipt's hashes cover its strings, so nothing in it may be removed, normalized or cut. The
# source is edited in place: parsing and dumping it would rewrite 1.10 and merge duplicate keys.

MAX_DEPTH = 64

# The closing quote is optional so that an unclosed string is scanned once, not once per quote.
_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_UNSAFE = (
    r":(?<=(?i:media):)",
    rf"\.(?=\w\w)(?={ATTACHABLE})",
    r"\((?=(?i:json))",
    *map(re.escape, "<@&%|[]"),
)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _is_shallow(outside_strings: str) -> bool:
    brackets = plain_pattern(r"[^\[\]{}]+").sub("", outside_strings)
    steps = map({"[": 1, "{": 1, "]": -1, "}": -1}.__getitem__, brackets)
    return max(accumulate(steps, initial=0)) <= MAX_DEPTH


def _is_strict_json(raw: str) -> bool:
    try:
        raw.encode("utf-8")  # two lone surrogates, once escaped, would parse as one character
        json.loads(raw, parse_int=str, parse_float=str, parse_constant=_refuse)
    except ValueError:
        return False
    return True


def escape_receipt(raw: str) -> tuple[str, int] | None:
    """One line of printable ASCII that parses as `raw` does, and how many escapes that took.

    None if `raw` is not strict JSON, is nested deeper than MAX_DEPTH or is over INPUT_LIMIT.
    """
    if len(raw) > INPUT_LIMIT:
        return None
    parts = plain_pattern(_STRING).split(raw)
    if not _is_shallow("".join(parts[::2])) or not _is_strict_json(raw):
        return None
    # All strings are edited at once, with no Python code run for each match. Strict JSON has no
    # control code in a string, so three of them can stand for a separator, a quote and a backslash
    # while `json.dumps` escapes what is not ASCII.
    strings = "\n".join(parts[1::2])
    escaped = len(strings) - len(strings.encode("ascii", "ignore")) + strings.count("\x7f")
    for unsafe in _UNSAFE:
        char = unsafe.lstrip("\\")[0]
        strings, count = plain_pattern(unsafe).subn(rf"\\u{ord(char):04x}", strings)
        escaped += count
    strings = json.dumps(strings.replace('"', "\r").replace("\\", "\t"))[1:-1]
    strings = strings.replace("\\n", "\n").replace("\\r", '"').replace("\\t", "\\")
    parts[1::2] = strings.splitlines()
    parts[::2] = "".join("\0".join(parts[::2]).split()).split("\0")
    return "".join(parts), escaped
