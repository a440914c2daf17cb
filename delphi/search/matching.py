"""Ranks markets against a query. Delphi's API has no text search.

A term is *found* in a market that has the word itself, its stem, a word that it begins, another
name for it, or the same letters with a space more or less. A market *matches* if more than half of
the needed terms are found, and no market has more. A near spelling, a kindred word, initials or
the market's category find nothing, but add to the score, in which rare terms weigh most. The best
of the rest are *near*.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from ..cache.word_index import (
    CATEGORY,
    INITIALS,
    Hits,
    Index,
    is_filler,
    is_unspaced,
    needed,
    stem,
    terms,
    words,
)

# Other names for what people search for: those that any reader of crypto or the news knows.

Phrase = tuple[str, ...]
Table = Mapping[Phrase, list[Phrase]]

# Each name in a group matches the others. A name before ">" is also an ordinary word, so it
# leads to the rest, and they do not lead to it.
_SAME = """
    btc = xbt = bitcoin; eth = ether = ethereum; sol = solana; xrp = ripple; doge = dogecoin;
    ada = cardano; bnb = binance coin; ltc = litecoin; avax = avalanche; trx = tron;
    zec = zcash; shib = shiba inu; usdt = tether; matic = polygon; link > chainlink;
    dot > polkadot; hype > hyperliquid; uni > uniswap; crypto = cryptocurrency;
    aapl = apple; amzn = amazon; goog = googl = google = alphabet; msft = microsoft; nvda = nvidia;
    tsla = tesla; nflx = netflix; pypl = paypal; intc = intel; pltr = palantir;
    gme = gamestop; hood > robinhood; mstr = microstrategy; coin > coinbase; spx = s&p; spy > s&p;
    ndx = nasdaq; djia = dow jones; xau = gold; xag = silver; wti > crude oil;
    ath = all time high = record high; mcap = market cap = market capitalization;
    fdv = fully diluted valuation; tvl = total value locked; etf = exchange traded fund;
    ipo = initial public offering = go public; gdp = gross domestic product;
    cpi = consumer price index; bps = basis points; fed = federal reserve = fomc;
    ecb = european central bank; boe = bank of england; boj = bank of japan;
    us = usa = united states; uk = united kingdom = britain; eu = european union;
    un = united nations; uae = united arab emirates; dprk = north korea; nyc = new york city;
    ny = new york; sf = san francisco; la > los angeles; scotus = supreme court;
    potus = us president; vp = vice president; pm > prime minister; gop = republican;
    dem = democrat; doj = department of justice = justice department; ww3 = wwiii = world war 3;
    ai = artificial intelligence; agi = artificial general intelligence;
    llm = large language model; ev = electric vehicle; epl = premier league;
    ucl = champions league; f1 = formula 1 = formula one; utd = united; man > manchester;
    psg = paris saint germain; mvp = most valuable player; oscars = academy awards;
    gta = grand theft auto; cannabis = marijuana;
    vs = versus; jan = january; feb = february; mar = march; apr = april;
    jun = june; jul = july; aug = august; sep = sept = september; oct = october; nov = november;
    dec = december
"""
# These only bring a market near: they often mean the same, and sometimes do not.
_RELATED = """
    rise = raise = hike = increase; fall = cut = drop = dip = decrease = lower = decline;
    above = over = exceed; below = under; win = won = winner = champion = victory;
    election = elected = reelected = race = vote; resign = quit = step down = retire;
    launch = release; ceasefire = truce = peace; invade = invasion; die = death = dead;
    buy = acquire = acquisition; cpi = inflation; soccer = football; film = movie;
    sue = lawsuit = litigation; nuke = nuclear; ufo = alien; tariff = customs duty; gas = gasoline;
    meta = facebook; weed > marijuana; covid = coronavirus = pandemic;
    china = chinese; france = french; germany = german; spain = spanish; britain = british = uk;
    netherlands = dutch; poland = polish; turkey = turkish; us = america = american;
    2 = ii = two; 3 = iii = three; 4 = iv = four; 5 = v = five; 6 = vi = six; 7 = vii = seven;
    8 = viii = eight; 9 = ix = nine; 10 = ten; 1 = one
