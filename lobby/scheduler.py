"""Runs the lobby's work on threads of its own: one job for each person, and a bounded queue.

Each role has a line of its own, so a crowd of guests takes no member's place. A free thread goes to
the role with the fewest jobs running, and one thread is kept for each tier that has none.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from ..policy.denials import Denial
from .message import Channel, Message, Outcome

PLACES_FOR_EACH_THREAD = 16  # people of one role who may wait
MAX_WAITING = 3  # messages of one person
_BUSY_RETRY_MS = 60_000
_FIRST = "*"  # the line of those who do not wait. No role has this name


@dataclass(eq=False)
class Job:
    message: Message
    channel: Channel
    done: Future[Outcome] = field(default_factory=Future)
    stopped: Outcome | None = None  # set to end the job early, with this outcome


class Scheduler:
    """Thread-safe. No method waits.

    `run` is given a person's next job, with those behind it that `joins` accepts. It never raises.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[list[Job]], Outcome],
        joins: Callable[[list[Job], Job], bool] = lambda *_: False,
    ) -> None:
        self._name, self._run, self._joins = name, run, joins
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[Job]] = {}  # by person
        self._running: dict[str, list[Job]] = {}
        self._lines: dict[str, deque[str]] = {}  # by role: people who wait, with no job running
        self._roles: dict[str, str] = {}  # of each person who waits or runs
        self._busy: Counter[str] = Counter()  # jobs running, by role
        self._tiers: frozenset[str] = frozenset()
        self._threads = self._width = 0

    def submit(
        self,
        person: str,
        job: Job,
        width: int,
        *,
        first: bool = False,
        role: str = "",
        tiers: frozenset[str] = frozenset(),
    ) -> None:
        """Raises `Denial`. `width` jobs run at once, but one that goes `first` does not wait."""
        role = _FIRST if first else role
        with self._lock:
            self._width, self._tiers = width, tiers
            if len(self._waiting.get(person, ())) >= MAX_WAITING:
                raise Denial("still_answering")
            if person not in self._roles:
                people = len(self._lines.get(role, ())) + self._busy[role]
                if people >= width * (PLACES_FOR_EACH_THREAD + 1) and not first:
                    raise Denial("busy", retry_after_ms=_BUSY_RETRY_MS)
                if self._threads < width + first:
                    threading.Thread(target=self._work, name=self._name, daemon=True).start()
                    self._threads += 1
                self._roles[person] = role
                self._lines.setdefault(role, deque()).append(person)
            self._waiting.setdefault(person, deque()).append(job)

    def running(self) -> list[Job]:
        with self._lock:
            return [jobs[-1] for jobs in self._running.values()]

    def stop(self, person: str, outcome: Outcome = Outcome.DROPPED) -> bool:
        """Ends this person's jobs, and nobody else's. False if they had none."""
        with self._lock:
            waiting, running = self._waiting.pop(person, ()), self._running.get(person, ())
            if waiting and not running:
                self._lines[self._roles.pop(person)].remove(person)
            running = [job for job in running if not job.stopped]
            for job in running:
                job.stopped = outcome
        for job in waiting:
            job.done.set_result(outcome)
        return bool(waiting or running)

    def stop_all(self) -> None:
        with self._lock:
            people = list(self._roles)
        for person in people:
            self.stop(person, Outcome.LATER)

    def _work(self) -> None:
        with self._lock:
            taken = self._take()
        while taken:
            person, jobs = taken
            outcome = self._run(jobs)
            with self._lock:
                del self._running[person]
                self._busy[role := self._roles[person]] -= 1
                if person in self._waiting:
                    self._lines[role].append(person)
                else:
                    del self._roles[person]
                taken = self._take()
            for job in jobs:
                job.done.set_result(outcome)

    def _take(self) -> tuple[str, list[Job]] | None:
        """The next jobs to run. With None there are none, and the calling thread ends."""
        ready = [role for role, line in self._lines.items() if line and self._has_room(role)]
        if not ready:
            self._threads -= 1
            return None
        role = min(ready, key=lambda role: (role != _FIRST, self._busy[role]))
        line = self._lines[role] = self._lines.pop(role)  # to the back, so that equals take turns
        person = line.popleft()
        self._busy[role] += 1
        waiting = self._waiting[person]
        jobs = self._running[person] = [waiting.popleft()]
        while waiting and self._joins(jobs, waiting[0]):
            jobs.append(waiting.popleft())
        if not waiting:
            del self._waiting[person]
        return person, jobs

    def _has_room(self, role: str) -> bool:
        free = self._width + (role == _FIRST) - len(self._running)
        if role == _FIRST or not self._busy[role]:
            return free > 0
        idle = sum(not self._busy[tier] for tier in self._tiers)
        return free > min(idle, self._width // 2)
