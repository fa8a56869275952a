"""Decoding a chunk of IDs at a time gives the same text as decoding all at once."""

import numpy as np
import pytest

from bpe_spark import Tokenizer
from bpe_spark.arrays import Texts
from bpe_spark.evaluation import measure
from bpe_spark.evaluation.vocabulary import Vocabulary
from bpe_spark.readers.batch import Batch, text_column
from bpe_spark.tokenizer import kernel_engine
from tests.support import ROOT, make_texts


@pytest.mark.parametrize("chunk_ids", [1, 7, 100])
@pytest.mark.parametrize("kind", ["byte-bpe", "char-bpe", "sentencepiece-bpe", "wordpiece"])
def test_decoding_in_chunks_changes_nothing(monkeypatch, kind, chunk_ids):
    tokenizer = Tokenizer.load(ROOT / "tests/stored/v1/tokenizers" / kind)
    texts = ["", *make_texts(5), "", "", "a", *make_texts(5, seed=1), ""]
    encoded = tokenizer.encode_texts(Texts.of(text.encode() for text in texts))
    expected = tokenizer.decode_texts(encoded.ids, encoded.offsets).to_list()
    monkeypatch.setattr(kernel_engine, "_MANY_IDS", chunk_ids)
    assert tokenizer.decode_texts(encoded.ids, encoded.offsets).to_list() == expected


@pytest.mark.parametrize("kind", ["byte-bpe", "char-bpe", "sentencepiece-bpe", "unigram"])
@pytest.mark.parametrize("last", ["the end", "\U0001f40d\u2581"])
def test_a_round_trip_in_chunks_finds_the_same_failures(monkeypatch, kind, last):
    tokenizer = Tokenizer.load(ROOT / "tests/stored/v1/tokenizers" / kind)
    texts = Texts.of(text.encode() for text in ["the river " * 9, last])
    batch = Batch.from_pydict({"text": text_column(texts), "file": [0, 0], "line": [0, 1]})
    meter = measure.TokenizerMeter(tokenizer, Vocabulary.of(tokenizer).traits(), False)
    expected = meter.measure(batch, 0)
    monkeypatch.setattr(measure, "_LONG_BYTES", 0)
    monkeypatch.setattr(measure, "_IDS_AT_ONCE", 5)
    assert np.array_equal(meter.measure(batch, 0), expected)
