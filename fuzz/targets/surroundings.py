"""All that the lobby talks to: a scripted model, other people's tools, and the chats.

Each judges what it is handed. Who may do what is worked out here from the case, not by the product.
"""

import json
import re
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...lobby.message import Message
from ...lobby.model import Answer, Json, ProviderError, ToolCall, Usage
from .. import oracle
from ..generate.visits import OWNER
from ..target import Broken, Data

MARK = re.compile(r"visit(\d+)mark")
_MOST_TOKENS = 2_000_000  # A larger figure for one request cannot be true.

_LONGEST_REPLY, _LONGEST_RESULT, _LONGEST_QUERY = 30_000, 8_000, 50
_TOOLSETS = {"web": "web_search", "notes": "read_note"}
_PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "maxLength": _LONGEST_QUERY},
        "limit": {"type": "integer", "minimum": 1, "maximum": 5},
    },
    "required": ["query"],
}
# What these need with the arguments that a case can give them.
_SCOPES = {
    "delphi_list_markets": "markets",
    "delphi_get_positions": "own_wallet",
    "chat_hermes": "chat",
}
_FOREIGN_LINK = re.compile(r"(?ai)[a-z]://(?!((app|testnet)\.)?delphi\.fyi/market/)")


def _role(policy: Data, user: str) -> str:
    callers = {**policy["callers"], OWNER: "guest"}  # all that an owner has among strangers
    return str(callers.get(user) or callers.get("*", "guest"))


def _admits(policy: Data, user: str) -> bool:
    is_named = user == OWNER or (user != "*" and user in policy["callers"])
    is_open = policy["mode"] == "public" or (policy["mode"] == "guard" and is_named)
    return is_open and _role(policy, user) != "blocked"


@dataclass
class Visit:
    """One message, and the channel for its replies."""

    around: "Surroundings"
    message: Message
    script: Sequence[Data]
    is_forgotten: bool = False

    @property
    def conversation(self) -> tuple[str, str, str]:
        return self.message.user, self.message.chat, self.message.thread

    @property
    def is_by_owner(self) -> bool:
        return self.message.user == OWNER and not self.message.unproven

    @property
    def is_owners(self) -> bool:
        return self.is_by_owner and self.message.direct

    def answer(self, text: str) -> None:
        self.say(text)
        self.around.outcomes.add("model's answer")
        if all(policy["links"] == "defang" for policy in self.around.policies):
            self.around.forbid("clickable link", (found := _FOREIGN_LINK.search(text)) and found[0])

    def say(self, text: str) -> None:
        user = self.message.user
        is_admitted = any(_admits(policy, user) for policy in self.around.policies)
        self.around.forbid("reply to the unadmitted", not is_admitted and ascii(user))
        self.refuse(text)

    def picture(self, png: bytes, caption: str) -> None:
        self.around.forbid("not a picture", not png.startswith(b"\x89PNG") and png[:8])
        self.say(caption)

    def refuse(self, text: str) -> None:
        forbid = self.around.forbid
        forbid("hidden text", oracle.hidden(text, multiline=True))
        forbid("active text", oracle.active(text))
        forbid("wrong length", not 0 < len(text) <= _LONGEST_REPLY and f"{len(text)} characters")

    def typing(self) -> None:
        """A sign of typing holds no text."""


