"""A request as the rules see it."""

from collections.abc import Sequence
from typing import NamedTuple

from ..denials import Denial


class Asked(NamedTuple):
    method: str
    host: str
    target: str  # the path and the query, as they were sent
    headers: Sequence[tuple[str, str]] = ()  # names in lower case
    body: bytes = b""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    def header(self, name: str) -> str | None:
        """Raises if it is given twice: servers differ on which of the two counts."""
        wanted = dashed(name)
        values = [value for found, value in self.headers if found.replace("_", "-") == wanted]
        if len(values) > 1:
            raise Denial("bad_header", f"The header {name} is given twice.")
        return values[0] if values else None


def dashed(name: str) -> str:
    """CGI and its heirs read "x_y" and "x-y" as one header."""
    return name.replace("_", "-")
