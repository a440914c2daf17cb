"""`public`: take a private gateway public. It shows what would change, checks it, and asks."""

import argparse
import shlex
import sys
from pathlib import Path

from rich.console import Console

from ...doctor import examine
from ...doctor.check import Check
from ...gate.failure import Failure
from ...gate.settings import POLICY, Settings
from ...hermes.config.files import Unreadable
from ...gate.access import PolicyWatcher as Watch
from ...hermes.public import files
from ...hermes.public.diff import diff
from ...hermes.public.plan import Plan, plan
from ...hermes.public.running import serving
from ...hermes.settings import HermesSettings
from ...policy.text import reveal
from .doctor import show_problem

_NARROWS = (
    "Hermes gives toolsets to a platform and not to a user, so your own toolsets narrow on {0} too:"
    " no terminal, files or other plugins there.\nSaved memory is turned off, and the working"
    " folder is an empty one, for the whole profile. To keep those for your own assistant, give the"
    " bot a profile of its own: hermes profile create public"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("platform", metavar="PLATFORM", help="such as telegram, or a plugin's")
    parser.add_argument("--owner", required=True, metavar="ID", help="your user id there")
    parser.add_argument("--dry-run", action="store_true", help="show and check, but write nothing")
    parser.add_argument("--yes", action="store_true", help="do not ask")


def run(args: argparse.Namespace, settings: Settings) -> int:
    try:
        planned = plan(settings, args.platform, args.owner, isinstance(settings, HermesSettings))
        return _carry_out(planned, args, settings)
    except Unreadable as error:
        raise Failure("config", f"{reveal(str(error))}.") from None


def _carry_out(planned: Plan, args: argparse.Namespace, settings: Settings) -> int:
    platform, changed = planned.platform, planned.changed()
    if changed and not args.dry_run:
        _require_stopped(settings)
    for line in diff(planned):
        print(line)
    passes = _doctor_passes(planned, settings)
    print("\n".join([*([_NARROWS.format(platform)] if changed else []), *planned.notes]))
    if not changed:
        print(reveal(f"Nothing to change: {platform} is public, and {planned.owner} is an owner."))
    elif not passes and not planned.was_open:  # an open door is better off with walls around it
        raise Failure("config", "Nothing was changed, since doctor would fail. Mend that first.")
    elif args.dry_run:
        print("This was a dry run: nothing was changed.")
    elif args.yes or _agreed(platform):
        _write(planned, settings, opens=passes)
    else:
        raise Failure("config", "Nothing was changed. Answer y, or pass --yes.")
    if not passes:
        raise Failure("config", f"{platform} admits strangers already, and doctor fails. Mend it.")
    return 0


def _doctor_passes(planned: Plan, settings: Settings) -> bool:
    checks = examine(settings, planned=(planned.policy, planned.opened)).checks
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for check in checks:
        if check.status == "fail" or (check.status == "warn" and _is_exposure(check)):
            show_problem(check, console)
        elif check.id == f"exposure.{planned.platform}.spend":
            print(reveal(check.detail))
    passes = all(check.status != "fail" for check in checks)
    print(f"With the door open, doctor {'passes' if passes else 'fails'}.\n")
    return passes


def _is_exposure(check: Check) -> bool:
    return check.id.startswith("exposure.")


def _agreed(platform: str) -> bool:
    try:
        answer = input(f"Make these changes, and let anyone on {platform} use the bot? [y/N] ")
    except (EOFError, OSError, RuntimeError, UnicodeDecodeError):  # no input, or none that is text
        print()
        return False
    return answer.strip().lower() in ("y", "yes")


def _write(planned: Plan, settings: Settings, opens: bool) -> None:
    _require_stopped(settings)  # one may have started while the question stood
    for file in planned.changed():
        if (data := planned.originals[file].data) is not None:
            print(reveal(f"Backup: {files.back_up(file, data)}"))
    sys.stdout.flush()
    walled = files.write(planned.originals, planned.walled)
    # This records the guarded platforms, so that a policy broken before the first start lifts none.
    home = planned.profile.home
    Watch(Settings({"HERMES_HOME": str(home), POLICY: str(planned.policy_file)})).current()
    if opens:
        _require_stopped(settings)
        files.write(walled, planned.opened)
        print(reveal(f"{planned.platform} is public, and {planned.owner} is an owner."))
        print(f"Start the gateway: {_hermes(home)} gateway run (or, as a service, gateway start)")


def _require_stopped(settings: Settings) -> None:
    if home := serving(settings.home(), isinstance(settings, HermesSettings)):
        raise Failure(
            "config",
            "The gateway is running. It would reread .env and open the door, but keep its old tools"
            f" and commands. The door was left as it is. First run: {_hermes(home)} gateway stop",
        )


def _hermes(home: Path) -> str:
    named = home.parent.name == "profiles"
    return reveal(f"hermes -p {shlex.quote(home.name)}") if named else "hermes"
