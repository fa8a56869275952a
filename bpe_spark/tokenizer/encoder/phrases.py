"""Encode pieces as long as a sentence, as superword tokenizers have, with the word cache's help.

Call a merge *late* from the first that joins a letter to a space, and *early* before it. No early
merge joins `f` to ` `, so under the early merges `of the` is `of` and ` the` end to end, and the
cache has both. If no early merge takes a token that a late one makes, then BPE does all that it
can with the early ones and never returns to them. So the late ones go on from the words' tokens.
`reference.merge_word` is the plain version.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, PADDING, U8, U32
from bpe_spark.kernels.intrinsics import count_bits, get, load16, low_bits, put
from bpe_spark.kernels.jit import kernel
from bpe_spark.pretokenize.scanners.masks import write_positions
from bpe_spark.tokenizer.encoder.memory import Workspace, workspace_for
from bpe_spark.tokenizer.encoder.merge_ranks import MergeRanks, build_merge_ranks
from bpe_spark.tokenizer.encoder.merging import merge_run
from bpe_spark.tokenizer.encoder.whole_tokens import (
    ABSENT,
    WholeWords,
    build_whole_words,
    whole_word,
)
from bpe_spark.tokenizer.models.byte_bpe import BpeModel

_SPACE = ord(" ")


class Stages(NamedTuple):
    """A superword model, split into its early merges and its late ones."""

    early: BpeModel
    parts: U8  # by two bytes, as `load16` reads them: 1 if no early merge joins them
    late: MergeRanks
    words: WholeWords  # phrases that are taken whole before any merging

    def cut(self, data: U8, bounds: I64) -> tuple[I64, I64]:
        """Cut phrases into words. Return the words' bounds, and each phrase's index in those."""
        words, places = np.empty(bounds[-1] - bounds[0] + PADDING, np.int64), np.empty_like(bounds)
        _cut_into_words(self.parts, data, bounds, words, places)
        return words[: places[-1] + 1], places

    def merge_late(self, data: U8, bounds: I64, ids: U32, ends: I64) -> None:
        """Apply the late merges to each phrase's IDs, in place, and update `ends`."""
        if len(self.late.merged_ids) or len(self.words.ids):
            space = workspace_for(int(np.diff(ends).max()))
            _merge_late(self.late, self.words, space, data, bounds, ids, ends)


def stages_of(model: BpeModel) -> Stages | None:
    """Split the model's merges in two. Return None if that might change any token."""
    tokens, pairs = model.tokens, model.pairs
    lasts = np.array([token[-1] if token else 0 for token in tokens])[pairs[:, 0]]
    firsts = np.array([token[0] if token else 0 for token in tokens])[pairs[:, 1]]
    joins_words = (firsts == _SPACE) & np.isin(lasts | 0x20, range(ord("a"), ord("z") + 1))
    early = int(np.append(joins_words, True).argmax())
    has_all_bytes = all(bytes([byte]) in model.ids for byte in range(256))
    if not has_all_bytes or np.isin(pairs[:early], model.merged_ids[early:]).any():
        return None
    keys = pairs[:, 0] * len(tokens) + pairs[:, 1]
    if np.isin(keys[:early], keys[early:]).any():  # a repeated merge has its last rank
        return None
    parts = np.ones(1 << 16, np.uint8)
    parts[firsts[:early] << 8 | lasts[:early]] = 0
    late = build_merge_ranks(replace(model, merges=model.merges[early:], counts=()))
    return Stages(
        replace(model, merges=model.merges[:early], counts=(), ignore_merges=False),
        parts,
        late,
        build_whole_words(tokens if model.ignore_merges else ()),
    )


@kernel
def _cut_into_words(parts: U8, data: U8, bounds: I64, words: I64, places: I64) -> None:
    """Write the bounds of the words, found 64 bytes at a time as a mask of their starts."""
    first, end, phrase, count = get(bounds, 0), get(bounds, len(bounds) - 1), 0, 0
    for block in range(first, end, 64):
        starts = 0
        for lane in range(64):
            starts |= get(parts, load16(data, block + lane)) << lane
        starts = starts << 1 | get(parts, load16(data, max(block - 1, 0)))
        while get(bounds, phrase) < min(block + 64, end):
            lane = get(bounds, phrase) - block
            starts |= 1 << lane
            put(places, phrase, count + count_bits(starts & low_bits(lane)))
            phrase += 1
        count = write_positions(starts & low_bits(end - block), block, words, count)
    put(places, phrase, count)
    put(words, count, end)


@kernel
def _merge_late(
    late: MergeRanks,
    words: WholeWords,
    space: Workspace,
    data: U8,
    bounds: I64,
    ids: U32,
    ends: I64,
) -> None:
    read = out = get(ends, 0)
    for phrase in range(len(bounds) - 1):
        count, start = get(ends, phrase + 1) - read, get(bounds, phrase)
        whole = whole_word(words, data, start, get(bounds, phrase + 1) - start)
        if whole != ABSENT or count == 1:
            put(ids, out, get(ids, read) if whole == ABSENT else whole)
            out += 1
        else:
            for index in range(count):
                put(space.symbols, index + 1, get(ids, read + index))
            out = merge_run(late, space, read, read, count, ids, out)
        read += count
        put(ends, phrase + 1, out)
