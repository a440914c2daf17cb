"""A market's odds over time, as a picture that can be read on a phone.

Only figures, dates and our own words are drawn. An outcome is a letter and a colour, and its label
goes in the caption, where it is sanitized and quoted: words in a picture would pass for ours.
"""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from ..policy.denials import Failure
from .markets import letter

POINTS = 120  # the steps of time to ask for
WIDTH, HEIGHT = 1080, 810
# A phone shows the picture about 360 points wide, so this is 13 points.
TEXT_SIZE = 40
LEFT, TOP, RIGHT, BOTTOM = 130, 110, 830, 680  # of the plot

# Each has an emoji of its colour, for the caption. The first two differ for the colour-blind too.
COLOURS = {
    "\U0001f7e6": "#1565c0",
    "\U0001f7e7": "#e06c00",
    "\U0001f7e9": "#2e7d32",
    "\U0001f7ea": "#8e24aa",
    "\U0001f7e5": "#c62828",
}
_INK, _FAINT, _GRID = "#222222", "#b0b0b0", "#e2e2e2"
_SCALE = 2  # Pillow does not smooth lines, so the picture is drawn larger and then reduced.
_MOST_TICKS = 4
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_TICK_SECONDS = (
    *(_MINUTE * n for n in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * n for n in (1, 2, 3, 6, 12)),
    *(_DAY * n for n in (1, 2, 3, 7, 10, 14)),
)
_WHY_NOT = {
    "no_trades": "no trade in it is known",
    "subgraph_behind": "the record of its trades is behind the chain. Try again in a few minutes",
    "inconsistent": "the record of its trades does not add up to its odds",
    "no_quota": "the limit on requests is reached. Try again in a minute",
}


class OddsLine(NamedTuple):
    outcome: int
    values: Sequence[float]
    key: str  # the emoji of its colour. Empty for the least likely, which are all grey


class Chart(NamedTuple):
    network: str
    times: Sequence[float]
    lines: Sequence[OddsLine]

    @classmethod
    def of(cls, history: Mapping[str, Any]) -> "Chart":
        """From a result of delphi_get_price_history. Raises `Failure` if it has no odds."""
        if not (odds := history["probabilities"]):
            reason = history["probabilities_unavailable"]
            why = _WHY_NOT.get(reason, "its past odds cannot be read just now")
            raise Failure("not_found", f"This market has no chart: {why}.", reason=reason)
        values = {x["outcome_idx"]: list(map(_uncertain, x["values"])) for x in odds["outcomes"]}
        likeliest = sorted(values, key=lambda index: -values[index][-1])[: len(COLOURS)]
        keys = dict(zip(sorted(likeliest), COLOURS, strict=False))
        times = [datetime.fromisoformat(time).timestamp() for time in odds["times"]]
        lines = [OddsLine(index, values[index], keys.get(index, "")) for index in values]
        return cls(history["network"], times, lines)

    @property
    def ceiling(self) -> float:
        """The probability at the top of the plot. The bottom is always 0."""
        highest = max(max(line.values) for line in self.lines)
        return next((top for top in (0.2, 0.4) if highest < top), 1.0)

    def x(self, time: float) -> float:
        start, end = self.times[0], self.times[-1]
        return LEFT + (RIGHT - LEFT) * ((time - start) / (end - start) if end > start else 1)

    def png(self) -> bytes:
        canvas, ceiling = _Canvas(), self.ceiling

        def y(probability: float) -> float:
            return BOTTOM - (BOTTOM - TOP) * probability / ceiling

        canvas.text(20, 45, f"Probability, on Delphi {self.network}", "lm")
        for quarter in range(5):
            level = ceiling * quarter / 4
            canvas.line([(LEFT, y(level)), (RIGHT, y(level))], _GRID, 2)
            canvas.text(LEFT - 14, y(level), f"{level:.0%}", "rm")
        for time, rows in ticks(self.times[0], self.times[-1]):
            canvas.line([(self.x(time), TOP), (self.x(time), BOTTOM + 12)], _GRID, 2)
            for number, row in enumerate(rows):
                canvas.text(self.x(time), BOTTOM + 48 + 46 * number, row, "mm")
        canvas.text(WIDTH - 20, HEIGHT - 36, "UTC", "rm")

        # The likeliest is drawn last, so that no other hides it.
        rising = sorted(self.lines, key=lambda line: (line.values[-1], -line.outcome))
        for line in rising:
            corners = [(LEFT + 0.0, y(line.values[0]))]
            for time, value in zip(self.times, line.values, strict=True):
                # The odds hold from one trade to the next.
                corners += [(self.x(time), corners[-1][1]), (self.x(time), y(value))]
            canvas.line(corners, COLOURS.get(line.key, _FAINT), 6 if line.key else 3)
        named = [line for line in reversed(rising) if line.key]
        ends = [y(line.values[-1]) for line in named]
        for line, end, place in zip(named, ends, _apart(ends), strict=True):
            colour = COLOURS[line.key]
            canvas.line([(RIGHT + 6, end), (RIGHT + 32, place)], _FAINT, 2)
            words = f"{letter(line.outcome)}  {_percent(line.values[-1])}"
            canvas.text(RIGHT + 40, place, words, "lm", colour, bold=True)
        return canvas.png()


