"""Who reaches Hermes and whom the lobby answers, even while the policy file is broken or lost.

The platforms, owners and bans of the last good policy are kept in `guard.json`. So a mistake in
the file lets no stranger into Hermes, and shuts no owner out.
"""

import logging
import re
import sys
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..base import forks
from ..base.decoding import decode
from ..base.stored import JsonFile, StoreError
from ..policy.decide import Allow, decide
from ..policy.denials import Failure
from ..policy.file import BLOCKED, DEFAULT, GUEST, OWNER, Policy, PolicyError, PolicySource
from ..policy.file.callers import CHAT_PLATFORM, DISCORD_ROLE, Caller, is_person
from ..policy.file.model import Gateway
from ..policy.file.syntax import MAX_BYTES
from ..policy.text import reveal
from .settings import Settings
from .whatsapp_ids import joined

log = logging.getLogger(__name__)

RECORD_FILE = "guard.json"
RECORD_VERSION = 1

_AT_THIS_MACHINE = ("tui", "acp")


@dataclass(frozen=True)
class EffectivePolicy:
    """The policy in force: the file's or, while that cannot be used, what is left of the last."""

    policy: Policy
    home: Path
    problem: str | None = None  # why the file cannot be used; the lobby then answers nobody
    everywhere: bool = False  # the record is unreadable too, so any platform may have been guarded

    def guards(self, platform: str) -> bool:
        if self.everywhere:
            return platform not in _AT_THIS_MACHINE
        return platform.lower() in self.policy.gateway.guarded

    def person(self, caller: Caller | str) -> Allow:
        return decide(self.policy, joined(self.policy, caller, self.home))

    def is_outsider(self, caller: Caller | str) -> bool:
        """Whether this is someone on a guarded platform who is not an owner."""
        platform = Caller.of(caller).platform
        return bool(platform) and self.guards(platform) and not self.person(caller).is_owner

    def reaches_hermes(self, caller: Caller | str, chat: str, *, direct: bool) -> bool:
        """Whether a message is for Hermes's agent. If not, it is the lobby's to answer or drop."""
        platform, gateway = Caller.of(caller).platform, self.policy.gateway
        if not platform:  # The platform's name cannot be read, so it may be a guarded one.
            return not (self.everywhere or gateway.guarded)
        if not self.guards(platform):
            return True
        if platform == CHAT_PLATFORM or not self.person(caller).is_owner:
            return False
        # Strangers would read what the owner's agent says in a group of a public bot.
        is_public = platform in gateway.public
        return direct or not is_public or f"{platform}:{chat}" in gateway.owner_chats

    def admits(self, who: Allow) -> bool:
        """Whether the lobby answers this person. Under `guard` alone, a wildcard admits nobody."""
        platform = who.caller.platform
        if who.role == BLOCKED or not self.guards(platform):
            return False
        if platform in self.policy.gateway.public or platform == CHAT_PLATFORM:
            return True
        return is_person(who.rule) or who.rule.startswith(DISCORD_ROLE)


