"""`hermes-gensyn demo`: a tour of the tools, the guards and the lobby, on sample data, offline.

Only the far end is made up. Every call takes the real path: policy, quota, sandbox, broker, TLS.
"""

import argparse
import contextlib
import json
import logging
import os
import shlex
import signal
import ssl
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.text import Text

from ...demo import StandIn, samples
from ...gate.settings import Settings
from ...policy.text import reveal
from ...sandbox.pool import live_stats
from ...tools.client import Delphi
from ..tables import render, terminal
from . import demo_bot, demo_guards, demo_taint, demo_watch
from .call import write_chart
from .demo_guards import GUARDS, Verdict

_FED = {"market_id": samples.FED_CUT}
_YES = {**_FED, "outcome_idx": 0}

TOUR: dict[str, list[tuple[str, str, dict[str, Any]]]] = {
    "The seven tools": [
        ("Which markets are open?", "delphi_list_markets", {"status": "open", "limit": 5}),
        ("How does the first one resolve?", "delphi_get_market", _FED),
        ("Who traded in it last?", "delphi_query_subgraph", {"mode": "trades", **_FED, "first": 3}),
        (
            "I put Yes at 80%. Do I have an edge?",
            "delphi_compute_edge",
            {**_YES, "your_probability": "0.8"},
        ),
        ("What do 100 Yes shares cost?", "delphi_quote_buy", {**_YES, "shares": "100"}),
        ("And what would they fetch?", "delphi_quote_sell", {**_YES, "shares": "100"}),
        ("What does my wallet hold?", "delphi_get_positions", {}),
    ],
    "Whole questions, one call each": [
        ("What are the odds on the Fed markets?", "delphi_search_markets", {"query": "fed"}),
        ("What is my wallet worth?", "delphi_get_portfolio", {}),
        ("How has the price of Yes moved?", "delphi_get_price_history", {**_YES, "points": 20}),
        (
            "What do I get for 50 USDC on a Fed cut?",
            "delphi_quote_budget",
            {"query": "fed cut", "outcome": "yes", "budget": "50"},
        ),
        (
            "Is a price the same as a probability?",
            "delphi_get_prices",
            {"market_ids": [samples.FED_CUT]},
        ),
    ],
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It uses none of your settings, sends nothing out and leaves no other file."
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="write the chart that the bot sends, as a PNG"
    )
    parser.add_argument(
        "--serve",
        action="store_true",
        help="keep the stand-in up, and print the variables that point at it",
    )


def run(args: argparse.Namespace, settings: Settings) -> int:
    if args.serve:
        return serve()
    console = terminal()
    console.print(Text("Delphi for Hermes, on sample data", "bold"))
    console.print(
        "Every market, trade and wallet here is made up, and served from this machine. "
        "The policy, the sandbox, the broker and TLS are the real ones."
    )
    with (
        _quiet(),
        tempfile.TemporaryDirectory(prefix="delphi-demo-") as home,
        StandIn() as upstream,
    ):
        # Built from nothing, so that the user's own key, policy and proxy play no part.
        environ = {
            **upstream.environ(),
            "PATH": settings.environ.get("PATH", os.defpath),
            "HOME": home,
            "HERMES_HOME": home,
            "DELPHI_WALLET_ADDRESS": samples.WALLET,
        }
        backend = _show_tools(console, environ)
        passed = backend is not None
        if passed:
            passed &= _show_guards(console, environ, upstream)
            passed &= _show_bot(console, environ, upstream, args.chart)
    console.print()
    if not passed:
        console.print(Text("The demo failed. `hermes-gensyn doctor` may say why.", "bold red"))
        return 1
    console.print(Text(f"All went well, with every worker confined by {backend}.", "bold green"))
    example = json.dumps({"mode": "meta"})
    console.print("For the real testnet, with no key:")
    console.print(f"  hermes-gensyn call delphi_query_subgraph '{example}' --table", soft_wrap=True)
    return 0


def _show_tools(console: Console, environ: dict[str, str]) -> str | None:
    """The sandbox that was used, or None if a step failed."""
    passed = True
    with Delphi.from_env(environ) as delphi:
        for title, steps in TOUR.items():
            _chapter(console, title)
            for question, tool, arguments in steps:
                began = time.perf_counter()
                result = delphi.call(tool, arguments)
                took = f"{tool}, {1000 * (time.perf_counter() - began):.0f} ms"
                _step(console, question, Text(took, "dim"), render(result))
                passed &= result["ok"]
                if result.get("error_type") == "config":
                    return None  # no Node or no sandbox: every other step would say the same
        used = [stats.backend for stats in live_stats() if stats.calls]
    return used[-1] if passed else None


