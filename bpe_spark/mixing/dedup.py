"""Leave out of a mix the documents that are listed, held out for validation, or duplicates."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bpe_spark.arrays import Array
from bpe_spark.dedup.driver import MatchFiles, blocklist_keys
from bpe_spark.dedup.jobs import HashJoinJobs
from bpe_spark.dedup.key_files import Selection
from bpe_spark.dedup.keys import KEYS, KeyStream, is_zero
from bpe_spark.errors import dead_end
from bpe_spark.mixing.folders import MixInputs
from bpe_spark.mixing.source_shards import SourceShard, SourceShards
from bpe_spark.progress import log
from bpe_spark.readers.source import Source
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.holdout import Holdouts
from bpe_spark.shards.keys import (
    KeyReader,
    decoded_keys,
    hashes_in,
    id_keys,
    key_stream,
    record_keys,
)
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.shared_tokenizer import SharedTokenizer


def leave_out_documents(
    jobs: HashJoinJobs, inputs: MixInputs, options: MixOptions, blocklist: Source | None
) -> SourceShards:
    """Return the mix's source shards, each with the documents that it must leave out."""
    source_shards, may_leak = inputs.source_shards, inputs.holdouts.may_leak
    other_stages = inputs.stages_that_may_leak
    if not (may_leak or other_stages or options.deduplicate or blocklist):
        return source_shards
    shared = jobs.runner.share(inputs.tokenizer.serialize())
    tokenizer = SharedTokenizer(inputs.tokenizer.sha256, shared)
    deduplicator = MixDeduplicator(jobs, partial(decoded_keys, tokenizer, inputs.keeps_masks))
    if blocklist:
        source_shards = deduplicator.without_listed(source_shards, blocklist, options)
    if may_leak:
        source_shards = deduplicator.without_held_out(source_shards, inputs.holdouts)
    if other_stages:
        source_shards = deduplicator.apart_from(source_shards, other_stages)
    if options.deduplicate and inputs.earlier:
        source_shards = deduplicator.without_copies_of(source_shards, inputs.earlier)
    if options.deduplicate:
        source_shards = deduplicator.without_duplicates(source_shards, inputs.sources_left_out)
    return source_shards


