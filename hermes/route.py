"""Which model answers in the lobby: the one in `auxiliary.gensyn_lobby`, or else Hermes's own.

Hermes's helpers for side tasks try other providers when one fails. So the choice is resolved as
the owner's agent resolves its own, without the fallbacks.
"""

from collections.abc import Mapping
from typing import Any

from ..lobby.model import Json, ProviderError
from . import host
from .host import LOBBY_TASK, internal
from .wires import WIRES, Route

SETTING = f"auxiliary.{LOBBY_TASK}"

_CHOOSE = f"set {SETTING}.provider and {SETTING}.model in config.yaml"
_ROUTING = ("only", "ignore", "order", "sort", "require_parameters", "data_collection")


def task_settings(config: Mapping[str, Any]) -> Json:
    block = _table(config.get("auxiliary")).get(LOBBY_TASK)
    if block and not isinstance(block, dict):
        raise ProviderError(f"{SETTING} is not a table: {_CHOOSE}")
    return block or {}


def resolve() -> tuple[Route, Any]:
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
    route = Route(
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
