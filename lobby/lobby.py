"""Admits a message, and sends it on to a command or to a turn."""

import logging
import re
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache, partial

from ..base.once import Once
from ..gate import audit
from ..gate.audit.event import TURN
from ..gate.budgets import Unit
from ..gate.runtime import Runtime
from ..policy.decide import Allow
from ..policy.denials import Denial, in_words, raise_if_spent
from ..policy.file import EVERY, Policy, Role
from ..policy.file.callers import Caller
from ..policy.text import sanitize
from ..tools.client import Delphi
from .commands import Invocation, answer
from .endings import Endings
from .history import History
from .message import MAX_CHARACTERS, NO_POST, Channel, Message, Outcome, Post
from .model import Model, Toolsets
from .scheduler import Job, Scheduler
from .services import Services, require_admitted
from .turn import Estimator, Turn
from .watches.watcher import Watches

log = logging.getLogger(__name__)

COMMAND_THREADS = 8
TYPING_SECONDS = 4.0  # Telegram shows it for five.
PRUNE_SECONDS = 3600.0
QUIET_SECONDS = 600.0  # the longest that someone who was refused gets silence for a repeat

_COMMAND = re.compile(r"/([A-Za-z][\w-]{0,63})(?:@\w+)?(?:\s+(.*))?", re.S)
_ALIASES = {"reset": "new", "commands": "help"}
_COMMANDS = {
    "delphi": "odds WORDS gives the odds at once, and help lists the rest",
    "new": "start a fresh conversation",
    "stop": "stop the answer in progress",
    "help": "",
    "start": "",
}


