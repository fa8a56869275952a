"""Words with their counts, as flat arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bpe_spark.arrays import I64, PADDING, Array, Texts, offsets_of


@dataclass(frozen=True, eq=False)
class WordBatch:
    words: Texts
    counts: I64
    source: str | None = field(default=None, kw_only=True)  # if the table keeps sources apart

    @classmethod
    def of(cls, counts: Mapping[bytes, int]) -> Self:
        return cls(Texts.of(counts), np.array(list(counts.values()), np.int64))

    @classmethod
    def join(cls, parts: Iterable["WordBatch"]) -> Self:
        batches: list[WordBatch] = [cls.of({}), *parts]
        data = [batch.words.data[: batch.words.nbytes] for batch in batches]
        offsets = offsets_of(np.concatenate([batch.lengths for batch in batches]))
        words = Texts(np.concatenate([*data, np.zeros(PADDING, np.uint8)]), offsets)
        return cls(words, np.concatenate([batch.counts for batch in batches]))

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def lengths(self) -> I64:
        return np.diff(self.words.offsets)

    @property
    def text_bytes(self) -> int:
        """The size of the text that these counts stand for."""
        lengths = self.lengths
        if np.einsum("i,i", lengths, self.counts, dtype=np.float64) < 2.0**62:
            return int(lengths @ self.counts)
        return int(lengths.astype(object) @ self.counts.astype(object))

    @property
    def totals(self) -> dict[str, int]:
        return {"words": len(self), "word_bytes": self.words.nbytes, "text_bytes": self.text_bytes}

    def take(self, rows: Array) -> Self:
        return type(self)(self.words.take(rows), self.counts[rows])

    def where(self, keep: Array) -> Self:
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def sorted_by_spelling(self) -> Self:
        """Sort the words by falling count, and equal counts in byte order."""
        import pyarrow.compute as pc

        order = pc.sort_indices(self.words.to_arrow()).to_numpy()
        return self.take(order[np.argsort(-self.counts[order], kind="stable")])

    def to_dict(self) -> dict[bytes, int]:
        return dict(zip(self.words.to_list(), self.counts.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class WordsByLanguage(WordBatch):
    """The words of several languages. Language i has the rows from `rows[i]` to `rows[i + 1]`."""

    rows: I64

    @classmethod
    def of_languages(cls, languages: Sequence[WordBatch]) -> Self:
        joined = WordBatch.join(languages)
        return cls(joined.words, joined.counts, offsets_of(list(map(len, languages))))
