"""Who is calling. The answer comes from Hermes, never from an argument or the environment.

Hermes tells a tool nothing about its user, and neither of its two other sources is enough:

- The gateway binds a user to the context of each message. But in a shared thread, a message sent
  during someone else's turn runs under that first speaker's binding.
- The `pre_llm_call` hook names the speaker of each turn. But it files that under an id which a
  client of the API server may choose, and a note outlives a turn that crashed.

So a user is named only where both agree. Anything less is `unknown`, which is never an owner. Each
person that it may be is then a suspect: all of them must be allowed, and all are charged.
"""

import re
from collections.abc import Iterable, Mapping
from contextvars import Context, ContextVar, copy_context
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

from ..base import forks
from ..base.bounded import BoundedMap
from . import host

if TYPE_CHECKING:
    from ..policy.file.callers import Caller

LOCAL = "local"
CRON = "cron"
UNKNOWN = "unknown"
_NOBODY = "?"  # as a user id: under its platform's rule, yet never an owner

MAX_TURNS = 4096  # far more than run at once; a forgotten turn only loses its name

# Hermes puts one of these around text that joins a turn (/steer, and newer Hermes's redirect).
_INTERJECTIONS = (
    "[OUT-OF-BAND USER MESSAGE",
    "Gateway message origin (JSON data",
    "[This response was interrupted by a user correction.]",
)
# Anyone can write under another's name on these, or all senders have one name.
_UNCERTAIN = ("email", "sms", "webhook", "msgraph_webhook", "api_server", "opchat")

_JOB_SESSION = re.compile(r"cron_(.+)_\d{8}_\d{6}")

# The front end that each `platform` of a person at this machine must be running in.
_FRONT_ENDS = {"cli": "cli", "tui": "tui", "desktop": "tui", "acp": "acp"}

# The source of the message being dispatched. Hermes 0.19 binds nobody for a slash command.
_SOURCE: ContextVar[object] = ContextVar("delphi_source", default=None)


class Identity(NamedTuple):
    caller: str
    # Who an unknown caller may be. Enough to take rights away, never to give them.
    suspects: tuple[str, ...] = ()
    # A subagent's parent context, which alone says whose profile and key to use.
    context: Context | None = None
    # Of a slash command: the name cannot be forged, and nobody else reads the answer.
    direct: bool = False
    # The id of the scheduled job that is running, if it is known.
    job: str = ""

    def charged(self) -> "Caller":
        """The caller to give the gate, which then decides for each suspect too."""
        from ..policy.file.callers import Caller

        return Caller(Caller.of(self.caller).id, suspects=tuple(map(Caller.of, self.suspects)))


class _Turn(NamedTuple):
    session_id: str
    turn_id: str
    platform: str
    sender: str
    inherited: Identity | None
    user_rows: int | None = None  # in the conversation, as the turn began
    interjected: bool = False


class Callers:
    """Follows Hermes's hooks, and names the caller of a tool or a slash command."""

    def __init__(self) -> None:
        self._lock = forks.Lock()
        # By task id, which unlike the session id survives a compression in mid-turn.
        self._turns: BoundedMap[str, _Turn] = BoundedMap(MAX_TURNS)
        self._children: BoundedMap[str, Identity] = BoundedMap(MAX_TURNS)

    def hooks(self) -> dict[str, Any]:
        return {
            "pre_gateway_dispatch": self._message_arrives,
            "pre_llm_call": self._turn_begins,
            "pre_api_request": self._model_is_asked,
            "on_session_end": self._turn_ends,
            "subagent_start": self._subagent_starts,
        }

    def of_tool(self, task_id: object = None, session_id: object = None) -> Identity:
        return _identify(self._turns.get(_text(task_id) or _text(session_id)))

    def of_command(self) -> Identity:
        sender = sender_of(_SOURCE.get())
        platform, user = sender if any(sender) else host.session()[:2]
        if platform and user:
            direct = is_direct(_SOURCE.get()) and platform not in _UNCERTAIN
            return Identity(f"{platform}:{user}", direct=direct)
        if platform:
            return _doubt((platform, ""))
        who = _at_this_machine(host.front_end())
        return who._replace(direct=who.caller == LOCAL)

    def _message_arrives(self, event: Any = None, **_: object) -> None:
        _SOURCE.set(copy(getattr(event, "source", None)))

    def _turn_begins(self, **hook: object) -> None:
        session_id = _text(hook.get("session_id"))
        with self._lock:
            turn = _Turn(
                session_id,
                _text(hook.get("turn_id")),
                _text(hook.get("platform")),
                _text(hook.get("sender_id")),
                self._children.pop(session_id, None),
                _user_rows(hook.get("conversation_history")),
            )
            _remember(self._turns, _key(hook), turn)

    def _model_is_asked(self, conversation_history: Iterable[object] = (), **hook: object) -> None:
        if _is_private(host.session()):
            return  # whatever joins the turn is its sender's
        marked = any(map(_has_interjection, conversation_history))
        rows = _user_rows(conversation_history)
        with self._lock:
            if turn := self._turns.get(_key(hook)):
                # A redirect may have no marker. A compression leaves fewer rows to count from.
                grown = rows is not None and turn.user_rows is not None and rows > turn.user_rows
                interjected = turn.interjected or marked or grown
                self._turns[_key(hook)] = turn._replace(user_rows=rows, interjected=interjected)

    def _turn_ends(self, **hook: object) -> None:
        with self._lock:
            turn = self._turns.get(_key(hook))
            # A stopped turn may end after the next one in its session has begun.
            if turn and _text(hook.get("turn_id")) in ("", turn.turn_id):
                del self._turns[_key(hook)]

    def _subagent_starts(self, **hook: object) -> None:
        turn_id = _text(hook.get("parent_turn_id"))
        session_id = _text(hook.get("parent_session_id"))
        with self._lock:
            parents = [
                turn
                for turn in self._turns.values()
                if (turn.turn_id == turn_id if turn_id else turn.session_id == session_id)
            ]
            parent = _identify(parents[0] if len(parents) == 1 else None)
            child = parent._replace(context=parent.context or copy_context())
            _remember(self._children, _text(hook.get("child_session_id")), child)