class PolicyWatcher:
    """Follows one profile's policy file. Costs one `stat` while it is good and unchanged."""

    def __init__(self, settings: Settings, source: PolicySource | None = None) -> None:
        self._source = source or PolicySource(*settings.policy_path())
        self._home = settings.home()
        self._file = settings.data_dir() / RECORD_FILE
        self._good: EffectivePolicy | None = None
        self._record: _Record | None = None  # of the good policy
        self._last_broken: tuple[object, EffectivePolicy] | None = None
        self._lock = forks.Lock()
        self._latest: EffectivePolicy | None = None
        self._stamp: object = None  # of the large file that an event loop last saw

    def current(self) -> EffectivePolicy:
        """Every chat stalls while an event loop waits. So there, a change to a large file is read
        by a thread, and the policy before it stands until that is done.
        """
        latest = self._latest
        if not (latest and _on_event_loop() and (stamp := self._source.stamp_if_large())):
            return self._read()
        if stamp != self._stamp:
            threading.Thread(target=self._read, name="delphi-policy", daemon=True).start()
            self._stamp = stamp
        return latest

    def _read(self) -> EffectivePolicy:
        with self._lock:
            self._latest = latest = self._effective()
        return latest

    def _effective(self) -> EffectivePolicy:
        try:
            policy = self._source.current()
        except PolicyError as error:
            return self._broken(str(error))
        good = self._good
        if good and good.policy is policy:
            return good
        if not policy.gateway.guarded and self._was_on() and not _text(self._source.path).strip():
            # Hermes started with no file, or an editor has emptied it and not yet written it.
            return self._broken("the file is missing or empty. Restore it, or run: policy init")
        self._record = _summary(policy)
        self._keep(self._record)
        self._good = good = EffectivePolicy(policy, self._home)
        return good

    def _was_on(self) -> bool:
        return bool(self._good and self._good.policy.gateway.guarded) or self._file.exists()

    def _keep(self, record: "_Record") -> None:
        """The file exists only while a platform is guarded."""
        try:
            if record.platforms:
                JsonFile(self._file, RECORD_VERSION).write(record._asdict())
            elif self._file.exists():
                self._file.unlink()
        except OSError as error:
            log.error(
                "%s cannot be written (%s). If the policy is broken at the next start, the plugin"
                " will not know this one's platforms.",
                self._file,
                error.strerror,
            )

    def _broken(self, problem: str) -> EffectivePolicy:
        good, text = self._good, _text(self._source.path)
        last = self._record or _read_record(self._file)
        # A crowd asks once for each message, and nearly always about the same broken file.
        if self._last_broken and self._last_broken[0] == (problem, text, last):
            return self._last_broken[1]
        known, meant = last or _Record(), _intended(text)
        # Where no guard stood before, an owner by the broken file gets only what everyone had.
        new = [x for x in meant.owners if x.partition(":")[0] not in known.platforms]
        rules = {
            **DEFAULT.callers,
            **dict.fromkeys([*known.owners, *new], OWNER),
            **dict.fromkeys(known.others, GUEST),
            **dict.fromkeys(known.blocked, BLOCKED),
        }
        gateway = Gateway(
            guard=frozenset({*known.platforms, *meant.platforms}),
            public=frozenset({*known.public, *(set(meant.public) - set(known.platforms))}),
            owner_chats=frozenset(known.owner_chats),
        )
        audit = good.policy.audit if good else DEFAULT.audit
        policy = replace(DEFAULT, callers=rules, gateway=gateway, audit=audit)
        effective = EffectivePolicy(policy, self._home, problem, everywhere=last is None)
        self._last_broken = (problem, text, last), effective
        return effective


def _on_event_loop() -> bool:
    # A command that has no loop should not pay for importing asyncio.
    if (asyncio := sys.modules.get("asyncio")) is None:
        return False
    try:
        asyncio.get_running_loop()
    except (RuntimeError, AttributeError):  # the second, while another thread imports it
        return False
    return True


def require_not_lost(settings: Settings, policy: Path) -> None:
    """For an edit. One that began a new policy would lift the guard, and every ban."""
    kept = settings.data_dir() / RECORD_FILE
    if kept.exists() and not _text(policy).strip():
        fix = f"Restore it. To start afresh, with no guard and no bans, remove {kept}"
        raise Failure("config", reveal(f"{policy} is missing or empty, but it had a guard. {fix}"))


class _Record(NamedTuple):
    platforms: tuple[str, ...] = ()  # guarded or public
    owners: tuple[str, ...] = ()  # rules of [callers], as are the next two
    blocked: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # they are exceptions to an owner's "<platform>:*"
    public: tuple[str, ...] = ()
    owner_chats: tuple[str, ...] = ()


def _summary(policy: Policy) -> _Record:
    rules = sorted(policy.callers.items())
    return _Record(
        tuple(sorted(policy.gateway.guarded)),
        tuple(rule for rule, role in rules if role == OWNER),
        tuple(rule for rule, role in rules if role == BLOCKED),
        tuple(rule for rule, role in rules if role not in (OWNER, BLOCKED)),
        tuple(sorted(policy.gateway.public)),
        tuple(sorted(policy.gateway.owner_chats)),
    )


def _read_record(path: Path) -> _Record | None:
    """None if there is a record, and what it says is unknown."""
    try:
        found = JsonFile(path, RECORD_VERSION).read()
    except StoreError:
        return None
    if found is None:
        return _Record()
    # Release 1.1 had no public platforms, and so wrote neither of these.
    stored = {"public": [], "owner_chats": [], **found}
    lists: list[Any] = [stored.get(field) for field in _Record._fields]
    if all(isinstance(x, list) and all(isinstance(y, str) for y in x) for x in lists):
        return _Record(*map(tuple, lists))
    return None


def _intended(text: str) -> _Record:
    """What a policy that does not parse was meant to guard, as far as its lines show."""
    text = re.sub(r"#.*", "", text)

    def platforms(key: str) -> tuple[str, ...]:
        lists = re.findall(rf"(?im)^[ \t]*(?:gateway *\. *)?{key}\s*=\s*(\[[^\]=]*|.*)", text)
        return tuple(re.findall(r"""["']\s*([\w.-]+)\s*["']""", " ".join(lists).lower()))

    owners = re.findall(r"""(?m)^[ \t]*["']([\w.-]+:[^"'*]+)["']\s*=\s*["']owner["']""", text)
    return _Record(platforms("(?:guard|public)"), tuple(owners), public=platforms("public"))


def _text(path: Path) -> str:
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES), "replace")
    except OSError:
        return ""
