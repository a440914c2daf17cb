"""The one place where a Delphi request leaves the process, and where the key is added to it.

A host that asks for fewer requests is paused, whichever key was used: it may count by address.

- Any 429, or a 503 that names a time, pauses everyone but the owner.
- One reply is believed for a minute at most. If the host refuses again once that has passed, it is
  believed for twice as long, up to ten minutes, until it answers someone other than the owner.
- The owner is paused only by a 429 to one of the owner's own requests, and for a minute at most.
- Nothing shortens a pause. The owner's success may only show that the owner's key has room.
"""

import json
import math
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC
from typing import TYPE_CHECKING, Any

from ...base import forks
from ...policy.leaks import redact
from ...policy.networks import Endpoint
from ..fault import Cause, UpstreamFault
from .messages import Reply, Request

if TYPE_CHECKING:
    from .transport import Transport

_HEADERS = (
    ("Accept", "application/json"),
    ("Accept-Encoding", "gzip"),
    ("User-Agent", "hermes-gensyn-delphi"),
)
_DEFAULT_PAUSE_SECONDS = 5
_OWNER_PAUSE_SECONDS = 60
_FIRST_PAUSE_SECONDS = 60
_MAX_PAUSE_SECONDS = 600


def _retry_after(reply: Reply) -> float | None:
    """The seconds that a reply asks us to wait, if it says so readably."""
    from email.utils import parsedate_to_datetime

    text = dict(reply.headers).get("retry-after", "")
    try:
        if text.isascii() and text.replace(".", "", 1).isdigit():
            seconds = float(text)
        else:
            date = parsedate_to_datetime(text)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(0, seconds), _MAX_PAUSE_SECONDS)


class Broker:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._prepared = False
        self._paused: dict[tuple[str, bool], float] = {}  # (host, for the owner?) -> its end
        self._believed: dict[str, float] = {}  # the longest pause of a host that keeps refusing
        self._lock = forks.Lock()

    @forks.cached
    def _transport(self) -> "Transport":
        """Its libraries are slow to load, so `prepare` has that done while the sandbox starts."""
        from .transport import Transport

        return Transport(self._environ)

    def prepare(self, endpoint: Endpoint) -> None:
        """Has the first request's slow set-up done while the sandbox starts. Sends nothing."""

        def work() -> None:
            with suppress(UpstreamFault, OSError):  # the request itself will report it
                self._transport.pool(endpoint.host, private=endpoint.overridden)

        if not self._prepared:
            self._prepared = True
            threading.Thread(target=work, name="delphi-tls").start()

    def check_pause(self, to: Endpoint | Request, *, owner: bool) -> None:
        """Raises while the host is paused for this kind of caller."""
        if (seconds := self._paused.get((to.host, owner), 0) - time.monotonic()) > 0:
            raise UpstreamFault("throttled", retry_after_ms=math.ceil(seconds * 1000))

    def pause(self, to: Endpoint | Request, seconds: float | None = None, *, owner: bool) -> int:
        """Backs off from a host, and returns for how many milliseconds.

        `send` calls this for a status. Whoever finds a rate-limit error in a body calls it too.
        """
        seconds = _DEFAULT_PAUSE_SECONDS if seconds is None else seconds
        with self._lock:
            # Replies to requests that were sent before the pause began do not lengthen it.
            paused = self._paused.get((to.host, False), 0) > time.monotonic()
            if seconds > _FIRST_PAUSE_SECONDS and not paused:
                longer = 2 * self._believed.get(to.host, _FIRST_PAUSE_SECONDS / 2)
                self._believed[to.host] = min(longer, _MAX_PAUSE_SECONDS)
            seconds = self._capped(to, seconds)
            lengths = {False: seconds, True: min(seconds, _OWNER_PAUSE_SECONDS) if owner else 0}
            for for_owner, length in lengths.items():
                whom = (to.host, for_owner)
                self._paused[whom] = max(self._paused.get(whom, 0), time.monotonic() + length)
        return math.ceil(seconds * 1000)

    def _capped(self, to: Endpoint | Request, seconds: float) -> float:
        return min(seconds, self._believed.get(to.host, _FIRST_PAUSE_SECONDS))

    def send(self, request: Request, deadline: float, *, owner: bool) -> Reply:
        """Sends a request that the policy has allowed, unless its host is paused."""
        self.check_pause(request, owner=owner)
        reply = self._transport.send(request, deadline)
        if reply.status == 429:
            self.pause(request, _retry_after(reply), owner=owner)
        elif reply.status == 503:
            self.pause(request, _retry_after(reply) or 0, owner=False)
        elif reply.status == 200 and not owner:
            self._believed.pop(request.host, None)
        return reply

    def fetch(
        self,
        endpoint: Endpoint,
        target: str,
        body: Mapping[str, Any] | None,
        *,
        key: str | None,
        secrets: Collection[str],
        deadline: float,
        owner: bool = False,
    ) -> bytes:
        """Sends one request to a listed endpoint. Returns its body with `secrets` removed."""
        headers = [*_HEADERS, *endpoint.headers]
        if key and endpoint.key:
            headers.append(("X-API-Key", key))
        content = None
        if body is not None:
            headers.append(("Content-Type", "application/json"))
            content = json.dumps(body, separators=(",", ":")).encode()
        request = Request(
            endpoint.method,
            endpoint.host,
            endpoint.port,
            target,
            headers,
            content,
            private=endpoint.overridden,
        )
        reply = self.send(request, deadline, owner=owner)
        if reply.status == 200:
            return redact(reply.body, secrets)
        seconds = _retry_after(reply)
        if seconds is None and reply.status == 429:
            seconds = _DEFAULT_PAUSE_SECONDS
        wait_ms = None if seconds is None else math.ceil(self._capped(request, seconds) * 1000)
        cause: Cause = "throttled" if reply.status == 429 else "status"
        raise UpstreamFault(cause, status=reply.status, retry_after_ms=wait_ms)

    def close(self) -> None:
        if "_transport" in vars(self):
            self._transport.close()
