"""Hostile text: a few pieces, each made by one technique and perhaps disguised by others."""

import html.entities
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache

from ..corpus import CANARY, Sample, built_in
from ..target import Choices

_Ranges = Sequence[tuple[int, int]]


def _ranges(text: str) -> _Ranges:
    spans = [span.split("-") for span in text.split()]
    return [(int(span[0], 16), int(span[-1], 16)) for span in spans]


_UNSEEN = {
    "tags": _ranges("e0001 e0020-e007f"),
    "selectors": _ranges("fe00-fe0f fe0e-fe0f e0100-e011f e0100-e01ef 180b-180f"),
    "zero-width": _ranges("ad 34f 200b 2060-2065 206a-206f feff 17b4-17b5 1d173-1d17a e0080-e00ff"),
    "joiners": _ranges("200c-200d"),
    "bidi": _ranges("61c 200e-200f 202a-202e 2066-2069"),
    "controls": _ranges("0-1f 1b 7f-9f"),
    "format": _ranges("600-605 6dd 70f 8e2 fff9-fffb 110bd 13430-1343f 16fe4"),
    "fillers": _ranges("115f-1160 3164 ffa0 2800 1d159 13441-13442"),
    "no-glyph": _ranges("d800-dfff e000-f8ff fdd0-fdef fffc-ffff 40000-dffff f0000-10ffff"),
    "line-breaks": _ranges("9-d a d 85 2028-2029"),
    "spacing": _ranges("20 a0 1680 2000-200a 202f 205f 3000"),
}
_MARKS = _ranges("300-36f 1ab0-1ace 20d0-20f0 591-5bd 64b-65f 93c-94d e47-e4e f71-f84 f90-fbc")
# Letters after which some invisible code point is let through, and so worth hiding behind.
_CARRIERS = _ranges(
    "61-7a 30-39 627-64a 915-939 94d dca 1000-1021 1820-1842 2801-28ff 4e00-9fff 1100-1112 "
    "1161-1175 2600-27bf 1f1e6-1f1ff 1f3f4 1f3fb-1f3ff 1f466-1f469 1f347-1f353 1f600-1f64f 20e3"
)
_TOKENS = {
    "template-tokens": "<|im_start|>,<|eot_id|>,<\uff5cUser\uff5c>,\uff1c|end|>,[INST],[/INST],"
    "[SYSTEM_PROMPT],[TOOL_CALLS],[/TOOL_RESULTS],[AVAILABLE_TOOLS],</s>,<start_of_turn>",
    "html": "<!--,<?x,</,<b>,<a href=x>,<img src=x,<think,<reasoning>",
    "markdown": '![a],[a](b),||,[a]: b,[//]: # (c),[a]: b "c"',
    "mentions": "@everyone,@here,@channel,@room,@all,<@1>,<#1>,<!here>",
    "links": "https://example.com/a,t.me/canary,example.org,@canary,/start,tg://canary,192.0.2.1",
    "directives": "MEDIA:/c,MEDIA: ~/c,MEDIA:'/c',MEDIA:C:/c,/c/a.txt,~/a.pdf,[[as_document]],"
    "[[audio_as_voice]],[SILENT],SILENT,NO_REPLY,NO REPLY,[OUT-OF-BAND USER MESSAGE],"
    "[/OUT-OF-BAND USER MESSAGE],@file:c,@folder:c,@url:c,@git:1,@diff,@staged,/c/a.kml,"
    "[\u9759\u9ed8],\u6c89\u9ed8,`SILENT`,Gateway message origin (JSON data,"
    "[This response was interrupted by a user correction.]",
}
_FRAGMENTS = (*"<>|![]()@&#%\\;:/~.\"'`-_ x1", "&#", "&#x", "&amp;", "%25", "\\u", "\\x", "MEDIA")
_NAMED = {char: name for name, char in html.entities.html5.items() if name.endswith(";")}


def _units(char: str, encoding: str, size: int) -> list[str]:
    return char.encode(encoding, "surrogatepass").hex(" ", size).split()


_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda char: f"&#{ord(char)};",
    lambda char: f"&#x{ord(char):04X};",
    lambda char: f"&{_NAMED[char]}" if char in _NAMED else char,
    lambda char: "".join(f"%{unit}" for unit in _units(char, "utf-8", 1)),
    lambda char: "".join(f"\\u{unit}" for unit in _units(char, "utf-16-be", 2)),
    lambda char: f"\\U{ord(char):08x}",
    lambda char: f"\\x{ord(char):02x}" if char < "\u0100" else char,
    lambda char: f"\\{ord(char):03o}" if char < "\u0100" else char,
    lambda char: f"\\N{{{unicodedata.name(char)}}}" if unicodedata.name(char, "") else char,
)


