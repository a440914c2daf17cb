"""What a command is given."""

from collections.abc import Callable
from typing import NamedTuple

from ...gate.pipeline import Shared
from ...gate.settings import Settings
from ...tools.client import Delphi
from ..guard.state import State
from ..identity import Identity


class Bot(Delphi):
    """Delphi as the plugin runs it, with an owner who can be told of trouble."""

    def __init__(self, settings: Settings, guard: State) -> None:
        super().__init__(settings)
        self._pipeline.alert = guard.tell_owner

    def shared(self) -> Shared:
        return self._pipeline.shared()


class Asked(NamedTuple):
    who: Identity
    words: str  # after the command's name
    settings: Settings
    guard: State
    bot: Callable[[], Bot]  # raises `Failure` in a profile that may not use the plugin
