"""Convert ranges of a text's bytes to ranges of its tokens, for a loss mask.

If "the river" encodes to `the`, ` ri` and `ver`, then bytes 4 to 9 ("river") overlap tokens 1 to 3.
"""

from itertools import pairwise

import numpy as np

from bpe_spark.arrays import I64, Texts, offsets_of
from bpe_spark.pretokenize.ranges import Ranges, bounds_within
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.tokenizer import Tokenizer

_CONTEXT_BYTES = 256  # more than any special token has


def token_ranges(
    tokenizer: Tokenizer, texts: Texts, encoded: Encoded, ranges: Ranges, markup: Ranges | None
) -> Ranges:
    """Return, for each range of bytes, the range of the tokens that overlap it.

    `markup` is where special tokens were recognized, or None if they were everywhere. A range that
    stops past its text's end also stops one past its tokens.
    """
    token_starts = offsets_of(tokenizer.token_sizes[encoded.ids])  # as the tokens spell the texts
    sizes = ranges.spread(np.diff(texts.offsets))
    spelled = clipped = ranges._replace(bounds=np.minimum(ranges.bounds, sizes))
    if encoded.losses or not np.array_equal(token_starts[encoded.offsets], texts.offsets):
        spelled = _as_spelled(tokenizer, texts, clipped, markup)
    bounds = spelled.among(token_starts[encoded.offsets])
    bounds[::2] = token_starts.searchsorted(bounds[::2], "right") - 1
    bounds[1::2] = token_starts.searchsorted(bounds[1::2])
    bounds = (bounds - ranges.spread(encoded.offsets[:-1])).clip(
        0, ranges.spread(np.diff(encoded.offsets))
    )
    is_empty = clipped.bounds[::2] == clipped.bounds[1::2]
    bounds[1::2][is_empty] = bounds[::2][is_empty]
    return ranges._replace(bounds=bounds + (ranges.bounds > sizes))


def _as_spelled(
    tokenizer: Tokenizer, texts: Texts, ranges: Ranges, markup: Ranges | None
) -> Ranges:
    """Move the ranges' bounds to where they fall in the text that the tokens spell.

    That text differs from the input if the tokenizer normalizes, or adds or strips spaces. Such
    changes depend only on nearby text. So we encode a window up to one bound, and again up to the
    next, and the difference in the tokens' lengths is the distance between the two bounds.
    """
    windows, window_markup = [], []
    for row, text in enumerate(texts.to_list()):
        text_markup = markup.of_text(row) if markup else np.array([0, len(text)])
        for previous, bound in pairwise([0, *ranges.of_text(row).tolist()]):
            start = max(previous - _CONTEXT_BYTES, 0)
            while start and text[start] & 0xC0 == 0x80:
                start -= 1
            for stop in previous, bound:
                windows.append(text[start:stop])
                window_markup.append(bounds_within(text_markup, start, stop).tolist())
    encoded = tokenizer.encode_texts(Texts.of(windows), markup=Ranges.of(window_markup))
    sizes: I64 = np.diff(offsets_of(tokenizer.token_sizes[encoded.ids])[encoded.offsets])
    places = offsets_of(sizes[1::2] - sizes[::2])
    return ranges._replace(bounds=places[1:] - ranges.spread(places[ranges.offsets[:-1]]))
