"""Everything that this plugin takes from Hermes. No other module imports it.

Hermes moves its internals between releases, so each name is looked up when it is needed, and by
feature rather than by version. Importing this module imports nothing of Hermes.
"""

import json
import os
import re
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from contextvars import Context, copy_context
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

PLUGIN = "hermes-gensyn-delphi"
LOBBY_TASK = "gensyn_lobby"

_GATEWAY_MARK = "_HERMES_GATEWAY"
_MARKED_AT_LOAD = bool(os.environ.get(_GATEWAY_MARK))


class PrivateName(NamedTuple):
    """A name that is not public API, and where in Hermes's source it is defined."""

    name: str
    files: str  # a pattern below Hermes's root, since a release may split a file
    platform: str | None = None  # None if every door needs it


# The platforms whose door is on their own client, and where Hermes's adapter keeps that client.
CLIENTS = {"telegram": "_app", "discord": "_client", "slack": "_app"}

# What `internal` gives: by the part of the plugin that needs it, and then by module.
_INTERNAL = {
    "model": {
        "agent.auxiliary_client": "resolve_provider_client _refresh_provider_credentials",
        "agent.gemini_native_adapter": "is_native_gemini_base_url GeminiNativeClient",
        "agent.transports": "get_transport",
        "hermes_cli.auth": "resolve_provider",
        "hermes_cli.config": "read_raw_config",
        "hermes_cli.model_normalize": "normalize_model_for_provider",
        "hermes_cli.runtime_provider": (
            "resolve_runtime_provider resolve_requested_provider _get_model_config"
        ),
        "hermes_constants": "parse_reasoning_effort",
        "providers": "get_provider_profile",
        "providers.base": "ProviderProfile",
        "utils": "model_forces_max_completion_tokens",
    },
    "anthropic_messages": {
        "agent.anthropic_adapter": (
            "build_anthropic_client build_anthropic_bedrock_client build_anthropic_kwargs"
            " _is_oauth_token"
        ),
    },
    "codex_responses": {
        "agent.auxiliary_client": "_codex_cloudflare_headers",
        "tools.schema_sanitizer": "strip_pattern_and_format strip_slash_enum",
    },
    "bedrock_converse": {"agent.bedrock_adapter": "call_converse"},
    "taint": {
        "tools.approval": (
            "is_approval_bypass_active get_current_session_key _gateway_notify_cbs"
            " _is_gateway_approval_context _is_interactive_cli"
        ),
    },
    "toolsets": {
        "agent.web_search_registry": "get_provider get_active_extract_provider",
        "hermes_cli.plugins": "get_plugin_manager",
        "tools.registry": "registry",
        "tools.schema_sanitizer": "sanitize_tool_schemas",
        "tools.web_tools": "_get_extract_backend",
        "tools.website_policy": "check_website_access",
        "toolsets": "TOOLSETS resolve_toolset",
    },
}
_MODULES = {
    name: (module, part)
    for part, modules in _INTERNAL.items()
    for module, names in modules.items()
    for name in names.split()
}

PRIVATE_NAMES = (
    PrivateName("_gateway_runner_ref", "gateway/run*.py"),
    PrivateName("_gateway_loop", "gateway/run*.py"),
    PrivateName("adapters", "gateway/run*.py"),
    PrivateName("is_intentional_silence_response", "gateway/response_filters.py", "opchat"),
    PrivateName("_profile_adapters", "gateway/run*.py"),
    PrivateName("_should_process_message", "plugins/platforms/telegram/*.py", "telegram"),
    PrivateName("_telegram_require_mention", "plugins/platforms/telegram/*.py", "telegram"),
    *(PrivateName(name, f"plugins/platforms/{x}/*.py", x) for x, name in CLIENTS.items()),
    PrivateName("_team_clients", "plugins/platforms/slack/*.py", "slack"),
    PrivateName("_team_bot_user_ids", "plugins/platforms/slack/*.py", "slack"),
)


class NoProfile(Exception):
    """Several profiles share this process, and Hermes has not said which one is asking."""


class PlatformApi(NamedTuple):
    """The classes that a gateway platform adapter is built from."""

    BasePlatformAdapter: Any
    MessageEvent: Any
    SendResult: Any
    Platform: Any


