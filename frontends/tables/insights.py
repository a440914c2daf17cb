"""The five insight tools."""

from decimal import Decimal

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from .cells import (
    PRICING,
    Cell,
    Result,
    facts,
    joined,
    lines,
    moment,
    note,
    number,
    outcome,
    percent,
    stack,
    status,
    table,
    text,
)

_BAR_WIDTH = 20
_UNKNOWN = text("unknown", "yellow")
_BASES = {"sell_quote": "sell", "redemption": "redeem", "liquidation": "liquidate"}
_UNQUOTED = {
    "several_markets": "No quote: several markets match. Name one by its address.",
    "no_market": "No quote: no market matches.",
    "which_outcome": "No quote: name one of the market's outcomes.",
}
_SPANS = {
    "age_hours": "{} old",
    "closes_in_hours": "closes in {}",
    "settled_hours_ago": "settled {} ago",
}
_LIMITS = {
    "market_maximum": "The market sells no more than this, so some of the budget is left.",
    "search": "The search stopped short: the budget may buy slightly more.",
}


def search(result: Result) -> RenderableType:
    scope = "" if result["searched_status"] == "any" else f"{_words(result['searched_status'])} "
    summary = f"{result['matched']} matched, of {result['searched']} {scope}markets searched"
    if result["complete"]:
        reach = note(f"{summary}: that was all of them.")
    else:
        skip = result["next_skip"]
        onward = "" if skip is None else f' Go on with "skip": {skip}.'
        reach = _warning(f"{summary}: there may be more.{onward}")
    unsorted = result.get("sort_incomplete")
    return stack(
        *map(_match, result["markets"]),
        text("Near, but no match:", "bold") if result["near"] else None,
        *map(_match, result["near"]),
        reach,
        _warning(f"The order may be wrong: {_words(unsorted)}.") if unsorted else None,
        _known_since(result.get("trades_known_since")),
        _counted(result["unreadable"], "Rows that could not be searched"),
    )


def _match(row: Result) -> RenderableType:
    odds = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "left", "right"):
        odds.add_column(justify=justify, overflow="fold")
    for index, each in enumerate(row["outcomes"]):
        chance = each["probability"]
        won = index == row.get("winning_outcome_idx")
        label = outcome(index, each["label"], won)
        odds.add_row(_bar(chance), text(percent(chance)), label, _move(each["change_24h"]))
    why, idle = row.get("no_probabilities"), row.get("no_activity")
    return stack(
        lines(text(row["question"]), joined([note(row["market_id"]), _standing(row)], "  ")),
        odds,
        _measures(row),
        _warning(f"No probabilities: {_words(why)}.") if why else None,
        _warning(f"The last 24 hours are not known: {_words(idle)}.") if idle and not why else None,
        Text(" "),
    )


def _move(change: str | None) -> Text:
    """In percentage points."""
    if change is None or not Decimal(change):
        return Text("")
    points = f"{Decimal(change) * 100:+.2f} in 24 h"
    return text(points, "red" if points.startswith("-") else "green")


def _measures(row: Result) -> Text:
    amounts = {"pool": row["pool"], "24 h volume": row["volume_24h"]}
    parts = [f"{name} {_money(n) if n else 'unknown'}" for name, n in amounts.items()]
    for key, words in _SPANS.items():
        if (hours := row.get(key)) is not None:
            parts.append(words.format(f"{hours} h" if hours < 48 else f"{hours // 24} days"))
    return note(", ".join(parts))


