"""The requests of a bridge that no rule allowed, kept for `bridge suggest`. None was sent.

One line of JSON each, with no query, header or body. The audit trail has no paths, since a path can
hold a user's words; this file has them, so it is private, small, and safe to delete.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from ..gate.audit.file import AuditFileError, append
from ..gate.settings import Settings
from ..policy.bridges.decide import Reading
from ..policy.bridges.paths import pattern
from ..policy.denials import Denial, needs_rule
from ..policy.failure import Failure
from ..policy.file import bridge_values

MAX_BYTES = 256 * 1024  # then the file becomes the one older copy

_log = logging.getLogger(__name__)


class RefusedRequest(BaseModel):
    """The program chose all of this, so each part must be something that a rule could say."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    host: Annotated[str, AfterValidator(bridge_values.host)]
    method: Annotated[str, AfterValidator(bridge_values.method)]
    path: Annotated[str, AfterValidator(pattern)]
    rpc: tuple[Annotated[str, AfterValidator(bridge_values.rpc_method)], ...] = Field(
        (), max_length=100
    )
    contracts: tuple[Annotated[str, Field(pattern=r"^0x[0-9a-f]{40}$")], ...] = Field(
        (), max_length=256
    )
    graphql: bool = False


def describe(reading: Reading, failure: Failure) -> RefusedRequest | None:
    """None if no rule could allow the request."""
    asked = reading.asked
    # A "*" in a path would become a wildcard in the draft.
    if not needs_rule(failure) or "*" in asked.path or not asked.method.isupper():
        return None
    found: dict[str, object] = {"host": asked.host, "method": asked.method, "path": asked.path}
    if asked.method == "POST" and "?" not in asked.target:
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


def file_of(settings: Settings, bridge: str) -> Path:
    return settings.data_dir() / "refused" / f"{bridge}.jsonl"


def keep(file: Path, refused: RefusedRequest) -> None:
    try:
        with suppress(FileNotFoundError):
            if file.stat().st_size > MAX_BYTES:
                file.replace(_older(file))
        append(file, json.dumps(refused.model_dump(), separators=(",", ":")))
    except (OSError, AuditFileError) as error:
        _log.warning("A refused request was not kept in %s: %s", file, error)


def read(file: Path) -> Iterator[RefusedRequest | None]:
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