class GatewayBinding(NamedTuple):
    """What the gateway bound for the message being handled. Empty where it bound nothing."""

    platform: str
    user: str
    key: str


class GatewaySession(NamedTuple):
    """The conversation that a chat, a thread or a person in a group is in now."""

    id: str
    key: str
    origin: Any  # the `SessionSource` of its first message


class StoredSession(NamedTuple):
    """A conversation as Hermes's database has it."""

    platform: str
    user: str
    started: float
    continues: str | None  # the conversation that it was branched, compressed or delegated from


def missing_names(platforms: Iterable[str]) -> list[PrivateName]:
    """The names that these platforms' doors need and the installed Hermes lacks.

    Most exist only on a running gateway's objects, so this reads the source and imports nothing.
    """
    spec, wanted = find_spec("hermes_cli"), {None, *platforms}
    root = Path(spec.origin).parent.parent if spec and spec.origin else None

    def exists(name: str, files: str) -> bool:
        defined = re.compile(rf"(?m)^\s*(?:(?:async )?def {name}\(|(?:self\.)?{name} *(?::.+)?= )")
        texts = (x.read_text("utf-8", "replace") for x in root.glob(files)) if root else ()
        return any(map(defined.search, texts))

    return [x for x in PRIVATE_NAMES if x.platform in wanted and not exists(x.name, x.files)]


def internal(name: str) -> Any:
    return getattr(import_module(_MODULES[name][0]), name)


def missing_internals(*parts: str) -> list[str]:
    """The names that these parts of the plugin need and this Hermes lacks. It imports Hermes."""
    missing = []
    for name, (module, part) in _MODULES.items():
        try:
            if part in parts:
                internal(name)
        except (ImportError, AttributeError):
            missing.append(f"{module}.{name}")
    return missing


def offer_lobby_task(ctx: Any) -> None:
    """Lists the lobby's model in `hermes model`. The setting is read with or without this."""
    # To register, Hermes imports its main module. Under `python -m` that would run the module a
    # second time, and it chooses the profile as it runs.
    if "hermes_cli.main" in sys.modules:
        about = {"display_name": "Gensyn lobby", "description": "answers the bot's guests"}
        ctx.register_auxiliary_task(LOBBY_TASK, **about)


def renew_login(provider: str, refused_key: str, pool: Any) -> None:
    """Renews a login that the provider has refused. A plain key is left as it is."""
    entry = pool.current() if pool else None
    if entry is None:
        refresh = internal("_refresh_provider_credentials")
        takes_key = "failed_api_key" in (refresh.__kwdefaults__ or ())
        refresh(provider, **({"failed_api_key": refused_key} if takes_key else {}))
    # Asked to renew anything else, Hermes would stop using it, for the owner too.
    elif entry.auth_type == "oauth" and entry.refresh_token:
        pool.try_refresh_current()


def installed_plugins_tools() -> set[str]:
    """The tools of the plugins that did not come with Hermes."""
    plugins = list(internal("get_plugin_manager")()._plugins.values())
    installed = [each for each in plugins if each.manifest.source != "bundled"]
    return {name for each in installed for name in each.tools_registered}


def extract_backend() -> Any:
    """The service that `web_extract` reads pages with. None if the chosen one cannot."""
    named = internal("get_provider")(internal("_get_extract_backend")())
    backend = named or internal("get_active_extract_provider")()
    return backend if backend and backend.supports_extract() else None


def platform_api() -> PlatformApi:
    base = import_module("gateway.platforms.base")
    moved = find_spec("gateway.platforms.event") is not None
    events = import_module("gateway.platforms.event") if moved else base
    platform = import_module("gateway.config").Platform
    return PlatformApi(base.BasePlatformAdapter, events.MessageEvent, base.SendResult, platform)


def config() -> Mapping[str, Any]:
    """The current profile's config.yaml over Hermes's defaults. Shared: do not change it."""
    module = import_module("hermes_cli.config")
    tree: Mapping[str, Any] = getattr(module, "load_config_readonly", module.load_config)()
    return tree


