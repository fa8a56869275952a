"""The ways to cut a run of known symbols into tokens.

`segment(segmenter, space, start, end, count, ids, out)` finds the run as bytes in
`space.text[start:end]`, and as `count` IDs from `space.symbols[1]` on. It writes the tokens from
`ids[out]` on, and returns where they end, or NO_PATH.
"""

import numpy as np

from bpe_spark.tokenizer.dispatch import by_class
from bpe_spark.tokenizer.kinds import UNIGRAM, WORDPIECE
from bpe_spark.tokenizer.lattice import (
    Lattice,
    Vocabulary,
    best_path,
    build_vocabulary,
    longest_matches,
)
from bpe_spark.tokenizer.merging import DroppedMerges, merge_run, merge_run_with_dropout
from bpe_spark.tokenizer.modes import SHORTEST
from bpe_spark.tokenizer.pair_table import PairTable, build_pair_table
from bpe_spark.tokenizer.subword_model import Model, SubwordModel

Segmenter = PairTable | DroppedMerges | Vocabulary | Lattice
segment = by_class(
    {
        PairTable: merge_run,
        DroppedMerges: merge_run_with_dropout,
        Vocabulary: longest_matches,
        Lattice: best_path,
    }
)


def build_segmenter(model: Model, segmentation: str) -> Segmenter:
    if segmentation == SHORTEST:
        # Another library's vocabulary may hold its special tokens, which text must not become.
        special = set(model.special_tokens.values())
        tokens = [b"" if id_ in special and t[1:] else t for id_, t in enumerate(model.tokens)]
        return Lattice(build_vocabulary(tokens), np.full(len(tokens), -1, np.int32))
    if isinstance(model, SubwordModel) and model.kind == UNIGRAM:
        return Lattice(build_vocabulary(model.tokens), np.array(model.scores, np.int32))
    return build_vocabulary(model.tokens) if model.kind == WORDPIECE else build_pair_table(model)
