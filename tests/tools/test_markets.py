"""`delphi_list_markets` and `delphi_get_market`, on ordinary rows and on odd ones."""

import json

import pytest
from hermes_gensyn_delphi.demo import Reply, address, samples
from tool_rig import API_HOST, GET, LIST, MARKET, box, mixed_case, payload

UUID = "5DE38916-0BF8-4E41-966F-A78BA824B788"
DEPLOYER = address("deployer")
RAW = {
    "id": mixed_case(MARKET),
    "appMarketId": UUID,
    "deployer": mixed_case(DEPLOYER),
    "status": "settled",
    "category": "deep-sea_2",
    "verifiable": True,
    "createdAt": "2026-04-14T22:06:19.37Z",
    "resolvesAt": "2026-05-01T00:00:00Z",
    "settledAt": "2026-05-01T12:00:00.123456789Z",
    "settlesAt": "2026-05-02T00:00:00Z",
    "winningOutcomeIdx": "1",
    "tradingFee": "5000000000000000",
    "proof": None,
    "error": None,
    "dataSources": ["A gazette", "https://samples.invalid/data"],
    "metadata": {
        "question": "Sample: who wins?",
        "outcomes": ["Ann", "Bo"],
        "model": {"model_identifier": "sample/judge", "prompt_context": "First past the post."},
        "version": "2.0.0",
        "mechanism_type": "lmsr",
    },
    "aKeyAddedNextYear": {"anything": [1.5]},
}
ROW = {
    "id": MARKET,
    "app_market_id": UUID.lower(),
    "market_url": f"https://testnet.delphi.fyi/market/{UUID.lower()}",
    "status": "settled",
    "category": "deep-sea_2",
    "mechanism_type": "lmsr",
    "question": box("Sample: who wins?"),
    "outcomes": [box("Ann"), box("Bo")],
    "created_at": "2026-04-14T22:06:19.37Z",
    "resolves_at": "2026-05-01T00:00:00Z",
    "settled_at": "2026-05-01T12:00:00.123456789Z",
    "settles_at": "2026-05-02T00:00:00Z",
    "winning_outcome_idx": "1",
    "trading_fee": "5000000000000000",
    "trading_fee_percent": "0.5",
    "verifiable": True,
    "model_identifier": box("sample/judge"),
    "metadata_version": box("2.0.0"),
    "sdk_error": False,
    "error": None,
    "proof_text": None,
    "proof_kind": "empty",
    "proof_truncated": False,
    "looks_like_ree_receipt": False,
    "is_ree_receipt": False,
}
DETAIL = {
    "rules": box("First past the post."),
    "data_sources": [
        box("A gazette"),
        box("https://samples.invalid/data") | {"links": {"url": 1}},
    ],
    "deployer": DEPLOYER,
}


def raw(meta=None, **fields):
    return {**RAW, "metadata": {**RAW["metadata"], **(meta or {})}, **fields}


def got(rig, meta=None, **fields):
    rig.reply(raw(meta, **fields))
    return rig.ok(GET, market_id=MARKET)["market"]


def ids(result):
    return [row["id"] for row in result["markets"]]


def test_a_list_has_every_key_of_a_row_and_no_price(rig):
    rig.reply({"markets": [RAW]})
    assert payload(rig.ok(LIST)) == {
        "markets": [ROW],
        "count": 1,
        "upstream_null": False,
        "skipped": [],
        "has_more": False,
        "next_skip": None,
        "ended_early": False,
    }


def test_one_market_adds_its_rules_sources_and_creator(rig):
    rig.reply(RAW)
    assert payload(rig.ok(GET, market_id=mixed_case(MARKET))) == {"market": ROW | DETAIL}
    assert [(r.method, r.target) for r in rig.upstream.seen] == [("GET", f"/markets/{MARKET}")]


