"""Run any kind of model's rounds of training to their end, and save checkpoints on the way."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from bpe_spark.progress import Progress
from bpe_spark.spark.failures import JobError, UnreachableError
from bpe_spark.storage import Location
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.trainers.folder import load_checkpoint, save_checkpoint
from bpe_spark.trainers.messages import Exchange, SliceBuilder
from bpe_spark.trainers.options import TrainOptions


class Learner(Protocol):
    """One way to train a model, as the loop sees it."""

    unit: str  # what progress counts
    build_slice: SliceBuilder  # it is pickled for the executors

    def rounds(
        self, exchange: Exchange, checkpoint: dict[str, Any] | None
    ) -> Iterator[tuple[int, int]]:
        """Train from the checkpoint, or afresh. After each round, yield (done, total) in `unit`."""

    def checkpoint(self) -> dict[str, Any]:
        """Return the state after the last whole round, as JSON values."""

    def totals(self) -> dict[str, Any]:
        """Return the sum of the slices' totals, once the rounds are over."""

    def model(self, vocab_size: int | None) -> Model:
        """Build the model with this many tokens, or with as many as were learned."""


class Learned(NamedTuple):
    """The result of training: the models, and the totals of the words."""

    models: list[Model]  # by size, ascending; none if there were no words
    totals: dict[str, Any]


@dataclass(frozen=True)
class Training:
    """The training loop, which runs on the driver or in the task that leads."""

    learner: Learner
    options: TrainOptions
    work: Location  # the folder for the checkpoint
    check_lock: Callable[[], None]  # raises if this run may not write there any more

    def run(self, exchange: Exchange) -> None:
        """Run the rounds that the checkpoint leaves to do, and close the exchange."""
        saved_at, is_saved, finished = time.monotonic(), True, False
        try:
            with Progress("Training", self.learner.unit) as progress:
                for done, total in self.learner.rounds(exchange, load_checkpoint(self.work)):
                    progress.update(done, total)
                    is_saved = time.monotonic() - saved_at >= self.options.checkpoint_seconds
                    if is_saved:
                        self._save()
                        saved_at = time.monotonic()
            finished = True
        except (JobError, UnreachableError):
            if not is_saved:  # so the next job repeats no round
                self._save()
            raise
        finally:
            exchange.close(finished)

    def learned(self) -> Learned:
        """Build the models. It is a step apart, so that the slices can free their memory first."""
        totals, sizes = self.learner.totals(), self.options.vocab_size or [None]
        return Learned(list(map(self.learner.model, sizes)) if totals["words"] else [], totals)

    def _save(self) -> None:
        self.check_lock()
        save_checkpoint(self.work, self.learner.checkpoint())
