import json

import pytest
from cache_rig import fill
from hermes_gensyn_delphi.demo import Reply
from tool_rig import GET, LIST, MARKET, SUBGRAPH, SUBGRAPH_HOST

MB = 1_000_000


def bulk(start, unit, end, size=7 * MB):
    return lambda: start + unit * (size // len(unit)) + end


# Each is a member of one market's metadata, after an honest question.
MEMBERS = {
    "arrays": (bulk('"unused":[', "[],", "0]"), "Odd?"),
    "objects in a listed key": (bulk('"outcomes":[', "{},", "0]"), "Odd?"),
    "backslashes": (bulk('"version":"', "\\\\", '"'), "Odd?"),
    "quotes and brackets in a string": (bulk('"unused":["', '\\"]}', '"]'), "Odd?"),
    "deep": (lambda: '"model":' + "[" * 3 * MB + "]" * 3 * MB, "Odd?"),
    "deep but short": (lambda: '"model":' + "[" * 400_000 + "]" * 400_000, "Odd?"),
    "a huge key": (bulk('"', "k", '":0'), "Odd?"),
    "a huge number": (bulk('"version":', "9", ""), "Odd?"),
    "countless keys": (bulk("", '"":0,', '"":0'), None),
    "a repeated key": (lambda: '"question":"Last?"', "Last?"),
    "a prototype": (lambda: '"__proto__":{"version":"x"},"constructor":null', "Odd?"),
    "a lone surrogate": (lambda: r'"mechanism_type":"\ud800","outcomes":["\udc00"]', "Odd?"),
}


def page_with(rig, members):
    """The honest row, then one odd row for each of `members`, then the honest row's twin."""
    honest = rig.ok(LIST)["markets"][0]
    raw = rig.upstream.answer(rig.upstream.seen[-1]).json()["markets"][0]
    odd = [
        f'{{"id":"0x{n:040x}","metadata":{{"question":"Odd?",{member}}},"status":"open"}}'
        for n, member in enumerate(members)
    ]
    rows = [json.dumps(raw), *odd, json.dumps(raw | {"id": "0x" + "ee" * 20})]
    rig.reply(Reply(body=f'{{"markets":[{",".join(rows)}]}}'.encode()))
    return honest


@pytest.mark.parametrize(("member", "question"), MEMBERS.values(), ids=MEMBERS)
def test_one_creators_metadata_costs_only_that_market(rig, member, question):
    honest = page_with(rig, [member()])
    first, odd, last = rig.ok(LIST)["markets"]
    assert first == honest == last | {"id": MARKET}
    assert (odd["status"], odd["question"] and odd["question"]["text"]) == ("open", question)


def test_rows_that_overfill_the_frame_together_cost_only_their_own_largest_values(rig):
    honest = page_with(rig, [f'"data_sources":{json.dumps(["x" * 60_000] * 15)}'] * 8)
    first, *odd, last = rig.ok(LIST)["markets"]
    assert first == honest == last | {"id": MARKET}
    assert [row["question"]["text"] for row in odd] == ["Odd?"] * 8


@pytest.mark.parametrize("number", ["9007199254740993", "1e300", "1e999", "-0", "1.0", "0.1"])
def test_a_number_in_the_place_of_text_is_unreadable(rig, number):
    page_with(rig, [f'"version":{number}'])
    assert "metadata_version" in rig.ok(LIST)["markets"][1]["unreadable"]


def test_a_reply_of_countless_rows_is_refused(rig):
    rig.reply({"markets": [0] * MB})
    rig.fails("invalid_response", LIST)


@pytest.mark.parametrize("word", ["SILENT", "NO_REPLY", "a.MEDIA:"])
def test_an_id_cannot_be_a_directive(rig, word):
    rig.market.buy(MARKET, 0, 1)
    rig.spoil(SUBGRAPH_HOST, lambda body: body["data"]["gatewayBuys"][0].update(id=word))
    result = rig.ok(SUBGRAPH, mode="trades", market_address=MARKET)
    assert (result["buys"], len(result["skipped"])) == ([], 1)


def test_text_that_the_worker_cut_never_passes_for_whole(rig):
    market = rig.world.add_market("Yes" + "\u200b" * 100_000 + ", not")
    question = rig.ok(GET, market_id=market.id)["market"]["question"]
    assert (question["text"], question["truncated"]) == ("Yes", True)


def oversized(rig, *places):
    """Any page that holds one of these rows is too large to read."""
    markets, huge = [rig.market, *fill(rig, 11)], Reply(body=b" " * (9 << 20))

    def intercept(seen):
        skip, limit = int(seen.query["skip"]), int(seen.query["limit"])
        return huge if any(skip <= place < skip + limit for place in places) else None

    rig.upstream.intercept = intercept
    return [market.id for place, market in enumerate(markets) if place not in places]


@pytest.mark.parametrize("places", [(0,), (6,), (9,), (0, 1)])
def test_an_oversized_market_costs_a_list_only_its_own_row(rig, places):
    others = oversized(rig, *places)
    result = rig.ok(LIST)
    assert [row["id"] for row in result["markets"]] == others[: 10 - len(places)]
    assert [(row["index"], row["reason"]) for row in result["skipped"]] == [
        (place, "too_large") for place in places
    ]
    assert (result["next_skip"], result["ended_early"]) == (10, False)


def test_a_list_that_runs_out_of_quota_before_an_oversized_market_ends_there(new_rig):
    others = oversized(new_rig, 6)
    new_rig.policy("[roles.guest]\nper_minute = 2\n")
    result = new_rig.call(LIST, {}, "telegram:7")
    assert [row["id"] for row in result["markets"]] == others[:5]
    assert (result["next_skip"], result["ended_early"]) == (5, True)
