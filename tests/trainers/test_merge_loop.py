"""The merge loop gives the merges of the plain reference, on any slices and with any cap."""

import random
from collections import Counter
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.in_process import InProcessExchange
from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.models.byte_bpe import BYTE_ORDER
from bpe_spark.trainers.bpe.cells import FIRST_WIDE
from bpe_spark.trainers.bpe.driver import Trainer
from bpe_spark.trainers.bpe.reference import train_reference
from bpe_spark.trainers.bpe.slice import Slice
from bpe_spark.trainers.criteria import UNLIMITED, Criteria
from bpe_spark.trainers.messages import GAP, in_memory
from bpe_spark.wordcount.batch import WordBatch
from tests.trainers.support import train

pytestmark = pytest.mark.kernel

runs = st.builds(
    lambda unit, times: unit * times,
    st.sampled_from([b"a", b"b", b"c", b"d", b"e", b"ab", b"ba", b"aab", b"cd", b"\xff"]),
    st.integers(1, 6),
)
words = st.lists(runs, min_size=1, max_size=5).map(b"".join)
tables = st.dictionaries(words, st.integers(1, 3), max_size=25)


def spellings(merges):
    tokens = [bytes([byte]) for byte in BYTE_ORDER]
    for left, right, _ in merges:
        tokens.append(tokens[left] + tokens[right])
    return tokens[256:]


def zipf_words(count, seed):
    generator = random.Random(seed)
    letters, odds = b"etaoinshrdlucmfwyp", [1 / rank for rank in range(1, 19)]
    return {
        bytes(generator.choices(letters, odds, k=generator.randint(1, 12))): count // rank
        for rank in range(1, count + 1)
    }


@settings(max_examples=400)
@given(
    tables,
    st.integers(0, 80),
    st.integers(1, 3),
    st.sampled_from([1, 2, 3, 5, UNLIMITED, UNLIMITED]),
    st.integers(1, 3),
    st.sampled_from([2, 7, 1000]),
)
def test_merges_equal_the_reference(counts, merges, min_frequency, longest, slices, max_pairs):
    criteria = Criteria(merges, min_frequency, longest)
    assert train(counts, criteria, slices, max_pairs).merges == train_reference(counts, criteria)


def test_reserved_spellings_are_passed_over_exactly():
    generator = random.Random(5)
    for _ in range(300):
        counts = Counter(
            bytes(generator.choices(b"abcdefgh", k=generator.randint(2, 5))) for _ in range(25)
        )
        learned = spellings(train_reference(counts, Criteria(10, 1)))
        criteria = Criteria(30, 1, reserved=frozenset(generator.sample(learned, 4)))
        merges = train(counts, criteria, max_pairs=generator.choice([2, 1000])).merges
        assert merges == train_reference(counts, criteria)
        assert not criteria.reserved & set(spellings(merges))


@given(tables, st.integers(0, 30))
def test_resuming_gives_the_same_merges(counts, done):
    criteria = Criteria(60, 1, max_token_length=9)
    whole = train(counts, criteria).merges
    assert train(counts, criteria, slices=2, resumed=whole[:done]).merges == whole


def test_counts_are_64_bit():
    merges = train({b"xy": 2**32 + 1, b"pq": 9}, Criteria(2)).merges
    assert spellings(merges) == [b"xy", b"pq"]
    assert merges[0].frequency == 2**32 + 1


def test_counts_that_would_overflow_are_refused():
    with pytest.raises(BpeSparkError, match="Scale the counts down"):
        train({b"aaaa": 2**62}, Criteria(2))


def test_a_cap_of_a_tenth_of_the_pairs_changes_no_merge():
    counts, criteria = zipf_words(20_000, seed=1), Criteria(6000)
    free = train(counts, criteria, max_pairs=10**7)
    capped = train(counts, criteria, slices=3, max_pairs=free.table.most_pairs // 20)
    assert capped.merges == free.merges
    assert capped.table.most_pairs <= free.table.most_pairs // 10
    assert capped.traffic["counts"] > free.traffic["counts"] == 1
    assert free.traffic["rounds"] < len(free.merges) / 3


@pytest.mark.parametrize("letter", [b"a", b" ", b"~"])
def test_a_million_of_one_byte(letter):
    learned = spellings(train({letter * 10**6: 1}, Criteria(100)).merges)
    assert learned == [letter * 2**power for power in range(1, 19)] + [letter * 2**19]


class SparseAlphabet:
    """Letters with the given IDs, among symbols that no word has."""

    def __init__(self, ids, size):
        self.ids, self.size = dict(zip(b"abcde\xff", ids, strict=True)), size
        self.tokens = [b"<%d>" % id_ for id_ in range(size)]
        for letter, id_ in self.ids.items():
            self.tokens[id_] = bytes([letter])

    def spell(self, batch, order):
        words = [[*map(self.ids.get, word), GAP] for word in batch.words.take(order).to_list()]
        ends = np.cumsum([len(word) for word in words], dtype=np.int64)
        return np.array([GAP, *chain.from_iterable(words)], np.int32), ends


@pytest.mark.parametrize("size", [FIRST_WIDE - 5, FIRST_WIDE + 3, FIRST_WIDE + 2040, 128_000])
def test_ids_too_wide_for_one_cell_merge_as_in_the_reference(size):
    generator = random.Random(size)
    alphabet = SparseAlphabet([0, size - 1025, size - 4, size - 3, size - 2, size - 1], size)
    criteria = Criteria(80, 1, base=tuple(alphabet.tokens))
    for max_pairs in (2, 1000) * 4:
        counts = Counter(
            bytes(generator.choices(b"aabcde\xff", k=generator.randint(1, 14))) for _ in range(40)
        )
        trainer = train(counts, criteria, 2, max_pairs, alphabet=alphabet)
        assert trainer.merges == train_reference(counts, criteria)
        assert trainer.text_lengths()[0] == sum(len(word) * n for word, n in counts.items())


def test_the_index_drops_spent_runs_and_so_hardly_grows():
    counts, criteria = zipf_words(30_000, seed=1), Criteria(100)
    words = Slice.build(WordBatch.of(counts), in_memory, criteria.tokens)
    for _ in Trainer(InProcessExchange([words]), criteria, 1000).rounds():
        pass
    assert np.flatnonzero(words.state.entries)[-1] < 1.35 * len(words.state.cells)
