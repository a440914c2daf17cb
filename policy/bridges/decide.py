"""One request against a bridge's rules. It passes if a single rule allows all of it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import unquote_plus

from ..denials import CODES, Denial
from . import bodies, placeholders
from .model import READING, Rule
from .request import BridgeRequest, dashed, outgoing_headers, path_matches, path_segments

T = TypeVar("T")

# Rails, Laravel and Express take the method from such a parameter.
_METHOD_PARAMETER = re.compile(r"(?i)(^|[&;]) *[_.]method *([=\[&;]|$)")
_QUERY = re.compile(r'[!"$-~]*+')


class Passed(NamedTuple):
    rule: Rule
    request: BridgeRequest  # all that may be sent, and nothing else


class ParsedRequest:
    """A request whose body is parsed at most once, however many rules look at it."""

    def __init__(self, asked: BridgeRequest) -> None:
        self.asked = asked
        self._parts: dict[str, Any] = {}

    @property
    def json(self) -> Any:
        return self._once("json", lambda: bodies.read_json(self.asked.body))

    @property
    def calls(self) -> list[dict[str, Any]]:
        return self._once("calls", lambda: bodies.calls(self.json))

    @property
    def contracts(self) -> set[str]:
        return self._once("contracts", lambda: bodies.contracts(self.calls))

    def check_graphql(self) -> None:
        self._once("graphql", lambda: bodies.check(self.json))

    def _once(self, name: str, parse: Callable[[], T]) -> T:
        if name not in self._parts:
            try:
                self._parts[name] = parse()
            except Denial as refusal:
                self._parts[name] = refusal
        if isinstance(self._parts[name], Denial):
            raise self._parts[name]
        return cast(T, self._parts[name])


def match_rule(rules: Sequence[Rule], reading: ParsedRequest) -> Passed:
    """Raises `Denial`, with the reason of the rule that came nearest to allowing it."""
    asked = reading.asked
    parts = _segments(asked)
    sent = asked._replace(headers=outgoing_headers(asked.headers))
    if asked.body and asked.method in READING:
        raise Denial("bad_body", "A GET, HEAD or OPTIONS request cannot have a body.")
    candidates = _candidates(rules, asked, parts)
    # A wide rule without a secret must not shadow a narrow one whose secret the program filled in.
    candidates.sort(key=lambda rule: not (rule.secret and placeholders.given(asked, rule.secret)))
    refusals = []
    for rule in candidates:
        try:
            return Passed(rule, _checked(rule, reading, sent))
        except Denial as refusal:
            refusals.append(refusal)
    raise max(refusals, key=lambda refusal: list(CODES).index(refusal.code))


def _segments(asked: BridgeRequest) -> list[str]:
    path, _, query = asked.target.partition("?")
    if (parts := path_segments(path)) is None or not _QUERY.fullmatch(query):
        message = 'The path must be plain, with no "..", "//", ";", backslash or double escape.'
        raise Denial("bad_path", message)
    if _METHOD_PARAMETER.search(unquote_plus(query)):
        raise Denial("bad_path", "A _method parameter would change the method.")
    return parts


def _candidates(rules: Sequence[Rule], asked: BridgeRequest, parts: list[str]) -> list[Rule]:
    if not (found := [rule for rule in rules if rule.host == asked.host]):
        raise Denial("host_not_allowed", "No rule of this bridge allows that host.")
    if not (found := [r for r in found if any(path_matches(path, parts) for path in r.paths)]):
        raise Denial("path_not_allowed", f"No rule allows that path on {asked.host}.")
    if not (found := [rule for rule in found if asked.method in rule.methods]):
        message = f"No rule allows that method for that path on {asked.host}."
        raise Denial("method_not_allowed", message)
    return found


def _checked(rule: Rule, reading: ParsedRequest, sent: BridgeRequest) -> BridgeRequest:
    if not rule.reads_body:
        return sent
    if rule.graphql:
        reading.check_graphql()
    elif not all(call["method"] in (rule.rpc or ()) for call in reading.calls):
        allowed = ", ".join(rule.rpc or ())
        raise Denial("rpc_not_allowed", f"That JSON-RPC method is not one of: {allowed}.")
    elif rule.contracts and not reading.contracts.issubset(rule.contracts):
        message = "The call, or one inside its multicall, goes to a contract that is not listed."
        raise Denial("contract_not_allowed", message)
    return rewritten(rule, sent, reading)


def rewritten(rule: Rule, sent: BridgeRequest, reading: ParsedRequest) -> BridgeRequest:
    """The request with the JSON that was checked as its body, and no other way to read it."""
    key = rule.secret and rule.secret.query
    key_alone = key and re.fullmatch(rf"{re.escape(key)}=\w*", sent.target.partition("?")[2])
    if "?" in sent.target and not key_alone:  # some servers would take the call from there
        raise Denial("bad_path", "A JSON-RPC or GraphQL request has no ?query but its secret.")
    # Under another type, the same bytes could be read as a form.
    kept = [(name, value) for name, value in sent.headers if dashed(name) != "content-type"]
    kept.append(("content-type", "application/json"))
    return sent._replace(headers=kept, body=bodies.write_json(reading.json))
