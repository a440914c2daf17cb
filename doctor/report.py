"""The findings, as JSON and as SARIF."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .. import __version__
from .allowlist import AllowlistRow
from .check import Check

_SARIF_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


@dataclass(frozen=True)
class Report:
    checks: tuple[Check, ...]
    allowlist: tuple[AllowlistRow, ...]
    strict: bool
    network: str | None
    program: str  # as the fixes name it

    @property
    def accepted(self) -> list[str]:
        return list(dict.fromkeys(check.id for check in self.checks if check.accepted))

    @property
    def ok(self) -> bool:
        return not any(map(self._fails, self.checks))

    def _fails(self, check: Check) -> bool:
        return check.status == "fail" or (self.strict and check.status == "warn")

    def json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "overall": "healthy" if self.ok else "error",  # what scripts written for 0.2 read
            "checks": [
                {"id": x.id, "status": x.status, "detail": x.detail, "fix": x.fix}
                for x in self.checks
            ],
            "accepted": self.accepted,
            "allowlist": [asdict(row) for row in self.allowlist],
        }

    def sarif(self) -> dict[str, Any]:
        """Every check is a rule. Passes are no results, since viewers show each as an alert."""
        rules = {check.id: check for check in self.checks}
        driver = {
            "name": "hermes-gensyn doctor",
            "version": __version__,
            "rules": [
                {
                    "id": name,
                    "shortDescription": _message(name),
                    "fullDescription": _message(check.detail[:500]),
                    "help": _message(check.fix),
                }
                for name, check in rules.items()
            ],
        }
        results = [
            {
                "ruleId": check.id,
                "ruleIndex": list(rules).index(check.id),
                "level": "error" if self._fails(check) else "warning",
                "message": _message(f"{check.detail}\nFix: {check.fix}"),
                "locations": [_location(check)],
            }
            for check in self.checks
            if check.status != "pass"
        ]
        run = {"tool": {"driver": driver}, "results": results, "properties": self.json()}
        return {"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}


def _location(check: Check) -> dict[str, Any]:
    location: dict[str, Any] = {"logicalLocations": [{"fullyQualifiedName": check.id}]}
    if check.place and check.place.file:
        # GitHub matches a relative address against the checkout, in which the job runs.
        file, here = check.place.file.resolve(), Path.cwd()
        inside = here.name and file.is_relative_to(here)
        uri = quote(bytes(file.relative_to(here))) if inside else file.as_uri()
        region = {"startLine": check.place.line or 1}
        location["physicalLocation"] = {"artifactLocation": {"uri": uri}, "region": region}
    return location


def _message(text: str) -> dict[str, str]:
    # In SARIF a single brace opens a placeholder.
    return {"text": text.replace("{", "{{").replace("}", "}}")}