class Lobby:
    """Answers one profile's non-owners. Thread-safe."""

    def __init__(
        self,
        runtime: Runtime,
        delphi: Delphi,
        model: Model,
        toolsets: Toolsets | None = None,
        doors: Callable[[], Sequence[str]] = tuple,
        post: Post = NO_POST,
    ) -> None:
        self._runtime, self._history = runtime, History(runtime.data_dir)
        self.watches = Watches(runtime, delphi, post)  # A gateway's doors start it.
        self._services = Services(
            runtime, delphi, self._history, model, toolsets, doors, post, self.watches
        )
        self._endings = Endings(runtime.data_dir, post)
        self._estimator, self._told = Estimator(), Once()
        self._turns = Scheduler("delphi-lobby", partial(self._safely, self._turn), _joins)
        # Commands have threads of their own, so that they work while every turn's thread is taken.
        self._commands = Scheduler("delphi-command", partial(self._safely, self._slow_command))
        self._closed = threading.Event()
        threading.Thread(target=self._keep_house, name="delphi-typing", daemon=True).start()

    def receive(self, message: Message, channel: Channel) -> Future[Outcome]:
        """Never raises and never waits, so a door can call it on the gateway's event loop."""
        job = Job(message, channel)
        job.done.set_running_or_notify_cancel()  # Only the lobby can end it.
        try:
            outcome = Outcome.LATER if self._closed.is_set() else self._route(job)
        except Exception as error:
            outcome = self._deny(job, error)
        if outcome:
            job.done.set_result(outcome)
        return job.done

    def command(
        self,
        caller: Caller,
        words: str,
        *,
        direct: bool,
        message: Message | None = None,
        channel: Channel | None = None,
    ) -> str:
        """`/delphi` as Hermes runs it: for an owner, or on a platform that is not guarded."""
        services = self._services
        effective = services.runtime.policies.current()
        who = effective.person(caller)
        try:
            if effective.is_outsider(caller):
                require_admitted(effective, who)
            raise_if_spent(services.runtime.quotas.reserve(effective.policy, who, 1, Unit.MESSAGES))
        except Denial as denial:
            return _line(denial) or "You cannot use this bot."
        return answer(Invocation(services, caller, words, direct, message, channel))

    def close(self) -> None:
        self._closed.set()
        self._turns.stop_all()
        self._commands.stop_all()
        self._history.close()
        self._endings.save()
        self.watches.close()

    def _route(self, job: Job) -> Outcome | None:
        """Admits the message. Gives its outcome, or None if a thread will finish the job."""
        message, effective = job.message, self._runtime.policies.current()
        # First, since someone whose role has ended may no longer be admitted.
        sender = effective.person(message.caller)
        if notice := self._endings.claim(effective, sender, direct=message.direct):
            job.channel.say(notice)
        policy, who = self._services.admit(message)
        raise_if_spent(self._runtime.quotas.reserve(policy, who, 1, Unit.MESSAGES))
        if len(message.text) > MAX_CHARACTERS:
            raise Denial("too_long")
        name, _ = _command(message)
        if name is None and not message.text.strip():
            if message.has_attachment:
                raise Denial("attachment")
            name = None if message.quoted.strip() else "help"
        if name is None:
            _submit(self._turns, job, policy.gateway.concurrent_turns, policy, who)
            return None
        return self._route_command(job, name, policy, who)

    def _route_command(self, job: Job, name: str, policy: Policy, who: Allow) -> Outcome | None:
        role = policy.roles[who.role]
        if name not in _commands_of(role):
            raise Denial("command")
        if name in ("help", "start"):
            job.channel.say(_welcome(name, policy, role))
        elif name == "stop":
            job.channel.say(
                "Stopped." if self._turns.stop(who.caller.id) else "Nothing is running."
            )
        else:
            if name == "new":  # Done here, so that it holds for the very next message.
                self._turns.stop(who.caller.id)
                self._history.forget(job.message.conversation(who))
            _submit(self._commands, job, COMMAND_THREADS, policy, who)
            return None
        return Outcome.ANSWERED

    def _slow_command(self, jobs: list[Job]) -> Outcome:
        message, channel = jobs[0].message, jobs[0].channel
        policy, _ = self._services.admit(message)
        name, words = _command(message)
        if name == "new":
            self._history.prune(policy.gateway.history_days)
            channel.say("I have forgotten this conversation. What would you like to know?")
        else:
            asked = Invocation(
                self._services, message.caller, words, message.direct, message, channel
            )
            if text := answer(asked):
                # A command can take seconds, in which the bot may have been paused.
                self._services.admit(message)
                channel.say(text)
        return Outcome.ANSWERED

    def _turn(self, jobs: list[Job]) -> Outcome:
        return Turn(self._services, self._estimator, jobs).run(partial(self._refuse, jobs[-1]))

    def _safely(self, work: Callable[[list[Job]], Outcome], jobs: list[Job]) -> Outcome:
        try:
            with self._runtime.entered():
                return work(jobs)
        except Exception as error:
            return self._deny(jobs[-1], error)

    def _deny(self, job: Job, error: Exception) -> Outcome:
        """Records a refusal that cost nothing, and tells the sender."""
        try:
            denial = error if isinstance(error, Denial) else _fault(error)
            effective = self._runtime.policies.current()
            who = effective.person(job.message.caller)
            what = TURN if _command(job.message)[0] is None else "command"
            audit.note(effective.policy, who, what, denial, steps=0, tokens=0)
            return self._refuse(job, denial)
        except Exception as second:
            _fault(second)
            return Outcome.LATER

    def _refuse(self, job: Job, denial: Denial) -> Outcome:
        if denial.alert:
            self._runtime.alert(denial.code, f"Guests get no answer: {denial.alert}")
        line, topic = _line(denial), (job.message.caller.id, denial.code)
        if denial.code == "paused":  # A new notice is news.
            topic = topic[0], line
        if line and not job.stopped and self._told.claim(topic, _quiet_seconds(denial)):
            job.channel.refuse(line)
        may_pass = denial.alert or denial.result("")["retryable"]
        return job.stopped or (Outcome.LATER if may_pass else Outcome.DROPPED)

    def _keep_house(self) -> None:
        """Repeats the sign of typing, ends memberships, and deletes old history."""
        due = time.monotonic()
        while not self._closed.wait(TYPING_SECONDS):
            for job in self._turns.running():
                if not job.stopped:
                    job.channel.typing()
            try:
                self._endings.send_some(self._runtime.policies.current())
            except Exception as error:  # The thread has other work to go on with.
                _fault(error)
            if time.monotonic() >= due:
                due = time.monotonic() + PRUNE_SECONDS
                # A broken policy's `history_days` is only the default, which may be shorter.
                if not (effective := self._runtime.policies.current()).problem:
                    with suppress(Denial):  # The next turn meets it too, and tells the owner.
                        self._history.prune(effective.policy.gateway.history_days)


