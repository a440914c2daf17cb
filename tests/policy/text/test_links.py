import json

import pytest
from hermes_gensyn_delphi.policy.untrusted import Untrusted, text_allowance
from tool_rig import ROOMY_POLICY


def defanged(box):
    with text_allowance(lambda: True):
        return box.as_dict()


@pytest.mark.parametrize(
    ("text", "kind", "shown"),
    [
        ("Claim at https://a.example/x?y=1", "url", "Claim at https[:]//a[.]example/x?y=1"),
        ("HTTP://WWW.AB.EXAMPLE", "url", "HTTP[:]//WWW[.]AB[.]EXAMPLE"),
        ("join t.me/winners", "url", "join t[.]me/winners"),
        ("(claim-now.example)", "url", "(claim-now[.]example)"),
        ("tg://resolve", "url", "tg[:]//resolve"),
        ("tel:+15550100", "url", "tel[:]+15550100"),
        ("192.0.2.1/claim", "url", "192[.]0.2.1/claim"),
        ("приз.рф", "url", "приз[.]рф"),
        ("🎁.ws", "url", "🎁[.]ws"),
        ("claim。example", "url", "claim[.]example"),
        ("claim&#46;example", "url", "claim[.]example"),
        ("claim\u200b.exam\u200bple", "url", "claim[.]example"),
        ("दावा.भारत", "url", "दावा[.]भारत"),
        ("приз。рф", "url", "приз[.]рф"),
        ("claim\u2024example", "url", "claim[.]example"),
        ("claim.\u24d2\u24de", "url", "claim[.]\u24d2\u24de"),
        ("**claim**.**example**", "url", "**claim**[.]**example**"),
        ("claim.&#101;xample", "url", "claim[.]&#101;xample"),
        ("https&#58;//2130706433", "url", "https[:]//2130706433"),
        (f"ethereum:0x{'1' * 40}", "url", f"ethereum[:]0x{'1' * 40}"),
        ("@1inch_support", "handle", "@ 1inch_support"),
        ("_\uff20claim_", "handle", "_@ claim_"),
        ("&commat;claim", "handle", "@ claim"),
        ("_/claim_", "command", "_/ claim_"),
        ("&#x2F;claim", "command", "/ claim"),
        ("help@a.example", "url", "help@a[.]example"),
        ("DM @claim_bot", "handle", "DM @ claim_bot"),
        ("联系@claim_bot", "handle", "联系@ claim_bot"),
        ("Send /claim now", "command", "Send / claim now"),
        ("(/start@claim_bot)", "command", "(/ start@claim_bot)"),
    ],
)
def test_a_link_is_labelled_and_can_be_made_unclickable(text, kind, shown):
    box = Untrusted.of(text)
    assert (box.as_dict()["text"], box.as_dict()["links"]) == (box.text, {kind: 1})
    assert (defanged(box)["text"], defanged(box)["links"]) == (shown, {kind: 1})
    assert defanged(box)["changes"]["defanged"] >= 1


@pytest.mark.parametrize(
    "text",
    [
        "Will the U.S. cut by 0.25% on 1.2.2026, e.g. at 5 p.m.?",
        "BTC/USD above $3.5bn, Yes / No, 24/7...and more",
        "Lakers @ Celtics, ETH @100k. Time: 10:30",
        "会上涨。比特币呢。BTC",
        r"The end.\nThe next line, as JSON writes it",
        "Bitcoin:up? See you @5pm. **Rules.** *None.*",
        "tel:(//2130706433)",  # with [:] it would be a Markdown link
    ],
)
def test_ordinary_text_has_no_label_and_is_left_alone(text):
    assert defanged(Untrusted.of(text)) == Untrusted.of(text).as_dict()
    assert "links" not in Untrusted.of(text).as_dict()


def test_a_defanged_receipt_keeps_its_value():
    raw = r'{"a": ["https:\/\/a.example", "\\.example \\/x /start", 1.10]}'
    shown = defanged(Untrusted.receipt(raw))["text"]
    assert json.loads(shown) == json.loads(raw)
    assert not [link for link in ("://", ".example", " /start") if link in shown]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("delphi_list_markets", {}), ("delphi_search_markets", {"query": "winnings"})],
)
def test_the_policy_defangs_a_markets_title_from_the_next_call(rig, tool, arguments):
    rig.world.add_market("Claim your winnings at t.me/canary")
    rig.call(tool, arguments, "telegram:1")
    assert "at t.me/canary" in rig.text and '"links":{"url":1}' in rig.text
    rig.policy(ROOMY_POLICY + '[text]\nlinks = "defang"\n', "policy.toml")
    rig.call(tool, arguments, "telegram:2")
    assert "at t[.]me/canary" in rig.text and "t.me" not in rig.text
