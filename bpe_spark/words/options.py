"""How to run the count. None of it changes a word's count."""

from dataclasses import dataclass

from bpe_spark.errors import require_at_least


@dataclass(frozen=True)
class CountOptions:
    table_bytes: int = 256 << 20  # a task's table flushes to the shuffle at this size
    partitions: int | None = None  # by default, from the size of the input
    step_bytes: int | None = None  # input between resume points; by default, from the slots

    def __post_init__(self) -> None:
        require_at_least(self, table_bytes=1 << 20, partitions=1, step_bytes=1)
