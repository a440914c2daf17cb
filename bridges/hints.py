"""What a program's own complaint most likely means, where the sandbox is the cause.

The complaint is untrusted, so a hint repeats none of it.
"""

import re
from collections.abc import Container

from ..policy import secrets

_PRIVATE_ADDRESS = re.compile(
    r"(?i)(resolve|block|refus|reject|allow|forbid|denied|ssrf).{0,120}"
    r"(127\.0\.0\.1(?!:)|loopback|non-global|private (ip|address|network))"
    r"|(loopback|non-global|private (ip|address|network)).{0,120}(block|refus|reject|allow|forbid)"
)
_OTHER_PORT = re.compile(r"ECONNREFUSED 127\.0\.0\.1:(?!443\b)\d")
_WRITES = re.compile(r"EROFS|(?i:read-only file system)|/nonexistent|No usable temporary directory")
_FULL = re.compile(r"ENOSPC|EFBIG|No space left on device")
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9]{0,31}(?:_[A-Z0-9]{1,32}){1,8}\b")
_WANTED = re.compile(r"(?i)not set|missing|required|must be|provide|not found|KeyError|\bset\b")


def hint(words: str, variables: Container[str], *, scratch: bool) -> str | None:
    """`variables` are those that the program was given."""
    words = words[:4000]
    if _OTHER_PORT.search(words):
        return "The program dialled another port than 443. A bridge reaches only HTTPS on that one."
    if _PRIVATE_ADDRESS.search(words):
        return (
            "In the sandbox every name resolves to 127.0.0.1, where the broker answers, and the"
            " program seems to reject that. The operator can turn on the program's own switch for"
            " private addresses, since the broker refuses those itself."
        )
    if _WRITES.search(words):
        way = "point it at /bridge-home" if scratch else "add scratch = true to its table"
        return f"The program tried to write a file where it cannot. The operator can {way}."
    if scratch and _FULL.search(words):
        return "The program's scratch folder is full. It is empty again in a new process."
    for line in filter(_WANTED.search, words.splitlines()):
        if any(secrets.may_name_secret(x) and x not in variables for x in _VARIABLE.findall(line)):
            return (
                "The program wants a key in a variable that it was not given. The operator can name"
                " that variable in seen_as, in a rule's secret, or until there is a rule, in"
                " placeholders."
            )
    return None
