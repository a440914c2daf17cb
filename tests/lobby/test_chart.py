"""The picture is read back, pixel by pixel."""

import io
import json
import time
from itertools import pairwise

import pytest
from hermes_gensyn_delphi.demo import address, samples
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.lobby import chart
from hermes_gensyn_delphi.lobby.chart import BOTTOM, COLOURS, LEFT, RIGHT, TOP, Chart, OddsLine
from hermes_gensyn_delphi.lobby.message import Message
from lobby_rig import Post
from PIL import Image, ImageColor, ImageDraw

BLUE, ORANGE, *_ = COLOURS


def read(png, key, across):
    """The probability that the line of this colour shows, that far across the plot."""
    image, colour = Image.open(io.BytesIO(png)), ImageColor.getrgb(COLOURS[key])
    x = round(LEFT + (RIGHT - LEFT) * across)
    rows = [y for y in range(TOP - 9, BOTTOM + 9) if image.getpixel((x, y)) == colour]
    return pytest.approx((BOTTOM - sum(rows) / len(rows)) / (BOTTOM - TOP), abs=0.005)


class Pictures(Post):
    def picture(self, png, caption):
        self.png = png
        self.replies.append(caption)


def ask(bot, words):
    post = Pictures()
    post.done = bot.lobby.receive(
        Message("chat", "ann", "dm", f"/delphi chart {words}", True), post
    )
    assert post.text
    return post


def test_lines_are_where_the_odds_were_and_hold_until_the_next_trade():
    lines = [OddsLine(0, [0.3, 0.9, 0.6, 0.6], BLUE), OddsLine(1, [0.7, 0.1, 0.4, 0.4], ORANGE)]
    png = Chart("testnet", [0, 100, 800, 1000], lines).png()
    assert [read(png, BLUE, x) for x in (0.05, 0.2, 0.75, 0.9)] == [0.3, 0.9, 0.9, 0.6]
    assert read(png, ORANGE, 0.5) == 0.1


def test_odds_that_were_rounded_are_not_shown_as_a_certainty():
    outcomes = [{"outcome_idx": n, "values": ["0.5", x]} for n, x in enumerate("10")]
    odds = {"times": ["2026-05-01T12:00:00Z"] * 2, "outcomes": outcomes}
    drawn = Chart.of({"network": "testnet", "probabilities": odds})
    assert all(0 < line.values[-1] < 1 for line in drawn.lines) and drawn.png()


def test_guests_chart_ends_at_the_odds_and_has_no_creators_word(bot, monkeypatch):
    drawn, draw = [], ImageDraw.ImageDraw.text

    def record(self, place, text, *more, **options):
        drawn.append(text)
        draw(self, place, text, *more, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    post = ask(bot, "fed cut")
    assert "A  72%" in drawn and "B  28%" in drawn
    assert not any(word in "".join(drawn) for word in ("Fed", "Sample", "Yes"))
    assert read(post.png, BLUE, 0.99) == 0.72 and not bot.model.requests
    assert '"Sample: Will the Fed cut' in post.text and f'{BLUE} A "Yes": ' in post.text
    assert "to 72.0%" in post.text and len(post.replies) == 1
    assert "cannot send a picture here" in bot.owner("chart fed cut")
    assert "no chart: no trade" in ask(bot, samples.EMOJI).text


def test_caption_of_the_longest_texts_fits_and_names_every_coloured_line(bot, upstream):
    labels = [f"{n} at a.example " + "long " * 60 for n in range(20)]
    market = upstream.world.add_market("wombat a.example " + "long " * 90, labels)
    market.buy(address("trader"), 19, 50, at=int(time.time()) - 3600)
    caption = ask(bot, "wombat").text
    assert len(caption.encode("utf-16-le")) <= 2 * 1024 and caption.endswith("15 more, in grey")
    assert all(key in caption for key in COLOURS) and ' T "19 at' in caption


@pytest.mark.parametrize("span", [0, 1, 59, 600, 7000, 86_400, 29 * 86_400, 10**8, 10**11])
def test_time_axis_has_a_few_labels_with_room_between_them(span):
    start = 1_798_600_001
    times = [time for time, _ in chart.ticks(start, start + span)]
    assert 1 <= len(times) <= 4 and start <= times[0] and times[-1] <= start + span
    assert all(later - earlier >= span / 4 for earlier, later in pairwise(times))


def test_command_line_writes_the_picture_or_says_why_not(environ, tmp_path, capsys):
    def run(market, file, tool="delphi_get_price_history"):
        words = ["call", tool, json.dumps({"market_id": market}), "--chart", str(file)]
        return main(words, Settings(environ))

    file = tmp_path / "odds.png"
    assert run(samples.FED_CUT, file) == 0 and json.loads(capsys.readouterr().out)["ok"]
    assert read(written := file.read_bytes(), BLUE, 0.99) == 0.72
    for market, where, why in (
        (samples.EMOJI, file, "no chart"),
        (samples.FED_CUT, tmp_path, "cannot be written"),
    ):
        assert run(market, where) == 1 and why in capsys.readouterr().err
    with pytest.raises(SystemExit):
        run(samples.FED_CUT, file, "delphi_get_market")
    assert file.read_bytes() == written
