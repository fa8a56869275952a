"""The driver's side of EM: turn expected counts into probabilities, and value each token.

Arrays are indexed by the trie's nodes. As in the kernels, only operations that every machine rounds
alike touch floats.
"""

import math

import numpy as np

from bpe_spark.arrays import I64, Array
from bpe_spark.tokenizer.models.subword import SCORE_UNIT
from bpe_spark.trainers.messages import Exchange
from bpe_spark.trainers.unigram.path_kernels import LOW_BITS, LOW_MASK, SHARE_BITS
from bpe_spark.trainers.unigram.slice import Lattice, Question, ask
from bpe_spark.trainers.unigram.trie import Trie, pack

_LOG_2 = 0.6931471805599453


def expected_counts(exchange: Exchange, trie: Trie, chances: Array) -> Array:
    """Ask the slices how often each token occurs, over all cuts weighted by their probability."""
    answers = ask(exchange, Question.EXPECTED_COUNTS, pack(trie, chances))
    sums = np.zeros(2 * np.count_nonzero(chances), np.int64)
    for answer in answers:
        sums += np.frombuffer(answer, np.int64)
    low, high = sums[::2] & LOW_MASK, sums[1::2] + (sums[::2] >> LOW_BITS)
    counts = np.zeros(len(trie))
    counts[chances > 0] = (high * float(1 << LOW_BITS) + low) / (1 << SHARE_BITS)
    return counts


def chances_of(counts: Array) -> Array:
    """Normalize counts into probabilities."""
    return (counts / (math.fsum(counts.data) or 1)).astype(np.float32)


def scores_of(chances: Array) -> I64:
    """Return log probabilities in whole score units. They mean nothing where the chance is 0."""
    scores: I64 = np.rint(log(chances) * SCORE_UNIT).astype(np.int64)
    return scores


def losses(trie: Trie, counts: Array, learned: I64) -> Array:
    """Return the log likelihood that is lost if each token gives way to its likeliest other cut."""
    lattice = Lattice(*trie.spell(learned), trie.first_learned - 1)
    lattice.match(trie)
    rows, parts = lattice.stand_ins(counts > 0, scores_of(chances_of(counts)))
    count, total = counts[learned], math.fsum(counts.data)
    total_after = total + count * (np.bincount(rows) - 1)
    after = np.bincount(rows, log((counts[parts] + count[rows]) / total_after[rows]))
    return count * (log(count / total) - after)


def log(values: Array) -> Array:
    """Take logarithms by the series of atanh, since NumPy's last bit depends on the processor."""
    fractions, exponents = np.frexp(values.astype(np.float64))
    ratios = (fractions - 1) / (fractions + 1)
    squares, series = ratios * ratios, np.zeros(len(values))
    for power in range(25, 0, -2):
        series = series * squares + 1 / power
    logs: Array = 2 * ratios * series + exponents * _LOG_2
    return logs
