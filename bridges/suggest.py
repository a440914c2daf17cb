"""Drafts rules from a bridge's refused requests. It only makes text: the operator decides.

The program chose those requests, and may be hostile. So a draft is as narrow as what was seen, and
whatever could write is commented out.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from ..gate.audit.file import AuditFileError, append
from ..gate.settings import Settings
from ..policy import secrets
from ..policy.bridges import bodies, delphi, placeholders, risks
from ..policy.bridges.decide import ParsedRequest
from ..policy.bridges.model import Bridge, Rule, Secret
from ..policy.bridges.request import BridgeRequest, path_matches, path_pattern, path_segments
from ..policy.denials import Denial, Failure, needs_rule
from ..policy.file import Policy, values

# The requests of a bridge that no rule allowed, kept for `bridge suggest`. None was sent.
#
# One line of JSON each, with no body and no value of a header or a query. The audit trail has no
# paths, since a path can hold a user's words; this file has them, so it is private, small, and safe
# to delete.

MAX_BYTES = 256 * 1024  # then the file becomes the one older copy

_log = logging.getLogger(__name__)


class Carried(BaseModel):
    """Where in a request the program put the placeholder from one of its variables."""

    model_config = ConfigDict(frozen=True)

    variable: Annotated[str, AfterValidator(values.variable)]
    header: Annotated[str, AfterValidator(values.header)] | None = None
    query: Annotated[str, AfterValidator(values.parameter)] | None = None

    def as_secret(self) -> Secret:
        return Secret(self.variable, self.header, self.variable, query=self.query)


class RefusedRequest(BaseModel):
    """The program chose all of this, so each part must be something that a rule could say."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    host: Annotated[str, AfterValidator(values.host)]
    method: Annotated[str, AfterValidator(values.method)]
    path: Annotated[str, AfterValidator(path_pattern)]
    rpc: tuple[Annotated[str, AfterValidator(values.rpc_method)], ...] = Field((), max_length=100)
    contracts: tuple[Annotated[str, Field(pattern=r"^0x[0-9a-f]{40}$")], ...] = Field(
        (), max_length=256
    )
    graphql: bool = False
    carried: Carried | None = None


def describe_refused(
    reading: ParsedRequest, failure: Failure, held: Mapping[str, str]
) -> RefusedRequest | None:
    """None if no rule could allow the request. `held` has the placeholders, by variable."""
    asked = reading.asked
    # A "*" in a path would become a wildcard in the draft.
    if not needs_rule(failure) or "*" in asked.path or not asked.method.isupper():
        return None
    found: dict[str, object] = {"host": asked.host, "method": asked.method, "path": asked.path}
    found["carried"] = carried = next(_carried(asked, held), None)
    key_alone = carried and carried.query and len(asked.fields) == 1
    if asked.method == "POST" and ("?" not in asked.target or key_alone):
        with suppress(Denial):
            found["rpc"] = sorted({call["method"] for call in reading.calls})
            found["contracts"] = sorted(reading.contracts)
        with suppress(Denial):
            reading.check_graphql()
            found["graphql"] = True
    try:
        return RefusedRequest.model_validate(found)
    except ValidationError:
        return None


def _carried(asked: BridgeRequest, held: Mapping[str, str]) -> Iterator[Carried]:
    places = [("header", name, value) for name, value in asked.headers]
    places += [("query", *field.partition("=")[::2]) for field in asked.fields]
    for kind, name, value in places:
        for variable, placeholder in held.items():
            if placeholders.holds(value, placeholder):
                with suppress(ValidationError):
                    yield Carried.model_validate({"variable": variable, kind: name})


def refused_file(settings: Settings, bridge: str) -> Path:
    return settings.data_dir() / "refused" / f"{bridge}.jsonl"


def keep_refused(file: Path, refused: RefusedRequest) -> None:
    try:
        with suppress(FileNotFoundError):
            if file.stat().st_size > MAX_BYTES:
                file.replace(_older(file))
        append(file, json.dumps(refused.model_dump(exclude_none=True), separators=(",", ":")))
    except (OSError, AuditFileError) as error:
        _log.warning("A refused request was not kept in %s: %s", file, error)


def read_refused(file: Path) -> Iterator[RefusedRequest | None]:
    """Oldest first, with None for a line that is damaged or of a newer version. Raises OSError."""
    for path in (_older(file), file):
        with suppress(FileNotFoundError), path.open("rb") as lines:
            for line in filter(bytes.strip, lines):
                try:
                    yield RefusedRequest.model_validate_json(line.removeprefix(b"\xef\xbb\xbf"))
                except ValidationError:
                    yield None


def _older(file: Path) -> Path:
    return file.with_name(f"{file.name}.1")


MAX_RULES = 40
MAX_PATHS = 40  # in one rule
_SIBLINGS = 3  # this many paths that differ only in their last segment become one pattern


