"""What a command is given."""

from typing import NamedTuple

from ...policy.file.callers import Caller
from ..services import Services


class Asked(NamedTuple):
    services: Services
    caller: Caller
    words: str  # after the command's name
    direct: bool  # nobody else reads the answer
