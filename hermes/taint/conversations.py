"""The conversations of this process, found by what a hook says of them."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...base import forks
from ...base.bounded import BoundedMap
from ...base.stored import StoreError
from .. import host
from ..identity import MAX_TURNS
from .marks import UNREADABLE, Marks, marks_of

log = logging.getLogger(__name__)


@dataclass
class Conversation:
    """What this process knows of one of Hermes's sessions. Its mark is in the file."""

    id: str
    # Kept from its first hook, since Hermes names no profile in a subagent or a background review.
    home: Path
    platform: str = ""
    parent: Conversation | None = None  # of a subagent
    sent: list[str] = field(default_factory=list)
    history_is_read: bool = False

    @property
    def marks(self) -> Marks:
        return marks_of(self.home)

    @property
    def taint(self) -> str | None:
        return self.marks.taint(self.id)

    def mark(self, source: str | None) -> None:
        """Marks the conversation, and those that wait for it as their subagent."""
        each: Conversation | None = self
        while source and each:
            # A file that cannot be read may be mended or removed, and the mark must outlast that.
            if each.taint in (None, UNREADABLE) and each.taint != source:
                try:
                    each.marks.set(each.id, source)
                except StoreError as error:
                    log.error("A conversation's mark will not outlast a restart: %s", error)
            each = each.parent


class Conversations:
    def __init__(self) -> None:
        self._lock = forks.Lock()
        self._by_id: BoundedMap[str, Conversation] = BoundedMap(MAX_TURNS)
        # A call from inside `execute_code` has a task id, and no session id.
        self._by_task: BoundedMap[str, Conversation] = BoundedMap(MAX_TURNS)
        self._nameless = f"process-{os.urandom(4).hex()}"

    def add_subagent(self, session: str, parent: Conversation) -> None:
        child = Conversation(session, parent.home, "subagent", parent)
        with self._lock:
            self._by_id[child.id] = child
        child.mark(parent.taint)

    def find(self, hook: Mapping[str, Any]) -> Conversation:
        session, task = str(hook.get("session_id") or ""), str(hook.get("task_id") or "")
        name = session or task or self._nameless
        known = self._by_id.get(name) if session or not task else None
        running = self._by_task.get(task)
        conversation = known or (None if session else running)
        if conversation is None:
            # A compression may give a subagent a new id in the middle of its task.
            alike = running if running and running.parent else None
            conversation = (
                Conversation(session, alike.home, alike.platform, alike.parent)
                if alike
                else Conversation(name, host.current_home())
            )
            if conversation.marks.get(conversation.id) is None:
                conversation.mark(inherited(conversation.home, conversation.id))
        with self._lock:
            self._by_id[conversation.id] = conversation
            if task:
                self._by_task[task] = conversation
        return conversation


def inherited(home: Path, session: str) -> str | None:
    try:
        return marks_of(home).inherited(session, lambda each: host.stored_session(home, each))
    except Exception as error:
        log_fault(error)
        return UNREADABLE


def log_fault(error: Exception) -> None:
    # The type alone: an exception's text may hold a user's words.
    log.error("The taint check failed with %s. Run: hermes gensyn doctor", type(error).__name__)
