"""The orders in which pairs can win, and the table that keeps the counts for each."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from bpe_spark.registry import Registry, deferred

if TYPE_CHECKING:
    from bpe_spark.arrays import I32, I64
    from bpe_spark.trainers.messages import NeighbourCounts


class PairTable(Protocol):
    """The driver's counts of pairs. A pair is `left << 32 | right`."""

    @property
    def forgot_pairs(self) -> bool:
        """Whether a recount may find winners that `pop_winners` does not."""

    def start_count(self) -> None:
        """Get ready for a fresh count of all pairs."""

    def absorb(self, first: int, neighbours: Sequence["NeighbourCounts"], pairs: "I32") -> None:
        """Take in the slices' neighbour counts of the tokens from `first` on.

        `pairs` has the merges that have just made those tokens, and is empty in a count.
        """

    def finish_count(self, token_counts: Callable[[], "I64"]) -> None:
        """End a count. `token_counts` asks the slices how often each token occurs."""

    def pop_winners(self, limit: int) -> "I64":
        """Remove and return up to `limit` rows of (pair, count) that one round can merge."""

    def push_back(self, rows: "I64") -> None:
        """Put back the last winners of the last round, which were not merged."""

    def ban(self, pair: int) -> None:
        """Record that this winner of the last round may never be merged."""


class Order(NamedTuple):
    """An order of merges: the option that chooses it, and the table that implements it."""

    option: str
    table: Callable[..., PairTable]  # takes the criteria, a cap on the pairs, and the tokens


_TABLES = "trainers.bpe.tables"
ORDERS = Registry(
    "order of merges",
    {
        "ids": Order("ties", deferred(f"{_TABLES}.counts:CountTable")),
        "lexical": Order("ties", deferred(f"{_TABLES}.counts:LexicalTable")),
        "likelihood": Order("score", deferred(f"{_TABLES}.wordpiece:LikelihoodTable", False)),
        "ratio": Order("score", deferred(f"{_TABLES}.wordpiece:LikelihoodTable", True)),
    },
)


def orders_for(option: str) -> list[str]:
    return [name for name, order in ORDERS.items() if order.option == option]
