"""One profile's watches and digests: what people can do with them, and the work that serves them.

In a gateway, one thread reads the markets and another sends what that has stored, so a slow
upstream holds up no alert. Anywhere else, nothing runs until `run_now` is called.
"""

import fcntl
import os
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from decimal import Decimal
from functools import partial
from typing import Literal, TypeVar

from ...base import forks
from ...gate.access import EffectivePolicy
from ...gate.budgets import DAY
from ...gate.runtime import Runtime
from ...policy.decide import Allow
from ...policy.denials import Denial, Failure
from ...policy.file import GUEST
from ...policy.file.callers import Caller
from ...tools.client import Delphi
from ..markets import Row
from ..message import Delivery, Post, Recipient
from . import digest, wording
from .access import allowed
from .reading import ReadOdds, payer
from .rules import ENDED, MarketReading, Threshold, WatchState, step
from .sender import Sender
from .store import Digest, Setter, Store, Watch

ROUND_SECONDS = 60.0
RETRY_SECONDS = 10.0  # for markets that a quota or a queue kept a round from
DIGEST_TRIES = 3  # for a whole one. On a quiet bot, one call may not reach every market's trades
DIGEST_RETRY_SECONDS = 300.0
TICK_SECONDS = 1.0
LOCK_FILE = "watches.lock"

Side = Literal["above", "below"]
_T = TypeVar("_T")


