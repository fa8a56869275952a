"""Python values as a DataFrame's rows: each a key, and a pickle."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

from bpe_spark.spark.runner import Keyed

ROWS = "key int, data binary"
_BATCH_BYTES = 4 << 20


def as_batches(keyed: Keyed) -> Iterator[Any]:
    import pyarrow as pa

    schema = pa.schema({"key": pa.int32(), "data": pa.binary()})
    keys, pickles, size = [], [], 0
    for key, value in keyed:
        keys.append(key)
        pickles.append(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        if (size := size + len(pickles[-1])) >= _BATCH_BYTES:
            yield pa.record_batch([keys, pickles], schema=schema)
            keys, pickles, size = [], [], 0
    if keys:
        yield pa.record_batch([keys, pickles], schema=schema)


def collect_values(rows: Any) -> list[Any]:
    """In the order of their keys."""
    return [pickle.loads(data) for _, data in sorted(rows.collect(), key=itemgetter(0))]


def result_row(
    task: Callable[[int, Iterable[Any]], object], partition: int, batches: Iterable[Any]
) -> Iterator[Any]:
    return as_batches([(partition, task(partition, batches))])
