"""What a chat client makes clickable in plain text: addresses, @handles and /commands.

A "joint" is the one sign that such a word needs: the dot of a host, the colon of a scheme, the @
or the /. No list of domain endings is kept, since one that lags behind would let a link through.
"""

import html
import re
from collections import Counter
from urllib.parse import urlsplit

from ..networks import APP_HOSTS
from .rule import plain_pattern

# Markdown's emphasis vanishes when it is rendered, and its entities are decoded.
_MARKUP = r"[*_~`]{0,3}"
_ENTITY = r"&#[xX]?[0-9a-fA-F]{1,10};"
_LETTER = rf"(?:[^\W\d_]|[\u24b6-\u24e9\U0001f130-\U0001f149]|{_ENTITY})"  # circled, squared
_VOWEL_SIGN = r"[\u0900-\u0963\u0981-\u0eff\u102b-\u103e\u17b6-\u17d3]"  # no letter to `re`
_ENDING = rf"{_MARKUP}{_LETTER}{_MARKUP}(?:{_LETTER}|{_VOWEL_SIGN})"
# Chinese, Japanese and Korean put no space after their full stop, so there it joins nothing.
_NOT_CJK = r"[^\W_\u2e80-\ud7ff\uff66-\uffdc\U00020000-\U0003ffff]"
_BYTE = r"\d{1,3}"
_NAME = rf"{_MARKUP}(?:[^\W\d]|\d{{1,30}}(?![ap]m\b)[^\W\d]{{2}})"  # @1inch, not @100k or @5pm


def _after(*schemes: str) -> str:
    return "(?i:" + "|".join(rf"(?<=\b{scheme}:)" for scheme in schemes) + ")"


def _entity(sign: str, name: str) -> str:
    return rf"(?:{name}|#0{{0,8}}{ord(sign)}|(?i:#x0{{0,8}}{ord(sign):x}));"


_APPS = ("mailto", "magnet", "tel", "sms", "tg", "wc", "skype", "facetime", "xmpp", "https", "http")
_PAYMENTS = ("bitcoin", "ethereum", "solana", "lightning")
# Each branch opens with its sign and looks around from there, so ordinary text is skipped quickly.
_JOINT = (
    rf"\.(?<=[\w\-\\*~`;\x80-\U0010ffff]\.)(?={_ENDING})"
    rf"|\.(?<=\d\.)(?={_BYTE}\.{_BYTE}\.{_BYTE}(?!\d))"
    # A browser reads these as dots too.
    rf"|[\u3002\uff0e\uff61\u2024\ufe52](?<={_NOT_CJK}.)(?=(?:(?!\d){_NOT_CJK}){{2}})"
    r"|:(?<=[\w*~`\\]:)(?=//)"
    # Not before ( [ or another colon, with which `[:]` would be a Markdown link.
    rf"|:{_after(*_APPS)}(?=[^\s(\[:])"
    rf"|:{_after(*_PAYMENTS)}(?=[A-Za-z0-9-]{{20}})"
    rf"|[@\uff20](?<![A-Za-z0-9].)(?={_NAME})"
    rf"|/(?<![^\W_]/)(?<!//)(?={_MARKUP}[A-Za-z0-9_])"
    rf"|&(?<=[\w;]&){_entity('.', 'period')}(?={_ENDING})"
    rf"|&{_entity(':', 'colon')}(?=//)"
    rf"|&{_entity('@', 'commat')}(?={_NAME})"
    rf"|&(?<!\w&){_entity('/', 'sol')}(?=\w)"
)
_KINDS = {"@": "handle", "/": "command"}
_DEFANGED = {"@": "@ ", "/": "/ ", ":": "[:]"}
_OUR_COMMAND = r"""(?<!\S)([("'`*]{0,4})/ (?=delphi[)"'`*.,:;!?]{0,4}(?!\S))"""  # once defanged

UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_MARKET_URL = rf"(?ai:https://[a-z.-]{{1,253}})/market/{UUID}"
# A client takes what follows a link for a part of it, so only punctuation may follow. Chinese and
# Japanese go on without a space, and there the rest must add no path or query.
_WHOLE_MARKET_URL = (
    rf"(?<![A-Za-z0-9+.-]){_MARKET_URL}"
    r"""(?=[.,;:!?)\]>*_~`"'\u2019\u201d]*+"""
    r"(?:[\u3001\u3002\uff01\uff09\uff0c\uff1b\uff1f][^\s/\\?#&]*+)?(?!\S))"
)
# What may stand before a pasted link in the same word: a bracket, a quotation mark or a label.
_LEAD_IN = r"[^./@]*(?=(?ai:https?://))|[\W_]*"


def host_of(word: str) -> str | None:
    """Where a pasted link leads, with or without its scheme, or None if the word names no host.

    A login and a port are left in, so that such a link never equals a plain host.
    """
    lead_in = plain_pattern(_LEAD_IN).match(word)
    link = word[lead_in.end() :] if lead_in else word
    rest, schemes = plain_pattern(r"\A(?ai:https?://)").subn("", link)
    host = plain_pattern(r"[/?#]").split(rest)[0]
    if not schemes and "url" not in count_links(link):
        return None
    return host.lower() if host.isascii() else host


def is_market_link(url: str) -> bool:
    """Whether it is a market's page on Delphi's own site, on any network, with nothing added."""
    return bool(plain_pattern(_MARKET_URL).fullmatch(url)) and urlsplit(url).hostname in APP_HOSTS


def _sign(joint: str) -> str:
    return html.unescape(joint).replace("\uff20", "@")


def count_links(text: str) -> dict[str, int]:
    """How many words are a `url`, a `handle` or a `command`."""
    joints = plain_pattern(_JOINT)
    if not joints.search(text):
        return {}
    found: Counter[str] = Counter()
    for word in text.split():
        if signs := joints.findall(word):
            found[_KINDS.get(_sign(signs[0]), "url")] += 1
    return dict(found)


def _defanged(joint: re.Match[str]) -> str:
    return _DEFANGED.get(_sign(joint[0]), "[.]")


def defang(text: str) -> tuple[str, int]:
    """`https[:]//example[.]org`, `@ name` and `/ start`, and how many signs that took."""
    return plain_pattern(_JOINT).subn(_defanged, text)


def defang_foreign(text: str) -> tuple[str, int]:
    """The same, but each link that `is_market_link` accepts stays clickable."""
    urls = plain_pattern(_WHOLE_MARKET_URL).finditer(text)
    spared = {at for url in urls if is_market_link(url[0]) for at in range(*url.span())}
    joints = plain_pattern(_JOINT)
    shown = joints.sub(lambda x: x[0] if x.start() in spared else _defanged(x), text)
    return shown, sum(joint.start() not in spared for joint in joints.finditer(text))


def defang_answer(text: str) -> str:
    """The same for a model's answer, which may tell its reader to send `/delphi`.

    A tap sends that command without the words after it, and so gets only its help.
    """
    return plain_pattern(_OUR_COMMAND).sub(r"\1/", defang_foreign(text)[0])


def defang_receipt(text: str) -> tuple[str, int]:
    """The same for an escaped receipt, which must keep its value: each joint becomes an escape."""

    def escape(joint: re.Match[str]) -> str:
        return f"\\u{ord(joint[0]):04x}"

    # After this no backslash stands before a joint, where it would swallow that of the escape.
    text = text.replace("\\\\", "\\u005c").replace("\\/", "/")
    return plain_pattern(_JOINT).subn(escape, text)
