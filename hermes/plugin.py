"""What the plugin gives Hermes: the tools, the skill, `/delphi` and `hermes gensyn`."""

from __future__ import annotations

import json
import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ..base import forks
from ..policy.denials import Failure
from . import backstop, bridged, doors
from .host import offer_lobby_task
from .identity import Callers, Identity
from .settings import HermesSettings
from .taint.hooks import Guard

if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace

    from .profiles import Profile, Profiles

log = logging.getLogger(__name__)

HERE = Path(__file__).parent
CHAT_TOOL = "chat_hermes"

_FAULT = "The plugin met a fault of its own. The operator can run: hermes gensyn doctor"


class Plugin:
    def __init__(self, ctx: Any) -> None:
        self._ctx = ctx
        self._settings = HermesSettings(ctx)
        self._callers = Callers()
        self._lock = forks.Lock()
        self._profiles: Profiles | None = None

    def register(self) -> None:
        ctx = self._ctx
        for event, callback in self._callers.hooks().items():
            ctx.register_hook(event, callback)
        doors.register(ctx, self._calling_profile, _tell_owner_what_to_run)
        backstop.register(ctx, self._callers, self._calling_profile)
        Guard(self._callers, self._calling_profile).register(ctx)
        for schema in json.loads((HERE / "tools.json").read_bytes()):
            ctx.register_tool(
                name=schema["name"],
                toolset=schema.pop("toolset"),
                schema=schema,
                handler=partial(self._handle, schema["name"]),
                check_fn=self._has_chat_server if schema["name"] == CHAT_TOOL else None,
            )
        bridged.register(ctx, self._settings, self._handle)
        offer_lobby_task(ctx)
        ctx.register_skill(
            "delphi", HERE / "skills/delphi/SKILL.md", "How to read Gensyn's Delphi markets"
        )
        ctx.register_command(
            "delphi",
            self._command,
            "Delphi odds, your role and quota",
            "[odds WORDS|whoami|help]",
        )
        ctx.register_cli_command(
            "gensyn", "Delphi tools: call, demo, doctor, policy, chat", _take_all, self._run_cli
        )
        if hasattr(ctx, "on_unload"):
            ctx.on_unload(self.close)
        try:
            from . import opchat

            opchat.register(ctx, self._settings, self._calling_profile)
        except (
            Exception
        ) as error:  # an isolated plugin host refuses platforms; the tools still work
            log.warning("The operator chat's platform was not registered: %r", error)

    def close(self) -> None:
        if self._profiles is not None:
            self._profiles.unload()

    def _calling_profile(self) -> Profile:
        return self._all_profiles().calling()

    def _all_profiles(self) -> Profiles:
        """The policy's libraries load here, at the first need, so that Hermes starts quickly."""
        if self._profiles is None:
            from .profiles import Profiles
            from .taint.trust import lift

            with self._lock:
                self._profiles = self._profiles or Profiles(self._settings, lift)
        return self._profiles

    def _handle(self, tool: str, arguments: object = None, /, **hermes: object) -> str:
        """Never raises: Hermes would show the exception's text to the model."""
        try:
            who = self._callers.of_tool(hermes.get("task_id"), hermes.get("session_id"))
            if who.context is not None:
                return who.context.copy().run(self._call, tool, arguments, who)
            return self._call(tool, arguments, who)
        except Exception as error:
            result = _failure(error).result(tool)
            return json.dumps(result, sort_keys=True, separators=(",", ":"))

    def _call(self, tool: str, arguments: Any, who: Identity) -> str:
        self._settings.require_enabled()
        if who.job:
            who = self._for_job(who)
        return self._all_profiles().delphi().call_json(tool, arguments, who.charged())

    def _for_job(self, who: Identity) -> Identity:
        """A job that an owner made runs as they would, unless the policy blocks every job."""
        from ..policy.file import BLOCKED

        effective = self._calling_profile().policies.current()
        if effective.person(who.caller).role == BLOCKED:
            return who
        return who._replace(caller=backstop.owner_of_job(effective, who.job) or who.caller)

    async def _command(self, words: str = "", **_: object) -> str:
        """A command may import the library and wait on the network, so it leaves the event loop."""
        from asyncio import to_thread

        try:
            return await to_thread(self._answer, words, self._callers.of_command())
        except Exception as error:
            return _failure(error).message

    def _answer(self, words: str, who: Identity) -> str:
        self._settings.require_enabled()
        return self._calling_profile().lobby().command(who.charged(), words, direct=who.direct)

    def _run_cli(self, args: Namespace) -> NoReturn:
        from ..frontends.cli import main

        # Hermes drops a returned status in one release and misreads it in another.
        raise SystemExit(main(args.gensyn_words, self._settings))

    def _has_chat_server(self) -> bool:
        try:
            return self._settings.get("OPERATOR_CHAT_URL") is not None
        except Failure:
            return False


def _tell_owner_what_to_run(profile: Profile) -> None:
    from .public.upgrade import tell_owner_what_to_run

    tell_owner_what_to_run(profile)


def _take_all(parser: ArgumentParser) -> None:
    """Leave every word, `--help` too, to our own parser."""
    parser.prefix_chars = "\0"
    parser._option_string_actions.clear()
    parser.add_argument("gensyn_words", nargs="...")


def _failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, ModuleNotFoundError):  # a directory plugin brings no dependencies
        fix = "The operator can install the plugin's requirements.txt beside Hermes."
        log.error("The Python package %s is missing. %s", error.name, fix)
        return Failure("config", f"A Python package that the plugin needs is missing. {fix}")
    # The type alone: an exception's text may hold an argument or a secret.
    log.error("A call failed with %s", type(error).__name__)
    return Failure("internal", _FAULT)
