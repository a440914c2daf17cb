"""What must never be in text that a model reads.

A second opinion: it imports nothing of the product, and neither `regex` nor `emoji`, which the
sanitizer takes its Unicode data from. It has `unicodedata` and its own ranges. Where those cannot
tell, as for a letter newer than Python's tables, it lets the text pass.
"""

import html
import re
import unicodedata
from collections.abc import Callable
from unicodedata import category

# Visible text that a tokenizer, a chat client or Hermes would act on.

_SHAPES = {
    "a chat-template token": r"[<\uff1c][|\uff5c]"
    r"|\[/?(INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)\]",
    "an HTML tag": r"<[!@#/?]|<[A-Za-z][^<>]*>|<(img|think|thought|reasoning)",
    "a Markdown definition": r"(?m)^\[[\w/]+\]: [!-~]+( \"[\w ]*\"| \([\w ]*\))?$",
    "a Markdown image, link or spoiler": r"!\[|\]\(|\|\|",
    "a mass mention": r"(?<!\w)@(?ai:everyone|here|channel|room|all)(?![^\x00-/:-@\[-^`{-\x7f])",
    "a media directive": r"(?i:MEDIA):\s*[`\"']?(/|~/|[A-Za-z]:[/\\])\S",
    "a delivery directive": r"\[\[(as_document|audio_as_voice)\]\]"
    r"|\[(SILENT|\u9759\u9ed8|\u6c89\u9ed8)\]",
    "a silent reply": r"(?ai)\A[.!*`]*(SILENT|NO_REPLY|NO REPLY|[\u9759\u6c89]\u9ed8)[.!*`]*\Z",
    "a steering marker": r"\[/?OUT-OF-BAND USER MESSAGE",
    "a correction's marker": r"\[This response was interrupted|message origin \(JSON data",
    "a context reference": r"(?<![\w/])@((diff|staged)(?![^ ])|(file|folder|git|url):\S)",
    "a path that Hermes attaches": r"(?<!\S)~?(/[A-Za-z0-9_-]+)+"
    r"\.(txt|md|json|yaml|csv|pdf|zip|html|png|kml|gpx|3gp)(?!\S)",
}
_COMPILED = {name: re.compile(shape) for name, shape in _SHAPES.items()}


def active(text: str) -> str | None:
    for name, shape in _COMPILED.items():
        if found := shape.search(text):
            return f"{name} at {found.start()}"
    return None


# Code points that draw nothing, and the few places where a script needs one.

# These are letters, marks or symbols by category, or reserved, and draw nothing all the same.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0\ufff0-\ufff8"
    "\ufffc\U00013439-\U0001343f\U00013441\U00013442\U00016fe4\U0001d159\U000e0000-\U000e0fff]"
)
# Python's tables lag behind Unicode, so "unassigned" is only what no version is going to assign.
_NEVER_ASSIGNED = re.compile("[\ufdd0-\ufdef\U00040000-\U0010ffff]")
_NO_GLYPH = frozenset({"Cc", "Cf", "Cs", "Co", "Zl", "Zp"})

_PICTURE = re.compile(
    "[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23fa\u24c2\u25aa-\u27bf\u2934\u2935"
    "\u2b05-\u2b55\u3030\u303d\u3297\u3299\U0001f000-\U0001f1e5\U0001f200-\U0001faff]"
)
_SKIN = re.compile("[\U0001f3fb-\U0001f3ff]")
# Fruit, clock faces and most smileys: part of no joined emoji.
_NEVER_JOINED = re.compile(
    "[\U0001f347-\U0001f34a\U0001f34c-\U0001f353\U0001f550-\U0001f567\U0001f600-\U0001f62d]"
)
_CURSIVE = re.compile(
    "[\u0620-\u08ff\u1807-\u18aa\ua840-\ua873\U00010ac0-\U00010bff\U00010d00-\U00010fff"
    "\U0001e900-\U0001e94b]"
)
# Hamza, alef, teh marbuta, dal, reh, waw and their kin join nothing after them anyway.
_ENDS_A_JOIN = re.compile("[\u0621-\u0625\u0627\u0629\u062f-\u0632\u0648\u0688-\u0699]")
_MONGOLIAN = re.compile("[\u1807\u1820-\u18aa]")
_MYANMAR = re.compile("[\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f]")
_IDEOGRAPH = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\ufa0e-\ufa29\U00020000-\U0003ffff]")
_BRAILLE = re.compile("[\u2801-\u28ff]")
_GENERAL_MARK = re.compile("[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f]")
_FLAGS = [
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{country}\x7f")
    for country in ("eng", "sct", "wls")
]
_NAME_SELECTORS = re.compile("[\U000e0100-\U000e011f]")
_ODD_SPACE = re.compile(
    "[\u1680\u2000-\u2008\u200a\u205f]|(?<=[A-Za-z]{2})[\xa0\u2009\u202f\u3000](?=[A-Za-z])"
)
_GAP = "[ \xa0\u2009\u202f\u3000]"
_LOOSE_IN_A_LINE = re.compile(rf"{_GAP}{{2}}|\A{_GAP}|{_GAP}\Z")
_LOOSE_IN_LINES = re.compile(rf"{_GAP}{{41}}|\n{{4}}|{_GAP}\n|[ \n]\Z|\A\n")


