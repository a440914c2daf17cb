"""Text as the words that a search compares, and which markets hold each word."""

import re
import sys
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ..values import to_decimal, to_raw

if TYPE_CHECKING:
    from regex import Pattern


# Text as the words that a search compares.

# Words that a question about markets brings along, that say nothing of its subject, as
# `words` spells them.
_FILLER = (
    " a about an and any are at be by can chance delphi do doe find for give going how i in is it"
    " likelihood likely market me odd of on or please prediction probability show tell that the"
    " there thi to what when which who will you "
)
# Words that raise a market's rank if it has them, and that it need not have.
_OPTIONAL = (
    " anything bet could current from get gonna happen has have latest now price right should"
    " think today was we with would "
)
# Letters whose accent is no combining mark.
_PLAIN = str.maketrans("øłđðħıŧ", "olddhit") | {ord("æ"): "ae", ord("œ"): "oe"}
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}
_UNSPACED = r"[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Hangul}\p{Line_Break=SA}]"


class _Patterns(NamedTuple):
    accent: "Pattern[str]"
    punctuation: "Pattern[str]"
    word: "Pattern[str]"
    amount: "Pattern[str]"
    unspaced: "Pattern[str]"


@cache
def _patterns() -> _Patterns:
    import regex

    letter = rf"[[\p{{L}}\p{{M}}]--{_UNSPACED}]"
    sources = (
        # Indic and Thai vowel signs are marks too, but they are spelling, not accents.
        r"[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670\u0640\p{Cf}\p{VS}]+",
        # The ending of "what's" or "Fed's", the dot in "U.S", and a thousands separator.
        r"(?<=[\w.])['\u2019](?:s|re|ll|ve|d|m|t)\b|(?<=\b[a-z])\.(?=[a-z]\b)|(?<=\d),(?=\d)",
        # Numbers stand apart from words, as in "25bps" and "GPT5", but "Q4" and "100k" are whole.
        rf"[a-z]?\p{{N}}+(?:\.\p{{N}}+)*(?:(?:k|m|bn?)(?!{letter}))?|{letter}+"
        rf"|(?:(?={_UNSPACED})[\p{{L}}\p{{M}}])+|\p{{Extended_Pictographic}}",
        r"([0-9]{1,30}(?:\.[0-9]{1,18})?)(k|m|bn?|)",
        _UNSPACED,
    )
    return _Patterns(*(regex.compile(source, regex.V1) for source in sources))


def _plain(word: str) -> str:
    if word.isdigit() and word[0] != "0":
        return word
    if word[0] <= "9" and (amount := _patterns().amount.fullmatch(word)):
        if "." not in word:
            return str(int(amount[1]) * _MULTIPLES[amount[2]])
        return to_decimal(to_raw(amount[1]) * _MULTIPLES[amount[2]])
    if len(word) > 3 and word[-1] == "s" != word[-2]:
        word = word[:-1]
    if len(word) > 3 and word.endswith(("che", "she", "sse", "xe")):
        return word[:-1]
    return f"{word[:-2]}y" if len(word) > 4 and word.endswith("ie") else word


def words(text: str) -> list[str]:
    """In lower case, without accents or a plural's ending, and with amounts in one spelling."""
    patterns = _patterns()
    # NFKD can spell one symbol as 18 letters. Honest text has few such, so the growth is capped.
    most = len(unicodedata.normalize("NFD", text)) + len(text) // 4 + 60
    plain = patterns.accent.sub("", unicodedata.normalize("NFKD", text)[:most].casefold())
    plain = patterns.punctuation.sub("", plain.translate(_PLAIN))
    return [_plain(word) for word in patterns.word.findall(plain)]


def terms(query: str) -> list[str]:
    found = list(dict.fromkeys(words(query)))
    return [word for word in found if f" {word} " not in _FILLER] or found


def needed(wanted: list[str]) -> list[str]:
    return [term for term in wanted if f" {term} " not in _OPTIONAL] or wanted


def is_filler(word: str) -> bool:
    return f" {word} " in _FILLER


def is_unspaced(word: str) -> bool:
    """Whether it is a run of a script that puts no spaces between its words."""
    return not word.isascii() and bool(_patterns().unspaced.search(word))


@lru_cache(maxsize=4096)
def stem(word: str) -> str:
    import snowballstemmer

    # A stemmer keeps the word in itself, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))


# Which markets hold a word. Not thread-safe.

Hits = dict[str, float]  # by market: how well it holds a word, up to 1

_IN_QUESTION, _IN_LABEL = 1.0, 0.5
_WORD_BYTES = 300
# Put before a word that a market has only by implication. No query can hold either sign.
INITIALS, CATEGORY = "^", "#"
_ACRONYM = re.compile(r"\b[A-Z]{3,5}\b")
_NAME = re.compile(r"\b[A-Z][a-z]+(?: (?:of |and )?[A-Z][a-z]+){2,}")


def _initials(question: str) -> list[str]:
    """A question with ICC in it gives "icc", and so does International Criminal Court."""
    found = [acronym.lower() for acronym in _ACRONYM.findall(question)]
    for name in _NAME.findall(question):
        letters = "".join(word[0] for word in name.lower().split() if not is_filler(word))
        found += [each for each in (letters, letters[-3:]) if 3 <= len(each) <= 5]
    return list(dict.fromkeys(found))


def spelled(question: str, labels: Sequence[str], category: str | None = None) -> str:
    """A market's words, with a space around each and a bar after the question and each label."""
    implied = [INITIALS + each for each in _initials(question)]
    implied += [CATEGORY + each for each in words(category or "")]
    return "|".join(f" {' '.join(each)} " for each in (*map(words, (question, *labels)), implied))


class Index:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._holders: dict[str, Hits] = {}
        self._sorted: list[str] | None = None
        self.unspaced: set[str] = set()

    def __len__(self) -> int:
        return len(self._texts)

    @property
    def weight(self) -> int:
        """Roughly the memory that the distinct words take, whichever markets hold them."""
        return _WORD_BYTES * len(self._holders)

    def add(self, market: str, text: str) -> None:
        """Indexes a market under its words, which `spelled` has put in `text`."""
        if self._texts.get(market) == text:
            return
        self.remove(market)
        self._texts[market] = text
        question, *labels = text.split("|")
        for part, weight in ((" ".join(labels), _IN_LABEL), (question, _IN_QUESTION)):
            for word in part.split():
                if word not in self._holders:
                    self._holders[sys.intern(word)], self._sorted = {}, None
                    if is_unspaced(word):
                        self.unspaced.add(word)
                self._holders[word][market] = weight

    def remove(self, market: str) -> None:
        for word in set(self._texts.pop(market, "").replace("|", "").split()):
            del self._holders[word][market]
            if not self._holders[word]:
                del self._holders[word]
                self.unspaced.discard(word)
                self._sorted = None

    @property
    def vocabulary(self) -> list[str]:
        if self._sorted is None:
            self._sorted = sorted(self._holders)
        return self._sorted

    def starting(self, prefix: str) -> list[str]:
        every = self.vocabulary
        return every[bisect_left(every, prefix) : bisect_left(every, prefix + "\U0010ffff")]

    def holding(self, *phrase: str) -> Hits:
        """The markets that have these words in a row. The result must not be changed."""
        rarest = min((self._holders.get(word, {}) for word in phrase), key=len)
        if len(phrase) == 1:
            return rarest
        run = f" {' '.join(phrase)} "
        return {market: weight for market, weight in rarest.items() if run in self._texts[market]}