def prices(result: Result) -> RenderableType:
    parts: list[RenderableType] = []
    headers = ("Outcome", "", ">Probability", f">Spot price ({result['token']['symbol']})")
    for market in result["markets"]:
        pairs = zip(market["probabilities"], market["spot_prices"], strict=True)
        rows = [
            (
                outcome(index, None, index == market.get("winning_outcome_idx")),
                _bar(chance),
                percent(chance),
                number(price, pad=True),
            )
            for index, (chance, price) in enumerate(pairs)
        ]
        title = joined([market["market_id"], PRICING[market["pricing"]], _standing(market)], "  ")
        parts += [title, table(headers, rows, "No outcomes."), Text(" ")]
    for market in result["unavailable"]:
        parts.append(_warning(f"{market['market_id']}  no prices: {_words(market['reason'])}"))
    parimutuel = any(market["pricing"] == "dpm" for market in result["markets"])
    return stack(
        *parts,
        note("In a parimutuel market, a price is not a probability.") if parimutuel else None,
        note(f"All from block {number(result['block_number'])}.") if result["markets"] else None,
    )


def portfolio(result: Result) -> RenderableType:
    symbol, totals = result["token"]["symbol"], result["totals"]
    held = [*result["positions"], *result["unvalued"]]
    rows = [_holding(row, _money(row["value"]), _way_out(row)) for row in result["positions"]]
    rows += [_holding(row, _UNKNOWN, _why_not(row)) for row in result["unvalued"]]
    rows += [_holding(row, _money("0"), note("closed")) for row in result["closed"]]
    headers = ("Position", ">Shares", ">Worth now", "How", ">Cost", ">Profit")
    total = f"{_money(totals['value'])} {symbol}"
    several = "Where several outcomes are held, selling them all would fetch more than is shown."
    onward = f' Go on with "skip": {result["next_skip"]}.' if "next_skip" in result else ""
    return stack(
        table(headers, rows, "No positions with shares."),
        text(f"Total: {total}", "bold") if rows else None,
        _counted(totals["unvalued"], "Not in that total, since they cannot be valued now"),
        _warning(several) if any(row.get("several_outcomes") for row in held) else None,
        _profit(result) if rows or result.get("no_profit") else None,
        _counted(result.get("unlisted"), "In the total, but not listed"),
        _counted(result.get("corrected"), "Rows of the API that the chain corrected"),
        _counted(result.get("skipped"), "Malformed rows left out"),
        _warning(f"The wallet may hold more than was read.{onward}")
        if result.get("unread")
        else None,
    )


def _profit(result: Result) -> RenderableType:
    totals, why = result["totals"], result.get("no_profit")
    if totals["profit"] is None:
        return _warning(f"The profit is not known: {_words(why or 'no position has one')}.")
    cost, proceeds = _money(totals["cost"]), _money(totals["proceeds"])
    return stack(
        text(f"Profit: {_money(totals['profit'])} {result['token']['symbol']}", "bold"),
        note(f"{cost} paid and {proceeds} received so far."),
        _counted(totals["without_profit"], "Positions whose profit is not known"),
        _warning(f"Some trades may be missing: {_words(why)}.") if why else None,
    )


def _holding(row: Result, worth: Cell, how: Cell) -> list[Cell]:
    held = outcome(row["outcome_idx"], row["outcome"])
    return [
        joined([row["question"] or row["market_id"], held], "  "),
        number(row.get("shares", "0"), 4),
        worth,
        how,
        *(_UNKNOWN if row[key] is None else _money(row[key]) for key in ("cost", "profit")),
    ]


def _way_out(row: Result) -> Text:
    if row["basis"] == "redemption" and row["value"] == "0":
        return note("lost")
    return text(_BASES.get(row["basis"], _words(row["basis"])))


def _why_not(row: Result) -> Text:
    payout = row.get("payout_if_wins")
    return lines(note(_words(row["reason"])), payout and note(f"{_money(payout)} if it wins"))


def _candidates(result: Result) -> RenderableType:
    rows: list[list[Cell]] = [
        [lines(row["question"], note(row["market_id"])), joined(row["outcomes"], ", ")]
        for row in result["markets"]
    ]
    return stack(
        _warning(_UNQUOTED[result["reason"]]),
        table(("Market", "Outcomes"), rows, "") if rows else None,
        None if result["complete"] else _warning("Not every market was searched."),
    )