def draws_nothing(char: str) -> bool:
    return bool(
        category(char) in _NO_GLYPH
        or BLANK.match(char)
        or _NEVER_ASSIGNED.match(char)
        or ord(char) & 0xFFFE == 0xFFFE
    )


def _at(text: str, index: int) -> str:
    return text[index] if 0 <= index < len(text) else " "


def _is_new(char: str) -> bool:
    return category(char) == "Cn" and not draws_nothing(char)


def _is_mark(char: str) -> bool:
    return category(char)[0] == "M" and not BLANK.match(char)


def _base(text: str, index: int) -> str:
    """The letter that the code point at `index` sits on."""
    index -= 1
    while category(_at(text, index))[0] == "M" or _at(text, index) in "\u200c\u200d":
        index -= 1
    return _at(text, index)


def _in_a_script(text: str, index: int) -> bool:
    before, after, base = _at(text, index - 1), _at(text, index + 1), _base(text, index)
    if _is_new(base):
        return not draws_nothing(before) or category(before) == "Mn"
    if 9 in (unicodedata.combining(before), unicodedata.combining(after)):
        if base >= "\u0900" and category(base)[0] == "L" and not _IDEOGRAPH.match(base):
            return True
        if _is_new(after):
            return True
    if before in "\u200c\u200d" or not _CURSIVE.match(base) or _ENDS_A_JOIN.match(base):
        return False
    joins_next = bool(_CURSIVE.match(after)) and category(after) in ("Lo", "Lm", "Lu", "Ll", "Cn")
    if text[index] == "\u200c":
        return joins_next or after in "\u1807\u180a"
    return not joins_next and not after.isalpha()


def _joiner(text: str, index: int) -> bool:
    before, after = _at(text, index - 1), _at(text, index + 1)
    before = _at(text, index - 2) if before == "\ufe0f" else before
    if _PICTURE.match(before) and _PICTURE.match(after):
        return not _NEVER_JOINED.search(before + after)
    return _in_a_script(text, index)


def _presentation(text: str, index: int) -> bool:
    before = _at(text, index - 1)
    if before in "0123456789#*":
        return text[index : index + 2] == "\ufe0f\u20e3"
    return bool(_PICTURE.match(before) and not _SKIN.match(before))


def _flag(text: str, index: int) -> bool:
    return any(flag in text[max(0, index - 6) : index + 6] for flag in _FLAGS)


def _number_sign(text: str, index: int) -> bool:
    def carries(char: str) -> bool:
        script = unicodedata.name(char, "").startswith(("ARABIC", "SYRIAC", "KAITHI"))
        return not draws_nothing(char) and (char.isnumeric() or script or _is_new(char))

    ends_a_verse = text[index] in "\u06dd\u08e2"
    earlier = text[max(0, index - 12) : index] if ends_a_verse else ""
    return any(map(carries, _at(text, index + 1) + earlier))


def _mongolian(text: str, index: int) -> bool:
    closed = text[index] != "\u180e" or _MONGOLIAN.match(_at(text, index + 1))
    return bool(closed and _MONGOLIAN.match(_at(text, index - 1)))


def _after(kind: re.Pattern[str]) -> Callable[[str, int], bool]:
    return lambda text, index: bool(kind.match(_at(text, index - 1)))


def _braille_space(text: str, index: int) -> bool:
    return all(_BRAILLE.match(_at(text, index + step)) for step in (-1, 1))


_EXCUSES: tuple[tuple[re.Pattern[str], Callable[[str, int], bool]], ...] = (
    (re.compile("\u200d"), _joiner),
    (re.compile("\u200c"), _in_a_script),
    (re.compile("[\ufe0e\ufe0f]"), _presentation),
    (re.compile("[\U000e0020-\U000e007f]"), _flag),
    (re.compile("[\u0600-\u0605\u06dd\u070f\u0890\u0891\u08e2\U000110bd\U000110cd]"), _number_sign),
    (re.compile("[\u180b-\u180f]"), _mongolian),
    (re.compile("\ufe00"), _after(_MYANMAR)),
    (_NAME_SELECTORS, _after(_IDEOGRAPH)),
    (re.compile("\u2800"), _braille_space),
)


