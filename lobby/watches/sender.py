"""Hands stored notices to the platforms, and deletes each once it has been taken.

Each chat has one notice on its way at a time. That keeps a person's alerts in order, and their
daily count exact. Few are on their way in all, so a ban or a pause holds the rest at once.
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

from ...base.bounded import BoundedMap
from ...gate import audit
from ...gate.access import EffectivePolicy
from ...gate.budgets import Unit
from ...gate.runtime import Runtime
from ...policy.decide import Allow
from ...policy.denials import Failure
from ..message import Delivery, Post, Recipient
from .access import allowed
from .digest import LATEST_SECONDS
from .store import Notice, Store
from .wording import moment

AT_ONCE = 20  # An owner's go beside them.
LOOK_SECONDS = 1.0  # between looks for new notices, while many are on their way
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 2.0, 900.0
CAP_SECONDS = 60.0  # between looks at the count of someone who has had their day's alerts
LATE_SECONDS = 120.0  # After this an alert says when it happened.

_LAST = "That is all the alerts that you can get for now. Any more will come later."
_CLOSED = Failure("forbidden", "The chat takes no message from the bot.", reason="chat_closed")


class _Underway(NamedTuple):
    notice: Notice
    who: Allow
    done: Future[Delivery]


class _Wait(NamedTuple):
    until: float = 0
    seconds: float = FIRST_RETRY_SECONDS / 2


class Sender:
    """For one thread. `wake` is called, on any thread, when `work` has something new to do."""

    def __init__(
        self, runtime: Runtime, store: Store, post: Post, wake: Callable[[], object]
    ) -> None:
        self._runtime, self._store, self._post, self._wake = runtime, store, post, wake
        self._underway: dict[object, _Underway] = {}
        self._waits: BoundedMap[object, _Wait] = BoundedMap(100_000)
        self._look_at = 0.0

    def work(self, now: float) -> bool:
        """Whether it sent anything."""
        effective = self._runtime.policies.current()
        self.record(effective, now)
        if effective.problem:
            return False
        # Loading every notice again after each delivery would be most of the work.
        is_busy = len(self._underway) > AT_ONCE // 2
        if is_busy and now < self._look_at:
            return False
        self._look_at = now + LOOK_SECONDS
        with self._store.open(write=False) as rows:
            notices = rows.notices()
        before = len(self._underway)
        # An owner's go first, so that a crowd's alerts do not hold them up.
        people = {x: effective.person(x) for x in {notice.setter.caller for notice in notices}}
        for notice in sorted(notices, key=lambda x: not people[x.setter.caller].is_owner):
            chat, who = _chat(notice), people[notice.setter.caller]
            if len(self._underway) >= AT_ONCE and not who.is_owner:
                break
            if chat not in self._underway and self._waits.get(chat, _Wait()).until <= now:
                self._send(effective, who, notice, now)
        return len(self._underway) > before

    def record(self, effective: EffectivePolicy, now: float) -> None:
        """Stores how each delivery ended. If the file fails, that is tried again, not the send."""
        for chat, (notice, who, done) in list(self._underway.items()):
            if not done.done():
                continue
            if done.result() is Delivery.LATER:
                seconds = min(2 * self._waits.get(chat, _Wait()).seconds, LAST_RETRY_SECONDS)
                self._waits[chat] = _Wait(now + seconds, seconds)
            else:
                self._waits.pop(chat, None)
                self._finish(effective, who, notice, done.result())
            del self._underway[chat]

    def _send(self, effective: EffectivePolicy, who: Allow, notice: Notice, now: float) -> None:
        policy, quotas, text = effective.policy, self._runtime.quotas, notice.text
        is_private = who.is_owner and notice.setter.to.direct
        if policy.gateway.paused and not is_private:
            return
        if notice.digest:
            if not who.is_owner or now - notice.made > LATEST_SECONDS:
                with self._store.open() as rows:
                    rows.remove_notice(notice.id)
                return
        elif not allowed(effective, who):
            return  # The watcher ends their watches.
        elif quotas.check(policy, who, 1, Unit.ALERTS):
            self._waits[_chat(notice)] = _Wait(now + CAP_SECONDS)
            return
        elif quotas.check(policy, who, 2, Unit.ALERTS):
            text += f"\n\n{_LAST}"
        if now - notice.made > LATE_SECONDS:
            text = f"This is from {moment(notice.made)}.\n{text}"
        done = self._post.send(_recipient(effective, who, notice), text, for_owner=is_private)
        self._underway[_chat(notice)] = _Underway(notice, who, done)
        done.add_done_callback(lambda _: self._wake())

    def _finish(
        self, effective: EffectivePolicy, who: Allow, notice: Notice, delivery: Delivery
    ) -> None:
        is_closed = delivery is Delivery.CLOSED
        with self._store.open() as rows:
            rows.remove_notice(notice.id)
            if is_closed and notice.digest:
                rows.remove_digest(notice.digest)
            elif is_closed:
                rows.remove_watches_of(notice.setter.caller.id)
            elif notice.watch:
                rows.remove_if_ended(notice.watch)
        if is_closed and notice.digest:
            where = f"{notice.setter.to.platform}:{notice.setter.to.chat}"
            text = f"The daily digest for {where} has ended, since the bot may not write there."
            self._runtime.alert(f"digest {where}", text)
        elif notice.watch and not is_closed:
            self._runtime.quotas.reserve(effective.policy, who, 1, Unit.ALERTS)
        what = "digest_posted" if notice.digest else "alert"
        audit.note(effective.policy, who, what, _CLOSED if is_closed else None)


def _chat(notice: Notice) -> object:
    return notice.digest or notice.setter.caller.id


def _recipient(effective: EffectivePolicy, who: Allow, notice: Notice) -> Recipient:
    """Nobody tells us when a Discord role is taken away, so the door asks before it writes."""
    caller, to = notice.setter.caller, notice.setter.to
    if who.rule in caller.groups:
        without = effective.person(replace(caller, groups=()))
        if not allowed(effective, without):
            return to._replace(role=who.rule.rpartition(":")[2])
    return to
