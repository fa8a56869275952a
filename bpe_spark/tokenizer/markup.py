"""Encode texts whose special tokens count only in their markup: the ranges that a template wrote.

Nearly every text spells no special token outside its markup, and is encoded whole with special
tokens allowed. Any other text is first cut at the tokens that count, and its parts are encoded as
ordinary text.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from bpe_spark.arrays import Array, Texts, offsets_of
from bpe_spark.pretokenize.ranges import Ranges
from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder
from bpe_spark.tokenizer.engine import Encoded, Engine
from bpe_spark.tokenizer.kernel_engine import KernelEngine
from bpe_spark.tokenizer.options import Mode


def encode_marked(
    engine: Engine, finder: AddedTokenFinder, texts: Texts, markup: Ranges, mode: Mode
) -> Encoded:
    """Encode the texts, and count those that spell a special token outside `markup`."""
    has_strays = finder.have_tokens_outside(texts, markup)
    is_cut = has_strays | _may_normalize_into_special(engine)
    if not is_cut.any():
        return engine.encode(texts, True, mode)
    rows = np.flatnonzero(is_cut)
    cut_texts = texts.take(rows)
    cut = finder.cut_within(cut_texts, markup.take(rows))
    if isinstance(engine, KernelEngine):  # it must know where a text starts, to put a space there
        encoded_cut = engine.encode(cut_texts, False, mode, cut)
    else:
        encoded_cut = cut.rejoin(engine.encode(cut.parts, False, mode))
    encoded_whole = engine.encode(texts.take(np.flatnonzero(~is_cut)), True, mode)
    return replace(
        _interleaved(encoded_whole, encoded_cut, is_cut), spelling_special=int(has_strays.sum())
    )


def _may_normalize_into_special(engine: Engine) -> bool:
    """Whether normalizing can make a special token, as NFKC makes `<s>` of a fullwidth one."""
    if not (model := engine.model) or not model.pre_tokenizer.normalize:
        return False
    return any(token.special and token.normalized for token in model.added_tokens)


def _interleaved(first: Encoded, second: Encoded, is_second: Array) -> Encoded:
    """Interleave two batches. `is_second` says which of them each text comes from."""
    lengths = np.empty(len(is_second), np.int64)
    lengths[~is_second], lengths[is_second] = np.diff(first.offsets), np.diff(second.offsets)
    of_second = np.repeat(is_second, lengths)
    ids = np.empty(len(of_second), np.uint32)
    ids[~of_second], ids[of_second] = first.ids, second.ids
    return Encoded(ids, offsets_of(lengths), dict(Counter(first.losses) + Counter(second.losses)))
