"""Which code points a reader cannot see, and the only contexts in which one of them stays.

The classes do not overlap, so each code point has one name and one row that answers for it.
Patterns are in the syntax of `regex`: `--` subtracts a set and `&&` intersects.
"""

from __future__ import annotations

import unicodedata
from functools import cache, partial
from typing import TYPE_CHECKING

from .rule import CharacterClass, Keep, Rewrite, Trim, unicode_pattern

if TYPE_CHECKING:
    import regex


_BREAKS = r"[\t-\r\x85\p{Zl}\p{Zp}]"
_IGNORABLE = r"\p{Default_Ignorable_Code_Point}"
_TAGS = r"[\U000e0000-\U000e007f]"
_JOINERS = r"[\u200c\u200d]"
# Letters and symbols that draw nothing. No Unicode property names them.
_FILLERS = r"[\u115f\u1160\u3164\uffa0\u2800\U0001d159\U00013441\U00013442]"
_OTHER_IGNORABLE = (
    rf"[{_IGNORABLE}--[\p{{Bidi_Control}}\p{{Variation_Selector}}{_TAGS}{_JOINERS}{_FILLERS}]]"
)

CLASSES = (
    CharacterClass(
        "line_break",
        _BREAKS,
        "a new line can pose as the end of the quoted text",
        becomes=" ",
        only="line",
        routine=True,
    ),
    CharacterClass("control", rf"[\p{{Cc}}--{_BREAKS}]", "terminals act on control codes"),
    CharacterClass("bidi", r"\p{Bidi_Control}", "direction controls reorder what a person reads"),
    CharacterClass("zero_width", _OTHER_IGNORABLE, "drawn as nothing, but a model reads it"),
    CharacterClass(
        "format",
        rf"[[\p{{Cf}}\U00016fe4]--{_IGNORABLE}]",
        "a layout control with no text of its own script to act on",
    ),
    CharacterClass("tag", _TAGS, "tags are an invisible copy of ASCII"),
    CharacterClass("selector", r"\p{Variation_Selector}", "each selector can carry a byte unseen"),
    CharacterClass("joiner", _JOINERS, "a joiner that changes no shape can carry a bit unseen"),
    CharacterClass("filler", _FILLERS, "a letter or symbol that draws nothing", becomes=" "),
    CharacterClass(
        "no_glyph",
        rf"[[\p{{Cs}}\p{{Co}}\p{{Cn}}\ufffc]--{_IGNORABLE}]",
        "private, unassigned or ill-formed: readers do not see the same thing",
        becomes="\ufffd",
    ),
    CharacterClass(
        "odd_space",
        r"[\p{Zs}--\x20]",
        "the choice among look-alike spaces can carry bits",
        becomes=" ",
        routine=True,
    ),
)


@cache
def _listed_chains() -> frozenset[str]:
    import emoji

    return frozenset(key.replace("\ufe0f", "") for key in emoji.EMOJI_DATA if "\u200d" in key)


def _is_listed_emoji(found: regex.Match[str], _: int) -> bool:
    return (found["first"] + found[0]).replace("\ufe0f", "") in _listed_chains()


_FLAG_TAGS = {
    "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{country}\x7f")
    for country in ("eng", "sct", "wls")
}
_EMOJI = r"\p{Extended_Pictographic}[\p{Emoji_Modifier}\ufe0f]?"
_JOINS_NEXT = r"[\p{Joining_Type=D}\p{Joining_Type=L}]\p{M}{0,8}"
_JOINS_PREVIOUS = r"[\p{Joining_Type=D}\p{Joining_Type=R}]"
_BRAHMIC = r"[\p{L}--\p{Indic_Syllabic_Category=Other}]\p{M}{0,3}"
_VIRAMA = r"\p{Canonical_Combining_Class=9}"
_SIGNED = r"[\p{L}&&[\p{Script=Arabic}\p{Script=Syriac}\p{Script=Kaithi}]]"
_MONGOLIAN = r"[\p{L}&&\p{Script=Mongolian}]"
_CELL = r"[\u2801-\u28ff]"

