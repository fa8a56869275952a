"""What the train stage asks of each kind of model's training, on the driver."""

from collections.abc import Iterator
from typing import Any, Protocol

from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.trainers.messages import Exchange, SliceBuilder


class Learner(Protocol):
    unit: str  # what progress counts
    build_slice: SliceBuilder  # it is pickled for the executors

    def rounds(
        self, exchange: Exchange, checkpoint: dict[str, Any] | None
    ) -> Iterator[tuple[int, int]]:
        """Train, from a checkpoint if any. After each round, yield progress: done, and of what."""

    def checkpoint(self) -> dict[str, Any]:
        """JSON, between rounds."""

    def totals(self) -> dict[str, Any]:
        """The sum of the slices' totals, once the rounds are over."""

    def model(self, vocab_size: int | None) -> Model:
        """With this many tokens, or as many as were learned."""
