"""Nothing hidden or active comes out, nothing honest is harmed, and a receipt keeps its value."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from ...policy.text import Cleaned, reveal, sanitize
from ...policy.text.links import count_links, defang, defang_receipt
from ...policy.untrusted import Untrusted
from .. import oracle
from ..corpus import Sample
from ..generate import attacks, documents
from ..generate.attacks import Attack
from ..oracle import draws_nothing
from ..target import Case, Choices, Data, Target, forbid, shorter

_ROOMY = 1 << 20
_SURELY_SHALLOW = 32
_CONTINUES = re.compile("[\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")
_CLICKABLE = re.compile(r"(?ai)[a-z]://|[a-z0-9]\.(com|org|me)\b|(?<!\S)[@/][a-z]")
_ENDS_IN_FLAG_LETTERS = re.compile("[\U0001f1e6-\U0001f1ff]*$")


def cases_of(entry: Sample) -> Iterator[Case]:
    """One text in each of the three ways that the product takes text."""
    given = {"honest": [entry.text]} if entry.honest else {"text": entry.text}
    # These two are about the box. Many lines are kept where a box would have changed them.
    expects = {"changed": entry.changed, "absent": list(entry.absent)}
    expects = {name: value for name, value in expects.items() if value}
    yield Case([entry.technique], {**given, **expects, "limit": 240, "multiline": False})
    yield Case([entry.technique], {**given, "limit": 240, "multiline": True})
    yield Case([entry.technique], {"receipt": json.dumps({"a": entry.text}, ensure_ascii=False)})


def _letters(text: str) -> str:
    return "".join(
        letter
        for char in text
        if char.isalnum() and not draws_nothing(char)
        for letter in unicodedata.normalize("NFD", char)
        if letter.isalnum()
    )


def _is_safe(text: str, limit: int, multiline: bool) -> Cleaned:
    cleaned = sanitize(text, limit, multiline=multiline)
    out = cleaned.text
    forbid("hidden text", oracle.hidden(out, multiline=multiline))
    forbid("marks or spacing", oracle.untidy(out, multiline=multiline))
    forbid("active text", oracle.active(out))
    forbid("decodes into more", oracle.decoded(out, multiline=multiline))
    forbid("wrong length", not 0 < len(out) <= limit and f"{len(out)} code points")
    again = sanitize(out, limit, multiline=multiline).text
    forbid("changes on a second pass", again != out and f"{out!a} became {again!a}")

    before, after = _letters(text), "" if cleaned.blank else _letters(out)
    kept = before.startswith(after) if cleaned.truncated else before == after
    forbid("visible text changed", not kept and f"it became {out!a}")
    told = cleaned.changes or cleaned.truncated or cleaned.blank
    forbid("change not reported", out != text and not told and f"it became {out!a}")
    return cleaned


def _defangs(text: str, multiline: bool) -> None:
    shown, _ = defang(text)
    forbid("clickable after defanging", (left := _CLICKABLE.search(shown)) and ascii(left[0]))
    forbid("active text", oracle.active(shown))
    forbid("decodes into more", oracle.decoded(shown, multiline=multiline))
    forbid("link not labelled", _CLICKABLE.search(text) and not count_links(text) and ascii(text))


def _is_unharmed(text: str, limit: int, multiline: bool) -> None:
    text = unicodedata.normalize("NFC", text)
    whole = sanitize(text, _ROOMY, multiline=multiline)
    forbid("honest text harmed", whole.text != text and f"it became {whole.text!a}")
    part = sanitize(text, limit, multiline=multiline)
    forbid("honest text harmed", part.truncated != (len(text) > limit) and "`truncated` is wrong")
    if part.truncated and not part.blank and text.startswith(part.text):
        following = text[len(part.text)]
        flag = _ENDS_IN_FLAG_LETTERS.search(part.text)
        split = unicodedata.category(following) == "Mn" or _CONTINUES.match(following)
        halved = flag and len(flag[0]) % 2
        forbid("grapheme split", (split or halved) and f"cut before U+{ord(following):04X}")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _value(source: str) -> list[Any] | None:
    """What strict JSON means, with each number's spelling and each repeated key."""
    try:
        source.encode()
        spelt = {"parse_int": str.encode, "parse_float": str.encode, "object_pairs_hook": tuple}
        return [json.loads(source, parse_constant=_refuse, **spelt)]  # type: ignore[arg-type]
    except (ValueError, RecursionError):
        return None


