"""What a query finds. The queries and their answers are model-labelled."""

import json

import pytest
from cache_rig import SEARCH, ids
from hermes_gensyn_delphi.delphi.cache.word_index import Index, spelled
from hermes_gensyn_delphi.delphi.search.matching import rank
from required_parts import vectors, with_outside_vectors

TITLES = [
    "Will Ethereum close above $5,000 in 2027?",
    "Will Ethiopia hold an election in 2027?",
    "Will Dogecoin rally in 2027?",
    "Will the Bank of England lower its rate in March?",
    "Will the Bank of England increase its rate in March?",
    "Will the UK leave the customs union?",
    "Will a wildfire reach Lisbon?",
    "Will Coca-Cola be acquired?",
    "Will Max Verstappen win the 2027 title?",
    "Will Norway win the 2027 final?",
    "Will Kenya win the 2027 marathon?",
    "Will Civilization 8 be announced?",
    "Will the chairman resign?",
    "Will Chainlink list on the NYSE?",
    "Will a rail link open?",
    "Will the International Monetary Fund lend to Peru?",
    "Will the WTO admit Serbia?",
    "Will Denmark ban Swedish lorries?",
    "明天上海会下雨吗",
]


@pytest.fixture(scope="module")
def index():
    made = Index()
    for title in TITLES:
        made.add(title, spelled(title, ["Yes", "No"]))
    return made


def ranked(index, query):
    scores = rank(index, query, lambda _: True)
    return [sorted(each, key=each.get, reverse=True) for each in scores]


@pytest.mark.parametrize(
    ("query", "word"),
    [
        ("eth", "Ethereum"),
        ("$DOGE", "Dogecoin"),
        ("rallied", "Dogecoin"),
        ("resignation", "chairman"),
        ("united kingdom", "UK"),
        ("boe rate hike", "increase"),
        ("boe rate cut", "lower"),
        ("wild fire", "wildfire"),
        ("cocacola", "Coca-Cola"),
        ("do you think norway would win", "Norway"),
    ],
)
def test_stems_other_names_and_joined_or_split_words_match(index, query, word):
    assert word in ranked(index, query)[0][0]


@pytest.mark.parametrize(
    ("query", "word"),
    [
        ("etherium", "Ethereum"),
        ("verstapen", "Verstappen"),
        ("lsibon", "Lisbon"),
        ("kenyan", "Kenya"),
        ("civilization viii", "Civilization"),
        ("wildfire portugal summer", "wildfire"),
        ("上海天气", "上海"),
        ("imf", "Monetary"),
        ("world trade organization", "WTO"),
        ("sweden", "Swedish"),
    ],
)
def test_a_near_spelling_or_a_minority_of_the_words_is_near_and_no_match(index, query, word):
    matched, near = ranked(index, query)
    assert (matched, word in near[0]) == ([], True)


def test_two_common_words_do_not_outrank_a_rare_one(index):
    matched, near = ranked(index, "verstapen win 2027")
    assert "Verstappen" in [*matched, *near][0]
    for number in range(30):
        index.add(f"team {number}", spelled(f"Will team {number} win in 2027?", []))
    matched, near = ranked(index, "lisbon win 2027")
    for number in range(30):
        index.remove(f"team {number}")
    assert (matched, "Lisbon" in near[0]) == ([], True)
    assert "team" not in index.vocabulary


def test_a_ticker_that_is_also_a_word_leads_one_way(index):
    assert len(ranked(index, "link")[0]) == 2
    assert ranked(index, "chainlink")[0] == ["Will Chainlink list on the NYSE?"]


@pytest.mark.parametrize("query", ["zeppelin", "5001", "zeppelin price today", "pill"])
def test_what_no_market_resembles_has_nothing_near(index, query):
    assert ranked(index, query) == [[], []]


def test_a_category_named_in_the_query_brings_its_markets_near(rig):
    final = rig.world.add_market("Will Norway win the final?", category="sports")
    result = rig.ok(SEARCH, query="sports odds")
    assert (ids(result), ids(result, "near")) == ([], [final.id])


@with_outside_vectors
def test_real_questions_are_found_in_the_first_five_rows(rig):
    recorded = json.loads(vectors("search-cases.json").read_text())
    markets = [rig.world.add_market(title).id for title in recorded["titles"]]
    missed = []
    for case in recorded["cases"]:
        result = rig.ok(SEARCH, query=case["query"])
        rows = [*ids(result), *ids(result, "near")][:5]
        if not any(markets[number] in rows for number in case["titles"]):
            missed.append(case["query"])
    assert len(missed) <= len(recorded["cases"]) // 20, missed
