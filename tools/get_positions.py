"""delphi_get_positions"""

from dataclasses import replace

from pydantic import Field

from ..delphi import upstream
from ..delphi.api.positions import Position, read_positions
from ..delphi.results import ListPage, Skipped, next_skip
from ..delphi.values import Address, Skip
from ..gate.arguments import Arguments
from ..gate.call import Call
from ..gate.declaration import CORE, Tool
from ..gate.results import ROW_BUDGET, size
from ..policy.grants import Grant, Scope
from ..policy.networks import Route


class WalletArguments(Arguments):
    wallet: Address | None = Field(None, description="Only the owner may omit it, for their own.")

    @property
    def form(self) -> str:
        return "default" if self.wallet else "own wallet"


def wallet_grants(grant: Grant) -> dict[str, Grant]:
    return {
        "default": grant,
        "own wallet": replace(grant, scopes=(*grant.scopes, Scope.OWN_WALLET)),
    }


class PositionsArguments(WalletArguments):
    limit: int = Field(50, ge=1, le=50, description="Rows to ask for.")
    skip: Skip = 0
    redeemedOrLiquidated: bool | None = Field(
        None, description="False for positions still held, true for those paid out."
    )


class Positions(ListPage):
    wallet: Address
    positions: list[Position]


def run(call: Call, arguments: PositionsArguments) -> Positions:
    wallet = str(arguments.wallet or call.own_wallet)
    page = upstream.page(
        call, Route.POSITIONS, wallet=wallet, **arguments.model_dump(exclude={"wallet"})
    )
    read = read_positions(page or (), wallet, arguments.redeemedOrLiquidated)
    room = ROW_BUDGET
    kept = [row for row in read if (room := room - size(row)) >= 0]
    positions = [row for row in kept if isinstance(row, Position)]
    more = len(kept) < len(read) or len(read) == arguments.limit
    return Positions(
        wallet=wallet,
        positions=positions,
        count=len(positions),
        upstream_null=page is None,
        skipped=[row for row in kept if isinstance(row, Skipped)],
        has_more=more,
        next_skip=next_skip(arguments.skip + len(kept), more),
    )


GET_POSITIONS = Tool(
    name="delphi_get_positions",
    toolset=CORE,
    description=(
        "List a public wallet's Delphi positions: market, outcome index and shares, without "
        "values. Rows with 0 shares remain after an exit. Never ask for a private key."
    ),
    arguments=PositionsArguments,
    results=(Positions,),
    grants=wallet_grants(Grant((Scope.POSITIONS,), (Route.POSITIONS,), requests=1)),
    run=run,
)
