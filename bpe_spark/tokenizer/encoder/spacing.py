"""Count the documents whose whitespace a model of words, which keeps none, will not give back.

Decoding puts one space at every break between words, and each run of whitespace is a break. So
a text comes back if its whitespace is single inner spaces, as many as its IDs have breaks.
"""

from bpe_spark.arrays import I64, U8, U32, Texts
from bpe_spark.kernels.intrinsics import get
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.characters import WHITESPACE, class_table, skip_run
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.models.subword import ENDS_WORD, STARTS_WORD

_IRREGULAR, _SPACE = -1, ord(" ")


def count_respaced(edges: U8, texts: Texts, encoded: Encoded) -> int:
    return _count(class_table(), edges, texts.data, texts.offsets, encoded.ids, encoded.offsets)


@inline
def _single_spaces(classes: U8, data: U8, start: int, end: int) -> int:
    spaces = 0
    while start < end:
        after = skip_run(classes, data, start, end, ~WHITESPACE)
        if after == end:
            break
        if after == start or after == end - 1 or get(data, after) != _SPACE:
            return _IRREGULAR
        start, spaces = after + 1, spaces + 1
    return spaces


@inline
def _breaks(edges: U8, ids: U32, start: int, end: int) -> int:
    breaks = 0
    for place in range(start + 1, end):
        before, after = get(edges, get(ids, place - 1)), get(edges, get(ids, place))
        breaks += (before & ENDS_WORD | after & STARTS_WORD) != 0
    return breaks


@kernel
def _count(classes: U8, edges: U8, data: U8, offsets: I64, ids: U32, id_offsets: I64) -> int:
    count = 0
    for text in range(len(offsets) - 1):
        spaces = _single_spaces(classes, data, get(offsets, text), get(offsets, text + 1))
        first, end = get(id_offsets, text), get(id_offsets, text + 1)
        count += spaces == _IRREGULAR or spaces != _breaks(edges, ids, first, end)
    return count
