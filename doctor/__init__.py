"""`doctor`: audit an install. Each module named in `MODULES` has `checks(settings, policy)`.

May import any other package. Only `online` sends anything upstream.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from ..gate.settings import MIN_KEY_LENGTH, Settings
from ..home.files import Draft
from ..policy.decide import key_variables
from ..policy.denials import Failure
from ..policy.file import DEFAULT, Policy, PolicyError, PolicySource
from ..policy.text import reveal
from . import allowlist, lock
from .allowlist import delphi_rows
from .audited import audit_settings
from .check import Check, Place, locate
from .fixes import PROGRAM, access_fix, mend_policy, program, spelt
from .report import Report

MODULES = (
    "install",
    "environment",
    "rules",
    "allowlist",
    "files",
    "confinement",
    "bridges",
    "exposure",
    "taint",
    "chat",
)


def examine(
    settings: Settings,
    *,
    online: bool = False,
    strict: bool = False,
    expect: Path | None = None,
    planned: tuple[Policy, Draft] | None = None,
) -> Report:
    """`expect` is a lock, from which the allowlist must not differ.

    `planned` is a policy and Hermes's files as they are about to be written.
    """
    checks: list[Check] = []
    policy, rows, path, network = DEFAULT, [], Path(), None
    with _contained("policy", checks):
        with suppress(Failure):  # the exposure checks fail on it
            settings = audit_settings(settings)
        path = settings.policy_path()[0]
        valid = Check("policy", "pass", "The planned policy is valid.", "Nothing to do.")
        policy, loaded = (planned[0], valid) if planned else _load(settings)
        checks.append(loaded)
    broken = checks[0].status == "fail"
    with _contained("allowlist", checks):
        rows = [*delphi_rows(policy), *allowlist.bridge_rows(settings, policy)]
    with suppress(Failure):  # the `network` check reports it
        network = settings.network()
    if expect and not broken:
        with _contained("lock", checks):
            checks.extend(lock.compare(expect, lock.lock_entries(settings, policy)))
    # Online, the defaults could send a key for a network that the operator's file forbids.
    for name in (*MODULES, "online") if online and not broken else MODULES:
        with _contained(name, checks):
            draft = planned[1:] if planned and name == "exposure" else ()
            checks.extend(import_module(f".{name}", __package__).checks(settings, policy, *draft))
    if online and broken:
        checks.append(Check("online", "fail", "Nothing was sent.", "Mend the policy file first."))
    if expect and broken:
        checks.append(Check("lock", "fail", "Nothing was compared.", "Mend the policy file first."))

    keys, fallbacks = _keys(settings, policy), [expect] if expect else []
    for index, check in enumerate(_weighed(x, policy) for x in checks):
        place = check.place if check.status == "pass" else locate(check.place, path, fallbacks)
        detail, fix = _hide(check.detail, keys), _hide(spelt(check.fix, settings), keys)
        checks[index] = replace(check, detail=detail, fix=fix, place=place)
    return Report(tuple(checks), tuple(rows), strict, network, program(settings))


def in_force(settings: Settings) -> tuple[Settings, Policy]:
    """The settings and the policy that `examine` audits. Raises `Failure` for a broken policy."""
    settings = audit_settings(settings)
    path, named = settings.policy_path()
    try:
        return settings, PolicySource(path, named).current()
    except PolicyError as error:
        raise Failure("config", reveal(f"{path}: {error}")) from None


def _load(settings: Settings) -> tuple[Policy, Check]:
    path, named = settings.policy_path()
    try:
        policy = PolicySource(path, named).current()
    except PolicyError as error:
        detail = f"{path}: {error} Every tool is closed. The other checks assume the defaults."
        return DEFAULT, Check(
            "policy", "fail", detail, mend_policy(path), Place(path, (), error.line)
        )
    if policy is DEFAULT:
        detail = f"There is no file at {path}, so the defaults apply."
        return policy, Check("policy", "pass", detail, f"To change them: {PROGRAM} policy init")
    return policy, Check("policy", "pass", f"{path} is valid.", "Run doctor after each edit.")


def _weighed(check: Check, policy: Policy) -> Check:
    if check.status == "pass" or check.id.lower() not in policy.accepted:
        return check
    if check.status == "fail":
        return replace(check, detail=f"{check.detail} A failure cannot be accepted.")
    return check.accept()


@contextmanager
def _contained(name: str, checks: list[Check]) -> Iterator[None]:
    """A module that crashes keeps the checks it has made, and fails one more."""
    try:
        yield
    except Failure as failure:
        detail = f"These checks could not finish. {failure.message}"
        checks.append(Check(f"{name}.unfinished", "fail", detail, "Mend that, and run it again."))
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and isinstance(error.filename, str):
            detail = f"These checks could not finish. {error.filename}: {error.strerror}."
            fix = access_fix(Path(error.filename))
            checks.append(Check(f"{name}.unfinished", "fail", detail, fix))
            return
        # Not the exception's text, which can quote a setting.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        fix = "Reinstall the plugin. If it happens again, report this line as a bug."
        checks.append(Check(f"{name}.unfinished", "fail", f"These checks crashed: {where}.", fix))


def _keys(settings: Settings, policy: Policy) -> list[str]:
    values = []
    for variable in key_variables(policy):
        with suppress(Failure):
            values.append((settings.get(variable) or "").strip())
    return [value for value in values if len(value) >= MIN_KEY_LENGTH]


def _hide(text: str, keys: list[str]) -> str:
    """Reports get pasted into tickets. No check prints a key; this holds if one slips."""
    for key in keys:
        text = text.replace(key, "***")
    return text