@dataclass(frozen=True)
class MixDeduplicator:
    """Finds the documents that a mix leaves out. `text_keys` hashes a shard's texts."""

    jobs: HashJoinJobs
    text_keys: KeyReader

    def without_listed(
        self, source_shards: SourceShards, blocklist: Source, options: MixOptions
    ) -> SourceShards:
        """Leave out the documents with a listed ID and, with `deduplicate`, their copies."""
        shards = [shard for split in source_shards.values() for shard in split]
        self._require_ids([shard.shard for shard in shards], options)
        lists = list(map(Selection, blocklist_keys(self.jobs, blocklist)))
        listed = self.jobs.match("excluded", "id", lists, _remaining(shards, id_keys))
        if not (any(listed) or options.allow_unmatched_list):
            raise dead_end(
                "No document has an ID that {exclude_ids} lists. Check the list. If none is meant "
                "to, add {allow_unmatched_list:True}."
            )
        source_shards = _all_leaving_out(source_shards, listed)
        if not options.deduplicate:
            return source_shards
        texts = _remaining((s for split in source_shards.values() for s in split), self.text_keys)
        originals = [text._replace(is_matched=True) for text in texts if text.files]
        return _all_leaving_out(
            source_shards, self.jobs.match("excluded", "text", originals, texts)
        )

    def without_held_out(self, source_shards: SourceShards, holdouts: Holdouts) -> SourceShards:
        """Leave out training documents whose text, or whose original record, is held out."""
        train, validation = source_shards["train"], source_shards["validation"]
        held_out = _all((shard.shard for shard in validation), self.text_keys)
        by_text = self.jobs.match("held_out", "text", held_out, _remaining(train, self.text_keys))
        train = _leaving_out(train, by_text)
        pairs = holdouts.pairs_with_other_texts
        readers = [partial(record_keys, names) for names in holdouts.file_aliases] if pairs else []
        for number in sorted({number for pair in pairs for number in pair}):
            others = {other for pair in pairs if number in pair for other in pair} - {number}
            held_out = [
                Selection(key_stream(shard.shard, readers[shard.folder]))
                for shard in validation
                if shard.folder in others
            ]
            training = _remaining((s for s in train if s.folder == number), readers[number])
            jobs = replace(self.jobs, prefix=f"{self.jobs.prefix}/folder-{number}")
            matches = iter(jobs.match("held_out", "id", held_out, training))
            train = _leaving_out(
                train,
                [next(matches) if shard.folder == number else () for shard in train],
            )
        return source_shards | {"train": train}

    def apart_from(self, source_shards: SourceShards, stages: list[ShardFolder]) -> SourceShards:
        """Leave out of each split the texts that earlier stages have in the other split."""
        kept = {}
        for split, shards in source_shards.items():
            other = "validation" if split == "train" else "train"
            known = _all((s for stage in stages for s in stage.shards(other)), self.text_keys)
            jobs = replace(self.jobs, prefix=f"{self.jobs.prefix}/earlier-{other}")
            matches = jobs.match("held_out", "text", known, _remaining(shards, self.text_keys))
            kept[split] = _leaving_out(shards, matches)
        return kept

    def without_copies_of(
        self, source_shards: SourceShards, stages: list[ShardFolder]
    ) -> SourceShards:
        """Leave out the duplicates of what earlier stages trained on, but not those documents."""
        train, jobs = source_shards["train"], replace(self.jobs, prefix=f"{self.jobs.prefix}/given")
        given = [shard for stage in stages for shard in stage.shards("train")]
        same = jobs.match("given", "id", _all(given, _hash_keys), _remaining(train, _hash_keys))
        others = _remaining(_leaving_out(train, same), self.text_keys)
        copies = jobs.match("duplicate", "text_and_mask", _all(given, self.text_keys), others)
        return source_shards | {"train": _leaving_out(train, copies)}

    def without_duplicates(
        self, source_shards: SourceShards, unweighted: Collection[str]
    ) -> SourceShards:
        """Keep the first of equal documents, among those that the mix may take."""
        documents = []
        for split, shards in source_shards.items():
            for shard in shards:
                ignored = unweighted if split == "train" else ()
                read_keys = partial(_keys_to_compare, shard, self.text_keys, ignored)
                documents.append(
                    Selection(KeyStream(read_keys, shard.shard.documents), shard.left_out)
                )
        matches = self.jobs.match("duplicate", "text_and_mask", [], documents, keeps_first=True)
        return _all_leaving_out(source_shards, matches)

    def _require_ids(self, shards: list[Shard], options: MixOptions) -> None:
        """Refuse documents with no ID, since the blocklist may mean one of them."""
        counts = self.jobs.runner.map("Checking IDs", _count_without_id, shards, 1)
        if sum(counts) and not options.allow_missing_ids:
            raise dead_end(
                "Documents with no ID to look up in {exclude_ids}: {:,}, the first in {}. Keep "
                "them with {allow_missing_ids:True}.",
                *(sum(counts), shards[np.flatnonzero(counts)[0]].folder),
            )
        if sum(counts):
            log.info(f"Documents that were kept with no ID to look up: {sum(counts):,}.")


def _hash_keys(shard: Shard) -> Iterator[Array]:
    """Give each document's own hash in the place of its ID's."""
    keys = np.zeros(shard.documents, KEYS)
    keys["id"]["high"] = keys["id"]["low"] = hashes_in(shard)
    yield keys


def _count_without_id(shard: Shard) -> int:
    return sum(int(is_zero(keys["id"]).sum()) for keys in id_keys(shard))


def _all(shards: Iterable[Shard], read_keys: KeyReader) -> list[Selection]:
    return [Selection(key_stream(shard, read_keys)) for shard in shards]


def _remaining(source_shards: Iterable[SourceShard], read_keys: KeyReader) -> list[Selection]:
    """Select the keys of the documents that have not been left out yet."""
    return [
        Selection(key_stream(shard.shard, read_keys), shard.left_out) for shard in source_shards
    ]


def _leaving_out(source_shards: list[SourceShard], matches: MatchFiles) -> list[SourceShard]:
    pairs = zip(source_shards, matches, strict=True)
    return [shard._replace(left_out=shard.left_out + files) for shard, files in pairs]


def _all_leaving_out(source_shards: SourceShards, matches: MatchFiles) -> SourceShards:
    rest = iter(matches)
    return {
        split: _leaving_out(shards, [next(rest) for _ in shards])
        for split, shards in source_shards.items()
    }


def _keys_to_compare(
    source_shard: SourceShard, read_keys: KeyReader, ignored: Collection[str]
) -> Iterator[Array]:
    """Yield a shard's keys. Documents that the mix cannot take get keys that match nothing."""
    (names, codes), first = source_shard.sources(), 0
    is_ignored = np.array([name in ignored for name in names])[codes]
    is_ignored |= ~source_shard.meets_condition()
    for keys in read_keys(source_shard.shard):
        keys[is_ignored[first : first + len(keys)]] = 0
        first += len(keys)
        yield keys
