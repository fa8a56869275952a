"""The exchange for clusters where tasks may not connect to the driver: a Spark job each round."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from bpe_spark.arrays import I32
from bpe_spark.errors import BpeSparkError
from bpe_spark.spark.cluster import Cluster
from bpe_spark.training.messages import Request, SliceBuilder
from bpe_spark.training.share import Share, Shares


class JobExchange:
    def __init__(self, cluster: Cluster, shares: Shares, build: SliceBuilder, slices: int) -> None:
        self._cluster, self._build, self.slices = cluster, build, slices
        self._run = uuid.uuid4().hex
        # Spark prefers the executor that caches a partition, which is where its scratch files are.
        numbered = list(enumerate(shares.deal(slices)))
        self._shares = cluster.context.parallelize(numbered, slices).cache()

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        message = self._cluster.context.broadcast((self._build, request, pairs))
        answers = self._shares.map(partial(_answer, self._run, message))
        results = self._cluster.collect("train", answers, show_progress=False)
        message.destroy()
        return results

    def close(self, finished: bool) -> None:
        if finished:  # otherwise Spark removes its scratch folders when the application ends
            with suppress(BpeSparkError):
                forget = self._shares.map(partial(_forget, self._run))
                self._cluster.collect("train", forget, show_progress=False)
            self._shares.unpersist()


def _answer(run: str, message: Any, numbered_share: tuple[int, Share]) -> bytes:
    from bpe_spark.training.slice_cache import answer_from_cache

    index, share = numbered_share
    build, request, pairs = message.value
    return answer_from_cache(run, index, share, build, request, pairs.copy())


def _forget(run: str, _: object) -> None:
    from bpe_spark.training.slice_cache import forget_run

    forget_run(run)
