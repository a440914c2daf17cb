"""A policy file is refused with a message fit for strangers, or gives a policy that is safe.

Saved another way (a BOM, CRLF, UTF-16), it reads the same. Bytes are kept as Latin-1.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...policy.decide import Allow, decide
from ...policy.file import Policy, PolicyError, parse
from ...policy.networks import NETWORKS, endpoints
from .. import oracle
from ..generate import documents
from ..generate.attacks import Attack
from ..target import Case, Choices, Data, Target, forbid, shorter

_SECRET = "Zq7Canary5150xKd93"  # nosec B105
_ADDRESS = f'"0x{"1a" * 20}"'
_COUNTS = ("5", "0", "1", "20_000", "1000000000000", '"30"', "0x10")
_RATES = dict.fromkeys(("per_minute", "per_day", "pool_per_minute", "pool_per_day"), _COUNTS)
_ROLE = {
    "scopes": ('["local", "markets"]', "[]", '[\n  "chain", # why\n  "own_wallet",\n]'),
    "key": ('"default"', '["other", "default"]'),
    **_RATES,
}
_ROLES = (
    *('"guest"', '"owner"', '"blocked"', '"friend"', "' Owner '"),
    '{ role = "friend", until = 2999-02-01 }',
    '{ role = "blocked", was = { role = "guest", until = 2020-01-01 } }',
)
_KEY = {"env": ('"DELPHI_OTHER_KEY"',), "networks": ('["testnet"]', '["mainnet"]', "[]")}
_STORES = ('"memory://"', f'"valkey://:{_SECRET}@store.invalid:6379"', '"redis://[::1]"')
_RPCS = (f'"https://rpc.invalid/{_SECRET}"', f'"HTTPS://[::1]:8545?key={_SECRET}"')
_CALLERS = (
    *("default", "local", "cron", "unknown"),
    *('"telegram:1"', '"discord:*"', '"discord:role:5"', '"opchat:*"'),
)
_TABLES: dict[str, dict[str, tuple[str, ...]]] = {
    "[limits]": {"per_minute": _COUNTS, "per_day": _COUNTS, "store": _STORES},
    **{f"[roles.{name}]": _ROLE for name in ("guest", "owner", "friend", "blocked")},
    "[callers]": dict.fromkeys(_CALLERS, _ROLES),
    "[keys.default]": _KEY,
    "[keys.other]": _KEY,
    "[networks.testnet]": {"rpc_url": _RPCS},
    "[[networks.mainnet.deployments]]": {
        "factory": (_ADDRESS,),
        "gateway": (_ADDRESS.replace("1a", "2B"),),
        "pricing": ('"lmsr"', '"dpm"'),
    },
    "[chat]": {"turns_per_day": _COUNTS, "pool_per_day": _COUNTS},
    "[sandbox]": {"backend": ('"auto"', '"landlock"')},
    "[audit]": {"file": ('"audit.jsonl"', '"~/audit.jsonl"')},
}
_ODD_VALUES = (
    *("-1", "1.5", "inf", "nan", "true", "9" * 4000, "0x" + "f" * 4000, "1979-05-27 07:32:00Z"),
    *("07:32:00", "{}", "{ a = [{ b = 1 }] }", "[[]]", "[{}]", "[1, 'a']", "[" * 40 + "]" * 40),
    *('"""\na\\\n"""', "''''a''''", '"\\u0000"', '""', '"none"', '"*"', '"', "[", "", _SECRET),
    *(f'"{_SECRET}"', f'["{_SECRET}"]', f'"http://{_SECRET}"', f'"https://a:{_SECRET}@b"'),
    *(f'"https://[{_SECRET}"', f'"https://a:{_SECRET}"', f'"{_SECRET}://a"', '"https://a\\\\b"'),
)
_ODD_KEYS = ("api_host", "host", "Per_Minute", "a.b", '""', "version", _SECRET, f'"{_SECRET}:1"')
_ODD_HEADERS = ("[[limits]]", "[roles]", "[[roles.guest]]", "[networks.x]", f"[roles.{_SECRET}]")


def _lines(choices: Choices) -> list[str]:
    lines = ["version = 1"]
    for header in dict.fromkeys(choices.several(lambda: choices.pick(list(_TABLES)), 1, 4)):
        fields = _TABLES[header]
        names = [name for name in fields if header.startswith("[[") or choices.one_in(2)]
        lines += [header, *(f"{name} = {choices.pick(fields[name])}" for name in names)]
    return lines


def _spoil(kind: str, choices: Choices, attack: Attack, line: str) -> str:
    name, _, value = line.partition(" = ")
    match kind:
        case "odd-values":
            return f"{name} = {choices.pick(_ODD_VALUES)}"
        case "odd-keys":
            return f"{choices.pick(_ODD_KEYS)} = {value}" if value else choices.pick(_ODD_HEADERS)
        case "hostile-text":
            text = documents.string(choices, attack.text())
            return choices.pick((f"{name} = {text}", f"{text} = {value}", f"[roles.{text}]"))
        case "repeats":
            return f"{line}\n{line}"
    header = choices.pick(list(_TABLES)).strip("[]")
    return choices.pick((f"{header}.{line}", f"{header} = {{ {line} }}"))


def _outcome(data: bytes) -> Policy | PolicyError:
    try:
        return parse(data)
    except PolicyError as error:
        return error


def _check_refusal(error: PolicyError, data: bytes) -> None:
    message = str(error)
    forbid("secret in a message", _SECRET.lower() in message.lower() and message)
    forbid("hidden text", oracle.hidden(message))
    forbid("active text", oracle.active(re.sub("<(platform|user id)>", "", message)))
    forbid("oversized message", len(message) > 400 and message)
    named = error.line is not None and 1 <= error.line <= 1 + data.count(b"\n") + data.count(b"\r")
    forbid("no line named", not named and "empty" not in message and message)


def _check_policy(policy: Policy, data: bytes) -> None:
    for name, built_in in NETWORKS.items():
        network = policy.network(name)
        forbid("RPC without TLS", not network.rpc_url.startswith("https://") and name)
        for endpoint in endpoints(network).values():
            forbid("key's host changed", endpoint.key and endpoint.host != built_in.api_host)
    for caller in ("unknown", "", "telegram:"):
        decision = decide(policy, caller)
        forbid("stranger is the owner", isinstance(decision, Allow) and decision.is_owner)
    forbid("unknown role", set(policy.callers.values()) - set(policy.roles))
    forbid("unknown key", {k for r in policy.roles.values() for k in r.keys} - set(policy.keys))
    backends = ("auto", "bubblewrap", "landlock", "seatbelt")
    forbid("no sandbox", policy.sandbox.backend not in backends and policy.sandbox.backend)
    with suppress(UnicodeDecodeError, tomllib.TOMLDecodeError):
        for name, written in tomllib.loads(data.decode()).get("limits", {}).items():
            # Letter case and spacing are forgiven, so only the letters name a limit.
            letters = re.sub("[^a-z]", "", name.lower())
            limits = {"perminute": policy.limits.per_minute, "perday": policy.limits.per_day}
            read = limits.get(letters, written)
            forbid("limit misread", isinstance(written, int) and read != written and name)


def _saved_otherwise(data: bytes) -> Iterator[tuple[str, bytes]]:
    if data.isascii() and b"\r" not in data:
        yield "with a BOM", b"\xef\xbb\xbf" + data
        yield "with CRLF", data.replace(b"\n", b"\r\n")
        yield "as UTF-16", data.decode().encode("utf-16")


class PolicyFile(Target):
    name = "policy"
    share = 10
    watches = ("policy/file", "policy/decide")
    needs = ("file",)
    shrinks = ("file",)

    def generate(self, choices: Choices) -> Case:
        lines, attack, used = _lines(choices), Attack(choices, self.corpus), []
        for _ in range(choices.pick((0, 1, 1, 2))):
            kinds = ("odd-values", "odd-keys", "hostile-text", "repeats", "dotted-keys")
            used.append(choices.pick(kinds))
            at = choices.below(len(lines))
            lines[at] = _spoil(used[-1], choices, attack, lines[at])
        data = "\n".join(lines).encode("utf-8", "surrogatepass")
        if choices.one_in(4):
            used.append("damaged-bytes")
            data = documents.damaged(choices, data)
        return Case(used or ["well-formed"], {"file": data.decode("latin-1")})

    def check(self, data: Data) -> Iterable[str]:
        file = data["file"].encode("latin-1")
        outcome = _outcome(file)
        refused = isinstance(outcome, PolicyError)
        for how, other in _saved_otherwise(file):
            again = _outcome(other)
            same = str(again) == str(outcome) if refused else again == outcome
            forbid("reads differently", not same and f"{how}: {json.dumps(str(again))[:200]}")
        if isinstance(outcome, PolicyError):
            _check_refusal(outcome, file)
            return ["refused"]
        _check_policy(outcome, file)
        return ["accepted"]

    def smaller(self, data: Data) -> Iterator[Data]:
        yield from ({"file": "\n".join(fewer)} for fewer in shorter(data["file"].split("\n")))
        yield from super().smaller(data)
