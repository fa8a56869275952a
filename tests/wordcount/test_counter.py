import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark.arrays import Texts
from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.counter import WordCounter

pytestmark = pytest.mark.kernel

# Runs of one byte differ only in length, and NUL looks like the padding in a key.
words = st.binary(min_size=1, max_size=40) | st.builds(
    bytes.__mul__, st.sampled_from([b"\0", b"\xff", b"a"]), st.integers(1, 40)
)


def counted(items):
    counter, texts = WordCounter(), Texts.of(items)
    counter.add(texts.data, texts.offsets)
    return counter


@given(st.lists(words))
def test_counts_equal_a_plain_counter(items):
    assert counted(items + items[::2]).sorted_batch().to_dict() == Counter(items + items[::2])


def test_partitions_of_many_counters_add_up_in_one_order():
    generator = random.Random(1)
    items = [generator.randbytes(2) * generator.randint(1, 12) for _ in range(200_000)]
    totals = [WordCounter() for _ in range(3)]
    for start in range(0, len(items), 50_000):
        for index, block in counted(items[start : start + 50_000]).partitions(3, 5000):
            totals[index].add_batch(block)
    joined = WordBatch.join(total.sorted_batch() for total in totals)
    assert len(joined) == len(set(items))
    assert joined.to_dict() == Counter(items)

    forward, backward = counted(items).sorted_batch(), counted(items[::-1]).sorted_batch()
    assert forward.words.to_list() == backward.words.to_list()
    assert (np.diff(forward.counts) <= 0).all()


def test_sorting_by_spelling_keeps_frequent_words_first():
    block = WordBatch.of({b"b": 1, b"c": 5, b"a": 1}).sorted_by_spelling()
    assert block.words.to_list() == [b"c", b"a", b"b"]
