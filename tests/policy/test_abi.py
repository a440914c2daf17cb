import pytest
from hermes_gensyn_delphi.policy.abi import MAX_RETURN_BYTES, Returned, decode_multicall
from hermes_gensyn_delphi.policy.contracts import ContractCall, Function

CALLS = [ContractCall("0x0", Function.PROBABILITIES), ContractCall("0x0", Function.QUOTE_BUY)]
# An array [5], then a revert with the selector c02d38cc.
WORDS = [32, 2, 64, 256, 1, 64, 96, 32, 1, 5, 0, 64, 4, 0xC02D38CC << 224]


def decode(words):
    return decode_multicall(CALLS, b"".join(word.to_bytes(32) for word in words))


def changed(index, word):
    return [*WORDS[:index], word, *WORDS[index + 1 :]]


def test_values_and_reverts_are_told_apart():
    assert decode(WORDS) == [Returned(values=(5,)), Returned(revert="c02d38cc")]


def test_an_odd_answer_costs_only_its_own_call():
    assert decode(changed(8, 2**200)) == [Returned(), Returned(revert="c02d38cc")]


@pytest.mark.parametrize(
    "words",
    [changed(1, 1), changed(3, 64), changed(4, 2), changed(6, 2**255), WORDS[:-1], [*WORDS, 0]],
    ids=["count", "overlap", "flag", "length", "short", "trailing"],
)
def test_any_other_layout_is_refused(words):
    with pytest.raises(ValueError):
        decode(words)


def test_data_at_another_offset_or_past_the_limit_is_refused():
    count = MAX_RETURN_BYTES // 32 + 1
    for words in (changed(5, 96), [*WORDS[:12], 32 * count, *[0] * count]):
        with pytest.raises(ValueError):
            decode(words)


def test_an_answer_that_is_no_whole_number_of_words_is_unreadable():
    assert decode([*WORDS[:10], 1, 64, 33, 7, 0])[1] == Returned()
