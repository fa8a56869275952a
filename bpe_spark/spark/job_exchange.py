"""The exchange for clusters where tasks may not connect to the driver: a Spark job each round."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from bpe_spark.arrays import I32
from bpe_spark.errors import BpeSparkError
from bpe_spark.spark.classic import Cluster
from bpe_spark.training.messages import Request, SliceBuilder
from bpe_spark.training.slicing import Slicer, SliceRows


class JobExchange:
    def __init__(self, cluster: Cluster, slicer: Slicer, build: SliceBuilder, slices: int) -> None:
        self._cluster, self._build, self.slices = cluster, build, slices
        self._run = uuid.uuid4().hex
        # Spark prefers the executor that caches a partition, which is where its scratch files are.
        numbered = list(enumerate(slicer.deal(slices)))
        self._slicer = cluster.context.parallelize(numbered, slices).cache()

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        message = self._cluster.context.broadcast((self._build, request, pairs))
        answers = self._slicer.map(partial(_answer, self._run, message))
        results = self._cluster.collect("train", answers, show_progress=False)
        message.destroy()
        return results

    def close(self, finished: bool) -> None:
        if finished:  # otherwise Spark removes its scratch folders when the application ends
            with suppress(BpeSparkError):
                forget = self._slicer.map(partial(_forget, self._run))
                self._cluster.collect("train", forget, show_progress=False)
            self._slicer.unpersist()


def _answer(run: str, message: Any, numbered_rows: tuple[int, SliceRows]) -> bytes:
    from bpe_spark.training.slice_cache import answer_from_cache

    index, rows = numbered_rows
    build, request, pairs = message.value
    return answer_from_cache(run, index, rows, build, request, pairs.copy())


def _forget(run: str, _: object) -> None:
    from bpe_spark.training.slice_cache import forget_run

    forget_run(run)
