"""The lobby's model: a capped request, in a bounded time, to the operator's provider."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from copy import deepcopy
from typing import Any, NamedTuple

from ..lobby.model import Answer, Json, ProviderError
from . import host
from .host import LOBBY_TASK, internal
from .wires import WIRES, ModelEndpoint, ModelRequest, WireFormat, tokens_in

# Which model answers in the lobby: the one in `auxiliary.gensyn_lobby`, or else Hermes's own.
#
# Hermes's helpers for side tasks try other providers when one fails. So the choice is resolved as
# the owner's agent resolves its own, without the fallbacks.

SETTING = f"auxiliary.{LOBBY_TASK}"

_CHOOSE = f"set {SETTING}.provider and {SETTING}.model in config.yaml"
_ROUTING = ("only", "ignore", "order", "sort", "require_parameters", "data_collection")


def task_settings(config: Mapping[str, Any]) -> Json:
    block = _table(config.get("auxiliary")).get(LOBBY_TASK)
    if block and not isinstance(block, dict):
        raise ProviderError(f"{SETTING} is not a table: {_CHOOSE}")
    return block or {}


def resolve_route() -> tuple[ModelEndpoint, Any]:
    """The calling profile's route, and the pool that its key is from, if any.

    Raises ProviderError. Hermes renews a login here if it is about to expire.
    """
    config = host.config()
    task = task_settings(config)
    provider, model, url = (_text(task, name) for name in ("provider", "model", "base_url"))
    provider, where = provider.lower(), SETTING
    if model.lower() == "auto":
        model = ""
    if provider in ("", "auto", "main") and url:
        provider = "custom"
    elif provider in ("", "auto", "main"):
        provider, where = internal("resolve_requested_provider")(), "model"
        model = model or _text(internal("_get_model_config")(), "default")
    if provider == "moa":
        # Its advisers are given the owner's context. Its aggregator is an ordinary model.
        provider, model = _aggregator(model)
        url, where = "", "moa"
    key = _key(task)
    runtime = _runtime(provider, model, url, key if where == SETTING else "", where)
    provider = runtime["provider"]
    if not (model := model or _text(runtime, "model")):
        raise ProviderError(f"no model is named: {_CHOOSE}")
    if not (key := key or runtime.get("api_key") or ""):
        raise ProviderError(f"the provider in {where} has no key: run hermes model")
    routing = _table(config.get("provider_routing"))
    route = ModelEndpoint(
        provider,
        internal("normalize_model_for_provider")(model, provider),
        _mode(runtime, _text(task, "api_mode"), model, where),
        runtime["base_url"],
        key,
        _table(runtime.get("extra_headers")),
        _table(_table(runtime.get("request_overrides")).get("extra_body"))
        | _table(task.get("extra_body")),
        internal("parse_reasoning_effort")(task.get("reasoning_effort", "")),
        {name: runtime.get(name) for name in ("region", "guardrail_config")}
        | {"provider_routing": {name: routing[name] for name in _ROUTING if routing.get(name)}},
    )
    return route, runtime.get("credential_pool")


def _aggregator(name: str) -> tuple[str, str]:
    """As the operator wrote it. Hermes fills an empty slot with a dear model of its own choice."""
    moa = _table(internal("read_raw_config")().get("moa"))
    presets = _table(moa.get("presets")) or {"default": moa}
    preset = _table(presets.get(name or _text(moa, "default_preset") or "default"))
    provider, model = (_text(_table(preset.get("aggregator")), x) for x in ("provider", "model"))
    if not (provider and model):
        raise ProviderError(f"moa's preset names no aggregator: {_CHOOSE}")
    return provider.lower(), model


def _key(task: Json) -> str:
    variable = _text(task, "key_env") or _text(task, "api_key_env")
    key = _text(task, "api_key") or (variable and host.secret(variable)) or ""
    if variable and not key:
        raise ProviderError(f"the variable in {SETTING}.key_env is not set")
    return key


def _runtime(provider: str, model: str, url: str, key: str, where: str) -> Json:
    unresolved = ProviderError(
        f"the provider in {where} is unknown or has no working key or login: run hermes model"
    )
    try:
        runtime: Json = internal("resolve_runtime_provider")(
            requested=provider,
            explicit_base_url=url or None,
            explicit_api_key=key or None,
            target_model=model or None,
        )
        # OpenRouter is where Hermes ends up with a provider that has no address or no login.
        last_resort = host.secret("OPENROUTER_BASE_URL") or "https://openrouter.ai/api/v1"
        named = (url, _text(_table(host.config().get("model")), "base_url"))
        strayed = (
            runtime["base_url"].rstrip("/") == last_resort.rstrip("/")
            and runtime.get("source") in ("env/config", "explicit")
            and last_resort.rstrip("/") not in [each.rstrip("/") for each in named]
            and internal("resolve_provider")(provider) != "openrouter"
        )
    except Exception:  # Hermes's own words may hold a key or a server's text.
        raise unresolved from None
    if strayed:
        raise unresolved
    return runtime


def _mode(runtime: Json, chosen: str, model: str, where: str) -> str:
    """The wire format. Refuses all that is not plainly a model behind HTTP."""
    provider, mode, url = runtime["provider"], chosen or runtime["api_mode"], runtime["base_url"]
    if mode == "codex_app_server" and provider == "openai-codex":
        mode = "codex_responses"  # the same model and login, without the program's tools
    if mode == "codex_app_server":
        raise ProviderError(f"model.openai_runtime is an agent on this machine: {_CHOOSE}")
    profile = type(internal("get_provider_profile")(provider))
    own_client = getattr(profile, "create_client", None) not in (
        None,
        getattr(internal("ProviderProfile"), "create_client", None),
    )
    if (
        own_client
        or runtime.get("command")
        or not url.lower().startswith(("http://", "https://"))
        or model.lower() == "hermes-agent"  # the name that Hermes's API server answers to
    ):
        raise ProviderError(f"the provider in {where} may be an agent with tools: {_CHOOSE}")
    if mode not in WIRES:
        raise ProviderError(f"the api_mode in {where} is not one that the lobby has: {_CHOOSE}")
    native = mode == "chat_completions" and internal("is_native_gemini_base_url")(url)
    return "gemini" if native else mode


def _table(value: object) -> Json:
    return dict(value) if isinstance(value, Mapping) else {}


def _text(table: Json, name: str) -> str:
    return str(table.get(name) or "").strip()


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
        _timeout(task_settings(host.config()))
        chosen = resolve_route()[0]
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
        self._wire: WireFormat | None = None
        self._pool: Any = None
        self._fault = ""
        self._settings: object = None
        self._resolve_at = self._renew_at = 0.0

    def ask(self, messages: Sequence[Json], tools: Sequence[Json], max_tokens: int) -> Answer:
        # A socket's timeout starts anew with each byte, and a login can stall too. Only waiting
        # for another thread bounds them all.
        result: Future[Answer] = Future()

        def work(request: ModelRequest) -> None:
            try:
                result.set_result(_capped(self._ask(request), request))
            except Exception as error:
                result.set_exception(_failure(error))

        try:
            seconds = _timeout(task_settings(host.config()))
            request = ModelRequest(
                list(messages), list(tools), max_tokens, time.monotonic() + seconds
            )
            run = copy_context().run
            threading.Thread(None, run, "gensyn-model", (work, request), daemon=True).start()
            return result.result(seconds)
        except Exception as error:
            raise _failure(error) from None

    def _ask(self, request: ModelRequest) -> Answer:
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

    def _current(self, request: ModelRequest, refused: WireFormat | None = None) -> WireFormat:
        if not self._lock.acquire(timeout=request.seconds_left()):
            raise ProviderError("timeout")
        try:
            config, now = host.config(), time.monotonic()
            settings = task_settings(config), config.get("model")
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
            chosen, self._pool = resolve_route()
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
        raise ProviderError(f"{SETTING}.timeout is not a number of seconds")
    return min(seconds, MAX_TIMEOUT)


def _capped(answer: Answer, request: ModelRequest) -> Answer:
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
