import random
from collections import Counter

import pytest

from bpe_spark.wordcount import summing
from bpe_spark.wordcount.batch import WordBatch

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("most_bytes", [1 << 30, 200_000, 20_000])
def test_sums_are_the_same_however_little_fits(monkeypatch, most_bytes):
    monkeypatch.setattr(summing, "MOST_BYTES", most_bytes)
    rng = random.Random(0)
    parts = [Counter(b"%d" % int(rng.paretovariate(0.2)) for _ in range(3000)) for _ in range(20)]

    def rows(order):
        batches = summing.summed(map(WordBatch.of, order))
        return [row for batch in batches for row in batch.to_dict().items()]

    found, total = rows(parts), sum(parts, Counter())
    assert dict(found) == total and len(found) == len(total) > 8000
    assert [count for _, count in found[:1024]] == [count for _, count in total.most_common(1024)]
    assert rows(parts[::-1]) == found
