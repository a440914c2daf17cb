import re

import graphql
import pytest
from hermes_gensyn_delphi.demo import samples
from hermes_gensyn_delphi.policy.networks import NETWORKS, SUBGRAPH_HOST
from hermes_gensyn_delphi.policy.reads import Query

CURRENT, LEGACY = NETWORKS["testnet"].subgraphs
(COMPETITION,) = NETWORKS["competition-testnet"].subgraphs
PAGE = 'first: 1000, skip: 0, orderBy: timestamp_, orderDirection: desc, where: {marketProxy: "0x"}'
BUYS = Query.HISTORY.document


def rows_of(name, columns, page=PAGE):
    return f"{{ {name}({page}) {{ {columns} }} }}"


@pytest.fixture
def query(client):
    def query(document, subgraph=CURRENT, **variables):
        url = f"https://{SUBGRAPH_HOST}{subgraph.path}"
        variables = {"first": 1000, "skip": 0} | variables
        reply = client.post(url, json={"query": document, "variables": variables})
        assert reply.status_code == 200
        return reply.json()

    return query


@pytest.mark.parametrize("ours", Query)
def test_our_documents_are_graphql_to_a_real_parser(ours):
    """The stand-in reads only what it needs of a document, and would miss a syntax error."""
    (operation,) = graphql.parse(ours.document).definitions
    assert operation.operation.value == "query"
    declared = {each.variable.name.value for each in operation.variable_definitions or ()}
    assert declared == set(re.findall(r"\$(\w+)", ours.document))


def test_rows_come_newest_first_in_pages(query):
    rows = query(BUYS, market=samples.FED_CUT)["data"]["gatewayBuys"]
    times = [int(row["timestamp_"]) for row in rows]
    assert len(rows) > 20
    assert times == sorted(times, reverse=True)
    assert {row["marketProxy"] for row in rows} == {samples.FED_CUT}
    assert query(BUYS, market=samples.FED_CUT, first=3, skip=2)["data"]["gatewayBuys"] == rows[2:5]


def test_market_in_upper_case_or_in_the_wrong_subgraph_has_no_rows(query):
    for market in ("0x" + samples.FED_CUT[2:].upper(), samples.LEGACY):
        data = query(BUYS, market=market)["data"]
        assert (data["gatewayBuys"], data["gatewaySells"]) == ([], [])
    assert query(BUYS, LEGACY, market=samples.LEGACY)["data"]["gatewayBuys"]


@pytest.mark.parametrize(
    ("document", "answered_by"),
    [
        (rows_of("gatewayWinnerSubmitteds", "refund"), [LEGACY]),
        (rows_of("gatewayMarketSettleds", "refund"), [CURRENT]),
        (rows_of("gatewayMarketSettleds", "winningOutcomeIdx"), [CURRENT, COMPETITION]),
        (rows_of("gatewayMarketFaileds", "id"), [CURRENT, COMPETITION]),
    ],
)
def test_each_subgraph_has_its_own_schema(query, document, answered_by):
    answered = [each for each in (CURRENT, LEGACY, COMPETITION) if "data" in query(document, each)]
    assert answered == answered_by


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("{ id }", "{ logIndex }"),
        ("{ id }", ""),
        ("1000", "1001"),
        ("1000", "$absent"),
        ("skip: 0", "skip: -1"),
        ("skip", "last"),
        ("timestamp_", "timestamp"),
        ("marketProxy", "market"),
    ],
)
def test_one_mistake_fails_the_whole_query(query, right, wrong):
    document = rows_of("gatewayBuys", "id")
    assert list(query(document)) == ["data"]
    assert list(query(document.replace(right, wrong))) == ["errors"]


def test_meta_reports_the_block_and_indexing_errors(upstream, query):
    upstream.world.indexing_errors = True
    meta = query(Query.META.document)["data"]["_meta"]
    assert (meta["block"]["number"], meta["hasIndexingErrors"]) == (upstream.world.block, True)


def test_another_tenants_path_is_not_found(client):
    url = f"https://{SUBGRAPH_HOST}{CURRENT.path.replace('project_', 'project_x')}"
    assert client.post(url, json={"query": "{ _meta { deployment } }"}).status_code == 404
