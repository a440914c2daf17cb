import io
import time
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction

import pytest
from hermes_gensyn_delphi.delphi.api import trades
from hermes_gensyn_delphi.demo import Reply, address, samples
from hermes_gensyn_delphi.demo.market import Blocks
from hermes_gensyn_delphi.frontends.tables import render
from hermes_gensyn_delphi.tools.get_price_history import sparkline
from insight_calls import ask, raw
from rich.console import Console
from tool_rig import MARKET

START = 1_790_000_000  # 2026-09-21T14:13:20Z
ALICE, BOB = address("first"), address("second")
HISTORY = "delphi_get_price_history"


def trade(market, second, tokens, shares, *, outcome=0, wallet=ALICE, sell=False):
    tokens, shares = tokens * 10**6, shares * 10**18
    sides = {"seller": wallet, "tokensOut": tokens, "sharesIn": shares}
    if not sell:
        sides = {"buyer": wallet, "tokensIn": tokens, "sharesOut": shares}
    collection = "gatewaySells" if sell else "gatewayBuys"
    return market.emit(collection, START + second, outcomeIdx=outcome, **sides)


@pytest.fixture
def market(upstream):
    market = upstream.world.add_market()
    trade(market, 0, 10, 100)
    trade(market, 50, 90, 300, sell=True, wallet=BOB)
    trade(market, 250, 30, 100, outcome=1)
    trade(market, 399, 80, 100)
    return market


def test_buys_and_sells_merge_into_volume_weighted_steps(delphi, market):
    result = ask(delphi, "get_price_history", "telegram:7", market_id=market.id, points=4)
    first, second = result["series"]
    assert first["points"] == [
        {"time": "2026-09-21T14:13:20Z", "traded_price": "0.25", "volume": "100", "trades": 2},
        {"time": "2026-09-21T14:18:20Z", "traded_price": "0.8", "volume": "80", "trades": 1},
    ]
    assert (first["sparkline"], second["sparkline"]) == ("▁··█", "··▄·")
    assert (result["volume"], result["trades"], result["step_seconds"]) == ("210", 4, 100)
    assert result["complete"]


def test_an_outcome_or_a_wallet_narrows_it(delphi, market):
    assert ask(delphi, "get_price_history", market_id=market.id, outcome_idx=1)["volume"] == "30"
    assert ask(delphi, "get_price_history", market_id=market.id, wallet=BOB)["volume"] == "90"
    past = delphi.call("delphi_get_price_history", {"market_id": market.id, "outcome_idx": 2})
    assert (past["field"], past["problem"]) == ("outcome_idx", "out_of_range")


def test_an_odd_row_is_counted_and_makes_the_history_incomplete(delphi, market):
    trade(market, 10, 5, 0)
    trade(market, 10**15, 5, 5)
    result = ask(delphi, "get_price_history", market_id=market.id)
    assert (result["trades"], result["skipped"], result["complete"]) == (4, 2, False)


def test_a_row_of_another_market_fails_the_call(delphi, upstream, market):
    def leak(seen):
        reply = upstream.answer(seen)
        if "gatewayBuys" not in seen.body.decode():
            return reply
        return type(reply)(200, {}, reply.body.replace(market.id.encode(), BOB.encode(), 1))

    upstream.intercept = leak
    result = delphi.call("delphi_get_price_history", {"market_id": market.id})
    assert result["error_type"] == "invalid_response"


@pytest.mark.parametrize(("buys", "trades", "complete"), [(1500, 1501, True), (3100, 3000, False)])
def test_a_long_history_is_paged_and_a_cut_one_has_no_one_sided_past(
    delphi, upstream, buys, trades, complete
):
    market = upstream.world.add_market()
    trade(market, 0, 1, 2, sell=True)
    for second in range(buys):
        trade(market, second + 1, 1, 2)
    result = ask(delphi, "get_price_history", "telegram:7", market_id=market.id)
    assert (result["trades"], result["complete"]) == (trades, complete)


