"""Slices in the driver's own process, to test and measure the loop without Spark."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from bpe_spark.arrays import I32
from bpe_spark.training.messages import Request
from bpe_spark.training.slice import Slice
from bpe_spark.words.block import WordBlock


class InProcessExchange:
    def __init__(self, slices: Sequence[Slice]) -> None:
        self._slices = slices

    @classmethod
    def of(cls, block: WordBlock, tokens: int, slices: int) -> Self:
        shares = (np.arange(index, len(block), slices) for index in range(slices))
        return cls([Slice.build(block.take(rows), tokens) for rows in shares])

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        return [part.answer(request, pairs[2 * part.merges :]) for part in self._slices]
