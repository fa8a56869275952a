"""How often a tokenizer gives each token on the words of a table."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.slicing import SliceRows


class Usage(NamedTuple):
    counts: I64  # by ID
    totals: Counter[str]  # of the words

    def plus(self, other: "Usage") -> "Usage":
        return Usage(self.counts + other.counts, self.totals + other.totals)


def usage_in(stored: bytes, rows: SliceRows) -> Usage:
    from bpe_spark.tokenizer.encoder.piece_encoder import word_encoder

    model = Tokenizer.deserialize(stored).model
    assert model is not None
    encoder, usage = word_encoder(model), Usage(np.zeros(model.vocab_size, np.int64), Counter())
    for batch in rows.kept_batches(Counter()):
        encoded = encoder.encode(batch.words)
        np.add.at(usage.counts, encoded.ids, batch.counts.repeat(np.diff(encoded.offsets)))
        usage.totals.update(batch.totals)
    return usage