def platform_toolsets(platform: str, draft: Mapping[str, Any] | None = None) -> frozenset[str]:
    """The toolsets and MCP servers that Hermes gives a turn on `platform`.

    Not for use while plugins load, since Hermes can only answer once they all have.
    With `draft`, the answer is for that configuration and not for config.yaml.
    """
    resolve = import_module("hermes_cli.tools_config")._get_platform_tools
    tree = import_module("hermes_cli.config").load_config() if draft is None else dict(draft)
    return frozenset(resolve(tree, platform))


def platform_variables() -> dict[str, tuple[str | None, str | None]]:
    """By plugin platform: the variable that admits everyone, and the one that lists users."""
    entries = import_module("gateway.platform_registry").platform_registry.plugin_entries()
    return {x.name: (x.allow_all_env or None, x.allowed_users_env or None) for x in entries}


def offered_tools(platform: str) -> frozenset[str]:
    """The tool names that a model on `platform` would be given now, before any tool search."""
    definitions = import_module("model_tools").get_tool_definitions(
        enabled_toolsets=sorted(platform_toolsets(platform)),
        quiet_mode=True,
        skip_tool_search_assembly=True,
    )
    return frozenset(definition["function"]["name"] for definition in definitions)


def shares_profiles() -> bool:
    """Whether this gateway serves several profiles from one process."""
    # The switch lives in this module, so it is off until something has imported that.
    scope = sys.modules.get("agent.secret_scope")
    return bool(scope and scope.is_multiplex_active())


def connecting_profile() -> tuple[str, Path]:
    """The name and home of the profile whose platform is connecting.

    Hermes enters a profile to connect its platforms, except for the gateway's own.
    """
    name = import_module("hermes_cli.profiles").get_active_profile_name()
    return name, Path(import_module("hermes_constants").get_hermes_home())


@contextmanager
def in_profile(folder: Path) -> Iterator[None]:
    """Configuration and variables are that profile's inside the block, as they are in its turns."""
    if not shares_profiles():
        yield
        return
    constants, scope = import_module("hermes_constants"), import_module("agent.secret_scope")
    with ExitStack() as undo:
        outer = constants.set_hermes_home_override(str(folder))
        undo.callback(constants.reset_hermes_home_override, outer)
        outer = scope.set_secret_scope(scope.build_profile_secret_scope(folder))
        undo.callback(scope.reset_secret_scope, outer)
        yield


def secret(name: str) -> str | None:
    """A variable of the calling profile. Raises NoProfile rather than read another's."""
    scope = import_module("agent.secret_scope")
    try:
        value: str | None = scope.get_secret(name)
    except scope.UnscopedSecretError:
        raise NoProfile from None
    return value


def home() -> Path:
    """The calling profile's HERMES_HOME. Raises NoProfile rather than give another's."""
    if shares_profiles() and import_module("agent.secret_scope").current_secret_scope() is None:
        raise NoProfile
    return Path(import_module("hermes_constants").get_hermes_home())


def session() -> GatewayBinding:
    # Hermes's own reader falls back on the environment when nothing is bound, and would
    # hand a stranger whatever id was left there. The context variables cannot.
    bound = {name.name: value for name, value in copy_context().items() if isinstance(value, str)}
    return GatewayBinding(
        *(bound.get(f"HERMES_SESSION_{x}", "") for x in ("PLATFORM", "USER_ID", "KEY"))
    )


def places() -> list[str]:
    """The chat and the thread that the gateway bound for the message being handled."""
    names = ("HERMES_SESSION_CHAT_ID", "HERMES_SESSION_THREAD_ID")
    return [str(value) for name, value in copy_context().items() if name.name in names and value]


def why_not_ask() -> str | None:
    """Why a hook's `approve` would reach no person now. None if Hermes would ask one.

    Hermes tells a hook neither that it will say yes by itself, nor that it has nobody to ask.
    """
    if internal("is_approval_bypass_active")():
        return "Hermes's approvals are off (/yolo, --yolo, -z or approvals.mode)"
    if internal("_is_gateway_approval_context")():
        if internal("get_current_session_key")() in internal("_gateway_notify_cbs"):
            return None
    elif gateway():
        # Hermes 0.19 takes every chat for a scheduled job once one has run in the gateway.
        return "Hermes cannot ask here. On Hermes 0.19 that is so once a scheduled job has run"
    elif internal("_is_interactive_cli")() and (front_end() == "acp" or _prompt_is_running()):
        return None
    return "there is nobody here to ask"