CONTEXTS = (
    Keep(
        "emoji_joiner",
        rf"(?<=(?P<first>{_EMOJI}))(?:\u200d{_EMOJI})++",
        "ZWJ, where the whole chain is a listed emoji",
        spares="joiner",
        accept=_is_listed_emoji,
    ),
    Keep(
        "cursive_non_joiner",
        # Typists often double the half-space. The first stays and the others go.
        rf"(?<={_JOINS_NEXT})\u200c(?={_JOINERS}{{0,8}}{_JOINS_PREVIOUS})",
        "ZWNJ between two letters that would join (the Persian half-space)",
        spares="joiner",
    ),
    Keep(
        "cursive_joiner",
        rf"(?<=\p{{Joining_Type=D}})\u200d(?![\p{{L}}\p{{M}}{_JOINERS}])",
        "ZWJ after a joining letter that ends a word (the Hijri year sign)",
        spares="joiner",
    ),
    Keep(
        "virama_joiner",
        rf"(?<={_BRAHMIC}{_VIRAMA}){_JOINERS}|(?<={_BRAHMIC}){_JOINERS}(?={_VIRAMA})",
        "ZWJ or ZWNJ beside the virama of an Indic or Sinhala letter",
        spares="joiner",
    ),
    Keep(
        "emoji_selector",
        r"(?<=[\p{Emoji}--[\p{ASCII}\p{Emoji_Modifier}\p{Regional_Indicator}]])[\ufe0e\ufe0f]",
        "VS15 or VS16 after an emoji",
        spares="selector",
    ),
    Keep(
        "keycap_selector",
        r"(?<=[0-9#*])\ufe0f(?=\u20e3)",
        "VS16 inside a keycap",
        spares="selector",
    ),
    Keep(
        "mongolian_selector",
        rf"(?<={_MONGOLIAN})[\u180b-\u180d\u180f]",
        "a free variation selector after a Mongolian letter",
        spares="selector",
    ),
    Keep(
        "myanmar_selector",
        r"(?<=[[\p{L}\p{Mc}]&&\p{Script=Myanmar}])\ufe00",
        "VS1 after a Myanmar letter or spacing vowel",
        spares="selector",
    ),
    Keep(
        "ideograph_selector",
        # Without both limits, each ideograph could hide a byte.
        r"(?<=\p{Unified_Ideograph})[\U000e0100-\U000e011f]",
        "VS17 to VS48 after an ideograph, four times in a text (Japanese names)",
        spares="selector",
        accept=lambda _, kept: kept < 4,
    ),
    Keep(
        "flag_tags",
        rf"(?<=\U0001f3f4){_TAGS}{{6}}",
        "the flags of England, Scotland and Wales, and no other tag sequence",
        spares="tag",
        accept=lambda found, _: found[0] in _FLAG_TAGS,
    ),
    Keep(
        "mongolian_separator",
        rf"(?<={_MONGOLIAN}[\u180b-\u180d\u180f]?)\u180e(?={_MONGOLIAN})",
        "the vowel separator between two Mongolian letters",
        spares="zero_width",
    ),
    Keep(
        "number_sign",
        rf"\p{{Prepended_Concatenation_Mark}}(?=[\p{{Nd}}{_SIGNED}])"
        rf"|(?<={_SIGNED}\p{{M}}{{0,8}}\x20?)[\u06dd\u08e2]",
        "an Arabic, Syriac or Kaithi sign before its number or word; a verse end after its word",
        spares="format",
    ),
    Keep(
        "braille_blank",
        rf"(?<={_CELL})\u2800(?={_CELL})",
        "the blank cell between two other Braille cells",
        spares="filler",
    ),
    Keep(
        "typographic_space",
        r"(?<=\S)(?!(?<=[A-Za-z]{2}).[A-Za-z])[\xa0\u2009\u202f\u3000](?=\S)",
        "one no-break, thin or ideographic space, except between ordinary English words",
        spares="odd_space",
    ),
)


def _at_most(most: int, counted: str, stack: str) -> str:
    *kept, rest = unicode_pattern(f"({counted})").split(stack, most)
    return "".join(kept) + unicode_pattern(f"{counted}+").sub("", rest)


# The blocks of combining marks that belong to no one script.
ACCENT = r"[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f]"
_IN_STACK = rf"[\p{{M}}{_JOINERS}]"
# Khun writes mai sat twice in one syllable, and Chakma its vowel signs a, i and ai.
_SPELT_DOUBLE = "\u1a62\U00011127\U00011128\U0001112d"

