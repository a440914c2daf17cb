"""For tests of shared copies: guests to ask, and markets to fill a list."""

from itertools import count

from tool_rig import API_HOST, ROOMY_POLICY

SEARCH, PRICES = "delphi_search_markets", "delphi_get_prices"
ROOMY_GUESTS = (
    ROOMY_POLICY + "[roles.guest]\nper_minute = 9000\nper_day = 9000\npool_per_minute = 9000\n"
)
_guests = count()


def guest(rig, tool, /, **arguments):
    """What a guest who has not asked before is told. Only its own requests are left in `seen`."""
    rig.upstream.seen.clear()
    return rig.call(tool, arguments, f"telegram:{next(_guests)}")


def ids(result, key="markets"):
    return [row["market_id"] for row in result[key]]


def pages(rig):
    return [int(seen.query["skip"]) for seen in rig.upstream.seen if seen.host == API_HOST]


def fill(rig, markets, **more):
    return [rig.world.add_market(f"Filler number {n}?", **more) for n in range(markets)]