@pytest.mark.parametrize(
    ("network", "address"),
    [
        ("testnet", samples.LEGACY_SETTLED),
        ("mainnet", samples.MAINNET_DPM),
        ("competition-testnet", samples.COMPETITION_SETTLED),
    ],
)
def test_each_market_is_read_from_its_own_subgraph(delphi, upstream, environ, network, address):
    environ.update(upstream.environ(network))
    market = upstream.world.markets[address]
    rows = market.events["gatewayBuys"] + market.events.get("gatewaySells", [])
    result = ask(delphi, "get_price_history", market_id=address)
    assert raw(result["volume"]) == sum(int(r.get("tokensIn") or r["tokensOut"]) for r in rows)
    assert result.get("winning_outcome_idx") == market.winner


def test_a_market_without_trades_has_a_whole_and_empty_history(delphi):
    quiet = ask(delphi, "get_price_history", market_id=samples.EMOJI)
    assert (quiet["series"], quiet["complete"], quiet["probabilities"]) == ([], True, None)
    assert quiet["probabilities_unavailable"] == "no_trades"


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


VENUES = [("testnet", "current"), ("competition-testnet", None), ("mainnet", "lmsr")]


def traded(rig, network, deployment):
    """A market of three outcomes, one never traded, and its true odds from each time on."""
    rig.on(network)
    market = rig.world.add_market(outcomes="abc", network=network, deployment=deployment)
    now, truth = int(time.time()) // 2 * 2, {}

    def note(at):
        truth[at] = [round(Fraction(market.curve.probability(n), 10**18), 4) for n in range(3)]

    note(0)
    for hours, side, outcome, shares in [
        (50, market.buy, 0, 300),
        (20, market.buy, 1, 700),
        (9, market.sell, 0, 120),
        (1, market.buy, 0, 900),
    ]:
        side(ALICE, outcome, shares, at=now - hours * 3600)
        note(now - hours * 3600)
    return market, truth


def check_odds(result, truth):
    found = result["probabilities"]
    wanted = [truth[max(at for at in truth if at <= seconds(each))] for each in found["times"]]
    columns = [map(Fraction, outcome["values"]) for outcome in found["outcomes"]]
    assert [list(row) for row in zip(*columns, strict=True)] == wanted
    return wanted


@pytest.mark.parametrize(("network", "deployment"), VENUES)
def test_each_outcomes_probability_is_right_at_every_time(rig, network, deployment):
    market, truth = traded(rig, network, deployment)
    states, logs = list(truth.values()), deployment == "lmsr"
    result = rig.ok(HISTORY, market_id=market.id, points=120, wallet=BOB)
    shown = check_odds(result, truth)
    assert [state for state in states if state in shown] == states[logs:]
    assert len(shown) == 121
    assert abs(seconds(result["probabilities"]["times"][-1]) - time.time()) < 60
    assert (result["source"], result["complete"]) == ("logs" if logs else "subgraph", not logs)

    result = rig.ok(HISTORY, market_id=market.id, since="10h")
    assert (check_odds(result, truth)[0], result["trades"]) == (states[2], 2)
    assert (result["complete"], "known_since" in result) == (True, False)
    (only,) = rig.ok(HISTORY, market_id=market.id, outcome_idx=2)["probabilities"]["outcomes"]
    assert (only["outcome_idx"], Fraction(only["values"][-1])) == (2, states[-1][2])

    market.settle(1)
    assert check_odds(rig.ok(HISTORY, market_id=market.id), truth)[-1] == states[-1]