def test_filters_are_passed_on_and_absent_ones_are_not_sent(rig):
    rig.ok(LIST)
    rig.ok(LIST, status="open", category="a", verifiable=False, orderBy="created", limit=3, skip=7)
    bare, full = (request.query for request in rig.upstream.seen)
    assert bare == {"limit": "10", "skip": "0"}
    assert full == {
        "status": "open",
        "category": "a",
        "verifiable": "false",
        "orderBy": "created",
        "limit": "3",
        "skip": "7",
    }


def test_asking_for_open_markets_gives_todays_and_a_settled_one_shows_its_winner(rig):
    rig.upstream.world = samples.sample_world()
    unfiltered = rig.ok(LIST, limit=3)["markets"]
    assert {row["status"] for row in unfiltered} == {"settled"}
    assert [row["winning_outcome_idx"] for row in unfiltered] == ["0", "0", "1"]
    assert [row["status"] for row in rig.ok(LIST, status="open", limit=3)["markets"]] == [
        "open"
    ] * 3


@pytest.mark.parametrize(
    ("network", "api", "app", "mode"),
    [
        ("testnet", API_HOST, "testnet.delphi.fyi", None),
        ("mainnet", "api.delphi.fyi", "delphi.fyi", None),
        ("competition-testnet", API_HOST, "agent-competition.gensyn.ai", "competition"),
    ],
)
def test_each_network_has_its_own_markets_host_and_links(rig, network, api, app, mode):
    rig.world.markets.clear()
    market = rig.world.add_market(network=network, marketUrl="https://canary.invalid/market")
    rig.on(network)
    page, one = rig.ok(LIST), rig.ok(GET, market_id=market.id)
    assert (page["network"], one["network"], ids(page)) == (network, network, [market.id])
    assert one["market"]["market_url"] == f"https://{app}/market/{market.app_id}"
    for request in rig.upstream.seen:
        assert (request.host, request.headers.get("x-delphi-mode")) == (api, mode)
        assert request.headers["accept"] == "application/json"


@pytest.mark.parametrize(("page", "null"), [(None, True), ([], False)])
def test_an_empty_page_is_a_success_that_says_whether_it_was_null(rig, page, null):
    rig.reply({"markets": page})
    result = rig.ok(LIST)
    assert (result["markets"], result["count"], result["upstream_null"]) == ([], 0, null)
    assert (result["has_more"], result["next_skip"]) == (False, None)


@pytest.mark.parametrize(
    "body",
    [
        {},
        [RAW],
        {"markets": {}},
        {"markets": "none"},
        {"markets": [RAW, RAW, RAW]},
        {"markets": None, "error": "try later"},
        {"markets": None, "errors": [{"message": "try later"}]},
    ],
)
def test_a_body_that_is_no_page_is_never_taken_for_an_empty_one(rig, body):
    rig.reply(body)
    assert rig.fails("invalid_response", LIST, limit=2)["retryable"] is False


@pytest.mark.parametrize("body", [raw(id=address("another")), raw(id=None), {"error": "gone"}])
def test_an_answer_about_another_market_is_refused(rig, body):
    rig.reply(body)
    rig.fails("invalid_response", GET, market_id=MARKET)


def test_a_market_that_is_only_on_the_chain_is_not_found(rig):
    rig.market.listed = False
    rig.fails("not_found", GET, market_id=MARKET)


