"""The decoder's kernels give what its plain Python gives."""

import numpy as np
import pytest

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.arrays import Texts, offsets_of
from bpe_spark.evaluation import measure
from bpe_spark.evaluation.vocabulary import Vocabulary
from bpe_spark.readers.batch import Batch, text_column
from bpe_spark.tokenizer import decoder
from tests.support import ROOT
from tests.tokenizer.shipped import shipped

KINDS = ["byte-bpe", "char-bpe", "sentencepiece-bpe", "wordpiece", "unigram"]


@pytest.fixture
def always_compiled(monkeypatch):
    monkeypatch.setattr(decoder, "_IDS_BEFORE_KERNEL", -1)
    monkeypatch.setattr(decoder, "_FEW_IDS", 0)


@pytest.mark.kernel
@pytest.mark.usefixtures("always_compiled")
@pytest.mark.parametrize("kind", [*KINDS, "prefix space"])
def test_the_kernel_joins_as_python_does(kind):
    if kind in KINDS:
        tokenizer = Tokenizer.load(ROOT / "tests/stored/v1/tokenizers" / kind)
    else:
        tokenizer = Tokenizer.load(shipped("mistral"))
    rng, join = np.random.default_rng(0), decoder.Decoder(tokenizer.model).join
    rows = [rng.integers(0, tokenizer.vocab_size, size) for size in rng.integers(0, 9, 3000)]
    expected = [join(row.tolist()) for row in rows]
    ids, offsets = np.concatenate(rows), offsets_of(list(map(len, rows)))
    assert tokenizer.decode_texts(ids.astype(np.uint16), offsets).to_list() == expected
    assert [tokenizer.decode_bytes(row.tolist()) for row in rows] == expected
    for odd in (ids.astype(">u4"), ids.repeat(2)[::2], tuple(ids), list(ids)):
        assert tokenizer.decode_bytes(odd) == join(ids.tolist())


@pytest.mark.kernel
@pytest.mark.usefixtures("always_compiled")
@pytest.mark.parametrize("bad", [-1, -2, 10**6, 2**63 + 5, 10**30, 1.5, "a", None, [1]])
def test_the_kernel_refuses_what_is_no_token(bad):
    tokenizer = Tokenizer.load(ROOT / "tests/stored/v1/tokenizers/byte-bpe")
    with pytest.raises(BpeSparkError, match="ID"):
        tokenizer.decode([1, 2, bad, 3])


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
