"""`public`: open the lobby and close Hermes. It shows what would change, checks it, and asks."""

import argparse
import sys

from rich.console import Console

from ...base.files import make_folder
from ...doctor import examine
from ...doctor.fixes import config_fix, spelt
from ...gate import members
from ...gate.access import PolicyWatcher
from ...gate.settings import POLICY, Settings
from ...hermes.public.plan import Plan, opening, undoing
from ...hermes.public.upgrade import narrowed
from ...hermes.settings import HermesSettings
from ...home import edit
from ...home.config import hermes_command
from ...home.files import Unreadable
from ...policy.denials import Failure
from ...policy.file.edit import Edit
from ...policy.text import reveal
from .doctor import show_problem


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("platform", metavar="PLATFORM", help="such as telegram, or a plugin's")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--owner", metavar="ID", help="your user id there")
    which.add_argument("--undo", action="store_true", help="close the lobby again")
    parser.add_argument(
        "--members-only", action="store_true", help="answer only the users whom Hermes lists now"
    )
    parser.add_argument("--dry-run", action="store_true", help="show and check, but write nothing")
    parser.add_argument("--yes", action="store_true", help="do not ask")


def run(args: argparse.Namespace, settings: Settings) -> int:
    if args.undo and args.members_only:
        raise Failure("config", "--undo closes the lobby to members too, so it takes no such flag.")
    inside = isinstance(settings, HermesSettings)
    try:
        if args.undo:
            plan = undoing(settings, inside, args.platform)
        else:
            plan = opening(settings, inside, args.platform, args.owner, not args.members_only)
        return _carry_out(plan, args, settings)
    except Unreadable as error:
        raise Failure("config", f"{reveal(str(error))}.") from None
    except Failure as failure:
        raise Failure("config", spelt(failure.message, settings)) from None


def _carry_out(plan: Plan, args: argparse.Namespace, settings: Settings) -> int:
    changes = plan.changes
    for file, lines in changes.lines.items():
        print(reveal(f"{file}{'' if changes.originals[file].data is not None else ' (new)'}"))
        print("".join(f"    {reveal(line)}\n" for line in lines.values()))
    passes = _doctor_passes(plan, settings)
    for note in plan.notes:
        print(reveal(spelt(note, settings)))
    if not changes.draft:
        print(reveal(f"Nothing to change. {plan.outcome}"))
    elif not passes and not plan.is_safer:
        raise Failure("config", "Nothing was changed, since doctor would fail. Mend that first.")
    elif args.dry_run:
        print("This was a dry run: nothing was changed.")
    elif args.yes or _agreed(plan):
        _write(plan, settings)
    else:
        raise Failure("config", "Nothing was changed. Answer y, or pass --yes.")
    if old := narrowed(changes.profile, plan.platform):
        print("\nRelease 1.1 narrowed your own toolsets, memory and folder. To get them back:")
        for line in spelt(config_fix(changes.profile, old), settings).splitlines():
            print(reveal(line))
    if not passes and not args.undo:
        raise Failure("config", "Doctor still fails. Mend what it found, above.")
    return 0


def _doctor_passes(plan: Plan, settings: Settings) -> bool:
    checks = examine(settings, planned=(plan.changes.policy, plan.changes.profile.draft)).checks
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for check in checks:
        is_ours = check.id.startswith(("exposure.", "hermes"))
        if check.status == "fail" or (check.status == "warn" and is_ours):
            show_problem(check, console)
        elif check.id in (f"exposure.{plan.platform}.spend", "exposure.model"):
            print(reveal(check.detail))
    passes = all(check.status != "fail" for check in checks)
    print(f"With these settings, doctor {'passes' if passes else 'fails'}.\n")
    return passes


def _agreed(plan: Plan) -> bool:
    try:
        answer = input(reveal(f"Afterwards: {plan.outcome} Make these changes? [y/N] "))
    except (EOFError, OSError, RuntimeError, UnicodeDecodeError):  # no input, or none that is text
        print()
        return False
    return answer.strip().lower() in ("y", "yes")


def _write(plan: Plan, settings: Settings) -> None:
    changes, home = plan.changes, plan.changes.profile.home
    for file in changes.draft:
        if (data := changes.originals[file].data) is not None:
            print(reveal(f"Backup: {edit.back_up(file, data)}"))
    sys.stdout.flush()
    edit.write(changes.originals, changes.draft)
    make_folder(settings.data_dir())
    members.record_from_shell(Edit(changes.policy_before, changes.policy, {}))
    # This records the guarded platforms, so that a policy broken before the first start lifts none.
    PolicyWatcher(Settings({"HERMES_HOME": str(home), POLICY: str(changes.policy_file)})).current()
    print(reveal(plan.outcome))
    hermes = reveal(hermes_command(home))
    print(f"Start the gateway with `{hermes} gateway run`. If it is running, restart it.")
