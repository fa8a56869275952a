"""Synthetic word tables: Zipf counts, and one word in twenty long and unspaced as in Chinese."""

from pathlib import Path

import numpy as np

from bpe_spark.arrays import I64, U8, Texts, offsets_of, padded
from bpe_spark.storage import Location
from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.parquet import write_words

_WORDS_PER_FILE = 1_000_000
_LONG_SHARE = 0.05
_HAN_CHARACTERS = 3000


def zipf_table(folder: Path, words: int) -> Path:
    for part, first in enumerate(range(0, words, _WORDS_PER_FILE)):
        if not (folder / f"{part}.parquet").exists():
            ranks = np.arange(first + 1, min(first + _WORDS_PER_FILE, words) + 1)
            block = WordBatch(_spell(ranks, np.random.default_rng(part)), words // ranks)
            write_words(Location.of(folder), f"{part}.parquet", [block])
    return folder


def _spell(ranks: I64, generator: np.random.Generator) -> Texts:
    """A random stem, then the rank in base 26, which makes each word distinct."""
    is_long = generator.random(len(ranks)) < _LONG_SHARE
    characters = generator.integers(8, 40, len(ranks))
    stems = np.where(is_long, 3 * characters, generator.integers(1, 8, len(ranks)))
    offsets = offsets_of(stems + 6)
    data = (_zipf(generator, 26, offsets[-1]) + ord("a")).astype(np.uint8)
    for digit in range(6):
        data[offsets[1:] - 1 - digit] = ord("a") + ranks // 26**digit % 26
    _write_han(data, offsets[:-1][is_long], characters[is_long], generator)
    return Texts(padded(data), offsets)


def _write_han(data: U8, starts: I64, lengths: I64, generator: np.random.Generator) -> None:
    within = np.arange(lengths.sum()) - np.repeat(offsets_of(lengths)[:-1], lengths)
    positions = np.repeat(starts, lengths) + 3 * within
    codes = 0x4E00 + 7 * _zipf(generator, _HAN_CHARACTERS, len(positions))
    data[positions] = 0xE0 | codes >> 12
    data[positions + 1] = 0x80 | codes >> 6 & 0x3F
    data[positions + 2] = 0x80 | codes & 0x3F


def _zipf(generator: np.random.Generator, kinds: int, size: int) -> I64:
    odds = 1 / np.arange(1, kinds + 1)
    return generator.choice(kinds, size, p=odds / odds.sum())
