"""Places in a JSON value, each a list of keys and indexes."""

from collections.abc import Iterator, Sequence
from typing import Any

Place = list[str | int]


def places(value: Any) -> Iterator[tuple[Place, Any]]:
    yield [], value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from (([step, *rest], found) for rest, found in places(item))


GONE = object()


def replaced(value: Any, place: Sequence[str | int], new: Any) -> Any:
    """A copy with `new` at `place`. "*" is each item of a list, and a new key is added."""
    if not place:
        return new
    step, *rest = place
    if isinstance(value, dict) and (step in value or not rest):
        value = {**value, step: replaced(value.get(step), rest, new)}
        return {key: item for key, item in value.items() if item is not GONE}
    if isinstance(value, list):
        items = [replaced(v, rest, new) if step in (at, "*") else v for at, v in enumerate(value)]
        return [item for item in items if item is not GONE]
    return value
