"""Runs the lobby's work on threads of its own: one job for each person, and a bounded queue."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from ..policy.denials import Denial
from .message import Channel, Message, Outcome

PLACES_FOR_EACH_THREAD = 16  # people who may wait
MAX_WAITING = 3  # messages of one person
_BUSY_RETRY_MS = 60_000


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
        self._line: deque[str] = deque()  # people with a job waiting, and none running
        self._threads = self._width = 0

    def submit(self, person: str, job: Job, width: int, *, first: bool = False) -> None:
        """Raises `Denial`. `width` jobs run at once, but one that goes `first` does not wait."""
        with self._lock:
            self._width = width
            if len(self._waiting.get(person, ())) >= MAX_WAITING:
                raise Denial("still_answering")
            if person not in self._waiting and person not in self._running:
                people = len(self._line) + len(self._running)
                if people >= width * (PLACES_FOR_EACH_THREAD + 1) and not first:
                    raise Denial("busy", retry_after_ms=_BUSY_RETRY_MS)
                if self._threads < width + first:
                    threading.Thread(target=self._work, name=self._name, daemon=True).start()
                    self._threads += 1
                (self._line.appendleft if first else self._line.append)(person)
            self._waiting.setdefault(person, deque()).append(job)

    def running(self) -> list[Job]:
        with self._lock:
            return [jobs[-1] for jobs in self._running.values()]

    def stop(self, person: str, outcome: Outcome = Outcome.DROPPED) -> bool:
        """Ends this person's jobs, and nobody else's. False if they had none."""
        with self._lock:
            waiting, running = self._waiting.pop(person, ()), self._running.get(person, ())
            if waiting and not running:
                self._line.remove(person)
            running = [job for job in running if not job.stopped]
            for job in running:
                job.stopped = outcome
        for job in waiting:
            job.done.set_result(outcome)
        return bool(waiting or running)

    def stop_all(self) -> None:
        with self._lock:
            people = [*self._line, *self._running]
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
                if person in self._waiting:
                    self._line.append(person)
                # There is a thread too many after an owner's job, or when the policy cut the width.
                taken = self._take(self._threads <= self._width)
            for job in jobs:
                job.done.set_result(outcome)

    def _take(self, is_needed: bool = True) -> tuple[str, list[Job]] | None:
        """The next jobs to run. With None there are none, and the calling thread ends."""
        if not (is_needed and self._line):
            self._threads -= 1
            return None
        person = self._line.popleft()
        waiting = self._waiting[person]
        jobs = self._running[person] = [waiting.popleft()]
        while waiting and self._joins(jobs, waiting[0]):
            jobs.append(waiting.popleft())
        if not waiting:
            del self._waiting[person]
        return person, jobs