def _show_guards(console: Console, environ: dict[str, str], upstream: StandIn) -> bool:
    _chapter(console, "The guards")
    passed = True
    # A new client, since the tour has spent most of a minute's quota.
    with Delphi.from_env(environ) as delphi:
        for title, guard in GUARDS.items():
            passed &= _judge(console, title, guard(delphi, upstream))
    # And another, whose copy of the markets is read after this scene has added one.
    with Delphi.from_env(environ) as delphi:
        passed &= _judge(console, demo_taint.TITLE, demo_taint.order_is_stopped(delphi, upstream))
    if verdict := demo_guards.bridge_is_stopped(environ):
        passed &= _judge(console, demo_guards.TITLE, verdict)
    else:
        why = "This system cannot confine a bridge, so it runs none."
        _step(console, demo_guards.TITLE, Text("not shown", "dim"), why)
    return passed


def _show_bot(
    console: Console, environ: dict[str, str], upstream: StandIn, file: Path | None
) -> bool:
    _chapter(console, demo_bot.TITLE)
    passed = True
    with demo_bot.opened(environ) as chat:
        for title, scene in demo_bot.SCENES.items():
            passed &= _judge(console, title, scene(chat))
    passed &= _judge(console, demo_watch.TITLE, demo_watch.show(environ, upstream))
    if file and chat.chart:
        if not write_chart(chat.chart, file):
            return False
        console.print(f"\nThe chart is in {reveal(str(file))}", soft_wrap=True)
    return passed


def _judge(console: Console, title: str, verdict: Verdict) -> bool:
    held, evidence = verdict
    _step(console, title, Text("held", "green") if held else Text("FAILED", "bold red"), evidence)
    return held


def _chapter(console: Console, title: str) -> None:
    console.print()
    console.print(Rule(Text(f"{title} (sample data)", "bold"), align="left", style="dim"))


def _step(console: Console, title: str, aside: Text, body: RenderableType) -> None:
    console.print()
    console.print(Text.assemble((title, "bold magenta"), "  ", aside))
    console.print(Padding(body, (0, 0, 0, 2), expand=False))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Keeps the staged refusals and findings out of the terminal, and out of Hermes's own logs."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


# `hermes-gensyn demo --serve`: the stand-in, kept up for a reviewer's own Hermes.

# Hermes reads the same proxy variable for its model, and the stand-in passes nothing on.
_DIRECT = "localhost,127.0.0.1,openrouter.ai,nousresearch.com,api.openai.com,api.anthropic.com"
_INTRODUCTION = """\
# Made-up markets, served from this machine until Ctrl-C. Paste this where you start Hermes.
# A profile's .env wins over the shell, so put the lines there if it sets one of them.
# Add your model's host, and any chat platform's, to NO_PROXY."""


def _trust_the_usual_authorities_too(ca_file: Path) -> None:
    """SSL_CERT_FILE replaces the system's list, which Hermes still needs for its model."""
    usual = ssl.create_default_context().get_ca_certs(binary_form=True)
    with ca_file.open("a", encoding="ascii") as file:
        file.writelines(map(ssl.DER_cert_to_PEM_cert, usual))


def serve() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the files are removed
    with StandIn(record=False) as upstream:
        _trust_the_usual_authorities_too(upstream.ca_file)
        more = {"NO_PROXY": _DIRECT, "DELPHI_WALLET_ADDRESS": samples.WALLET}
        lines = [f"export {k}={shlex.quote(v)}" for k, v in (upstream.environ() | more).items()]
        try:
            print(_INTRODUCTION, *lines, sep="\n", flush=True)
            while True:
                time.sleep(0.5)
                upstream.tunnels.clear()
                for _ in range(len(upstream.refused)):
                    target = reveal(upstream.refused.pop(0)[:100])
                    print(
                        f"Refused {target}. If Hermes needs it, add its host to NO_PROXY.",
                        file=sys.stderr,
                    )
        except KeyboardInterrupt:
            return 0