def _prompt_is_running() -> bool:
    """`hermes chat -q` calls itself interactive too, and has no prompt to ask in."""
    current = sys.modules.get("prompt_toolkit.application.current")
    return bool(current and current.get_app_or_none())


def terminal_session() -> str | None:
    """The id of the conversation in the interactive command line. None anywhere else."""
    return getattr(internal("get_plugin_manager")()._cli_ref, "session_id", None)


def stored_session(home: Path, session: str) -> StoredSession | None:
    """None if the profile has no such conversation. No hook says that one is a branch."""
    file = home / "state.db"
    if not file.exists():
        return None
    query = (
        "SELECT source, user_id, started_at, parent_session_id, model_config"
        " FROM sessions WHERE id = ?"
    )
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
        row = database.execute(query, (session,)).fetchone()
    if row is None:
        return None
    platform, user, started, parent, settings = row
    # Newer Hermes also names as a parent the conversation that /new has ended.
    is_new = parent and json.loads(settings or "{}").get("_reset_from") == parent
    return StoredSession(platform, user or "", started, None if is_new else parent)


def _is_gateway_or_its_child() -> bool:
    """Importing `gateway.run` sets the mark, and 0.21 imports it at the owner's terminal too."""
    if _MARKED_AT_LOAD or not os.environ.get(_GATEWAY_MARK):
        return _MARKED_AT_LOAD
    reference = getattr(sys.modules.get("gateway.run"), "_gateway_runner_ref", None)
    return reference is None or reference() is not None


def front_end() -> str | None:
    """The program that a person at this machine is using: `cli`, `tui` or `acp`.

    None for a process that may act for someone else: the gateway and its children, a kanban
    worker, and an isolated plugin host, which cannot see what its parent is.
    """
    marks = ("HERMES_KANBAN_TASK", "HERMES_PLUGIN_HOST_PROCESS")
    if any(os.environ.get(mark) for mark in marks) or _is_gateway_or_its_child():
        return None
    if "tui_gateway.server" in sys.modules:
        return "tui"
    if "acp_adapter.server" in sys.modules:
        return "acp"
    context = sys.modules.get("gateway.session_context")
    if context is None:
        return "cli"
    engaged = getattr(context, "session_context_engaged", None)
    return "cli" if engaged is not None and not engaged() else None


def may_become_gateway() -> bool:
    """Plugins load before the gateway exists, and Hermes has no hook for its start."""
    return "gateway" in sys.argv[1:] or "gateway.run" in sys.modules


def gateway() -> Any:
    """This process's gateway. None in any other process, and until it has been made."""
    reference = getattr(sys.modules.get("gateway.run"), "_gateway_runner_ref", None)
    return reference() if reference else None


def gateway_loop() -> Any:
    """The gateway's event loop. None until it runs, and once it has ended."""
    loop = getattr(gateway(), "_gateway_loop", None)
    return loop if loop and not loop.is_closed() else None


def current_home() -> Path:
    """The home that Hermes reads here: the calling profile's, or else the process's."""
    return _resolved(import_module("hermes_constants").get_hermes_home())


@cache
def _resolved(folder: Path) -> Path:
    return Path(folder).resolve()


@cache
def _home_named(profile: str | None) -> Path:
    """None names the profile whose adapters are the gateway's own."""
    if profile is None and shares_profiles():
        profile = getattr(gateway(), "_primary_profile_name", None)
    if profile in (None, "custom"):
        return Context().run(current_home)
    return _resolved(import_module("hermes_cli.profiles").get_profile_dir(profile))


def adapters() -> list[tuple[Path, Any]]:
    """Each of the gateway's adapters, after the home of its profile."""
    runner = gateway()
    tables = {None: getattr(runner, "adapters", {}), **getattr(runner, "_profile_adapters", {})}
    return [(_home_named(name), x) for name, table in tables.items() for x in list(table.values())]