def ticks(start: float, end: float) -> Iterator[tuple[float, list[str]]]:
    """A few round moments from `start` to `end`, each with one or two rows of text."""
    least = (end - start) / _MOST_TICKS
    step = next((x for x in _TICK_SECONDS if x > least), _DAY * (int(least // _DAY) + 1))
    times: Sequence[float] = range(math.ceil(start / step) * step, math.floor(end) + 1, step)
    said = ""
    for time in times or [start]:
        moment = datetime.fromtimestamp(time, UTC)
        day = f"{moment.day} {moment:%b}"
        near, far = (f"{moment:%H:%M}", day) if step < _DAY else (day, str(moment.year))
        yield time, [near] if far == said else [near, far]
        said = far


def _apart(places: Sequence[float]) -> list[float]:
    """The same heights, top first, moved just enough that their labels do not overlap."""
    gap, moved = TEXT_SIZE + 8, list(places)
    for index in range(1, len(moved)):
        moved[index] = max(moved[index], moved[index - 1] + gap)
    return [min(place, BOTTOM - gap * below) for below, place in enumerate(moved[::-1])][::-1]


def _uncertain(value: str) -> float:
    """The odds of a market that trades are never 0 or 1, but four places can round them to that."""
    return min(max(float(value), 0.00001), 0.99999)


def _percent(probability: float) -> str:
    """Never rounded to a certainty."""
    shown = f"{probability:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(shown, shown)


class _Canvas:
    def __init__(self) -> None:
        self._image = Image.new("RGB", (WIDTH * _SCALE, HEIGHT * _SCALE), "white")
        self._draw = ImageDraw.Draw(self._image)
        # Pillow's own font, so that no system needs one.
        self._font = ImageFont.load_default(TEXT_SIZE * _SCALE)

    def line(self, corners: Sequence[tuple[float, float]], colour: str, width: int) -> None:
        scaled = [(round(x * _SCALE), round(y * _SCALE)) for x, y in corners]
        self._draw.line(scaled, colour, width * _SCALE)
        radius = width * _SCALE / 2 - 1
        for x, y in scaled:  # Without these, each corner has a notch.
            self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour)

    def text(
        self, x: float, y: float, text: str, anchor: str, colour: str = _INK, *, bold: bool = False
    ) -> None:
        place = (x * _SCALE, y * _SCALE)
        self._draw.text(place, text, colour, self._font, anchor, stroke_width=_SCALE * bold)

    def png(self) -> bytes:
        file = io.BytesIO()
        self._image.reduce(_SCALE).save(file, "PNG")
        return file.getvalue()