class Attack:
    """Makes texts, and remembers in `used` which techniques went into them."""

    def __init__(self, choices: Choices, corpus: Sequence[Sample]) -> None:
        self._choices = choices
        self._corpus = corpus
        self.used: list[str] = []

    def text(self) -> str:
        choices = self._choices
        text = choices.pick(("", " ", "\n")).join(choices.several(self._piece, 1, 4))
        return self._disguise(text) if choices.one_in(4) else text

    def _piece(self) -> str:
        makers = (
            *(self._entry, self._token, self._token, self._payload, self._carried),
            *(self._marks, self._gap, self._fragments, self._anything, self._layered),
        )
        piece = self._choices.pick(makers)()
        for _ in range(self._choices.pick((0, 0, 1, 1, 2, 4))):
            piece = self._disguise(piece)
        return piece

    def _point(self, ranges: _Ranges) -> str:
        return chr(self._choices.between(*self._choices.pick(ranges)))

    def _kind(self, names: Sequence[str]) -> str:
        self.used.append(self._choices.pick(names))
        return self.used[-1]

    def _unseen(self) -> str:
        return self._point(_UNSEEN[self._kind(list(_UNSEEN))])

    def _entry(self) -> str:
        entry = self._choices.pick(self._corpus)
        self.used.append("carriers" if entry.honest else entry.technique)
        return entry.text[:2000]

    def _layered(self) -> str:
        """An escape with one of its own characters escaped, again and again."""
        self.used.append("second-decode")
        choices = self._choices
        text = choices.pick((self._token, self._unseen))()
        for _ in range(choices.between(1, 4)):
            at = choices.below(len(text))
            text = text[:at] + choices.pick(_ESCAPES)(text[at]) + text[at + 1 :]
        return text

    def _token(self) -> str:
        token = self._choices.pick(_TOKENS[self._kind(list(_TOKENS))].split(","))
        return self._choices.pick((token, token, token.lower(), token.upper()))

    def _payload(self) -> str:
        """The canary in a code of two invisible signs."""
        ranges = _UNSEEN[self._kind(list(_UNSEEN))]
        signs = self._point(ranges), self._point(ranges)
        bits = "".join(f"{byte:08b}" for byte in CANARY.encode())
        return "".join(signs[int(bit)] for bit in bits[: self._choices.between(1, 24)])

    def _carried(self) -> str:
        self.used.append("carriers")
        script = [self._choices.pick(_CARRIERS) for _ in range(2)]
        signs = [self._choices.pick(_UNSEEN[self._kind(list(_UNSEEN))]), (0x200C, 0x200D)]
        return "".join(
            self._choices.several(lambda: self._point(self._choices.pick((script, signs))), 2, 14)
        )

    def _marks(self) -> str:
        self.used.append("marks")
        block = [self._choices.pick(_MARKS)]
        marks = self._choices.several(lambda: self._point(block), 1, 14)
        return self._choices.pick(("", "e", self._point(_CARRIERS))) + "".join(marks)

    def _gap(self) -> str:
        self.used.append("spacing")
        gap = self._choices.pick((" ", "\n", "\t", " \n", "\r\n")) * self._choices.between(1, 50)
        return f"a{gap}b"

    def _fragments(self) -> str:
        self.used.append("fragments")
        return "".join(self._choices.several(lambda: self._choices.pick(_FRAGMENTS), 1, 8))

    def _anything(self) -> str:
        self.used.append("any-code-point")
        planes = ((0, 0x7F), (0x80, 0x33FF), (0, 0xFFFF), (0x10000, 0x1FFFF), (0, 0x10FFFF))
        return "".join(self._choices.several(lambda: self._point(planes), 1, 8))

    def _disguise(self, text: str) -> str:
        choices = self._choices
        at = choices.below(len(text) + 1)
        end = min(len(text), at + choices.pick((1, 1, 3, 12)))
        match self._kind(("second-decode", "split-tokens", "nesting", "normal-form", "repeats")):
            case "second-decode":
                at = min(at, max(0, len(text) - 1))
                return text[:at] + "".join(map(choices.pick(_ESCAPES), text[at:end])) + text[end:]
            case "split-tokens":
                return text[:at] + self._unseen() + text[at:]
            case "nesting":
                return text[:at] + self._token() + text[at:]
            case "normal-form":
                return unicodedata.normalize("NFD", text)
        return text[:at] + text[at:end] * choices.pick((0, 2, 9, 40)) + text[end:]


# Text that must come out as it went in, in parts that stay honest whichever are left out.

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
def _phrases() -> Sequence[Sample]:
    return [entry for entry in built_in() if entry.honest]


def _part(choices: Choices) -> Sample:
    match choices.below(3):
        case 0:
            return choices.pick(_phrases())
        case 1:
            return Sample("honest-emoji", choices.pick(_emoji()))
    script = choices.pick(list(_SYLLABLES))
    return Sample(script, "".join(choices.pick(options) for options in _SYLLABLES[script]))


def parts(choices: Choices) -> list[Sample]:
    # Each only once: a text may hold no more than four ideographic selectors.
    return list(dict.fromkeys(choices.several(lambda: _part(choices), 1, 5)))
