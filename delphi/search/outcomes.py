"""Which of a market's outcomes a name means. Where that is in doubt, it means none."""

from collections.abc import Sequence

from ..cache.word_index import is_filler, words


def outcome_named(labels: Sequence[str], name: str) -> int | None:
    """By the whole label, or else by words that only one label has, as "zoe" for "Zoë Müller"."""
    spelt = words(name)
    telling = {word for word in spelt if not is_filler(word)}
    # The first way tells "<3%" from ">3%", which have the same words.
    for fits in (
        [label.casefold().split() == name.casefold().split() for label in labels],
        [bool(spelt) and words(label) == spelt for label in labels],
        [bool(telling) and telling <= set(words(label)) for label in labels],
    ):
        if any(fits):
            return fits.index(True) if fits.count(True) == 1 else None
    return None
