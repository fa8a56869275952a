"""The ways to cut a run of known symbols into tokens.

`segment_run(segmenter, space, start, end, count, ids, out)` finds the run as bytes in
`space.text[start:end]`, and as `count` IDs from `space.symbols[1]` on. It writes the tokens from
`ids[out]` on, and returns where they end, or NO_PATH.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bpe_spark.kernels.numba_private import by_class
from bpe_spark.registry import Registry
from bpe_spark.tokenizer.encoder.automaton import (
    Automaton,
    ScoredAutomaton,
    best_path,
    build_automaton,
    longest_matches,
)
from bpe_spark.tokenizer.encoder.merge_ranks import MergeRanks, build_merge_ranks
from bpe_spark.tokenizer.encoder.merging import DroppedMerges, merge_run, merge_run_with_dropout
from bpe_spark.tokenizer.models.kinds import LONGEST_MATCHES, MERGES, SCORES
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.options import SHORTEST

Segmenter = MergeRanks | DroppedMerges | Automaton | ScoredAutomaton
segment_run = by_class(
    {
        MergeRanks: merge_run,
        DroppedMerges: merge_run_with_dropout,
        Automaton: longest_matches,
        ScoredAutomaton: best_path,
    }
)


_METHODS: Registry[Callable[[Any], Segmenter]] = Registry(
    "way to cut words",
    {
        MERGES: build_merge_ranks,
        LONGEST_MATCHES: lambda model: build_automaton(model.tokens),
        SCORES: lambda model: ScoredAutomaton(
            build_automaton(model.tokens), np.array(model.scores, np.int32)
        ),
    },
)


def build_segmenter(model: Model, segmentation: str) -> Segmenter:
    if segmentation == SHORTEST:
        # Another library's vocabulary may hold its special tokens, which text must not become.
        special = set(model.special_tokens.values())
        tokens = [b"" if id_ in special and t[1:] else t for id_, t in enumerate(model.tokens)]
        return ScoredAutomaton(build_automaton(tokens), np.full(len(tokens), -1, np.int32))
    return _METHODS[model.traits.method](model)
