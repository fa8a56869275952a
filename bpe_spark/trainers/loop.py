"""Run a learner's rounds to their end, with checkpoints, on the driver or in a task."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from bpe_spark.progress import Progress
from bpe_spark.storage import Location
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.trainers.folder import load_checkpoint, save_checkpoint
from bpe_spark.trainers.learner import Learner
from bpe_spark.trainers.messages import Exchange
from bpe_spark.trainers.options import TrainOptions


class Learned(NamedTuple):
    models: list[Model]  # by size, ascending; none if there were no words
    totals: dict[str, Any]


def run_rounds(
    learner: Learner,
    exchange: Exchange,
    options: TrainOptions,
    work: Location,
    check_lock: Callable[[], None],
) -> None:
    saved_at = time.monotonic()
    with Progress("Training", learner.unit) as progress:
        for done, total in learner.rounds(exchange, load_checkpoint(work)):
            progress.update(done, total)
            if time.monotonic() - saved_at >= options.checkpoint_seconds:
                check_lock()
                save_checkpoint(work, learner.checkpoint())
                saved_at = time.monotonic()


def learned_by(learner: Learner, options: TrainOptions) -> Learned:
    """It needs no slices, so they can give up their memory first."""
    totals, sizes = learner.totals(), options.vocab_size or [None]
    return Learned(list(map(learner.model, sizes)) if totals["words"] else [], totals)