def budget(result: Result) -> RenderableType:
    if result.get("quoted") is False:
        return _candidates(result)

    def tokens(key: str) -> str:
        return f"{number(result[key])} {result['token']['symbol']}"

    bought = f"{number(result['shares'], 4)} shares of outcome {result['outcome_idx']}"
    pool = ", at today's pool" if result["pricing"] == "dpm" else ""
    limit = _LIMITS.get(result["limited_by"])
    even, now = percent(result["break_even_probability"]), percent(result["probability"])
    return stack(
        joined([result.get("question"), result["outcome"]], "  ") if "outcome" in result else None,
        facts(
            ("You get", text(bought, "bold")),
            ("You pay", f"{tokens('cost')}, of which {number(result['fee'])} is the fee"),
            ("Average price", f"{tokens('average_price')} (spot {number(result['spot_price'])})"),
            ("Price impact", percent(result["price_impact"])),
            ("If it wins", tokens("payout_if_wins") + pool),
            ("Break-even", f"a probability of {even}; the market says {now}"),
        ),
        _warning(limit) if limit else None,
    )


def history(result: Result) -> RenderableType:
    rows: list[list[Cell]] = []
    for series in result["series"]:
        traded = [point["traded_price"] for point in series["points"]]
        ends = (traded[0], traded[-1]) if traded else (None, None)
        extremes = (min(traded, key=Decimal, default=None), max(traded, key=Decimal, default=None))
        index = series["outcome_idx"]
        rows.append(
            [
                outcome(index, None, index == result.get("winning_outcome_idx")),
                text(series["sparkline"], "green"),
                *(number(price, 3, pad=True) for price in (*ends, *extremes)),
            ]
        )
    headers = ("Outcome", "Traded price", ">First", ">Last", ">Low", ">High")
    span = f"{moment(result['first_trade_at'])} to {moment(result['last_trade_at'], ' UTC')}"
    volume = f"{_money(result['volume'])} {result['token']['symbol']}"
    return stack(
        table(headers, rows, "No trades."),
        note(f"{result['trades']} trades for {volume}, {span}.") if result["trades"] else None,
        _odds_over_time(result),
        None if result["complete"] else _warning("This is not the whole history."),
        _known_since(result.get("known_since")),
        _counted(result.get("skipped"), "Malformed rows left out"),
    )


def _odds_over_time(result: Result) -> RenderableType | None:
    if not (odds := result.get("probabilities")):
        why = result.get("probabilities_unavailable", "no_trades")
        return None if why == "no_trades" else _warning(f"No probabilities: {_words(why)}.")
    rows: list[list[Cell]] = []
    for each in odds["outcomes"]:
        values = each["values"]
        shown = (values[0], values[-1], min(values, key=Decimal), max(values, key=Decimal))
        rows.append([outcome(each["outcome_idx"], None), *map(percent, shown)])
    return table(("Probability of", ">First", ">Last", ">Low", ">High"), rows, "")


def _known_since(time: str | None) -> Text | None:
    return note(f"Trades are known from {moment(time, ' UTC')}.") if time else None


def _standing(row: Result) -> Text:
    odds = row.get("probabilities") or [each["probability"] for each in row.get("outcomes", ())]
    why = None
    if row["status"] == "settled" and set(odds) == {"0", "1"}:  # as an LMSR market answers
        why = note("(the result, not the odds at the close)")
    elif row["status"] not in ("open", None) and any(odds):
        why = note("(frozen at the close)")
    return joined([status(row["status"], whole=True), why], " ")


def _bar(probability: str | None) -> Text:
    filled = 0 if probability is None else round(Decimal(probability) * _BAR_WIDTH)
    return Text.assemble(("\u2588" * filled, "green"), ("\u00b7" * (_BAR_WIDTH - filled), "dim"))


def _money(amount: str) -> str:
    return number(amount, 2, pad=True)


def _words(code: str) -> str:
    return code.replace("_", " ")


def _warning(sentence: str) -> Text:
    return text(sentence, "yellow")


def _counted(count: int | None, what: str) -> Text | None:
    return _warning(f"{what}: {count}.") if count else None