class Watches:
    """Thread-safe. What a person asks for raises `Failure`, with words for them."""

    def __init__(
        self, runtime: Runtime, delphi: Delphi, post: Post, clock: Callable[[], float] = time.time
    ) -> None:
        self._runtime, self._delphi, self.clock = runtime, delphi, clock
        self._store, self._post = Store(runtime.data_dir), post
        self._unreachable: deque[int] = deque()  # watches whose confirmation was refused
        self._closed, self._news = threading.Event(), threading.Event()
        self._sender = Sender(runtime, self._store, post, self._news.set)
        self._starting, self._reading, self._sending = forks.Lock(), forks.Lock(), forks.Lock()
        self._claim: int | None = None
        self._tried_at: dict[str, float] = {}  # by market
        self._digest_tries: dict[int, tuple[int, float]] = {}  # how many, and when the next is

    def add(
        self,
        setter: Setter,
        row: Row,
        outcome: int | None,
        threshold: Decimal | None = None,
        side: Side | None = None,
    ) -> Watch:
        """`row` is a search's. With no `side`, the line is passed from where the odds are now."""
        if row["status"] in ENDED:
            raise Failure("invalid_argument", "That market has ended, so nothing more will happen.")
        if not row["outcomes"] or any(x["probability"] is None for x in row["outcomes"]):
            message = "I cannot read that market's odds just now, so no watch was set."
            raise Failure("upstream", message, reason="no_probabilities")
        odds = tuple(Decimal(each["probability"]) for each in row["outcomes"])
        line, armed = None, True
        if threshold is not None and outcome is not None:
            line = Threshold(side or ("below" if odds[outcome] > threshold else "above"), threshold)
            armed = not line.is_passed(odds[outcome])
        state = WatchState(outcome, line, odds, armed, row["status"] or "open")
        market = wording.market_of(row, self._network)
        limit = self.require_room(setter.caller)
        with self._store.open() as rows:
            theirs = rows.watches(setter.caller.id)
            for each in theirs:
                if (each.market[:2], each.state.outcome, each.state.line) == (
                    market[:2],
                    outcome,
                    line,
                ):
                    message = f"You are watching that already, as watch {each.number}."
                    raise Failure("invalid_argument", message, reason="watched_already")
            if len(theirs) >= limit:
                raise Denial("watch_limit", retryable=False)
            return rows.add_watch(setter, market, state)

    def greet(self, watch: Watch, text: str) -> Future[Delivery]:
        """Writes to the watch's setter. If their chat is closed, the watch is soon removed."""

        def note(done: Future[Delivery]) -> None:
            if done.result() is Delivery.CLOSED:
                self._unreachable.append(watch.id)
                self._news.set()

        sending = self._post.send(watch.setter.to, text)
        sending.add_done_callback(note)
        return sending

    def require_room(self, caller: Caller) -> int:
        """How many watches they may have, which is at least one."""
        effective = self._runtime.policies.current()
        if effective.problem:
            raise Denial("policy_file")
        if limit := allowed(effective, effective.person(caller)):
            return limit
        raise Denial("no_watches")

    def of(self, caller: str) -> list[Watch]:
        if not self._store.exists:
            return []
        with self._store.open(write=False) as rows:
            return rows.watches(caller)

    def not_on_hold(self, watches: Iterable[Watch]) -> Iterator[tuple[Watch, Allow]]:
        """Someone who has moved to a smaller role keeps all of theirs, but only the oldest run."""
        effective, network, counts = self._runtime.policies.current(), self._network, Counter[str]()
        for watch in watches:
            who = effective.person(watch.setter.caller)
            counts[who.caller.id] += 1
            if watch.market.network == network and counts[who.caller.id] <= allowed(effective, who):
                yield watch, who

    def remove(self, caller: str, number: int) -> None:
        watch = next((each for each in self.of(caller) if each.number == number), None)
        if watch is None:
            raise Failure("not_found", "You have no such watch. /delphi watches lists yours.")
        with self._store.open() as rows:
            rows.remove_watch(watch.id)

    def forget(self, caller: str) -> int:
        """Deletes a person's watches and their unsent alerts, and leaves no trace in the files."""
        if not self._store.exists:
            return 0
        with self._store.open() as rows:
            count = rows.remove_watches_of(caller)
        self._store.wipe_deleted()
        return count

    def digest_in(self, chat: Recipient) -> Digest | None:
        if not self._store.exists:
            return None
        with self._store.open(write=False) as rows:
            return rows.digest_in(chat)

    def set_digest(self, setter: Setter, seconds: int | None) -> None:
        """`seconds` is the time of day in UTC. None ends the chat's digest."""
        with self._store.open() as rows:
            if earlier := rows.digest_in(setter.to):
                rows.remove_digest(earlier.id)
            if seconds is not None:
                rows.add_digest(setter, _next(seconds, self.clock()))

    def start(self) -> None:
        """A gateway calls this often. It starts the threads once there is work for them."""
        with self._starting:
            if self._claim is not None or self._closed.is_set() or not self._store.exists:
                return
            # Hermes can build one profile's lobby twice, and two watchers would alert twice.
            claim = os.open(self._runtime.data_dir / LOCK_FILE, os.O_CREAT | os.O_RDWR, 0o600)
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(claim)
                return
            self._claim = claim
        for work, name in ((self._keep_reading, "watcher"), (self._keep_sending, "alerts")):
            threading.Thread(target=work, name=f"delphi-{name}", daemon=True).start()

    def run_now(self) -> None:
        """One round of reading, and then all that can be sent without a wait."""
        if self._store.exists:
            self._round()
            self._write_digests()
            while self._send():
                pass

    def close(self) -> None:
        self._closed.set()
        self._news.set()
        with self._starting:
            claim, self._claim = self._claim, None
        if claim is not None:
            with self._sending:
                effective = self._runtime.policies.current()
                self._safely(lambda: self._sender.record(effective, self.clock()))
            fcntl.flock(claim, fcntl.LOCK_UN)
            os.close(claim)
        self._store.close()

    @property
    def _network(self) -> str:
        return self._runtime.settings.network()

    def _keep_reading(self) -> None:
        round_at = retry_at = time.monotonic()
        unread: set[str] | None = set()
        policy = None
        while not self._closed.is_set():
            now, effective = time.monotonic(), self._runtime.policies.current()
            if now >= round_at:
                round_at, retry_at = now + ROUND_SECONDS, now + RETRY_SECONDS
                unread = self._safely(self._round)
            elif unread and now >= retry_at:
                retry_at = now + RETRY_SECONDS
                unread = self._safely(partial(self._round, unread))
            elif effective.policy is not policy:  # So a ban that is soon lifted ends watches too.
                policy = effective.policy
                self._safely(partial(self._in_force, effective))
            self._safely(self._write_digests)
            self._closed.wait(min(TICK_SECONDS, max(round_at - time.monotonic(), 0)))

    def _keep_sending(self) -> None:
        while not self._closed.is_set():
            self._news.clear()
            self._safely(self._send)
            self._news.wait(TICK_SECONDS)

    def _safely(self, work: Callable[[], _T]) -> _T | None:
        try:
            with self._runtime.entered():
                return work() if self._store.exists else None
        except Failure as failure:
            text = getattr(failure, "alert", "") or f"Watches do not work: {failure.message}"
        except Exception as error:
            # Without the exception's text, which could quote a stranger.
            where = traceback.extract_tb(error.__traceback__)[-1]
            text = f"Watches met a fault: {type(error).__name__} in {where.name}."
        self._runtime.alert("watches", text)
        return None

    def _send(self) -> bool:
        with self._sending:
            if self._closed.is_set():
                return False
            while self._unreachable:
                with self._store.open() as rows:
                    rows.remove_watch(self._unreachable.popleft())
            return self._sender.work(self.clock())

    def _in_force(self, effective: EffectivePolicy) -> list[tuple[Watch, Allow]]:
        """Ends the watches that the policy no longer allows, and gives those that are to be read.

        A broken file says nothing of who has lost what, so it ends none.
        """
        if effective.problem:
            return []
        kept = []
        with self._store.open() as rows:
            for watch in rows.watches():
                is_hidden = watch.market.address in effective.policy.hidden
                if is_hidden or not allowed(effective, effective.person(watch.setter.caller)):
                    rows.remove_watch(watch.id)
                elif watch.state.status not in ENDED:
                    kept.append(watch)
            for each in rows.digests():
                if not effective.person(each.setter.caller).is_owner:
                    rows.remove_digest(each.id)
        return list(self.not_on_hold(kept))

    def _round(self, only: set[str] | None = None) -> set[str]:
        """Reads each watched market. Gives those that a quota or a queue kept it from."""
        with self._reading:
            effective = self._runtime.policies.current()
            watched = self._in_force(effective)
            self._tried_at = {
                x.market.address: self._tried_at.get(x.market.address, 0) for x, _ in watched
            }
            # Where the quota does not cover them all, those that were left out go first next time.
            watched.sort(key=lambda pair: self._tried_at[pair[0].market.address])
            due = [x for x in watched if only is None or x[0].market.address in only]
            payers = {who.role: who for _, who in due}
            found: dict[str, MarketReading] = {}
            refused: set[str] = set()
            # An owner's come first, and guests' last. What one role has read, the next need not.
            for who in sorted(payers.values(), key=lambda x: (not x.is_owner, x.role == GUEST)):
                left = [pair for pair in due if pair[0].market.address not in found]
                wanted = _outcomes(x for x, whose in left if whose.role == who.role)
                # A stranger's market must not be able to cost an owner a further request.
                others = _outcomes(x for x, _ in left if not who.is_owner)
                if wanted and not self._read(effective, who, wanted, others, found):
                    refused.update(wanted)
                if who.is_owner:  # Their alerts do not wait for the reads of other roles.
                    self._apply({x.id for x, whose in due if whose.is_owner}, found)
            self._apply({x.id for x, whose in due if not whose.is_owner}, found)
            return refused - found.keys()

    def _read(
        self,
        effective: EffectivePolicy,
        who: Allow,
        wanted: Mapping[str, int],
        others: Mapping[str, int],
        found: dict[str, MarketReading],
    ) -> bool:
        """Adds to `found`. False if a quota or a queue is in the way, which may soon pass."""
        read = ReadOdds(wanted, {x: n for x, n in others.items() if x not in wanted})
        result = self._delphi.run(read, None, payer(effective, who))
        found |= read.found
        self._tried_at |= dict.fromkeys(read.found, self.clock())
        fix = f"under [roles.{who.role}]"
        if read.stopped_by == "round":
            trouble = f"too many markets to read each minute. Raise pool_per_minute {fix}."
        elif result.get("limit") == "watches_per_day":
            trouble = f"they have had their half of the day's pool. Raise pool_per_day {fix}."
        else:  # The owner hears of an outage upstream as it is.
            trouble = "" if result.get("retryable", True) else result["message"]
        if trouble:
            text = f"Alerts for the role {who.role} are late: {trouble}"
            self._runtime.alert(f"watches of {who.role}", text, DAY)
        return read.stopped_by != "quota" and result.get("error_type") != "rate_limited"

    def _apply(self, read_for: set[int], found: Mapping[str, MarketReading]) -> None:
        if not found or self._closed.is_set():
            return
        now = self.clock()
        with self._store.open() as rows:
            held = {notice.watch for notice in rows.notices()}
            # They are loaded again, since some may have been removed during the reading.
            for watch in rows.watches():
                reading = found.get(watch.market.address) if watch.id in read_for else None
                if reading is None or len(reading.probabilities) != len(watch.state.told):
                    continue
                state, news = step(watch.state, reading, now, held=watch.id in held)
                if state != watch.state:
                    rows.set_state(watch.id, state)
                if news:
                    rows.add_notice(wording.alert(watch, news, reading), now, watch=watch.id)
        self._news.set()

    def _write_digests(self) -> None:
        effective, now = self._runtime.policies.current(), self.clock()
        if effective.problem:
            return
        with self._store.open(write=False) as rows:
            due = [each for each in rows.digests() if each.due <= now]
        for each in due:
            if each.setter.to.direct or not effective.policy.gateway.paused:
                self._write_digest(each, now)

    def _write_digest(self, due: Digest, now: float) -> None:
        tries, again_at = self._digest_tries.get(due.id, (0, 0))
        if now < again_at:
            return
        text = None
        if (now - due.due) % DAY <= digest.LATEST_SECONDS:
            is_early = (tries := tries + 1) < DIGEST_TRIES
            wait = ROUND_SECONDS if is_early else DIGEST_RETRY_SECONDS
            self._digest_tries[due.id] = tries, now + wait
            result = self._delphi.run(digest.READ_DIGEST, {}, due.setter.caller)
            if not result["ok"]:
                self._runtime.alert("digest", f"The daily digest is late: {result['message']}", DAY)
                return
            if is_early and not result["complete"]:
                return
            text = digest.text(result)
        self._digest_tries.pop(due.id, None)
        with self._store.open() as rows:
            if rows.set_due(due.id, _next(due.due % DAY, now)) and text:
                rows.add_notice(text, now, digest=due.id)
        self._news.set()


def _outcomes(watches: Iterable[Watch]) -> dict[str, int]:
    return {watch.market.address: len(watch.market.labels) for watch in watches}


def _next(time_of_day: float, now: float) -> float:
    today = now // DAY * DAY + time_of_day
    return today if today > now else today + DAY