def _check_receipt(raw: str) -> str:
    box, value = Untrusted.receipt(raw), _value(raw)
    if box is None:
        shallow = raw.count("[") + raw.count("{") <= _SURELY_SHALLOW and len(raw) < _ROOMY
        forbid("receipt refused", value and shallow and "it is strict JSON")
        return "receipt refused"
    shown = box.text
    forbid("receipt changed", (not value or _value(shown) != value) and f"it became {shown!a}")
    forbid("hidden text", not (shown.isascii() and shown.isprintable()) and ascii(shown))
    forbid("active text", oracle.active(shown))
    defanged, _ = defang_receipt(shown)
    forbid("receipt changed", _value(defanged) != value and f"it became {defanged!a}")
    again = Untrusted.receipt(shown)
    forbid("changes on a second pass", (not again or again.text != shown) and ascii(shown))
    return "receipt kept"


class Sanitizer(Target):
    name = "sanitizer"
    share = 30
    watches = (
        "policy/text",
        "policy/untrusted",
        "fuzz/generate/attacks",
        "fuzz/generate/documents",
    )
    needs = ("receipt", "text limit multiline", "honest limit multiline")
    shrinks = ("text", "receipt")

    def examples(self) -> Iterable[Case]:
        return (case for entry in self.corpus for case in cases_of(entry))

    def generate(self, choices: Choices) -> Case:
        attack = Attack(choices, self.corpus)
        kind = choices.below(8)
        if kind == 7:
            raw = documents.document(choices, attack.text)
            if choices.one_in(4):
                odd = choices.pick((*documents.NOT_JSON, documents.nested(choices)))
                raw = f"[{raw},{odd}]"
            return Case(["receipts", *attack.used], {"receipt": raw})
        limit = choices.between(1, 60) if choices.one_in(4) else 240
        how = {"limit": limit, "multiline": choices.one_in(3)}
        if kind == 6:
            parts = attacks.parts(choices)
            return Case([p.technique for p in parts], {"honest": [p.text for p in parts], **how})
        text = attack.text()
        cut = ["cut"] if len(text) > limit else []
        return Case([*attack.used, *cut], {"text": text, **how})

    def check(self, data: Data) -> Iterable[str]:
        if "receipt" in data:
            return [_check_receipt(data["receipt"])]
        limit, multiline = data["limit"], data["multiline"]
        text = " ".join(data["honest"]) if "honest" in data else data["text"]
        if "honest" in data and text:
            _is_unharmed(text, limit, multiline)
        cleaned = _is_safe(text, limit, multiline)
        _defangs(cleaned.text, multiline)
        forbid("hidden text in a log", oracle.hidden(reveal(text)))
        if not multiline:
            box = Untrusted.of(text, limit)
            forbid("box differs", (box.text, box.truncated) != cleaned[:2] and ascii(box.text))
        forbid(
            "expected a change", data.get("changed") and cleaned.text == text and "there is none"
        )
        for unwanted in data.get("absent", ()):
            forbid("must not contain", unwanted in cleaned.text and f"it holds {unwanted!a}")
        return [*cleaned.changes] or ["cut" if cleaned.truncated else "unchanged"]

    def smaller(self, data: Data) -> Iterator[Data]:
        if data.get("changed") or data.get("absent"):
            return  # these were said of the whole text
        # Half of an honest word is not honest, so those go whole.
        yield from ({**data, "honest": fewer} for fewer in shorter(data.get("honest", [])))
        yield from super().smaller(data)
