"""Tells a member, once, that their role has ended.

The lobby writes to their direct chat. If it cannot, it tells them when they next write to it.
`ended.json` says who has been told, so that a restart tells nobody again.
"""

import logging
import math
import threading
import time
from collections import deque
from concurrent.futures import Future
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from ..base.stored import JsonFile, StoreError
from ..gate.access import EffectivePolicy
from ..policy.decide import Allow
from ..policy.file import BLOCKED, Entry, Policy, model
from ..policy.file.callers import is_person
from .message import Delivery, Post, Recipient

log = logging.getLogger(__name__)

FILE, VERSION = "ended.json", 1
NEWS_FOR = timedelta(days=30)  # An older end is not mentioned, and its record is deleted.
AT_ONCE = 10  # notices on their way, so that thousands of them never crowd out an answer
RETRY_SECONDS = 600.0
# Others need not learn who was paying, or for what.
_IN_A_GROUP = "Your role here has changed. The bot's operator can tell you more."


class Endings:
    """Thread-safe. `claim` touches no file, so an event loop can call it."""

    def __init__(self, folder: Path, post: Post) -> None:
        self._file, self._post = JsonFile(folder / FILE, VERSION), post
        self._lock = threading.Lock()
        self._told = self._read()  # a caller's id -> the last day of the role that ended
        self._is_saved = True
        self._sending: set[str] = set()
        self._due: deque[str] = deque()
        self._listed_for: tuple[Policy, date] | None = None
        self._retry_at = math.inf

    def claim(self, effective: EffectivePolicy, who: Allow, *, direct: bool) -> str:
        """The notice for someone who has just written, if one is due. It then counts as told."""
        ended = _ended(effective, who)
        with self._lock:
            if not (ended and self._is_news(who.caller.id, ended)):
                return ""
            self._note(who.caller.id, ended)
        return _notice(effective, who, ended) if direct else _IN_A_GROUP

    def send_some(self, effective: EffectivePolicy) -> None:
        """For one thread, every few seconds."""
        policy, listed = effective.policy, self._listed_for
        is_listed = listed and listed[0] is policy and listed[1] == model.today()
        if not is_listed or (time.monotonic() >= self._retry_at and not self._due):
            self._listed_for, self._retry_at = (policy, model.today()), math.inf
            self._due = deque(x for x in policy.terms if is_person(x) and _last_role(policy, x))
        room = AT_ONCE - len(self._sending)
        while self._due and room > 0:
            who = effective.person(self._due.popleft())
            caller, ended = who.caller.id, _ended(effective, who)
            with self._lock:
                if not (ended and self._is_news(caller, ended)):
                    continue
                self._sending.add(caller)
            room -= 1
            sent = self._post.send(Recipient.person(caller), _notice(effective, who, ended))
            sent.add_done_callback(partial(self._settle, caller, ended))
        self.save()

    def save(self) -> None:
        if self._is_saved or (stored := self._read()) is None:
            return
        oldest = (model.today() - NEWS_FOR).isoformat()
        with self._lock:
            self._is_saved = True
            known = stored | (self._told or {})
            self._told = {caller: day for caller, day in known.items() if day >= oldest}
            told = dict(self._told)
        try:
            self._file.write({"told": told})
        except OSError as error:
            log.warning("%s cannot be written (%s).", self._file.path, error.strerror)

    def _settle(self, caller: str, ended: Entry, sent: Future[Delivery]) -> None:
        with self._lock:
            self._sending.discard(caller)
            delivery = Delivery.LATER if sent.cancelled() else sent.result()
            if delivery is Delivery.SENT:
                self._note(caller, ended)
            elif delivery is Delivery.LATER:
                self._retry_at = min(self._retry_at, time.monotonic() + RETRY_SECONDS)

    def _is_news(self, caller: str, ended: Entry) -> bool:
        if self._told is None or caller in self._sending:
            return False
        return self._told.get(caller) != str(ended.until)

    def _note(self, caller: str, ended: Entry) -> None:
        if self._told is not None:
            self._told[caller], self._is_saved = str(ended.until), False

    def _read(self) -> dict[str, str] | None:
        """None if the file cannot be used. It is left alone, and nobody is told anything twice."""
        try:
            told = (self._file.read() or {"told": {}}).get("told")
            if not (isinstance(told, dict) and all(isinstance(x, str) for x in told.values())):
                raise StoreError(self._file.path, "is damaged")
        except StoreError as error:
            log.error("Members are not told when their role ends: %s.", error)
            self._is_saved = True
            return None
        return told


def _last_role(policy: Policy, rule: str | None) -> Entry | None:
    """The role that this entry gave, if it has ended lately. The end of a ban is not announced."""
    entry = policy.terms.get(rule or "")
    if entry is None or entry.in_force():
        return None
    entry = entry.was if entry.role == BLOCKED else entry
    return entry if entry and entry.until and entry.until >= model.today() - NEWS_FOR else None


def _ended(effective: EffectivePolicy, who: Allow) -> Entry | None:
    policy, caller = effective.policy, who.caller
    if effective.problem or policy.gateway.paused or not effective.guards(caller.platform):
        return None
    if who.role == BLOCKED and who.rule in (caller.rule, caller.id, *caller.groups):
        return None
    found = (_last_role(policy, rule) for rule in (caller.rule, caller.id, *caller.groups))
    return next((entry for entry in found if entry and entry.role != who.role), None)


def _notice(effective: EffectivePolicy, who: Allow, ended: Entry) -> str:
    now = "This bot will not answer you any more."
    if effective.admits(who):
        now = f"Your role is now {who.role}, and /delphi whoami shows its limits."
    return (
        f"Your role {ended.role} has ended: its last day was {ended.until}. {now}"
        " To renew it, ask the bot's operator."
    )
