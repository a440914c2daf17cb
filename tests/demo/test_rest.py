import pytest
import recorded_chain
import required_parts
from hermes_gensyn_delphi.demo import samples
from hermes_gensyn_delphi.demo.market import STATUSES
from hermes_gensyn_delphi.policy.networks import NETWORKS
from holdings import add_position


@pytest.fixture
def get(upstream, client):
    def get(path, network="testnet", key=None, **query):
        headers = {"X-API-Key": upstream.world.keys[network] if key is None else key}
        if mode := NETWORKS[network].api_mode:
            headers["X-Delphi-Mode"] = mode
        url = f"https://{NETWORKS[network].api_host}{path}"
        return client.get(url, params=query, headers=headers)

    return get


def ids(reply):
    return [row["id"] for row in reply.json()["markets"]]


def test_key_is_good_for_its_own_host_only(upstream, get):
    keys = upstream.world.keys
    assert get("/markets", key="").status_code == 401
    assert get("/markets", "mainnet", keys["testnet"]).status_code == 401
    assert get("/markets", "testnet", keys["mainnet"]).status_code == 401
    assert get("/markets", "competition-testnet", keys["testnet"]).status_code == 200
    assert get("/health", key="").status_code == 200


def test_competition_header_picks_other_markets(get):
    contest = {samples.COMPETITION, samples.COMPETITION_SETTLED}
    assert set(ids(get("/markets", "competition-testnet"))) == contest
    assert not contest & set(ids(get("/markets")))
    assert get(f"/markets/{samples.COMPETITION}").status_code == 404


def test_finished_markets_come_first_unless_a_status_is_sent(get):
    assert [row["status"] for row in get("/markets", limit=3).json()["markets"]] == ["settled"] * 3
    assert ids(get("/markets", status="open"))[0] == samples.FED_CUT


def test_filters_order_and_pages(get):
    assert ids(get("/markets", verifiable="true")) == [samples.RECEIPT]
    assert ids(get("/markets", category="sports", status="open")) == [samples.MARATHON]
    assert ids(get("/markets", orderBy="created"))[0] == samples.AWAITING
    assert ids(get("/markets", orderBy="settles_at"))[0] == samples.LEGACY_SETTLED
    assert ids(get("/markets", skip=2, limit=3)) == ids(get("/markets"))[2:5]
    assert get("/markets", skip=500).json() == {"markets": None}


def test_unknown_parameters_are_ignored_and_bad_values_refused(get):
    assert ids(get("/markets", search="otters")) == ids(get("/markets"))
    for bad in ({"status": "live"}, {"limit": "-1"}, {"orderBy": "volume"}):
        assert get("/markets", **bad).status_code == 400
    assert get("/positions").status_code == 400


def test_samples_are_labelled_and_cover_every_status(get):
    rows = [row for network in NETWORKS for row in get("/markets", network).json()["markets"]]
    assert all(row["metadata"]["question"].startswith("Sample: ") for row in rows)
    assert {row["status"] for row in rows} == set(STATUSES)


@required_parts.with_outside_vectors
def test_rows_have_the_fields_of_real_ones(get):
    assert list(get(f"/markets/{samples.FED_CUT}").json()) == list(
        recorded_chain.recorded_rows()[0]
    )


def test_sample_wallet_holds_every_kind_of_position(get):
    rows = get("/positions", wallet=samples.WALLET).json()["positions"]
    held = {row["marketProxy"]: row for row in rows}
    assert {samples.FED_CUT, samples.SETTLED, samples.RECEIPT, samples.EXPIRED} <= held.keys()
    assert held[samples.INFLATION]["shares"] == "0"
    done = get("/positions", wallet=samples.WALLET, redeemedOrLiquidated="true").json()
    assert done["positions"] == [held[samples.LEGACY_SETTLED]]
    assert get("/positions", wallet=samples.EMPTY_WALLET).json() == {"positions": None}


def test_odd_rows_are_served_as_given(upstream, get):
    odd = [{"id": samples.UNKNOWN, "metadata": {"question": "lone \ud800"}}, None, "text"]
    for row in odd:
        upstream.world.add_row(row, "mainnet")
    rows = get("/markets", "mainnet").json()["markets"]
    assert all(row in rows for row in odd)
    assert get(f"/markets/{samples.UNKNOWN}", "mainnet").json() == odd[0]
    position = add_position(upstream.world, samples.EMPTY_WALLET, samples.FED_CUT, shares="-1")
    assert get("/positions", wallet=samples.EMPTY_WALLET).json() == {"positions": [position]}