def _submit(line: Scheduler, job: Job, width: int, policy: Policy, who: Allow) -> None:
    line.submit(who.caller.id, job, width, first=who.is_owner, role=who.role, tiers=policy.tiers)


def _command(message: Message) -> tuple[str | None, str]:
    """The command's usual name, and the words after it."""
    found = None if message.forwarded else _COMMAND.fullmatch(message.text.strip())
    if found is None:
        return None, ""
    return _ALIASES.get(found[1].lower(), found[1].lower()), found[2] or ""


def _commands_of(role: Role) -> list[str]:
    listed = {_ALIASES.get(name, name) for name in role.commands}
    return [name for name in _COMMANDS if name in listed or EVERY in listed]


def _welcome(command: str, policy: Policy, role: Role) -> str:
    opening = "Hello! Send me a question."
    if greeting := policy.gateway.greeting:
        opening = _announcement(greeting)
        if command == "start":
            return opening
    elif role.scopes:
        opening = (
            "Hello! Ask me about Delphi, Gensyn's prediction markets: the odds on a question, a"
            " quote, or how a market has moved. I only read, and I never trade."
        )
    listed = (f"/{name}: {_COMMANDS[name]}" for name in _commands_of(role) if _COMMANDS[name])
    return "\n".join([opening, *listed])


@lru_cache(maxsize=8)
def _announcement(text: str) -> str:
    """The operator's greeting or notice. A crowd is sent the same one, from the event loop."""
    return sanitize(text, MAX_CHARACTERS, multiline=True).text


def _joins(jobs: list[Job], job: Job) -> bool:
    """What someone adds while they wait is one question with the rest."""
    first, messages = jobs[0].message, [x.message for x in (*jobs, job)]
    same = (first.chat, first.thread) == (job.message.chat, job.message.thread)
    return same and sum(len(x.text) for x in messages) <= MAX_CHARACTERS


def _line(denial: Denial) -> str:
    """What a person in a chat is told. Empty for silence."""
    if denial.kind == "paused":
        return _announcement(denial.message)
    if denial.kind not in ("budget", "pool_tokens_pace"):
        return denial.message
    if (wait := denial.extras.get("retry_after_ms")) is None:
        return "That is more than your limit allows. Send /new, or ask the bot's operator."
    whose = "This bot has reached its" if "pool" in denial.code else "You have reached your"
    return f"{whose} limit for now. Please try again in {in_words(wait / 1000)}."


def _quiet_seconds(denial: Denial) -> float:
    if denial.alert:
        return QUIET_SECONDS
    # An album comes as one message for each picture, and a pause refuses before any budget does.
    if denial.code in ("attachment", "paused"):
        return 60.0
    return min(float(denial.extras.get("retry_after_ms", 0)) / 1000, QUIET_SECONDS)


def _fault(error: Exception) -> Denial:
    # Without the exception's text, which could quote a key or a stranger.
    where = "".join(traceback.format_tb(error.__traceback__))
    log.error("The lobby failed with %s at:\n%s", type(error).__name__, where)
    return Denial("fault", alert="the lobby met a fault of its own. Hermes's error log names it.")
