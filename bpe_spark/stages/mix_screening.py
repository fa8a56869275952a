"""Leave out of a mix the training documents that some folder holds out, and the duplicates."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bpe_spark.arrays import Array
from bpe_spark.corpus.hashing import Selection
from bpe_spark.corpus.keys import KeyStream
from bpe_spark.corpus.splits import LeftOut
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.hashing import record_keys
from bpe_spark.shards.holding_out import file_aliases, rewordings
from bpe_spark.shards.ordering.pools import Pool
from bpe_spark.shards.shard import Shard
from bpe_spark.stages.matching import MatchJobs

Pools = dict[str, list[Pool]]  # by split
KeyReader = Callable[[Shard], Iterator[Array]]


@dataclass(frozen=True)
class MixScreen:
    """`text_keys` hashes a shard's texts. The `ignored` sources have no weight, so no say."""

    jobs: MatchJobs
    text_keys: KeyReader
    ignored: Collection[str]

    def without_held_out(self, pools: Pools, folders: Sequence[ShardFolder]) -> Pools:
        """Find them by their texts, and by their records where two folders word those otherwise."""
        train, validation = pools["train"], pools["validation"]
        by_text = self.jobs.match("held_out", "text", self._texts(validation), self._texts(train))
        train = _less(train, by_text)
        pairs = list(rewordings(folders))
        readers = [partial(record_keys, own) for own in file_aliases(folders)] if pairs else []
        for number in sorted({number for pair in pairs for number in pair}):
            others = {other for pair in pairs if number in pair for other in pair} - {number}
            listed = [
                self._selected(p, readers[p.folder]) for p in validation if p.folder in others
            ]
            own = [self._selected(pool, readers[number]) for pool in train if pool.folder == number]
            jobs = replace(self.jobs, prefix=f"{self.jobs.prefix}/folder-{number}")
            found = iter(jobs.match("held_out", "id", listed, own))
            train = _less(train, [next(found) if pool.folder == number else () for pool in train])
        return pools | {"train": train}

    def without_duplicates(self, pools: Pools) -> Pools:
        documents = self._texts(pool for split in pools.values() for pool in split)
        found = iter(self.jobs.match("duplicate", "lesson", [], documents, keeps_first=True))
        return {name: _less(split, [next(found) for _ in split]) for name, split in pools.items()}

    def _texts(self, pools: Iterable[Pool]) -> list[Selection]:
        return [self._selected(pool, self.text_keys) for pool in pools]

    def _selected(self, pool: Pool, read_keys: KeyReader) -> Selection:
        keys = KeyStream(partial(_keys_in, pool, read_keys, self.ignored), pool.shard.documents)
        return Selection(keys, pool.left_out)


def _less(pools: list[Pool], found: list[tuple[LeftOut, ...]]) -> list[Pool]:
    pairs = zip(pools, found, strict=True)
    return [pool._replace(left_out=pool.left_out + files) for pool, files in pairs]


def _keys_in(pool: Pool, read_keys: KeyReader, ignored: Collection[str]) -> Iterator[Array]:
    """The documents of an ignored source get keys that match nothing."""
    names, codes = pool.sources()
    is_ignored, first = np.array([name in ignored for name in names])[codes], 0
    for keys in read_keys(pool.shard):
        keys[is_ignored[first : first + len(keys)]] = 0
        first += len(keys)
        yield keys
