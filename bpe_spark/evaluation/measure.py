"""Measure batches of documents in a task, and sum the counts by group and by tokenizer."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import xxhash

from bpe_spark.arrays import I64, U8, Array, Texts
from bpe_spark.evaluation.kernels import RoundTrip, count_characters_and_words, count_tokens
from bpe_spark.evaluation.sums import (
    EXCERPTS_KEPT,
    FAILURES_KEPT,
    Excerpt,
    Failure,
    GroupSums,
    TokenSums,
    first_failures,
)
from bpe_spark.readers.batch import Batch, ranges_in, texts_of
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.tokenizer import Tokenizer

_EXCERPT_BYTES, _LONGEST_NAME = 280, 200
_LONG_BYTES, _IDS_AT_ONCE = 16 << 20, 1 << 18
_CUT_WORDS = re.compile(r"\A\S{0,24}\s+|\s+\S{0,24}\Z")


class TokenizerMeter:
    """Runs one tokenizer over a task's batches, and keeps its tokens' uses and its failures."""

    def __init__(self, tokenizer: Tokenizer, traits: U8, allow_special: bool) -> None:
        self._tokenizer, self._traits, self._allow_special = tokenizer, traits.copy(), allow_special
        self._uses = np.zeros(tokenizer.vocab_size, np.int64)
        self._failures: list[Failure] = []

    @property
    def sums(self) -> TokenSums:
        return TokenSums(self._uses, self._failures)

    def measure(self, batch: Batch, split: int) -> list[Array]:
        """Return a column for each of TOKEN_COUNTS, with a value for each document."""
        texts, file = texts_of(batch), batch["file"][0].as_py()
        encoded = self._tokenizer.encode_texts(
            texts, allow_special=self._allow_special, markup=ranges_in(batch, "markup")
        )
        tokens = np.diff(encoded.offsets)
        by_trait = count_tokens(encoded.ids, encoded.offsets, self._traits, self._uses)
        trip = RoundTrip(texts, self._decoded(texts, encoded))
        failures = [
            Failure(whitespace_only, split, file, batch["line"][row].as_py(), *trip.excerpts(row))
            for whitespace_only in (False, True)
            for row in np.flatnonzero(trip.failed & (trip.whitespace_only == whitespace_only))[
                :FAILURES_KEPT
            ]
        ]
        self._failures = first_failures(self._failures + failures)
        return [tokens, *by_trait, tokens == 0, trip.failed, trip.whitespace_only]

    def _decoded(self, texts: Texts, encoded: Encoded) -> Texts:
        """Decode a batch.

        A long batch is first compared with its decoding a part at a time. They are mostly equal,
        and then `texts` is returned and no second copy is held.
        """
        ids, model, done = encoded.ids, self._tokenizer.model, 0
        if texts.nbytes > _LONG_BYTES and model is not None and model.traits.keeps_spaces:
            lengths = np.zeros(len(texts), np.int64)
            for start in range(0, len(ids), _IDS_AT_ONCE):
                part = self._tokenizer.decode_texts(
                    ids, encoded.offsets.clip(start, start + _IDS_AT_ONCE)
                )
                if not np.array_equal(
                    part.data[: part.nbytes], texts.data[done : done + part.nbytes]
                ):
                    break
                lengths, done = lengths + np.diff(part.offsets), done + part.nbytes
            else:
                if np.array_equal(lengths, np.diff(texts.offsets)):
                    return texts
        return self._tokenizer.decode_texts(ids, encoded.offsets)


def measure_groups(
    batch: Batch, split: int, group_column: str, meters: Sequence[TokenizerMeter]
) -> Iterator[tuple[str | None, GroupSums]]:
    """Measure a batch with every meter, and yield each group's name and sums."""
    texts = texts_of(batch)
    lengths = np.diff(texts.offsets)
    characters, words = count_characters_and_words(texts)
    columns = [np.ones_like(lengths), lengths, characters, words]
    columns += [column for meter in meters for column in meter.measure(batch, split)]

    names, codes = _groups_of(batch, group_column)
    priorities = _excerpt_priorities(lengths, characters, words)
    order = np.lexsort((priorities, codes))
    bounds = np.searchsorted(codes[order], np.arange(len(names) + 1))
    sums = np.stack([np.add.reduceat(c[order], bounds[:-1], dtype=np.int64) for c in columns], 1)
    for name, counts, (start, end) in zip(names, sums, pairwise(bounds.tolist()), strict=True):
        rows = order[start:end][:EXCERPTS_KEPT]
        excerpts = {Excerpt(int(priorities[row]), _excerpt(texts, row)) for row in rows}
        yield name, GroupSums(counts, sorted(excerpts))


def _groups_of(batch: Batch, column: str) -> tuple[list[str | None], Array]:
    """Return the names of a batch's groups, and each document's index among them."""
    coded = batch[column].dictionary_encode(null_encoding="encode")
    names = coded.dictionary.to_pylist()
    if column == "group":  # a record may hold anything there
        names = [_shortened_name(name) if name else None for name in names]
    return names, np.from_dlpack(coded.indices)


def _shortened_name(name: str) -> str:
    """Cut a long name short, and add its hash so that it stays distinct."""
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}…{xxhash.xxh3_64_hexdigest(name.encode())}"


def _excerpt_priorities(lengths: I64, characters: I64, words: I64) -> I64:
    """Give each text a pseudo-random priority for being shown. The lowest wins.

    It is a hash of the counts, which needs no second pass over the text. Short texts come last.
    """
    mixed: I64 = (lengths + (characters << 21) + (words << 42)) * 0x5851F42D4C957F2D
    shortfall: I64 = np.maximum(_EXCERPT_BYTES - lengths, 0)
    return shortfall << 32 | (mixed >> 32) & 0xFFFFFFFF


def _excerpt(texts: Texts, row: int) -> str:
    """Return the middle of a text, since its ends are often a header and a footer."""
    text = texts.data[texts.offsets[row] : texts.offsets[row + 1]]
    if len(text) <= _EXCERPT_BYTES:
        return text.tobytes().decode()
    start = (len(text) - _EXCERPT_BYTES) // 2
    middle = text[start : start + _EXCERPT_BYTES].tobytes().decode(errors="ignore")
    return _CUT_WORDS.sub("", middle) or middle
