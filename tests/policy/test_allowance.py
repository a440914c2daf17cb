from hermes_gensyn_delphi.policy.allowance import CODE_POINTS


def test_padding_spends_one_calls_allowance_and_honest_text_is_unharmed(delphi, upstream):
    padded = "\u200b" * (CODE_POINTS * 2 // 3) + "Still here"
    honest = "Will it rain? " * 100
    for liquidity, question in ((3000, padded), (2000, padded), (1000, honest)):
        upstream.world.add_market(question, category="padding", liquidity=liquidity)
    for _ in range(2):
        rows = delphi.call("delphi_list_markets", {"category": "padding"})["markets"]
        assert rows[0]["question"]["text"] == "Still here"
        assert (rows[1]["question"], rows[1]["unreadable"]) == (None, ["question"])
        assert rows[2]["question"]["text"] == honest[:240].strip()
