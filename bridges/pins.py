"""What the operator has read and accepted of a bridge's tools: one JSON file for each bridge.

A model is only ever shown what is in this file, never what a running program says of itself.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base.stored import JsonFile, StoreError
from ..policy.denials import Denial

VERSION = 1


@dataclass(frozen=True)
class Pin:
    sha256: str  # of all that the program said of the tool, before it was sanitized
    description: str  # sanitized, as is the schema
    parameters: dict[str, Any]
    pinned_at: str


def digest(described: Mapping[str, Any]) -> str:
    canonical = json.dumps(described, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def folder(data_dir: Path) -> Path:
    return data_dir / "pins"


def path(data_dir: Path, bridge: str) -> Path:
    return folder(data_dir) / f"{bridge}.json"


def closed(bridge: str, why: str, code: str) -> Denial:
    fix = f"The operator can run: hermes-gensyn bridge pin {bridge}"
    return Denial(code, f"{why} {fix}", fix=fix)


def read(data_dir: Path, bridge: str) -> dict[str, Pin]:
    """By the program's own name for each tool. Raises `Denial` if the file cannot be used."""
    try:
        document = JsonFile(path(data_dir, bridge), VERSION).read() or {"tools": {}}
        return {name: _pin(entry) for name, entry in document["tools"].items()}
    except StoreError as error:
        problem = error.problem
    except (KeyError, AttributeError, ValueError):
        problem = "is damaged"
    raise closed(bridge, f"The pin file of the bridge {bridge} {problem}.", "pin_file")


def _pin(entry: object) -> Pin:
    match entry:
        case {
            "sha256": str(sha256),
            "description": str(description),
            "parameters": dict(parameters),
            "pinned_at": str(pinned_at),
        } if isinstance(parameters.get("properties"), dict):
            return Pin(sha256, description, parameters, pinned_at)
    raise ValueError


def write(data_dir: Path, bridge: str, pins: Mapping[str, Pin]) -> None:
    tools = {name: vars(pin) for name, pin in pins.items()}
    JsonFile(path(data_dir, bridge), VERSION).write({"tools": tools})