MARKS = (
    Rewrite(
        "leading_mark",
        r"\A[\p{M}\s]*\p{M}",
        "a mark with no base lands on the text before the box",
        becomes=lambda _: "",
    ),
    Rewrite(
        "repeated_mark",
        r"([\p{Mn}\p{Me}])\1+",
        "a repeated mark is drawn on top of itself",
        becomes=lambda run: run[: 2 if run[0] in _SPELT_DOUBLE else 1],
    ),
    # Eight fit the deepest Tibetan stacks.
    Rewrite(
        "stacked_marks",
        rf"\p{{M}}{_IN_STACK}{{8,}}",
        "more than 8 marks on one base cover the lines around it",
        becomes=partial(_at_most, 8, r"\p{M}"),
    ),
    Rewrite(
        "stacked_accents",
        rf"{ACCENT}(?:[{_IN_STACK}--{ACCENT}]*+{ACCENT}){{3,}}",
        "more than 3 general accents on one base cannot be told apart",
        becomes=partial(_at_most, 3, ACCENT),
    ),
    # Last, because CPython's NFC is quadratic in a run of marks. NFKC would turn a power into
    # a digit. Only non-ASCII text can change, together with the ASCII letter just before it.
    Rewrite(
        "nfc",
        r"\p{ASCII}?\P{ASCII}+",
        "two spellings of the same letter can carry a bit",
        becomes=partial(unicodedata.normalize, "NFC"),
        unless=partial(unicodedata.is_normalized, "NFC"),
        routine=True,
    ),
)


# Shows hidden code points instead of removing them, for terminals and logs.

_HIDDEN = rf"[{''.join(row.pattern for row in CLASSES)}]+|\p{{M}}{{9,}}|{ACCENT}{{4,}}"
# A code point with no glyph still draws a box.
_DRAWN = rf"[^ {''.join(row.pattern for row in CLASSES if row.name != 'no_glyph')}]"


def is_blank(text: str) -> bool:
    """Whether `text` is nothing but white space and hidden code points."""
    if text.isascii() and text.isprintable():
        return not text.strip()
    return not unicode_pattern(_DRAWN).search(text)


def count_hidden(text: str) -> int:
    """How many code points are in a class, whether or not a context would spare them."""
    rest = "" if text.isascii() else unicode_pattern(_DRAWN + "++").sub("", text)
    return len(rest) - rest.count(" ")


def reveal(text: str) -> str:
    """`text` on one line, with hidden code points and piles of marks written as Python escapes.

    No context spares one, so a joiner inside an emoji shows too. Backslashes stay as they are:
    the result is for reading, not for decoding.
    """
    if text.isascii() and text.isprintable():
        return text
    return unicode_pattern(_HIDDEN).sub(
        lambda found: found[0].encode("unicode_escape").decode("ascii"), text
    )


# White space: enough of it pushes text out of view, and its pattern can carry bits.
#
# A one-line text keeps single spaces. A multiline text also keeps lines, indentation and columns.

WIDEST_GAP = 40

LINE_ENDS = (
    Rewrite(
        "line_end",
        r"\r\n?|[\x0b\x0c\x85\p{Zl}\p{Zp}]",
        "a carriage return overwrites its line; every line end becomes a line feed",
        becomes=lambda _: "\n",
        only="multiline",
        routine=True,
    ),
    Rewrite(
        "tab",
        r"\t",
        "a tab looks like spaces, and becomes four",
        becomes=lambda _: "    ",
        only="multiline",
        routine=True,
    ),
)

TRIMS = (
    Trim("space_run", "  +", "a run of spaces becomes one", becomes=" ", only="line", routine=True),
    Trim(
        "wide_gap",
        f" {{{WIDEST_GAP + 1},}}",
        f"a gap wider than {WIDEST_GAP} spaces pushes text out of view",
        becomes=" " * WIDEST_GAP,
        only="multiline",
        routine=True,
    ),
    # The look-behinds let a match start only at the first space of a run, which keeps this linear.
    Trim(
        "trailing_space",
        r" (?<!  ) *+(?=\n|\Z)|\n(?<!\n\n)\n*+\Z",
        "white space at the end of a line or of the text",
        routine=True,
    ),
    Trim("leading_space", r"\A[ \n]+", "white space at the start of the text", routine=True),
    Trim(
        "blank_lines",
        r"\n{4,}",
        "more than two blank lines push text out of view",
        becomes="\n\n\n",
        only="multiline",
        routine=True,
    ),
)
