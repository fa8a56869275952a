"""`encode_flat`, from strings and from Arrow, on any number of threads."""

import threading
import time
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.tokenizer import flat
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.strings import packed_strings
from tests.support import make_texts
from tests.tokenizer.shipped import DOCUMENTS, SMOL3

pytestmark = pytest.mark.kernel
TEXTS = [*DOCUMENTS, *make_texts(1000), "a <think>b</think>", ""]


def rows(ids, offsets):
    assert (ids.dtype, offsets.dtype, offsets[0], offsets[-1]) == (np.uint32, np.int64, 0, len(ids))
    return [ids[start:end].tolist() for start, end in pairwise(offsets)]


@pytest.mark.parametrize("name", [SMOL3, "google-bert/bert-base-uncased"])
def test_every_form_and_number_of_threads_gives_the_library_s_ids(name, monkeypatch):
    monkeypatch.setattr(flat, "_GROUP_LENGTH", 3000)
    monkeypatch.setattr(flat, "_MAX_RESERVED_IDS", 5000)
    tokenizer, library = Tokenizer.load(name), tokenizers.Tokenizer.from_pretrained(name)
    expected = [encoding.ids for encoding in library.encode_batch(TEXTS, add_special_tokens=False)]
    column = pa.array(["skipped", *(text or None for text in TEXTS)])[1:]
    forms = [TEXTS, column, pa.chunked_array([column[:7], column[7:]]), column.dictionary_encode()]
    for threads in (3, 1, 2):
        for texts in (*forms, iter(TEXTS), np.array(TEXTS, object), column.cast(pa.string_view())):
            assert (
                rows(*tokenizer.encode_flat(texts, threads=threads, allow_special=True)) == expected
            )
        for texts in ([], column[:0], ["", ""]):
            assert rows(*tokenizer.encode_flat(texts, threads=threads)) == [[]] * len(texts)


def test_dropout_does_not_depend_on_threads(monkeypatch):
    monkeypatch.setattr(flat, "_GROUP_LENGTH", 3000)
    tokenizer = Tokenizer.load("openai-community/gpt2")
    expected = [tokenizer.encode(text, dropout=0.2, seed=3) for text in TEXTS]
    assert rows(*tokenizer.encode_flat(TEXTS, threads=2, dropout=0.2, seed=3)) == expected


class Text(str):
    def __len__(self):
        return 0


@given(
    st.lists(
        st.builds(
            lambda kind, parts: kind("".join(parts)),
            st.sampled_from([str, Text, np.str_]),
            st.lists(st.text(max_size=3) | st.text("ab\0\x7f", max_size=40) | st.text("\x80é")),
        )
    )
)
def test_strings_are_packed_as_python_encodes_them(texts):
    assert packed_strings(texts).to_list() == [text.encode() for text in texts]


def test_every_character_is_packed_and_no_surrogate_is():
    codes = [*range(0xD800), *range(0xE000, 0x110000)]
    texts = ["".join(chr(code) for code in codes if code < end) for end in (128, 256, 1 << 16, 1e7)]
    assert packed_strings(texts).to_list() == [text.encode() for text in texts]
    for text in ("\ud800", "a" * 40 + "\udfff", "🙂\ud83d\ude42" + "a" * 40):
        assert packed_strings(["a", text]) is None


def test_refusals():
    tokenizer = Tokenizer.load("openai-community/gpt2")
    for texts in ("one", [b"a"], [None], pa.array([1]), pa.array([["a"]]), pa.table({"a": ["a"]})):
        with pytest.raises(TypeError):
            tokenizer.encode_flat(texts)
    with pytest.raises(BpeSparkError, match="threads cannot be 0"):
        tokenizer.encode_flat(["a"], threads=0)
    with pytest.raises(BpeSparkError, match="lone surrogate"):
        tokenizer.encode_flat(["a" * 600_000, "\ud800" * 600_000], threads=2)


@pytest.mark.parametrize("in_caller", [True, False])
def test_a_failure_or_an_interrupt_in_one_thread_stops_the_other(in_caller, monkeypatch):
    monkeypatch.setattr(flat, "_GROUP_LENGTH", 1)
    failed, encoded = threading.Event(), []

    def fail(_):
        failed.set()
        raise KeyboardInterrupt

    def encode(texts):
        failed.wait(10)
        time.sleep(0.002)
        encoded.append(texts)
        return Encoded(np.empty(0, np.uint32), np.zeros(len(texts) + 1, np.int64))

    with pytest.raises(KeyboardInterrupt):
        flat.encode_in_groups(["a"] * 500, [fail, encode] if in_caller else [encode, fail])
    assert len(encoded) < 400
