"""Delphi's own market links, which alone stay clickable in a reply."""

import pytest
from hermes_gensyn_delphi.policy.text import is_market_link, sanitize

ID = "0f8fad5b-d9cb-469f-a165-70867728950e"
LINK = f"https://delphi.fyi/market/{ID}"


def shown(text):
    return sanitize(text, 4000, multiline=True, defang=True).text


@pytest.mark.parametrize(
    "site",
    [
        *("https://delphi.fyi", "https://app.delphi.fyi", "https://testnet.delphi.fyi"),
        *("https://agent-competition.gensyn.ai", "HTTPS://Delphi.FYI"),
    ],
)
def test_a_market_link_of_any_network_stays_clickable(site):
    link = f"{site}/market/{ID}"
    assert is_market_link(link)
    for text in ("{}", "See {}.", "({})", "**{}**\nnext", "链接\uff1a{}。还有"):
        assert shown(text.format(link)) == text.format(link)


@pytest.mark.parametrize(
    "url",
    [
        *(
            f"https://{site}/market/{ID}"
            for site in (
                *("delphi.fyi.evil.example", "notdelphi.fyi", "evil.delphi.fyi", "api.delphi.fyi"),
                *("delphi.fyi@evil.example", "evil@delphi.fyi", "evil.example\\@delphi.fyi"),
                *("delphi.fyi:8443", "delphi.fyi:443", "delphi.fyi.", "evil.example/delphi.fyi"),
                *("deIphi.fyi", "delph\u0131.fyi", "DELPH\u0130.FYI", "te\u017ftnet.delphi.fyi"),
                *("d\u0435lphi.fyi", "delphi\u3002fyi", "delphi%2efyi"),
            )
        ),
        *(LINK.replace("https", scheme) for scheme in ("http", "xhttps", "http\u017f")),
        *(LINK + more for more in ("?ref=1", "#a", "/../../x", "a", ".evil.example", "。/../x")),
        LINK.replace("market", "mar\u212aet").replace("ma", "MA"),
        LINK[:-1],
        "https://delphi.fyi/v1",
    ],
)
def test_no_other_link_passes_for_one(url):
    assert not is_market_link(url)
    assert "://" not in shown(f"See {url} now")


def test_white_space_that_a_parser_would_drop_is_no_part_of_a_link():
    assert not any(map(is_market_link, (f"{LINK}\n", f" {LINK}", LINK.replace(".", "\t."))))


def test_everything_around_a_market_link_is_defanged_and_counted():
    cleaned = sanitize(f"evil.example/?u={LINK} @name [a]({LINK})", 4000, defang=True)
    assert cleaned.text == f"evil[.]example/?u={LINK} @ name [a] ({LINK})"
    assert cleaned.changes["defanged"] == 2
    assert shown(cleaned.text) == cleaned.text
    assert sanitize("evil.example").text == "evil.example"


def test_a_link_that_the_limit_cuts_is_not_clickable():
    for limit in range(len("https://d"), len(LINK)):
        assert "://" not in sanitize(LINK, limit, defang=True).text