def draft(bridge: Bridge, policy: Policy, settings: Settings) -> str:
    """TOML to add to the policy file. Raises OSError, and `Failure` for a bad setting."""
    lines = list(read_refused(refused_file(settings, bridge.name)))
    network = policy.network(settings.network())
    rules = delphi.rules_of(bridge, network)
    wanted = [each for each in dict.fromkeys(lines) if each and not _allowed(each, rules)]
    drafts = list(_rules(wanted))
    if drafts:
        parts = [
            f"# Drafted from {len(wanted)} refused request(s) of {bridge.name}. None was sent.\n"
            "# The program chose them: keep only what you expect it to need.",
            *(_table(bridge, rule, policy) for rule in drafts[:MAX_RULES]),
        ]
    else:
        parts = [
            f"# {bridge.name} has no refused request that a new rule would allow.\n"
            "# Call one of its tools, or use `bridge run`, and ask again."
        ]
    if len(drafts) > MAX_RULES:
        parts.append(f"# {len(drafts) - MAX_RULES} more rule(s) are left out.")
    if damaged := lines.count(None):
        parts.append(f"# {damaged} line(s) of the record are damaged, or of a newer version.")
    return "\n\n".join(parts) + "\n"


def _allowed(request: RefusedRequest, rules: Iterable[Rule]) -> bool:
    """Whether a rule has been added for it since."""
    parts = path_segments(request.path) or []
    return any(
        rule.host == request.host
        and request.method in rule.methods
        and any(path_matches(path, parts) for path in rule.paths)
        and (not rule.graphql or request.graphql)
        and (rule.rpc is None or (request.rpc and set(request.rpc) <= set(rule.rpc)))
        and (rule.contracts is None or set(request.contracts) <= set(rule.contracts))
        for rule in rules
    )


def _rules(requests: Iterable[RefusedRequest]) -> Iterator[Rule]:
    groups: dict[tuple[object, ...], list[RefusedRequest]] = defaultdict(list)
    for each in requests:
        # Reads and writes stay apart, so that the reads can be taken without the writes.
        kind = (each.path, all(map(bodies.only_reads, each.rpc))) if each.rpc else each.graphql
        groups[each.host, each.method, kind].append(each)
    for group in groups.values():
        first = group[0]
        rpc = _sorted(method for each in group for method in each.rpc)
        contracts = _sorted(address for each in group for address in each.contracts)
        seen = _sorted(each.path for each in group)
        carried = next((each.carried for each in group if each.carried), None)
        yield Rule(
            first.host,
            (first.method,),
            (_patterns(seen) if first.method == "GET" else seen)[:MAX_PATHS],
            carried.as_secret() if carried else None,
            rpc=rpc or None,
            contracts=contracts[:MAX_PATHS] if contracts and "eth_call" in rpc else None,
            graphql=first.graphql,
        )


def _patterns(seen: Sequence[str]) -> tuple[str, ...]:
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in seen:
        folder, _, last = path.rpartition("/")
        # "*" takes no empty segment and no escaped slash.
        by_folder[folder if path_matches("/*", path_segments(f"/{last}") or []) else ""] += [path]
    return _sorted(
        f"{folder}/*" if folder and len(group) >= _SIBLINGS else path
        for folder, group in by_folder.items()
        for path in group
    )


def _sorted(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(items)))


def _table(bridge: Bridge, rule: Rule, policy: Policy) -> str:
    keys = ("host", "methods", "paths", "rpc", "contracts", "graphql")
    lines = [f"[[bridges.{bridge.name}.allow]]"]
    lines += [f"{key} = {json.dumps(getattr(rule, key))}" for key in keys if getattr(rule, key)]
    how = risks.writes(rule)
    if how and rule.host in delphi.hosts(policy.networks.values()):
        return f"# It tried {how} on {rule.host}. No rule can allow a write to Delphi."
    # Never a live line: a hostile program would have its secret drafted for a host of its own.
    if rule.secret or not (how or rule.reads_body):
        when = "It sent its key. If this host issued it" if rule.secret else "If it needs a key"
        lines.append(f"# {when}: secret = {{ {_likely_secret(bridge, rule)} }}")
    if how == "POST":
        lines.append("# If these paths only read, as a search does: only_reads = true")
    if how:
        return "\n".join(f"# {line}" for line in (f"This one can write, by {how}.", *lines))
    return "\n".join(lines)


def _likely_secret(bridge: Bridge, drafted: Rule) -> str:
    """The one that the program sent, or that another rule sends to this host, or an example."""
    bound = [(rule.host, rule.secret) for rule in bridge.allow if rule.secret]
    if secret := drafted.secret:
        env = next((x.env for _, x in bound if x.seen_as == secret.seen_as), None)
        env = env or secrets.bindable_name(secret.seen_as, bridge.name)
    elif secret := next((x for host, x in bound if host == drafted.host), None):
        env = secret.env
    else:
        return 'env = "ITS_KEY", header = "Authorization"'
    place = f'header = "{secret.header}"' if secret.header else f'query = "{secret.query}"'
    return f'env = "{env}", {place}' + f', seen_as = "{secret.seen_as}"' * (secret.seen_as != env)