"""
LONGEST = 3  # words in a name


def _table(groups: str) -> Table:
    table: defaultdict[Phrase, list[Phrase]] = defaultdict(list)
    for group in groups.split(";"):
        leading, _, rest = group.rpartition(">")
        names = [tuple(words(name)) for name in rest.split("=")]
        for name in [tuple(words(leading))] if leading else names:
            table[name] += [other for other in names if other != name]
    return dict(table)


@cache
def same() -> Table:
    return _table(_SAME)


@cache
def akin() -> Table:
    return _table(_RELATED)


# What each way of holding a term is worth, where the word itself is 1.
_VARIANT, _MISSPELT, _AKIN, _PREFIX, _BEGINS_ALIKE = 0.9, 0.7, 0.6, 0.5, 0.4
_MIN_PREFIX = 3
_NEAR_ENOUGH = 1 / 3  # of the best score
# Bounds on what one query costs, whatever words the creators have chosen.
_MOST_STEMMED = 40
_MOST_GUESSED = 8
_LONGEST_WORD = 30

Ways = Iterator[tuple[Hits, float]]


class Ranking(NamedTuple):
    """Scores by market."""

    matched: dict[str, float]
    near: dict[str, float]


def _forms(index: Index, word: str) -> Ways:
    """The word, and its other endings."""
    yield index.holding(word), 1
    if _is_english(word) and len(word) >= _MIN_PREFIX:
        root = stem(word)
        # A stem's last letter may not be the word's: "rally" and "rallied" give "ralli".
        kin = index.starting(root[:-1] if len(root) > _MIN_PREFIX else root)
        for other in sorted(kin, key=len)[:_MOST_STEMMED]:
            if other != word and _is_english(other) and stem(other) == root:
                yield index.holding(other), _VARIANT


def _is_english(word: str) -> bool:
    return word.isascii() and word.isalpha() and len(word) <= _LONGEST_WORD


def _found(index: Index, term: str) -> Ways:
    yield from _forms(index, term)
    if is_unspaced(term):
        yield from ((index.holding(run), _PREFIX) for run in index.unspaced if term in run)
    elif not term[0].isdigit():
        if len(term) >= _MIN_PREFIX:
            yield from ((index.holding(word), _PREFIX) for word in index.starting(term))
        for cut in range(1, len(term) if len(term) <= _LONGEST_WORD else 0):
            if not is_filler(term[:cut]) and not is_filler(term[cut:]):
                # The first part may have lost a final s in the index, as a plural does.
                for first in {term[:cut], term[:cut].removesuffix("s")}:
                    yield index.holding(first, term[cut:]), _VARIANT


def _guessed(index: Index, term: str) -> Ways:
    """The markets with a word like this term, for a term that no market has."""
    from rapidfuzz import process
    from rapidfuzz.distance import OSA

    if is_unspaced(term):
        pairs = ["".join(pair) for pair in pairwise(term)][:_MOST_GUESSED]
        for run in index.unspaced:
            if shared := sum(pair in run for pair in pairs):
                yield index.holding(run), _MISSPELT * shared / len(pairs)
    elif term.isalpha() and 4 <= len(term) <= _LONGEST_WORD:
        slips = 1 if len(term) < 7 else 2
        close = process.extract(
            term, index.vocabulary, scorer=OSA.distance, score_cutoff=slips, limit=_MOST_GUESSED
        )
        for word, away, _ in close:
            if word.isalpha() and not is_filler(word):  # "pill" is no slip for "will"
                yield index.holding(word), _MISSPELT / away
        # "Brazilian" for "Brazil"
        yield from ((index.holding(term[:cut]), _PREFIX) for cut in range(4, len(term)))


def _implied(index: Index, term: str) -> Ways:
    yield index.holding(CATEGORY + term), 1
    yield index.holding(INITIALS + term), 1
    if _is_english(term) and len(term) >= 5:
        # "Sweden" for "Swedish", and "Italian" for "Italy"
        start = term[: max(4, len(term) - 3)]
        for other in index.starting(start)[:_MOST_STEMMED]:
            if len(start) < len(other) <= len(start) + 3 and other != term:
                yield index.holding(other), _BEGINS_ALIKE


def _spans(sequence: Sequence[str]) -> Iterator[Phrase]:
    for length in range(1, LONGEST + 1):
        yield from zip(*(sequence[start:] for start in range(length)), strict=False)


def _merge(into: Hits, hits: Hits, worth: float) -> None:
    for market, weight in hits.items():
        if weight * worth > into.get(market, 0):
            into[market] = weight * worth


def _hits(index: Index, query: str) -> tuple[dict[str, Hits], dict[str, Hits]]:
    """For each term: where it is found, and where only something like it is."""
    found: dict[str, Hits] = {term: {} for term in terms(query)}
    like: dict[str, Hits] = {term: {} for term in found}
    for term, hits in found.items():
        for way in _found(index, term):
            _merge(hits, *way)
    for span in dict.fromkeys(_spans(words(query))):
        names = list(same().get(span, ()))
        if len(span) > 1 and all(word in found and word.isalpha() for word in span):
            names.append(("".join(span),))
        for term in found.keys() & span:
            for name in names:
                _merge(found[term], index.holding(*name), _VARIANT)
            for name in akin().get(span, ()):
                ways = _forms(index, name[0]) if len(name) == 1 else [(index.holding(*name), 1)]
                for hits, worth in ways:
                    _merge(like[term], hits, _AKIN * worth)
    for term, way in _hints(index, found):
        _merge(like[term], *way)
    return found, like


def _hints(index: Index, found: dict[str, Hits]) -> Iterator[tuple[str, tuple[Hits, float]]]:
    every = list(found)
    for start, term in enumerate(every):
        yield from ((term, way) for way in _implied(index, term))
        for name in {tuple(every[start : start + length]) for length in (3, 4)}:
            hits = index.holding(INITIALS + "".join(word[0] for word in name))
            yield from ((word, (hits, _AKIN)) for word in name)
    for term in [term for term in every if not found[term]][:_MOST_GUESSED]:
        yield from ((term, way) for way in _guessed(index, term))


def rank(index: Index, query: str, admits: Callable[[str], bool]) -> Ranking:
    found, like = _hits(index, query)
    wanted = needed(list(found))
    counts: Counter[str] = Counter()
    scores: defaultdict[str, float] = defaultdict(float)
    # The needed terms come first, so an optional one can lift a market but never bring one in.
    for term in sorted(found, key=lambda term: term not in wanted):
        hits = like[term] | found[term]
        rarity = math.log(1 + len(index) / max(len(found[term]) or len(hits), 1))
        if term in wanted:
            counts.update(found[term].keys())
        else:
            hits, rarity = {m: w for m, w in hits.items() if m in scores}, rarity / 2
        for market, weight in hits.items():
            scores[market] += rarity * weight

    rest = {market: score for market, score in scores.items() if admits(market)}
    floor = _NEAR_ENOUGH * max(rest.values(), default=0)
    most = max((counts[market] for market in rest), default=0)
    matched = {m: s for m, s in rest.items() if counts[m] == most} if 2 * most > len(wanted) else {}
    if most < len(wanted):
        # Two common words are no match while another market has the rare one.
        rival = max((score for m, score in rest.items() if m not in matched), default=0)
        matched = {market: score for market, score in matched.items() if score >= rival}
    return Ranking(matched, {m: s for m, s in rest.items() if s >= floor and m not in matched})
