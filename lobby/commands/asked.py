"""What a command is given."""

from typing import NamedTuple

from ..services import Services


class Asked(NamedTuple):
    services: Services
    caller: str
    words: str  # after the command's name
    direct: bool  # nobody else reads the answer
