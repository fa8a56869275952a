"""Encode texts in which special tokens count only inside some ranges, a template's own.

Nearly every text spells none elsewhere, and is encoded whole with special tokens allowed. Any other
is first cut at the tokens that count, and its parts are ordinary text.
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
    engine: Engine, special: AddedTokenFinder, texts: Texts, markup: Ranges, mode: Mode
) -> Encoded:
    has_strays = special.have_strays(texts, markup)
    is_cut = has_strays | _may_normalize_into_special(engine)
    if not is_cut.any():
        return engine.encode(texts, True, mode)
    rows = np.flatnonzero(is_cut)
    own = texts.take(rows)
    cut = special.cut_within(own, markup.take(rows))
    if isinstance(engine, KernelEngine):  # it must know where a text starts, to put a space there
        with_strays = engine.encode(own, False, mode, cut)
    else:
        with_strays = cut.rejoin(engine.encode(cut.parts, False, mode))
    without = engine.encode(texts.take(np.flatnonzero(~is_cut)), True, mode)
    return replace(_merged(without, with_strays, is_cut), spelling_special=int(has_strays.sum()))


def _may_normalize_into_special(engine: Engine) -> bool:
    """As NFKC makes `<s>` of a fullwidth spelling, if that token is sought in normalized text."""
    if not (model := engine.model) or not model.pre_tokenizer.normalize:
        return False
    return any(token.special and token.normalized for token in model.added_tokens)


def _merged(first: Encoded, second: Encoded, is_second: Array) -> Encoded:
    lengths = np.empty(len(is_second), np.int64)
    lengths[~is_second], lengths[is_second] = np.diff(first.offsets), np.diff(second.offsets)
    of_second = np.repeat(is_second, lengths)
    ids = np.empty(len(of_second), np.uint32)
    ids[~of_second], ids[of_second] = first.ids, second.ids
    return Encoded(ids, offsets_of(lengths), dict(Counter(first.losses) + Counter(second.losses)))
