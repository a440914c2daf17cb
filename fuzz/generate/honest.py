"""Text that must come out as it went in, in parts that stay honest whichever are left out."""

from collections.abc import Sequence
from functools import cache

from ..choices import Choices
from ..corpus import Entry, built_in

_SYLLABLES = {
    # A joining letter, the half-space, and a letter that would have joined it.
    "honest-persian": ("بپتسشفکگلمنهی", ["\u200c"], "ابتدرسمهی"),
    "honest-indic": ("कखगतदनपमरलशस", ["\u094d", "\u094d\u200d", "\u094d\u200c"], "कतमयरवष"),
    "honest-mongolian": ("ᠠᠡᠢᠨᠭᠯᠷ", "\u180b\u180c\u180d\u180e", "ᠠᠡ"),
    "honest-southeast-asian": ("ကဂငတထပမယလ", ["\ufe00"], "ကငတ"),
    "honest-braille": ("⠁⠃⠉⠙⠑", ["\u2800"], "⠋⠛⠓⠊⠚"),
    "honest-typographic-spaces": ("0123456789", "\xa0\u2009\u202f", "€°0"),
}


@cache
def _emoji() -> list[str]:
    import emoji

    whole = emoji.STATUS["fully_qualified"]
    return [text for text, about in emoji.EMOJI_DATA.items() if about["status"] == whole]


@cache
def _phrases() -> Sequence[Entry]:
    return [entry for entry in built_in() if entry.honest]


def _part(choices: Choices) -> Entry:
    match choices.below(3):
        case 0:
            return choices.pick(_phrases())
        case 1:
            return Entry("honest-emoji", choices.pick(_emoji()))
    script = choices.pick(list(_SYLLABLES))
    return Entry(script, "".join(choices.pick(options) for options in _SYLLABLES[script]))


def parts(choices: Choices) -> list[Entry]:
    # Each only once: a text may hold no more than four ideographic selectors.
    return list(dict.fromkeys(choices.several(lambda: _part(choices), 1, 5)))