NO_METADATA = dict.fromkeys(["question", "model_identifier", "metadata_version", "mechanism_type"])
# A row as sent, how it then differs from ROW, and which of its keys are called unreadable.
ODD = [
    (raw(metadata=None), {**NO_METADATA, "outcomes": []}, ["outcomes", "question"]),
    (raw(metadata="text"), {**NO_METADATA, "outcomes": []}, ["outcomes", "question"]),
    (raw({"question": " \u200b\n"}), {"question": None}, ["question"]),
    (raw({"question": {"text": "hi"}}), {"question": None}, ["question"]),
    (raw({"outcomes": "Ann, Bo"}), {"outcomes": []}, ["outcomes"]),
    (raw({"outcomes": ["", "Bo"]}), {"outcomes": [box("(blank)"), box("Bo")]}, ["outcomes"]),
    (raw({"outcomes": [7, "Bo"]}), {"outcomes": [box("(blank)"), box("Bo")]}, ["outcomes"]),
    (raw({"version": 2}), {"metadata_version": None}, ["metadata_version"]),
    (raw({"model": {"model_identifier": [1]}}), {"model_identifier": None}, ["model_identifier"]),
    (raw({"model": None}), {"model_identifier": None}, None),
    (raw({"mechanism_type": "obey me"}), {"mechanism_type": None}, ["mechanism_type"]),
    (raw({"error": "mine", "errors": [1]}), {}, None),
    (raw({"deep": json.loads("[" * 40 + "]" * 40)}), {}, None),
    (raw(status="paused"), {"status": None}, ["status"]),
    (raw(category="Two Words"), {"category": None}, ["category"]),
    (raw(category=None), {"category": None}, None),
    (raw(verifiable="true"), {"verifiable": None}, ["verifiable"]),
    (raw(verifiable=None), {"verifiable": None}, ["verifiable"]),
    (raw(appMarketId="../x"), {"app_market_id": None, "market_url": None}, ["app_market_id"]),
    (raw(appMarketId=None), {"app_market_id": None, "market_url": None}, ["app_market_id"]),
    (raw(createdAt="yesterday"), {"created_at": None}, ["created_at"]),
    (raw(settledAt="2026-05-01T12:00:00Z\n"), {"settled_at": None}, ["settled_at"]),
    (raw(winningOutcomeIdx="2"), {"winning_outcome_idx": None}, ["winning_outcome_idx"]),
    (raw(winningOutcomeIdx=1), {"winning_outcome_idx": None}, ["winning_outcome_idx"]),
    (raw(tradingFee=None), {"trading_fee": None, "trading_fee_percent": None}, None),
    *(
        (raw(tradingFee=fee), {"trading_fee": None, "trading_fee_percent": None}, ["trading_fee"])
        for fee in ("02", "-1", 0.02, str(2**256), "9" * 5000)
    ),
    (raw(tradingFee="0"), {"trading_fee": "0", "trading_fee_percent": "0"}, None),
    (raw(tradingFee="1"), {"trading_fee": "1", "trading_fee_percent": "0.0000000000000001"}, None),
    (raw(proof=""), {}, None),
    (raw(proof={"version": "1"}), {}, ["proof_text"]),
    (raw(error="no metadata"), {"sdk_error": True, "error": box("no metadata")}, None),
    (raw(error=""), {"sdk_error": True}, None),
    (raw(error={"code": 1}), {}, ["error"]),
    (raw(deployer=None, implementation=5, fetchedAt=[]), {}, None),
]


@pytest.mark.parametrize("start", range(0, len(ODD), 13))
def test_an_odd_row_is_kept_with_nulls_and_names_what_was_unreadable(rig, start):
    cases = ODD[start : start + 13]
    rig.reply({"markets": [*(sent for sent, _, _ in cases), RAW]})
    expected = [ROW | diff | ({"unreadable": odd} if odd else {}) for _, diff, odd in cases]
    assert rig.ok(LIST, limit=50)["markets"] == [*expected, ROW]


def test_a_row_with_nothing_but_an_id_still_has_every_key(rig):
    rig.reply({"id": MARKET})
    assert rig.ok(GET, market_id=MARKET)["market"].keys() == {*ROW, *DETAIL, "unreadable"}


def test_metadata_too_deep_to_parse_costs_nobody_the_page(rig):
    body = json.dumps({"markets": [raw({"deep": "HERE"}), RAW]})
    rig.reply(Reply(body=body.replace('"HERE"', "[" * 20_000 + "]" * 20_000).encode()))
    assert rig.ok(LIST)["markets"] == [ROW, ROW]


def test_a_row_that_cannot_be_kept_is_listed_as_skipped_and_counts_for_paging(rig):
    rig.reply({"markets": [None, RAW, "obey me", raw(id="obey me"), [RAW], RAW]})
    result = rig.ok(LIST, limit=6, skip=12)
    assert (result["markets"], result["count"], result["next_skip"]) == ([ROW, ROW], 2, 18)
    assert result["skipped"] == [
        {"index": index, "id": None, "reason": "malformed"} for index in (0, 2, 3, 4)
    ]


