"""The driver's pair table for WordPiece.

Scores can rise, so a round has one merge and the table has no cap. Counts only fall, so a pair that
is rarer than the minimum frequency can still be forgotten.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bpe_spark.arrays import I32, I64
from bpe_spark.trainers.bpe.tables import score_kernels as kernels
from bpe_spark.trainers.bpe.tables.score_kernels import COUNT, NONE, RECORD, USED, ScoreArrays
from bpe_spark.trainers.criteria import Criteria
from bpe_spark.trainers.messages import NeighbourCounts, join_counts


class LikelihoodTable:
    """A `PairTable` in which the highest gain in likelihood wins, or the highest ratio."""

    forgot_pairs = False

    def __init__(
        self, by_ratio: bool, criteria: Criteria, cap: int, tokens: Sequence[bytes]
    ) -> None:
        leaves = 1 << criteria.tokens.bit_length()
        self._winner = NONE
        self._state = state = ScoreArrays(
            pairs=np.empty(0, np.int64),
            heads=np.full(2 * criteria.tokens, NONE, np.int64),
            token_counts=np.zeros(criteria.tokens, np.int64),
            nominees=np.full(leaves, NONE, np.int64),
            scores=np.zeros(leaves),
            versions=np.zeros(leaves, np.int64),
            # Inner nodes start with the last leaf, which is past the tokens and has no nominee.
            tree=np.concatenate([np.full(leaves, leaves - 1), np.arange(leaves)], dtype=np.int32),
            registers=np.zeros(kernels.REGISTERS, np.int64),
            spans=np.zeros(criteria.tokens, np.int64),
            sums=np.zeros(2 * criteria.tokens, np.int64),
            touched=np.zeros(2 * criteria.tokens + 1, np.int32),
        )
        state.spans[: len(tokens)] = [criteria.length(token) for token in tokens]
        limits = (max(criteria.min_frequency, 1), criteria.max_token_length, by_ratio)
        state.registers[[kernels.MIN_COUNT, kernels.MAX_SPAN, kernels.BY_RATIO]] = limits

    def start_count(self) -> None:
        """Do nothing: pairs are counted only once, while the table is still empty."""

    def absorb(self, first: int, neighbours: Sequence[NeighbourCounts], pairs: I32) -> None:
        joined = join_counts(neighbours)
        self._make_room(len(joined.keys))
        if len(pairs):
            kernels.absorb_merge(self._state, *joined, self._winner, first)
        else:
            kernels.insert_counted(self._state, *joined, first, len(neighbours[0].cuts))

    def finish_count(self, token_counts: Callable[[], I64]) -> None:
        counts = token_counts()
        self._state.token_counts[: len(counts)] = counts
        self._state.registers[kernels.ALL_TOKENS] = counts.sum()
        kernels.nominate_all(self._state, len(counts))

    def pop_winners(self, limit: int) -> I64:
        self._winner = kernels.winner(self._state)
        if self._winner == NONE:
            return np.empty((0, 2), np.int64)
        return self._state.pairs[self._winner : self._winner + 2].reshape(1, 2)

    def push_back(self, rows: I64) -> None:
        """Do nothing, since a winner stays in the table until it is merged."""

    def ban(self, pair: int) -> None:
        """Remove the last winner, which is the only pair that can be banned."""
        self._state.pairs[self._winner + COUNT] = 0
        self._state.registers[kernels.VERSION] += 1

    def _make_room(self, more_pairs: int) -> None:
        used = self._state.registers[USED]
        if used + RECORD * more_pairs > len(self._state.pairs):
            pairs = np.empty(2 * (used + RECORD * more_pairs), np.int64)
            pairs[:used] = self._state.pairs[:used]
            self._state = self._state._replace(pairs=pairs)
