"""One `Delphi` and its stand-in, for many tests. Every call goes through the real sandbox.

Whatever a test calls, the envelope of the result is checked too.
"""

import json
import os
import re

from hermes_gensyn_delphi import Delphi
from hermes_gensyn_delphi.demo import Reply, World, samples

LIST = "delphi_list_markets"
GET = "delphi_get_market"
POSITIONS = "delphi_get_positions"
SUBGRAPH = "delphi_query_subgraph"
EDGE = "delphi_compute_edge"
BUY = "delphi_quote_buy"
SELL = "delphi_quote_sell"

API_HOST = "delphi-api.gensyn.ai"
RPC_HOST = "gensyn-testnet.g.alchemy.com"
SUBGRAPH_HOST = "api.goldsky.com"

MARKET = samples.FED_CUT
TRADE = {"market_address": MARKET, "outcome_idx": 0, "shares": "1"}
# Each form that reads upstream: its tool, arguments that work, and its hosts in order on testnet.
READS = {
    "list": (LIST, {}, [API_HOST]),
    "get": (GET, {"market_id": MARKET}, [API_HOST]),
    "positions": (POSITIONS, {"wallet": samples.WALLET}, [API_HOST]),
    "meta": (SUBGRAPH, {"mode": "meta"}, [SUBGRAPH_HOST]),
    "trades": (SUBGRAPH, {"mode": "trades", "market_address": MARKET}, [RPC_HOST, SUBGRAPH_HOST]),
    "settlement": (
        SUBGRAPH,
        {"mode": "settlement", "market_address": MARKET},
        [RPC_HOST, SUBGRAPH_HOST],
    ),
    "edge": (
        EDGE,
        {"market_id": MARKET, "outcome_idx": 0, "your_probability": "0.5"},
        [API_HOST, RPC_HOST],
    ),
    "buy": (BUY, TRADE, [RPC_HOST]),
    "sell": (SELL, TRADE, [RPC_HOST]),
}

ROOMY_POLICY = "[limits]\nper_minute = 100000\nper_day = 1000000\n"
ENVELOPE = {"ok", "tool", "as_of", "network"}


def box(text, truncated=False):
    return {
        "untrusted_text": True,
        "source": "market_creator",
        "text": text,
        "truncated": truncated,
    }


def mixed_case(address):
    return "0x" + address[2:].upper()


def payload(result):
    """A success without its envelope and notice."""
    return {k: v for k, v in result.items() if k not in {*ENVELOPE, "creator_notice"}}


class Rig:
    def __init__(self, upstream, folder, policy=ROOMY_POLICY):
        self.upstream, self._folder, self._policy = upstream, folder, policy
        self.environ = {}
        self.delphi = None
        self.reset()
        self.delphi = Delphi.from_env(self.environ)

    def reset(self):
        """An empty testnet, but for one open market."""
        self.upstream.world = self.world = World()
        self.market = self.world.add_market(market_id=MARKET)
        self.upstream.intercept = None
        self.upstream.seen.clear()
        if self.delphi:
            self.delphi._runtimes.upstream().broker._paused.clear()
            self.delphi._runtimes.upstream().broker._believed.clear()
            for runtime in self.delphi._runtimes.all():
                runtime.caches().clear()
        self.environ.clear()
        self.environ.update(HERMES_HOME=str(self._folder), PATH=os.environ["PATH"])
        self.on("testnet")
        if self._policy:
            self.policy(self._policy, "policy.toml")

    def on(self, network):
        self.environ.update(self.upstream.environ(network))

    def policy(self, text, name="other.toml"):
        path = self._folder / name
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        self.environ["DELPHI_POLICY"] = str(path)

    @property
    def key(self):
        return self.environ["DELPHI_API_ACCESS_KEY"]

    @property
    def hosts(self):
        return [request.host for request in self.upstream.seen]

    def reply(self, reply, host=None):
        """Answer in the service's place: with a `Reply`, or else with this as JSON."""
        reply = reply if isinstance(reply, Reply) else Reply.of(reply)
        self.upstream.intercept = lambda seen: reply if host in (None, seen.host) else None

    def spoil(self, host, edit):
        """Let `edit` change, in place, the JSON that the host would have sent."""

        def intercept(seen):
            if seen.host != host:
                return None
            body = self.upstream.answer(seen).json()
            edit(body)
            return Reply.of(body)

        self.upstream.intercept = intercept

    def call(self, tool, arguments=None, caller="local"):
        self.text = self.delphi.call_json(tool, arguments, caller)
        result = json.loads(self.text, parse_float=_no_float, parse_constant=_no_float)
        assert self.text.isascii()
        assert self.text.isprintable()
        assert result["tool"] == tool
        (_check_success if result["ok"] is True else _check_failure)(result, self.text)
        return result

    def ok(self, tool, arguments=None, /, **more):
        result = self.call(tool, {**(arguments or {}), **more})
        assert result["ok"], result
        return result

    def fails(self, error_type, tool, arguments=None, /, **more):
        result = self.call(tool, {**(arguments or {}), **more})
        assert result.get("error_type") == error_type, result
        return result


def _no_float(text):
    raise AssertionError(f"the result holds the float {text}")


def _check_success(result, text):
    assert result.keys() >= ENVELOPE
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", result["as_of"])
    if '"untrusted_text"' in text or "creator_notice" in result:
        assert next(iter(result)) == "creator_notice"
        assert 0 < len(result["creator_notice"]) <= 120
    # Either word there makes Hermes take a result for a failure.
    assert not re.search('"error"|"failed"', text[:500].lower())


def _check_failure(result, text):
    assert result["ok"] is False
    assert isinstance(result["retryable"], bool)
    assert result["message"]
    assert not {"as_of", "creator_notice"} & result.keys()
    assert "untrusted_text" not in text
    assert result.get("reason") != "bug"
