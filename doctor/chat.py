"""The operator chat's set-up: where the client sends, who can read the files, what Hermes offers.

No chat server is contacted. Where the chat is not in use, one passing check says so.
"""

import shlex
from collections.abc import Iterator
from pathlib import Path

from ..base.stored import database_files
from ..chat import database
from ..chat.client_state import FOLDER_NAME
from ..chat.contract import URL_SETTING, ChatError
from ..chat.inbox import Inbox
from ..chat.request import server_url
from ..chat.threads import MAX_THREADS
from ..gate.settings import Settings
from ..hermes.opchat.config import CHAT_TOOLSET, TOOLSETS, database_path, objection, uncheckable
from ..hermes.opchat.turn import PLATFORM
from ..hermes.settings import HermesSettings
from ..home.config import HomeConfig, flag, names
from ..home.files import Unreadable
from ..policy.file import Policy
from .check import Check, in_config
from .fixes import config_fix
from .platforms import memory, other_toolsets


def checks(settings: Settings, policy: Policy) -> Iterator[Check]:
    yield _address(settings.get(URL_SETTING))
    try:
        profile = HomeConfig(settings.home(), settings.environ)
    except Unreadable:
        profile = None  # the exposure checks report it
    platform = profile.platform(PLATFORM) if profile else {}
    path = database_path(platform, settings)
    secret = [*database_files(path), *(settings.data_dir() / FOLDER_NAME).glob("*.json")]
    if secret:
        yield _private(secret)
    answering = flag(platform.get("enabled"), bool(platform))
    if path.exists():
        yield _database(path, policy, answering)
    elif answering:
        fix = f"hermes-gensyn chat serve --db {shlex.quote(str(path))}"
        yield Check("chat.database", "warn", f"Hermes answers from {path}, which is absent.", fix)
    # The lobby answers a guarded chat, and has neither Hermes's toolsets nor its memory.
    if profile and answering and PLATFORM not in policy.gateway.guarded:
        yield _tools(profile, settings)
        yield memory(profile)


def _address(url: str | None) -> Check:
    fix = f"Set {URL_SETTING} to the chat server's https address, or to one on loopback."
    if url is None:
        detail = f"{URL_SETTING} is not set, so chat_hermes is not offered."
        return Check("chat.url", "pass", detail, fix)
    try:
        detail = f"chat_hermes and the shell client send to {server_url(url)}, never with a key."
    except ChatError as error:
        return Check("chat.url", "fail", error.message, fix)
    return Check("chat.url", "pass", detail, "To turn chat_hermes off, unset it.")


def _private(files: list[Path]) -> Check:
    exposed = [shlex.quote(str(file)) for file in files if file.stat().st_mode & 0o077]
    if exposed:
        detail = f"Other users can open {len(exposed)} of the files that hold messages or tokens."
        return Check("chat.files", "fail", detail, f"chmod 600 {' '.join(exposed[:10])}")
    return Check("chat.files", "pass", "Messages and tokens are private.", "Keep them at mode 600.")


def _database(path: Path, policy: Policy, answering: bool) -> Check:
    name = "chat.database"
    try:
        with database.ChatDatabase(path) as opened:
            totals = Inbox(opened).totals()
    except ChatError as error:
        return Check(name, "fail", error.message, "Restore that file, or name another with --db.")
    cap, where = policy.chat.turns_per_day, f"--db {shlex.quote(str(path))}"
    detail = f"{path}: threads {totals.threads}, unanswered messages {totals.waiting}"
    detail += f", model turns {totals.turns_today} of {cap} in 24 hours." if answering else "."
    inbox = f"hermes-gensyn chat inbox {where}"
    if totals.threads >= 0.9 * MAX_THREADS:
        detail += f" Unless --max-threads says otherwise, the server stops at {MAX_THREADS}."
        return Check(name, "warn", detail, f"hermes-gensyn chat prune --days 30 {where}")
    if totals.left_for_a_person:
        return Check(
            name, "warn", f"{detail} Left for a person: {totals.left_for_a_person}.", inbox
        )
    if answering and totals.waiting and totals.turns_today >= cap:
        fix = "Raise turns_per_day under [chat] in the policy, or answer with: chat reply"
        return Check(name, "warn", f"{detail} Messages wait for a turn.", fix)
    return Check(name, "pass", detail, inbox)


def _tools(profile: HomeConfig, settings: Settings) -> Check:
    # Even inside Hermes this is not the gateway's process, so only the files can say.
    if cause := uncheckable(profile.config, profile.variables, profile.multiplexes()):
        fix = "Remove the setting named above from config.yaml or .env."
        return Check("chat.tools", "fail", f"The adapter will refuse to connect. {cause}", fix)
    known = names(profile.get("known_plugin_toolsets", PLATFORM))
    others, lines = other_toolsets(profile, PLATFORM)
    lines["known_plugin_toolsets", PLATFORM] = sorted({*known, CHAT_TOOLSET})
    detail = "Chat threads get the Delphi tools and no others."
    if isinstance(settings, HermesSettings):
        refusal = objection()
    else:
        # Importing Hermes would write to its home, so this goes by the files alone.
        if profile.variables.get(URL_SETTING) and CHAT_TOOLSET not in known:
            others.append(CHAT_TOOLSET)
        refusal = f"Chat threads would also get {', '.join(sorted(others))}." if others else None
        listed = names(profile.get("platform_toolsets", PLATFORM))
        if all(toolset in known and toolset not in listed for toolset in TOOLSETS):
            refusal = refusal or "Chat threads would get no Delphi tool."
        detail += " That is by config.yaml alone: `hermes gensyn doctor` asks Hermes."
    if refusal:
        detail = f"The adapter will refuse to connect. {refusal}"
    return Check(
        "chat.tools",
        "fail" if refusal else "pass",
        detail,
        config_fix(profile, lines),
        in_config(profile, "platform_toolsets", PLATFORM),
    )
