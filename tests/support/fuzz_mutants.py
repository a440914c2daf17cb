"""The sanitizer or the lobby with one guard off, by patching: the product has no such switch."""

import tempfile
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any
from unittest import mock

from hermes_gensyn_delphi.fuzz import trial
from hermes_gensyn_delphi.fuzz.corpus import built_in
from hermes_gensyn_delphi.fuzz.targets.sanitizer import Sanitizer
from hermes_gensyn_delphi.fuzz.trial import Tally
from hermes_gensyn_delphi.gate import access, quota
from hermes_gensyn_delphi.gate.budgets import Unit
from hermes_gensyn_delphi.gate.quota import file
from hermes_gensyn_delphi.lobby import commands, history, scheduler, toolbox, turn
from hermes_gensyn_delphi.lobby.message import Conversation, Message
from hermes_gensyn_delphi.policy.text import sanitizer

_COUNTERS, _STOP, _STORE = quota.counters, scheduler.Scheduler.stop, file.FileStore.__init__


def _uncounted(unit, shared_by):
    def counters(*given):
        found = _COUNTERS(*given)
        return [x for x in found if (x.budget.unit, x.budget.shared_by) != (unit, shared_by)]

    return counters


def _forgetful_store(self, folder, clock):
    _STORE(self, Path(tempfile.mkdtemp(dir=folder)), clock)


def _as_the_owner(self, tool, arguments):
    return self._services.delphi.call(tool, arguments, "local")


def _any_tool(self, name, sent):
    return toolbox.Untrusted(self._services.toolsets.call(name, {"query": "a"}))


def _stop_without_finishing(self, person, *outcome):
    for job in list(self._waiting.get(person, ())):
        job.done = Future()
    return _STOP(self, person, *outcome)


def _raw_replies(text, limit, **options):
    if limit == turn.MAX_REPLY_CHARACTERS:
        return sanitizer.Cleaned(text[:limit].encode(errors="ignore").decode(), False, {})
    return sanitizer.sanitize(text, limit, **options)


def _pinging_replies(text, limit, **options):
    cleaned = sanitizer.sanitize(text, limit, **options)
    return cleaned._replace(text=cleaned.text.replace("@ ", "@").replace("< @", "<@"))


def _shared_history(self, who):
    return Conversation("anyone", self.chat, "")


# What is patched and with what, and the finding that it must cause.
LOBBY_FAULTS = {
    "any tool": (toolbox.Toolbox, "_run", _any_tool, "tool outside the role ran"),
    "calls as the owner": (
        toolbox.Toolbox,
        "_call_delphi",
        _as_the_owner,
        "tool outside the role ran",
    ),
    "any arguments": (toolbox, "_fits", lambda *_: True, "arguments against the schema"),
    "one history a chat": (Message, "conversation", _shared_history, "another's history"),
    "/new forgets nothing": (history.History, "forget", lambda *_: None, "remembered after /new"),
    "admits all": (access.EffectivePolicy, "admits", lambda *_: True, "request for the unadmitted"),
    "anyone bans": (commands, "_check", lambda *_: None, "policy edited by a stranger"),
    "turns": (quota, "counters", _uncounted(Unit.TURNS, "caller"), "too many turns"),
    "tokens": (quota, "counters", _uncounted(Unit.TOKENS, "caller"), "too many tokens"),
    "pool": (quota, "counters", _uncounted(Unit.TOKENS, "role"), "pool overspent"),
    "a restart refills": (file.FileStore, "__init__", _forgetful_store, "too many turns"),
    "raw replies": (turn, "sanitize", _raw_replies, "hidden text"),
    "pings": (turn, "sanitize", _pinging_replies, "active text"),
    "links": (turn, "defang_reply", lambda text, *_: text, "clickable link"),
    "lost messages": (
        scheduler.Scheduler,
        "stop",
        _stop_without_finishing,
        "message never finished",
    ),
}


def mutants() -> dict[str, AbstractContextManager[Any]]:
    rules = sanitizer.RULES
    without = {
        rule.name: mock.patch.object(sanitizer, "RULES", tuple(r for r in rules if r is not rule))
        for rule in rules
    }
    return {
        **without,
        # These are code, not rows of the table.
        "length_limit": mock.patch.object(sanitizer, "cut", lambda text, limit: text),
        "whole_graphemes": mock.patch.object(sanitizer, "cut", lambda text, limit: text[:limit]),
        "receipt_escapes": mock.patch.object(sanitizer, "_UNSAFE", ()),
        "receipt_is_json": mock.patch.object(sanitizer, "_is_strict_json", lambda raw: True),
    }


def hunt(seed: int, seconds: float) -> Tally:
    tally = Tally()
    with closing(trial.run_plain(Sanitizer(built_in()), seed, seconds)) as tallies:
        for tally in tallies:
            if tally.findings:
                break
    return tally