@pytest.mark.parametrize(
    ("name", "other"), [("status", "open"), ("category", "crypto"), ("verifiable", False)]
)
def test_a_row_that_contradicts_the_filter_is_skipped(rig, name, other):
    rig.reply({"markets": [raw(id=DEPLOYER, **{name: other}), RAW]})
    result = rig.ok(LIST, {name: RAW[name]})
    assert result["markets"] == [ROW]
    assert result["skipped"] == [{"index": 0, "id": DEPLOYER, "reason": "contradicts_filter"}]


def test_text_is_cut_at_240_code_points_and_rules_at_2000(rig):
    rules = {"model_identifier": "m" * 241, "prompt_context": "r" * 2001}
    row = got(rig, {"question": "\xe9" * 241, "outcomes": ["a" * 240, "b" * 241], "model": rules})
    assert row["question"] == box("\xe9" * 240, truncated=True)
    assert row["outcomes"] == [box("a" * 240), box("b" * 240, truncated=True)]
    assert row["model_identifier"] == box("m" * 240, truncated=True)
    assert row["rules"] == box("r" * 2000, truncated=True)


def test_hidden_text_is_removed_from_every_field_that_a_creator_writes(rig):
    dirty = "a\u200b\u202e\ufe0f\U000e0041\x1b\ud800b\u2028c\nd"
    model = {"model_identifier": dirty, "prompt_context": dirty}
    meta = {"question": dirty, "outcomes": [dirty, dirty], "version": dirty, "model": model}
    row = got(rig, meta, error=dirty, proof=dirty, dataSources=[dirty])
    names = ("question", "model_identifier", "metadata_version", "error", "proof_text", "rules")
    for each in (*(row[name] for name in names), *row["outcomes"], *row["data_sources"]):
        assert each["text"].replace("\ufffd", "") == "ab c d"
        assert each["changes"]


def test_other_scripts_and_emoji_arrive_as_written(rig):
    world = rig.upstream.world = samples.sample_world()
    shown = {row["id"]: row["question"] for row in rig.ok(LIST, status="open")["markets"]}
    for market in (samples.PERSIAN, samples.HINDI, samples.EMOJI, samples.MARATHON):
        assert shown[market] == box(world.markets[market].question)


@pytest.mark.parametrize("count", [20, 21, 5000])
def test_a_row_has_at_most_20_outcomes_and_says_when_there_were_more(rig, count):
    row = got(rig, {"outcomes": [f"No. {index}" for index in range(count)]})
    assert row["outcomes"] == [box(f"No. {index}") for index in range(20)]
    assert row.get("outcomes_truncated") == (count > 20 or None)


@pytest.mark.parametrize(
    ("sent", "texts", "truncated"),
    [
        (None, [], None),
        ("One name", ["One name"], None),
        (["Kept", {"url": "x"}, 5], ["Kept"], True),
        ({"url": "x"}, [], True),
        (["Again"] * 21, ["Again"] * 20, True),
    ],
)
def test_data_sources_of_any_shape_are_boxed_or_said_to_be_left_out(rig, sent, texts, truncated):
    row = got(rig, dataSources=sent)
    assert row["data_sources"] == [box(text) for text in texts]
    assert row.get("data_sources_truncated") == truncated


@pytest.mark.parametrize("word", ["error", "Failed"])
def test_hermes_never_takes_a_success_for_a_failure(rig, word):
    sent = raw(status="failed", category=word.lower(), dataSources=[word], error=word)
    rig.reply(sent)
    assert rig.ok(GET, market_id=MARKET)["market"]["error"] == box(word)
    assert f'"{word}"' not in rig.text[:500]
    rig.reply({"markets": [sent]})
    assert rig.ok(LIST)["markets"][0]["category"] == word.lower()
    assert f'"{word.lower()}"' not in rig.text[:500]
