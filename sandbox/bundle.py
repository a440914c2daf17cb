"""The bundled scripts that workers run, and the hashes recorded when they were built."""

import hashlib
from pathlib import Path

_DIST = Path(__file__).with_name("dist")
BRIDGE = _DIST / "bridge.cjs"
PROBES = _DIST / "probes.cjs"


def recorded_hash(script: Path) -> str:
    return script.with_suffix(".sha256").read_text("ascii").strip()


def actual_hash(script: Path) -> str:
    return hashlib.sha256(script.read_bytes()).hexdigest()