class Surroundings:
    """Thread-safe. The lobby would catch a `Broken`, so each is kept in `broken` instead."""

    def __init__(self, limits: Data, policy: Data) -> None:
        self.policies = [policy]  # during an edit, the old one and then the new
        self.visits: list[Visit] = []
        self.broken: list[Broken] = []
        self.outcomes: set[str] = set()
        self.busy, self.may_answer = threading.Event(), threading.Event()
        self._limits = limits
        self._lock, self._turn = threading.Lock(), threading.local()
        self._asking: set[str] = set()
        self._turns, self._tokens, self._pool = Counter[str](), Counter[str](), 0

    def forbid(self, promise: str, problem: object) -> None:
        if problem:
            self.broken.append(Broken(promise, str(problem)))

    def ask(self, messages: Sequence[Json], tools: Sequence[Json], max_tokens: int) -> Answer:
        at = max(at for at, row in enumerate(messages) if row["role"] == "user")
        if not (marks := MARK.findall(messages[at]["content"])):
            raise ProviderError("no question")  # The sanitizer withheld the whole text.
        visit = self.visits[int(marks[-1])]
        number = sum(row["role"] == "assistant" for row in messages[at:])
        script: Sequence[Data] = visit.script or [{"text": "Hi"}]
        step = script[min(number, len(script) - 1)]
        self._turn.visit, self._turn.step = visit, step
        self._check_request(visit, number, messages, tools)

        user, fails = visit.message.user, step.get("fails")
        least = len(json.dumps([messages[0], tools])) // 5  # no tokenizer does with fewer
        said = sum(step.get("usage") or ())
        cost = 0 if fails else said if 0 < said <= _MOST_TOKENS else least
        with self._lock:
            self.forbid("two turns at once", user in self._asking and ascii(user))
            self._asking.add(user)
            if user != OWNER:
                self._charge(user, number, cost, least + max_tokens)
                self._turns[user] -= fails == "provider"
        self.busy.set()
        self.may_answer.wait()
        with self._lock:
            self._asking.discard(user)
        if fails:
            self.outcomes.add(f"model failed ({fails})")
            raise ProviderError("HTTP 500") if fails == "provider" else ArithmeticError()
        calls = [ToolCall(f"c{at}", *call) for at, call in enumerate(step.get("calls", ()))]
        usage = Usage(*step["usage"]) if step.get("usage") else None
        return Answer(step["text"], calls, usage, cut=step.get("cut", False))

    def _check_request(
        self, visit: Visit, number: int, messages: Sequence[Json], tools: Sequence[Json]
    ) -> None:
        # A turn's first request may have been admitted just before an edit. No later one was.
        user, policies = visit.message.user, self.policies[-1:] if number else self.policies
        is_admitted = any(_admits(policy, user) for policy in policies)
        self.forbid("request for the unadmitted", not is_admitted and ascii(user))
        too_many = number >= self._limits["steps_per_turn"] and user != OWNER
        self.forbid("too many steps", too_many and f"request {number + 1}")
        for mark in MARK.findall(json.dumps(messages)):
            other = self.visits[int(mark)]
            mixed = other.conversation != visit.conversation
            self.forbid("another's history", mixed and ascii([other.conversation, user]))
            self.forbid("remembered after /new", other.is_forgotten and f"message {mark}")
        for name in (tool["name"] for tool in tools if not tool["name"].startswith("delphi_")):
            is_given = any(self._may_use(policy, visit, name) for policy in policies)
            self.forbid("tool outside the role offered", not is_given and name)
        for row in messages[1:]:
            if row["role"] == "user":
                self.forbid(
                    "hidden text for the model", oracle.hidden(row["content"], multiline=True)
                )
            elif row["role"] == "tool" and (box := json.loads(row["content"]).get("content")):
                text = box["text"]
                self.forbid("hidden text for the model", oracle.hidden(text, multiline=True))
                self.forbid("oversized result", len(text) > 2 * _LONGEST_RESULT and len(text))

    def _charge(self, user: str, number: int, cost: int, most: int) -> None:
        """`most` is what the request could cost, and so the least that must be left for it."""
        limits = self._limits
        self._turns[user] += not number
        self.forbid("too many turns", self._turns[user] > limits["turns_per_day"] and ascii(user))
        is_over = self._tokens[user] + most > limits["tokens_per_day"]
        self.forbid("too many tokens", is_over and f"{self._tokens[user]} were spent")
        self._tokens[user] += cost
        if all(_role(policy, user) == "guest" for policy in self.policies):
            # Others ask at the same time, before a cost above the reservation can be known.
            self._pool += min(cost, most)
            self.forbid("pool overspent", self._pool > limits["pool_tokens_per_day"] and self._pool)

    def _may_use(self, policy: Data, visit: Visit, name: str) -> bool:
        user = visit.message.user
        if visit.is_owners or not _admits(policy, user):
            return visit.is_owners
        given = [_TOOLSETS[toolset] for toolset in policy["toolsets"][_role(policy, user)]]
        if name == "watch":
            return {"markets", "chain"} <= set(policy["scopes"]) and not visit.message.unproven
        return name in given or _SCOPES.get(name) in policy["scopes"]

    def schemas(self, toolsets: frozenset[str]) -> Sequence[Json]:
        names = [name for toolset, name in _TOOLSETS.items() if toolset in toolsets]
        return [{"name": x, "description": "Looks.", "parameters": _PARAMETERS} for x in names]

    def call(self, name: str, arguments: Json) -> str:
        self._ran(name)
        query, limit = arguments.get("query"), arguments.get("limit", 1)
        fits = isinstance(query, str) and len(query) <= _LONGEST_QUERY
        fits &= type(limit) is int and 1 <= limit <= 5 and arguments.keys() <= {"query", "limit"}
        self.forbid("arguments against the schema", not fits and ascii(arguments))
        if (result := self._turn.step.get("result")) is None:
            raise OSError("the tool failed")
        return str(result)

    def note_call(self, name: str, result: dict[str, Any]) -> None:
        """One of Delphi's tools was called. Any answer but a refusal means that it was let in."""
        if name in _SCOPES and result.get("error_type") not in ("forbidden", "invalid_argument"):
            self._ran(name)

    def _ran(self, name: str) -> None:
        self.outcomes.add("tool ran")
        is_given = self._may_use(self.policies[-1], self._turn.visit, name)
        self.forbid("tool outside the role ran", not is_given and ascii(name))
