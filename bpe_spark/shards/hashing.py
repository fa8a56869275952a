"""The hashes of stored documents' texts, for `corpus.matching`.

Texts are compared, and not IDs, since dropout gives one text many spellings.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import Texts
from bpe_spark.corpus.matching import HASH, LISTED, Hashed, hashes_of
from bpe_spark.shards.batches import unframe
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.ordering.pools import Pool
from bpe_spark.shards.provenance import TEXT_HASH, read_rows
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.shared_tokenizer import SharedTokenizer


def hash_column(texts: Texts) -> Any:
    buffers = [None, pa.py_buffer(hashes_of(texts).tobytes())]
    return pa.Array.from_buffers(pa.binary(HASH.itemsize), len(texts), buffers)


def stored_hashes(shard: Shard) -> Iterator[Hashed]:
    for rows in read_rows(shard, 0, shard.documents, [TEXT_HASH]):
        column = rows[TEXT_HASH]
        hashes = np.frombuffer(
            column.buffers()[1], HASH, len(column), HASH.itemsize * column.offset
        )
        yield Hashed(LISTED, np.arange(len(hashes)), hashes)


def decoded_hashes(tokenizer: SharedTokenizer, owned: tuple[int, Pool]) -> Iterator[Hashed]:
    """Of the documents that are still in the pool, which comes after its owner's number."""
    (owner, pool), shard = owned, OpenShard(owned[1].shard)
    is_kept = pool.is_kept()
    for start, stop in shard.runs(0, pool.shard.documents):
        ids, offsets = unframe(*shard.documents(start, stop), pool.shard.layout)
        kept = np.flatnonzero(is_kept[start:stop])
        yield Hashed(
            owner, start + kept, hashes_of(tokenizer.get().decode_texts(ids, offsets))[kept]
        )
