"""From ranges of a text's bytes to the tokens that overlap them."""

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
    """Special tokens count in `markup`, or with none anywhere.

    A range that stops past its text's end also stops one past its tokens.
    """
    places = offsets_of(tokenizer.token_sizes[encoded.ids])  # as the tokens spell the texts
    sizes = ranges.spread(np.diff(texts.offsets))
    spelled = within = ranges._replace(bounds=np.minimum(ranges.bounds, sizes))
    if encoded.losses or not np.array_equal(places[encoded.offsets], texts.offsets):
        spelled = _as_spelled(tokenizer, texts, within, markup)
    bounds = spelled.among(places[encoded.offsets])
    bounds[::2] = places.searchsorted(bounds[::2], "right") - 1
    bounds[1::2] = places.searchsorted(bounds[1::2])
    bounds = (bounds - ranges.spread(encoded.offsets[:-1])).clip(
        0, ranges.spread(np.diff(encoded.offsets))
    )
    is_empty = within.bounds[::2] == within.bounds[1::2]
    bounds[1::2][is_empty] = bounds[::2][is_empty]
    return ranges._replace(bounds=bounds + (ranges.bounds > sizes))


def _as_spelled(
    tokenizer: Tokenizer, texts: Texts, ranges: Ranges, markup: Ranges | None
) -> Ranges:
    """For a tokenizer that normalizes, or adds or strips spaces, which it does by what is near.

    So the way from one bound to the next is as long as the tokens that it adds to what precedes it.
    """
    windows, marked = [], []
    for row, text in enumerate(texts.to_list()):
        own_markup = markup.of_text(row) if markup else np.array([0, len(text)])
        for before, bound in pairwise([0, *ranges.of_text(row).tolist()]):
            start = max(before - _CONTEXT_BYTES, 0)
            while start and text[start] & 0xC0 == 0x80:
                start -= 1
            for stop in before, bound:
                windows.append(text[start:stop])
                marked.append(bounds_within(own_markup, start, stop).tolist())
    encoded = tokenizer.encode_texts(Texts.of(windows), markup=Ranges.of(marked))
    sizes: I64 = np.diff(offsets_of(tokenizer.token_sizes[encoded.ids])[encoded.offsets])
    places = offsets_of(sizes[1::2] - sizes[::2])
    return ranges._replace(bounds=places[1:] - ranges.spread(places[ranges.offsets[:-1]]))
