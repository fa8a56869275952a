"""Slices in the driver's own process, to test and measure training without Spark."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from bpe_spark.arrays import I32
from bpe_spark.trainers.messages import Answerer, Request, SliceBuilder, in_memory
from bpe_spark.wordcount.batch import WordBatch


class InProcessExchange:
    def __init__(self, slices: Sequence[Answerer]) -> None:
        self._slices, self._sent = slices, 0

    @classmethod
    def of(cls, batch: WordBatch, build: SliceBuilder, slices: int) -> Self:
        shares = (np.arange(index, len(batch), slices) for index in range(slices))
        return cls([build(batch.take(rows), in_memory) for rows in shares])

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        unseen, self._sent = pairs[self._sent :], len(pairs)
        return [part.answer(request, unseen) for part in self._slices]