def client_of(adapter: Any) -> Any:
    """The platform's own client, as `register_platform_handler` gives it. None if there is none."""
    name = CLIENTS.get(adapter.platform.value) if adapter else None
    return getattr(adapter, name, None) if name else None


def telegram_group_rules(adapter: Any, message: Any) -> tuple[bool, bool]:
    """Whether the operator's settings let the bot answer this, and whether they want a mention."""
    return bool(adapter._should_process_message(message)), adapter._telegram_require_mention()


def slack_workspace(adapter: Any, team: str) -> tuple[Any, str]:
    """The client and the bot's user id in a workspace, or else in the first, as Hermes has it."""
    team = team if team in adapter._team_clients else next(iter(adapter._team_clients))
    return adapter._team_clients[team], adapter._team_bot_user_ids[team]


def routed_home(source: Any) -> Path | None:
    """The home of the profile that a message is for, if that need not be the gateway's own."""
    return _home_named(source.profile) if source.profile and shares_profiles() else None


def _receiver(source: Any) -> tuple[Path, Any]:
    theirs = [(home, x) for home, x in adapters() if x.platform == source.platform]
    # Hermes 0.19 does not note the adapter, and replies through that of the routed profile.
    noted = getattr(source, "_transport_adapter_ref", lambda: None)()
    routed, own = routed_home(source), _home_named(None)
    found = [pair for pair in theirs if pair[1] is noted]
    found += [pair for home in (routed, own) for pair in theirs if pair[0] == home]
    return found[0] if found else (routed or own, noted)


def adapter_of(source: Any) -> Any:
    """The adapter that a message came through. None if it has gone."""
    return _receiver(source)[1]


def homes_of(source: Any) -> list[Path]:
    """The profile that a route gave a message to, if any, and then that of the bot."""
    bots = _receiver(source)[0]
    return list(dict.fromkeys([routed_home(source) or bots, bots]))


def session_origins() -> list[Any]:
    """Where each of Hermes's conversations began, newest first."""
    return [x.origin for x in gateway_sessions()]


def gateway_sessions() -> list[GatewaySession]:
    """Newest first."""
    entries = gateway().session_store.list_sessions()
    return [GatewaySession(x.session_id, x.session_key, x.origin) for x in entries if x.origin]


def has_side_questions() -> bool:
    """Whether /btw asks about the conversation. On Hermes 0.19 it starts a new one."""
    return find_spec("agent.side_question") is not None


def version() -> str | None:
    """Of the installed Hermes, whatever its distribution is called. None if there is none."""
    from importlib import metadata

    if find_spec("hermes_cli") is None:
        return None
    for program in metadata.entry_points(group="console_scripts", name="hermes"):
        if program.dist and program.module.startswith("hermes_cli"):
            return program.dist.version
    return str(getattr(import_module("hermes_cli"), "__version__", "of an unknown version"))


def is_stock_soul(text: str) -> bool:
    """Whether the installed Hermes, or an earlier one, wrote this SOUL.md by itself."""
    try:
        souls = import_module("hermes_cli.default_soul")
        return bool(text == souls.DEFAULT_SOUL_MD.strip() or souls.is_legacy_template_soul(text))
    except (ImportError, AttributeError):
        return False


def is_silence(reply: str) -> bool:
    """Whether a model's reply is one of the markers that mean: send nothing."""
    return bool(import_module("gateway.response_filters").is_intentional_silence_response(reply))


def tool_names() -> frozenset[str]:
    """The names that Hermes has for tools. Empty where it is not installed.

    Plugins can load before the built-in tools do, so its table of toolsets is read too.
    """
    if find_spec("hermes_cli") is None:
        return frozenset()
    toolsets = import_module("toolsets").TOOLSETS.values()
    registry = getattr(sys.modules.get("tools.registry"), "registry", None)
    registered = registry.get_all_tool_names() if registry else ()
    unlisted = ["tool_search", "tool_describe", "tool_call", "send_message"]
    unlisted += ["apply_layout", "kanban_schedule"]  # in 0.21 and in 0.22
    return frozenset({*unlisted, *registered}.union(*(each["tools"] for each in toolsets)))
