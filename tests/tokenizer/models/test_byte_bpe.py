"""The byte alphabet, the order of IDs, and the checks of a byte-level BPE."""

import pytest

from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.models.byte_bpe import (
    BYTE_ORDER,
    BpeModel,
    check_special_tokens,
    reserved_spellings,
    spell,
    unspell,
)

A, B = BYTE_ORDER.index(b"a"), BYTE_ORDER.index(b"b")


def test_the_alphabet_is_that_of_tokenizers():
    from tokenizers.pre_tokenizers import ByteLevel

    assert list(spell(BYTE_ORDER)) == sorted(ByteLevel.alphabet())
    assert unspell(spell(BYTE_ORDER)) == BYTE_ORDER
    assert (spell(b" a\n"), unspell("a b")) == ("ĠaĊ", None)


def test_bytes_come_first_then_merges_then_special_tokens():
    model = BpeModel.from_merges([(A, B), (256, A)], [5, 3], PreTokenizer(), ["<a>", "<b>"], "<b>")
    assert model.decoded_tokens[255:] == [b"\xad", b"ab", b"aba", b"<a>", b"<b>"]
    assert (model.special_tokens, model.vocab_size) == ({"<a>": 258, "<b>": 259}, 260)


@pytest.mark.parametrize(
    ("merges", "specials", "eos", "message"),
    [
        ([(A, 256)], [], None, "no earlier merge"),
        ([(A, B), (A, B)], [], None, "same bytes"),
        ([(A, B)], ["ab"], None, "reserved"),
        ([], ["<a>"], "<b>", "not one of the special tokens"),
    ],
)
def test_an_inconsistent_model_is_refused(merges, specials, eos, message):
    with pytest.raises(BpeSparkError, match=message):
        BpeModel.from_merges(merges, [1] * len(merges), PreTokenizer(), specials, eos)


def test_reserved_spellings_cover_both_readings_of_a_special_token():
    reserved = reserved_spellings(["Ġhi", "a b"])
    assert {"Ġhi".encode(), b" hi", b"a b", b"<0x00>", b"<0xFF>"} <= reserved
    assert len(reserved) == 259


@pytest.mark.parametrize("tokens", [[""], ["<a>", "<a>"], ["a"], [" "], ["Ġ"], ["é"], ["<\udc80>"]])
def test_special_tokens_that_cannot_work_are_refused(tokens):
    with pytest.raises(BpeSparkError, match="special token"):
        check_special_tokens(tokens)
