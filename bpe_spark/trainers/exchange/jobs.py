"""The exchange for clusters where tasks cannot connect to a leader (`--exchange jobs`)."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from bpe_spark.arrays import I32
from bpe_spark.errors import BpeSparkError
from bpe_spark.spark.runner import Runner, Shared
from bpe_spark.trainers.messages import Request, SliceBuilder
from bpe_spark.trainers.slicing import Slicer, SliceRows


class JobExchange:
    """Runs one Spark job for each round, with a task for each slice."""

    def __init__(self, runner: Runner, slicer: Slicer, build: SliceBuilder, slices: int) -> None:
        self._runner, self._build, self._run = runner, runner.share(build), uuid.uuid4().hex
        self._stack = ExitStack()
        # A slice's scratch files are on the executor that ran it last.
        pinned = runner.pin("Training", list(enumerate(slicer.deal(slices))))
        self._on_slices = self._stack.enter_context(pinned)

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        message = self._runner.share((request, pairs))
        answers = self._on_slices(partial(_answer, self._run, self._build, message))
        message.destroy()
        return answers

    def close(self, finished: bool) -> None:
        if finished:  # otherwise Spark removes its scratch folders when the application ends
            with self._stack, suppress(BpeSparkError):
                self._on_slices(partial(_forget, self._run))


def _answer(
    run: str,
    build: Shared[SliceBuilder],
    message: Shared[Any],
    numbered_rows: tuple[int, SliceRows],
) -> bytes:
    from bpe_spark.trainers.exchange.slice_cache import answer_from_cache

    request, pairs = message.value
    return answer_from_cache(run, *numbered_rows, build.value, request, pairs.copy())


def _forget(run: str, _: object) -> None:
    from bpe_spark.trainers.exchange.slice_cache import forget_run

    forget_run(run)
