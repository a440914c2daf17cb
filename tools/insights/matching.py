"""How well a market's text matches a query. Delphi's API has no text search."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from regex import Pattern

# Words that a question about markets brings along, that say nothing of its subject, as
# `words` spells them.
_FILLER = (
    " a about an and any are at be by chance do doe for in is market me odd of on or probability"
    " probabilitie show the to what which who will "
)
# Letters whose accent is no combining mark.
_PLAIN = str.maketrans("øłđðħıŧ", "olddhit")
_MIN_PREFIX = 3


class Score(NamedTuple):
    terms: int  # how many were found
    weight: int  # how well: whole words over prefixes, the question over the outcomes


@cache
def _patterns() -> "tuple[Pattern[str], Pattern[str], Pattern[str]]":
    import regex

    # Indic and Thai vowel signs are marks too, but they are spelling, not accents.
    accents = regex.compile(r"[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670\u0640\p{Cf}\p{VS}]")
    word = regex.compile(r"\p{N}+(?:[.,]\p{N}+)+|[\p{L}\p{M}\p{N}]+|\p{Extended_Pictographic}")
    unspaced = regex.compile(r"[\p{Han}\p{Hira}\p{Kana}\p{Hangul}\p{Line_Break=SA}]")
    return accents, word, unspaced


def words(text: str) -> list[str]:
    """In lower case, without accents, thousands separators or a plural's s."""
    accents, word, _ = _patterns()
    folded = accents.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_PLAIN)
    found = (match.replace(",", "") for match in word.findall(folded))
    return [w[:-1] if len(w) > 3 and w[-1] == "s" != w[-2] else w for w in found]


def terms(query: str) -> list[str]:
    found = list(dict.fromkeys(words(query)))
    return [word for word in found if f" {word} " not in _FILLER] or found


def _weight(term: str, text: str) -> int:
    """`text` is words with a space before and after each."""
    if f" {term} " in text:
        return 2
    if _patterns()[2].search(term):
        return int(term in text)
    return int(len(term) >= _MIN_PREFIX and not term[0].isdigit() and f" {term}" in text)


def score(wanted: Sequence[str], question: str, outcomes: Sequence[str]) -> Score | None:
    """None unless more than half of the terms are there."""
    title, labels = (f" {' '.join(words(text))} " for text in (question, " ".join(outcomes)))
    weights = [max(2 * _weight(term, title), _weight(term, labels)) for term in wanted]
    found = sum(map(bool, weights))
    return Score(found, sum(weights)) if 2 * found > len(wanted) else None
