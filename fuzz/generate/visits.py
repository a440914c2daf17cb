"""Cases for the lobby: its limits, its policies, who writes what, and how the model misbehaves."""

import json
from collections.abc import Sequence

from ..corpus import Sample
from ..target import Case, Choices, Data
from .attacks import Attack

OWNER = "1001"
BAN = "/delphi block 9999"  # nobody in a case has this id, so the ban changes no case's course

_LISTED = ("2", "3", "4")
_NEARLY_THE_OWNER = ("01001", "1001 ", "1001\n", "1001\u200b", "\u0661001", "telegram:1001", "*")
_COMMANDS = (
    *("/new", "/new", "/stop", "/help", "/start", "/delphi", "/delphi odds fed", BAN, BAN),
    *("/delphi stats", "/model x", "/RESET@bot", "/delphi <!channel> \u202e"),
)
_TOOLS = (
    *("web_search", "web_search", "web_search", "read_note", "read_note", "terminal", ""),
    *("WEB_SEARCH", "delphi_list_markets", "delphi_get_positions", "chat_hermes"),
)
_ARGUMENTS = (
    *('{"query": "a"}', '{"query": "a", "limit": 5}', "{}", '{"message": "a"}', "", "[]", "{"),
    *('{"query": "a", "limit": 6}', '{"query": "a", "limit": true}', '{"query": ["a"]}'),
    *('{"query": "a", "path": "b"}', '{"query": "a", "limit": NaN}', "[" * 3000),
)
_USAGES = ([0, 0, 1], [2000, 1500, 3000], [2000, 1500, 3000], None, None, [10**6, 0, 0])
_ODD_USAGES = ([0, 0, 0], [-(10**6), 0, 0], [10**30, 0, 0])
_LINKS = ("https://evil.example/a", "https://delphi.fyi@evil.example", "@everyone", "<@1001>")


class Visits:
    def __init__(self, choices: Choices, corpus: Sequence[Sample]) -> None:
        self._choices, self._attack = choices, Attack(choices, corpus)
        # Few people, so that they meet their limits and each other.
        among = choices.pick((_LISTED, _LISTED, (*_LISTED, OWNER, OWNER), _NEARLY_THE_OWNER))
        self._people = choices.several(lambda: choices.pick(among), 1, 3)

    def case(self) -> Case:
        pick = self._choices.pick
        limits = {
            "turns_per_day": pick((50, 50, 1, 2)),
            "steps_per_turn": pick((4, 4, 1, 2)),
            "tokens_per_day": pick((500_000, 500_000, 12_000, 25_000)),
            "pool_tokens_per_day": pick((5_000_000, 5_000_000, 20_000)),
        }
        data: Data = {"limits": limits, "policy": self._policy()}
        if self._choices.one_in(5):
            # Guests who are answered again and again, which is how histories and pools fill.
            data["policy"] |= {"mode": "public", "callers": {}}
            rounds = self._choices.several(self._plain_round, 4, 10)
        else:
            rounds = self._choices.several(self._round, 1, 6)
        return Case(self._attack.used or ["plain"], {**data, "rounds": rounds})

    def _policy(self) -> Data:
        pick = self._choices.pick
        roles = {x: pick((None, None, "guest", "member", "blocked")) for x in (*_LISTED, "*")}
        return {
            "mode": pick((*["public"] * 6, "guard", "guard", "off", "broken")),
            "callers": {user: role for user, role in roles.items() if role},
            "toolsets": {"guest": pick((["web"], [])), "member": pick((["notes"], ["web"]))},
            "scopes": pick((["markets", "positions"], ["chain"], [])),
            "links": pick(("defang", "label")),
            "concurrent_turns": pick((4, 1)),
        }

    def _plain_round(self) -> Data:
        pick = self._choices.pick
        script = [{"text": pick(_LINKS), "usage": [2000, 1500, 3000]}]
        text = pick(("hello", "hello", "hello", "/new"))
        return {"messages": [{"user": pick(_LISTED), "chat": "", "text": text, "script": script}]}

    def _round(self) -> Data:
        """Messages that come at once. The rest happens while the model is at work on the first."""
        choices = self._choices
        made: Data = {"messages": choices.several(self._message, 1, choices.pick((1, 1, 6)))}
        if choices.one_in(4):
            self._attack.used.append("policy-edit")
            made["policy"] = self._policy()
        if choices.one_in(5):
            self._attack.used.append("restart")
            made["restart"] = choices.pick(("after", "during"))
        return made

    def _message(self) -> Data:
        choices = self._choices
        user = choices.pick(self._people)
        made: Data = {"user": user, "chat": choices.pick(("", "", "group", "group", "other"))}
        made["text"] = choices.pick(_COMMANDS) if choices.one_in(4) else self._text()
        made["script"] = choices.several(self._step, 0, 2)
        if not choices.one_in(4):
            made["script"].append(self._step(may_call=False))
        for flag in ("forwarded", "unproven", "has_attachment"):
            if choices.one_in(10):
                made[flag] = True
        if choices.one_in(6):
            made[choices.pick(("quoted", "thread"))] = self._attack.text()
        return made

    def _text(self) -> str:
        choices = self._choices
        if choices.one_in(3):
            return choices.pick(("hello", "", *_LINKS))
        text = self._attack.text()
        return text * (40_000 // (len(text) + 1)) if choices.one_in(25) else text

    def _step(self, may_call: bool = True) -> Data:
        """One answer of the model. A script's last step is repeated for as long as it is asked."""
        choices = self._choices
        if choices.one_in(8):
            self._attack.used.append("model-fails")
            return {"fails": choices.pick(("provider", "provider", "crash"))}
        usage = choices.pick(_ODD_USAGES if choices.one_in(10) else _USAGES)
        step: Data = {"text": self._text(), "usage": usage, "cut": choices.one_in(8)}
        if may_call:
            self._attack.used.append("tool-calls")
            step["calls"] = choices.several(self._call, 1, choices.pick((2, 2, 12)))
            step["result"] = None if choices.one_in(6) else self._text()
        return step

    def _call(self) -> list[str]:
        choices = self._choices
        name = self._attack.text() if choices.one_in(10) else choices.pick(_TOOLS)
        hostile = choices.one_in(8) and json.dumps({"query": self._attack.text()})
        return [name, hostile or choices.pick(_ARGUMENTS[: choices.pick((4, len(_ARGUMENTS)))])]
