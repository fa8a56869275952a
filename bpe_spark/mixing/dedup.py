"""Leave out of a mix the training documents that some folder holds out, and the duplicates."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bpe_spark.arrays import Array
from bpe_spark.dedup.hash_join import LeftOut
from bpe_spark.dedup.jobs import HashJoinJobs
from bpe_spark.dedup.key_files import Selection
from bpe_spark.dedup.keys import KeyStream
from bpe_spark.mixing.folders import MixInputs
from bpe_spark.mixing.source_shards import SourceShard, SourceShards
from bpe_spark.shards.holdout import Holdouts
from bpe_spark.shards.keys import decoded_keys, record_keys
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location

KeyReader = Callable[[Shard], Iterator[Array]]


def drop_held_out_and_duplicates(
    runner: Runner, inputs: MixInputs, options: MixOptions, output: Location
) -> SourceShards:
    """Return the mix's source shards, each with the documents that it must leave out."""
    source_shards, may_leak = inputs.source_shards, inputs.holdouts.may_leak
    if not (may_leak or options.deduplicate):
        return source_shards
    tokenizer = SharedTokenizer(inputs.tokenizer.sha256, runner.share(inputs.tokenizer.serialize()))
    text_keys = partial(decoded_keys, tokenizer, inputs.keeps_masks)
    deduplicator = MixDeduplicator(
        HashJoinJobs(runner, output), text_keys, options.sources_left_out
    )
    if may_leak:
        source_shards = deduplicator.without_held_out(source_shards, inputs.holdouts)
    if options.deduplicate:
        source_shards = deduplicator.without_duplicates(source_shards)
    return source_shards


@dataclass(frozen=True)
class MixDeduplicator:
    """Finds the documents that a mix leaves out.

    `text_keys` hashes a shard's texts. The `ignored` sources have no weight, so they match nothing.
    """

    jobs: HashJoinJobs
    text_keys: KeyReader
    ignored: Collection[str]

    def without_held_out(self, source_shards: SourceShards, holdouts: Holdouts) -> SourceShards:
        """Leave out training documents whose text, or whose original record, is held out."""
        train, validation = source_shards["train"], source_shards["validation"]
        by_text = self.jobs.match("held_out", "text", self._texts(validation), self._texts(train))
        train = _leaving_out(train, by_text)
        pairs = holdouts.pairs_with_other_texts
        readers = [partial(record_keys, names) for names in holdouts.file_aliases] if pairs else []
        for number in sorted({number for pair in pairs for number in pair}):
            others = {other for pair in pairs if number in pair for other in pair} - {number}
            held_out = [
                self._selected(shard, readers[shard.folder])
                for shard in validation
                if shard.folder in others
            ]
            training = [
                self._selected(shard, readers[number]) for shard in train if shard.folder == number
            ]
            jobs = replace(self.jobs, prefix=f"{self.jobs.prefix}/folder-{number}")
            matches = iter(jobs.match("held_out", "id", held_out, training))
            train = _leaving_out(
                train,
                [next(matches) if shard.folder == number else () for shard in train],
            )
        return source_shards | {"train": train}

    def without_duplicates(self, source_shards: SourceShards) -> SourceShards:
        documents = self._texts(shard for split in source_shards.values() for shard in split)
        matches = iter(
            self.jobs.match("duplicate", "text_and_mask", [], documents, keeps_first=True)
        )
        return {
            name: _leaving_out(split, [next(matches) for _ in split])
            for name, split in source_shards.items()
        }

    def _texts(self, source_shards: Iterable[SourceShard]) -> list[Selection]:
        return [self._selected(source_shard, self.text_keys) for source_shard in source_shards]

    def _selected(self, source_shard: SourceShard, read_keys: KeyReader) -> Selection:
        keys = KeyStream(
            partial(_keys_in, source_shard, read_keys, self.ignored), source_shard.shard.documents
        )
        return Selection(keys, source_shard.left_out)


def _leaving_out(
    source_shards: list[SourceShard], matches: list[tuple[LeftOut, ...]]
) -> list[SourceShard]:
    pairs = zip(source_shards, matches, strict=True)
    return [shard._replace(left_out=shard.left_out + files) for shard, files in pairs]


def _keys_in(
    source_shard: SourceShard, read_keys: KeyReader, ignored: Collection[str]
) -> Iterator[Array]:
    """Yield a shard's keys. The documents of an ignored source get keys that match nothing."""
    names, codes = source_shard.sources()
    is_ignored, first = np.array([name in ignored for name in names])[codes], 0
    for keys in read_keys(source_shard.shard):
        keys[is_ignored[first : first + len(keys)]] = 0
        first += len(keys)
        yield keys