def hidden(text: str, *, multiline: bool = False) -> str | None:
    """Names a code point that nobody sees and no script needs."""
    if text.isascii() and text.isprintable():
        return None
    for index, char in enumerate(text):
        if " " <= char <= "~" or not draws_nothing(char) or (multiline and char == "\n"):
            continue
        if not any(kind.match(char) and needed(text, index) for kind, needed in _EXCUSES):
            return f"U+{ord(char):04X} at {index}"
    if len(_NAME_SELECTORS.findall(text)) > 4:
        return "more than 4 ideographic selectors"
    return None


def _stacked(text: str) -> str | None:
    if text and _is_mark(text[0]):
        return "a mark with nothing to sit on"
    run = ""
    for index, char in enumerate(text):
        if not _is_mark(char):
            run = ""
            continue
        allowed = 2 if ord(char) in (0x1A62, 0x11127, 0x11128, 0x1112D) else 1
        if run.endswith(char * allowed) and category(char) != "Mc":
            return f"a repeated mark at {index}"
        run += char
        if len(run) > 8 or len(_GENERAL_MARK.findall(run)) > 3:
            return f"{len(run)} stacked marks at {index}"
    return None


def untidy(text: str, *, multiline: bool = False) -> str | None:
    """Names a way to carry data, or to push text out of sight, with marks and spaces."""
    loose = _LOOSE_IN_LINES if multiline else _LOOSE_IN_A_LINE
    if found := loose.search(text) or _ODD_SPACE.search(text):
        return f"spacing with U+{ord(found[0][0]):04X} at {found.start()}"
    if not unicodedata.is_normalized("NFC", text):
        return "not in NFC"
    return None if text.isascii() else _stacked(text)


# What text turns into when something further on decodes it, once or several times.

_DEPTH = 4
_ENTITY = re.compile(r"&#[xX]0*([0-9a-fA-F]{1,6});?|&#0*([0-9]{1,7});?|&[A-Za-z][A-Za-z0-9]*;")
# Turkish writes 15% as %15, and one that stands free is no escape.
_PERCENT = re.compile(r"(%1[0-9]{1,3})(?![0-9A-Za-z%])|(?:%[0-9a-fA-F]{2})+")
_BACKSLASH = re.compile(
    r"\\(?:u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    r"|(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2})|([0-3][0-7]{2})|N\{([A-Z0-9 -]+)\})"
)


def _char(number: int, otherwise: str) -> str:
    return chr(number) if number <= 0x10FFFF else otherwise


def _entity(match: re.Match[str]) -> str:
    # `html.unescape` would swallow some of the controls that matter here.
    if match[1] or match[2]:
        if match.string[match.end() : match.end() + 1].isalnum() and match[0][-1] != ";":
            return match[0]
        return _char(int(match[1], 16) if match[1] else int(match[2]), match[0])
    return html.unescape(match[0])


def _percent(match: re.Match[str]) -> str:
    try:
        return match[1] or bytes.fromhex(match[0].replace("%", "")).decode()
    except UnicodeDecodeError:
        return match[0]


def _backslash(match: re.Match[str]) -> str:
    high, low, hexadecimal, octal, name = match.groups()
    if high:
        return bytes.fromhex(high + low).decode("utf-16-be")
    if name:
        try:
            return unicodedata.lookup(name)
        except KeyError:
            return match[0]
    return _char(int(hexadecimal[1:], 16) if hexadecimal else int(octal, 8), match[0])


_DECODERS: dict[str, Callable[[str], str]] = {
    "entities": lambda text: _ENTITY.sub(_entity, text),
    "percent": lambda text: _PERCENT.sub(_percent, text),
    "backslashes": lambda text: _BACKSLASH.sub(_backslash, text),
}


def decoded(text: str, *, multiline: bool = False) -> str | None:
    """Names what some order of decoders would bring out of otherwise clean text."""
    readings, seen = {text: ""}, {text}
    for _ in range(_DEPTH):
        readings = {
            decode(reading): f"{steps}, then {name}" if steps else name
            for reading, steps in readings.items()
            for name, decode in _DECODERS.items()
        }
        readings = {reading: steps for reading, steps in readings.items() if reading not in seen}
        seen.update(readings)
        for reading, steps in readings.items():
            if problem := hidden(reading, multiline=multiline) or active(reading):
                return f"{problem}, after decoding {steps}"
    return None


__all__ = ["active", "decoded", "hidden", "untidy"]
