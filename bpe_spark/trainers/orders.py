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
        """All pairs are about to be counted."""

    def absorb(self, first: int, neighbours: Sequence["NeighbourCounts"], pairs: "I32") -> None:
        """Add up the tokens' from `first` on. `pairs` just made them, or is empty in a count."""

    def finish_count(self, token_counts: Callable[[], "I64"]) -> None:
        """All pairs are in. `token_counts` asks the slices how often each token occurs."""

    def pop_winners(self, limit: int) -> "I64":
        """Rows of (pair, count) that can be merged in one round. There may be none."""

    def push_back(self, rows: "I64") -> None:
        """The last round's last winners were not merged."""

    def ban(self, pair: int) -> None:
        """This pair of the last round can never win."""


class Order(NamedTuple):
    option: str  # the one that chooses it
    table: Callable[..., PairTable]  # of the criteria, a cap on the pairs, and the tokens


_TABLES = "trainers.bpe.tables"
ORDERS = Registry(
    "order of merges",
    {
        "ids": Order("ties", deferred(f"{_TABLES}.counts:CountTable")),
        "lexical": Order("ties", deferred(f"{_TABLES}.lexical:LexicalTable")),
        "likelihood": Order("score", deferred(f"{_TABLES}.wordpiece:LikelihoodTable", False)),
        "ratio": Order("score", deferred(f"{_TABLES}.wordpiece:LikelihoodTable", True)),
    },
)


def orders_for(option: str) -> list[str]:
    return [name for name, order in ORDERS.items() if order.option == option]
