"""`/delphi whoami`"""

from ...policy.denials import Failure
from ...policy.file.callers import MAX_LENGTH
from ...policy.text import sanitize
from ..services import Command, Invocation


def answer(asked: Invocation) -> str:
    try:
        found = asked.services.delphi.whoami(asked.caller)
    except Failure as failure:
        found = failure.result("whoami")
    lines = [f"Caller: {sanitize(found.get('caller', asked.caller.id), MAX_LENGTH).text}"]
    if not found["ok"]:
        return "\n".join([*lines, sanitize(found["message"], 1000).text])
    left = found["remaining"]
    lines += [
        f"Role: {found['role']}",
        f"Scopes: {', '.join(found['scopes']) or 'none'}",
        f"Requests left: {left['per_minute']} this minute, {left['per_day']} today",
    ]
    # It names the policy's rule. Without a guard, a guest may be an owner who is not yet listed.
    if not asked.services.runtime.policies.current().is_outsider(asked.caller):
        lines.append(found["reason"])
    if left["store"] == "down":
        lines.append("The shared quota store does not answer.")
    return "\n".join(lines)


COMMANDS = {
    "whoami": Command(answer, "your caller id, role, scopes and remaining quota"),
}