def command_source() -> object:
    """The source of the gateway message that a slash command came in. None at the terminal."""
    return _SOURCE.get()


def job_of(session_id: object) -> str:
    """The id of the scheduled job that a session was made for. Empty if its name does not say."""
    found = _JOB_SESSION.fullmatch(_text(session_id))
    return found[1] if found else ""


def sender_of(source: object) -> tuple[str, str]:
    """The platform and the user id of a gateway message."""
    platform = getattr(getattr(source, "platform", None), "value", None)
    return _text(platform), _text(getattr(source, "user_id", None))


def is_direct(source: object) -> bool:
    """Whether a gateway message is in a chat of the sender and the bot alone."""
    chat = _text(getattr(source, "chat_id", None))
    return getattr(source, "chat_type", None) == "dm" and _is_pair(sender_of(source)[0], chat)


def named(platform: str, user: str) -> str:
    return f"{platform}:{user or _NOBODY}"


def _identify(turn: _Turn | None) -> Identity:
    session = host.session()
    # Only a /background task has a sender and no binding.
    platform, user = session[:2] if session.platform else sender_of(_SOURCE.get())
    if turn is None:
        return _doubt((platform, user))
    if turn.platform == "subagent":
        return _subagent(turn.inherited, session)
    if turn.sender:
        speaker = (turn.platform, turn.sender)
        mixed = turn.interjected and not _is_private(session)
        if (platform, user) == speaker and not mixed:
            return Identity(named(*speaker))
        return _doubt(speaker, (platform, user))
    if session.platform:
        return _doubt((session.platform, session.user))
    if turn.platform == "cron":
        return Identity(CRON, job=job_of(turn.session_id))
    front_end = _FRONT_ENDS.get(turn.platform)
    return _at_this_machine(front_end if front_end == host.front_end() else None)


def _subagent(inherited: Identity | None, session: host.GatewayBinding) -> Identity:
    """A subagent has no binding, or its parent's. Any other is someone borrowing its id."""
    if inherited is None or inherited.context is None:
        return Identity(UNKNOWN)
    if session.platform and session != inherited.context.copy().run(host.session):
        return _doubt((session.platform, ""))
    return inherited


def _at_this_machine(front_end: str | None) -> Identity:
    # The TUI and ACP servers can be put on a network, so the operator must vouch for them.
    if front_end is None:
        return Identity(UNKNOWN)
    return Identity(LOCAL if front_end == "cli" else f"{front_end}:{LOCAL}")


def _doubt(*people: tuple[str, str]) -> Identity:
    return Identity(UNKNOWN, tuple(dict.fromkeys(named(*who) for who in people if who[0])))


def _is_private(session: host.GatewayBinding) -> bool:
    """Keys read agent:<profile>:<platform>:<kind of chat>:..., and end in a sole user's id."""
    parts = session.key.split(":")
    if parts[3:4] == ["dm"]:
        return _is_pair(session.platform, "".join(parts[4:5]))
    # WhatsApp has no threads, and its keys end in whichever of the user's ids is shorter.
    return len(parts) > 5 and (
        session.platform == "whatsapp" or session.key.endswith(f":{session.user}")
    )


def _is_pair(platform: str, chat: str) -> bool:
    # Hermes files a Slack message to several people as direct too. Only a pair's id has a D.
    return platform != "slack" or chat.startswith("D")


def _user_rows(conversation: object) -> int | None:
    if not isinstance(conversation, list):
        return None
    return sum(isinstance(row, Mapping) and row.get("role") == "user" for row in conversation)


def _has_interjection(message: object) -> bool:
    # The system prompt explains the marker, and so always holds it.
    if not isinstance(message, Mapping) or message.get("role") not in ("tool", "user"):
        return False
    text = f"{message.get('content')}{message.get('api_content')}"
    return any(marker in text for marker in _INTERJECTIONS)


def _key(hook: Mapping[str, object]) -> str:
    return _text(hook.get("task_id")) or _text(hook.get("session_id"))


def _text(value: object) -> str:
    return str(value) if isinstance(value, str | int) else ""


def _remember(table: BoundedMap[str, Any], key: str, value: object) -> None:
    if key:
        table[key] = value
