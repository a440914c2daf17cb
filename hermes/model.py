"""The lobby's model: a capped request, in a bounded time, to the operator's provider."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import copy_context
from copy import deepcopy
from typing import Any, NamedTuple

from ..lobby.model import Answer, Json, ProviderError
from . import host, route
from .wires import WIRES, Request, Wire, tokens_in

log = logging.getLogger(__name__)

TIMEOUT = 60
MAX_TIMEOUT = 600
# Hermes renews a login shortly before it expires, but only when it is asked for the key.
RESOLVE_EVERY = 60
RETRY_FAILED_AFTER = 5
# Twice what ordinary text has, so that we do not cut a reply that kept to its cap.
CHARS_PER_TOKEN = 8


class Choice(NamedTuple):
    provider: str
    model: str


def chosen_model() -> Choice:
    """What the calling profile's lobby would use. Raises ProviderError with the reason if none.

    No model is asked, but Hermes may renew a login.
    """
    try:
        _require("model")
        _timeout(route.task_settings(host.config()))
        chosen = route.resolve()[0]
        _require(chosen.mode)
        WIRES[chosen.mode](chosen)
    except Exception as error:
        raise _failure(error) from None
    return Choice(chosen.provider, chosen.model)


def _require(part: str) -> None:
    if missing := host.missing_internals(part):
        raise ProviderError(f"this Hermes lacks {', '.join(missing)}: update the plugin")


class HermesModel:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wire: Wire | None = None
        self._pool: Any = None
        self._fault = ""
        self._settings: object = None
        self._resolve_at = self._renew_at = 0.0

    def ask(self, messages: Sequence[Json], tools: Sequence[Json], max_tokens: int) -> Answer:
        # A socket's timeout starts anew with each byte, and a login can stall too. Only waiting
        # for another thread bounds them all.
        result: Future[Answer] = Future()

        def work(request: Request) -> None:
            try:
                result.set_result(_capped(self._ask(request), request))
            except Exception as error:
                result.set_exception(_failure(error))

        try:
            seconds = _timeout(route.task_settings(host.config()))
            request = Request(list(messages), list(tools), max_tokens, time.monotonic() + seconds)
            run = copy_context().run
            threading.Thread(None, run, "gensyn-model", (work, request), daemon=True).start()
            return result.result(seconds)
        except Exception as error:
            raise _failure(error) from None

    def _ask(self, request: Request) -> Answer:
        wire = self._current(request)
        try:
            return wire.ask(request)
        except Exception as error:
            # xAI answers an expired login with 403.
            if _status(error) != 401 and (_status(error), wire.route.provider) != (
                403,
                "xai-oauth",
            ):
                raise
            renewed = self._current(request, refused=wire)
            if renewed is wire and not callable(wire.route.key):
                raise
            return renewed.ask(request)

    def _current(self, request: Request, refused: Wire | None = None) -> Wire:
        if not self._lock.acquire(timeout=request.seconds_left()):
            raise ProviderError("timeout")
        try:
            config, now = host.config(), time.monotonic()
            settings = route.task_settings(config), config.get("model")
            stale = refused is not None and refused is self._wire
            if stale or settings != self._settings or now >= self._resolve_at:
                self._settings = deepcopy(settings)
                self._resolve()
            # The owner's agent may have renewed the login already. If not, a crowd does it once.
            if refused is not None and refused is self._wire and now >= self._renew_at:
                self._renew_at = now + RESOLVE_EVERY
                host.renew_login(refused.route.provider, refused.route.token(), self._pool)
                self._resolve()
            if self._wire is None:
                raise ProviderError(self._fault)
            return self._wire
        finally:
            self._lock.release()

    def _resolve(self) -> None:
        try:
            chosen, self._pool = route.resolve()
            if self._wire is None or self._wire.route != chosen:
                self._wire = WIRES[chosen.mode](chosen)
        except Exception as error:
            self._wire, self._fault = None, _failure(error).cause
        self._resolve_at = time.monotonic() + (RESOLVE_EVERY if self._wire else RETRY_FAILED_AFTER)


def _timeout(task: Json) -> float:
    try:
        seconds = float(task.get("timeout") or TIMEOUT)
    except (TypeError, ValueError):
        seconds = 0
    if not seconds > 0:
        raise ProviderError(f"{route.SETTING}.timeout is not a number of seconds")
    return min(seconds, MAX_TIMEOUT)


def _capped(answer: Answer, request: Request) -> Answer:
    """Holds a provider that ignores the cap to it, and counts all that it wrote."""
    room = request.max_tokens * CHARS_PER_TOKEN
    written = answer.text + "".join(call.arguments for call in answer.calls)
    if len(written) > room:
        usage = answer.usage or request.estimate(tokens_in(written))
        return Answer(answer.text[:room], usage=usage, cut=True)
    if not (written or answer.usage or answer.cut):
        raise ProviderError("the reply was empty")
    # The last call of a reply that was cut may lack some of its arguments.
    return answer._replace(calls=answer.calls[:-1]) if answer.cut else answer


def _status(error: BaseException) -> int | None:
    status = getattr(error, "status_code", None)
    if isinstance(response := getattr(error, "response", None), dict):  # boto3
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status if isinstance(status, int) else None


def _failure(error: Exception) -> ProviderError:
    """Our own words alone: an error's text may hold a key, or whatever a server wrote."""
    if isinstance(error, ProviderError):
        return error
    if status := _status(error):
        return ProviderError(f"HTTP {status}")
    # Each SDK has classes of its own, and not every SDK is installed.
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    if "Timeout" in kinds:
        return ProviderError("timeout")
    if "Connection" in kinds or "TransportError" in kinds:
        return ProviderError("no connection")
    if isinstance(error, ImportError):
        return ProviderError(
            "a Python package that the provider needs is missing: run hermes doctor"
        )
    log.warning("A request to the lobby's model failed with %s", type(error).__name__)
    return ProviderError("the request or its reply could not be handled")