def test_a_lagging_subgraph_gives_the_right_odds_or_none(rig):
    market, truth = traded(rig, "mainnet", "current")
    rig.world.indexed_to = rig.world.blocks.at(max(truth)) - 300
    rig.world.blocks = market.blocks = Blocks(max(truth))  # the chain's head is the last trade
    rig.world.log_times = True
    result = rig.ok(HISTORY, market_id=market.id)
    assert (check_odds(result, truth)[-1], result["trades"]) == (truth[max(truth)], 4)
    rig.world.indexed_to -= 2000
    result = rig.ok(HISTORY, market_id=market.id)
    assert (result["probabilities"], result["complete"]) == (None, False)
    assert result["probabilities_unavailable"] == result["stopped_by"] == "subgraph_behind"


def test_trades_that_do_not_explain_the_supplies_give_no_odds(rig):
    market, _ = traded(rig, "testnet", "current")
    del market.events["gatewayBuys"][1]
    result = rig.ok(HISTORY, market_id=market.id)
    assert (result["probabilities"], result["probabilities_unavailable"]) == (None, "inconsistent")


def test_twenty_busy_outcomes_stay_small(delphi, upstream):
    market = upstream.world.add_market(outcomes=["x"] * 20)
    for second in range(900):
        trade(market, second, 1 + second, 7, outcome=second % 20)
    text = delphi.call_json("delphi_get_price_history", {"market_id": market.id, "points": 60})
    assert text.count("traded_price") == 120
    assert len(text) < 16_000


def test_a_sparkline_uses_every_bar_in_order():
    assert sparkline({step: 100 + 5 * step for step in range(8)}, 9) == "▁▂▃▄▅▆▇█·"


def test_since_leaves_out_older_trades_and_never_fetches_them(rig, monkeypatch):
    monkeypatch.setattr(trades, "PAGE", 4)
    now = int(time.time())
    for hours in (*range(200, 100, -5), 30, 20, 2):
        rig.market.buy(samples.WALLET, 0, 5, at=now - hours * 3600)
    moment = datetime.fromtimestamp(now - 20 * 3600, UTC)
    counts = {
        "24h": 2,
        "2d": 3,
        f"{moment:%Y-%m-%dT%H:%M:%SZ}": 2,
        f"{moment:%Y-%m-%dT%H:%M:%S}.5": 1,
        moment.astimezone(timezone(timedelta(hours=5))).isoformat(): 2,
        f"{moment - timedelta(days=2):%Y-%m-%d}": 3,
        "9999-12-31": 0,
    }
    for since, count in counts.items():
        rig.upstream.seen.clear()
        result = rig.ok(HISTORY, market_id=MARKET, since=since)
        assert (result["trades"], result["complete"], len(rig.hosts)) == (count, True, 2), since


@pytest.mark.parametrize("since", ["yesterday", "2026-02-30", "1e3h", "-2d", "24", "2026-13-01"])
def test_a_since_that_is_no_time_is_refused(rig, since):
    result = rig.fails("invalid_argument", HISTORY, market_id=MARKET, since=since)
    assert (result["field"], result["problem"], rig.hosts) == ("since", "bad_format", [])


@pytest.mark.parametrize("reply", [Reply(503), Reply(429), Reply.of({"data": {"gatewayBuys": []}})])
def test_a_later_page_that_fails_loses_no_earlier_one(rig, monkeypatch, reply):
    monkeypatch.setattr(trades, "PAGE", 2)
    for _ in range(5):
        rig.market.buy(samples.WALLET, 0, 5)
    rig.upstream.intercept = lambda _: reply if len(rig.hosts) > 2 else None
    result = rig.ok(HISTORY, market_id=MARKET)
    assert (result["trades"], result["complete"], result["stopped_by"]) == (2, False, "upstream")


def test_the_table_shows_the_odds_and_how_far_back_they_are_known(rig):
    market, truth = traded(rig, "mainnet", "lmsr")
    console = Console(file=io.StringIO(), width=100)
    console.print(render(rig.ok(HISTORY, market_id=market.id)))
    shown = console.file.getvalue()
    assert f"{float(truth[max(truth)][2]):.1%}" in shown.split("Probability of")[1]
    assert "Trades are known from" in shown
