"""A link that a bridge returned, on its way through the lobby to a guest."""

from contextlib import closing

from lobby_rig import Bot, calls
from scripted_bridge import ScriptedBridge

LINK = "https://news.example.org/a?b=1"


def test_a_reply_keeps_only_the_links_that_a_labelled_bridge_returned(tmp_path, environ):
    moody = ScriptedBridge(tmp_path, environ)
    moody.assume_pinned()
    others = f"{LINK}2 {LINK}@evil.example https://evil.example/{LINK} x{LINK}"
    with moody.delphi, closing(Bot(environ)) as bot:
        for own, kept in (('links = "label"', 1), ("", 0)):
            roles = 'text.links = "defang"\nroles.guest.bridges = ["moody"]\n'
            bot.policy(roles + moody.table(more=own))
            found = calls(("moody_act", {"how": "say", "words": f'{{"url":"{LINK}","n":1}}'}))
            bot.model.script += [found, f"See ({LINK}). Or {others}"]
            reply = bot.say("ann")
            assert reply.startswith(f"See ({LINK}).") == kept
            assert ("evil.example" in reply, reply.count("news.example")) == (False, kept)


def test_a_reply_can_name_our_command_and_no_other(environ):
    ours = "Send /delphi chart fed, `/delphi wallet` or (**/delphi**)."
    others = "/delphi@otherbot /delphix /delphi.evil.example /delphi/new /new"
    with closing(Bot(environ)) as bot:
        bot.policy('text.links = "defang"\n')
        bot.model.script.append(f"{ours}\n{others}")
        assert bot.say("ann").splitlines() == [
            ours,
            "/ delphi@otherbot / delphix / delphi[.]evil[.]example / delphi/new / new",
        ]
