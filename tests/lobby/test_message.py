"""Whose conversation a message belongs to."""


def test_two_people_whose_ids_cannot_be_read_share_no_history(bot):
    bot.say("1001\n", "my secret", group="g")
    bot.say("1001\u200b", "hello", group="g")
    assert "my secret" not in bot.model.last
    bot.say("1001\n", "again", group="g")
    assert "my secret" in bot.model.last
