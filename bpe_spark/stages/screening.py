"""Leave out documents that a list names, or whose text has come before.

That takes one more pass over the input, which only hashes. Each input split then has a list of
documents to pass over, so they are never encoded.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bpe_spark.arrays import Texts
from bpe_spark.corpus.batch import Batch, texts_of
from bpe_spark.corpus.hashing import hash_ids, hash_texts
from bpe_spark.corpus.listing.plan import MOST_SPLIT_BYTES, Corpus
from bpe_spark.corpus.matching import HASHES_PER_PARTITION, Hashing, Matcher, Matches
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import first_batch
from bpe_spark.corpus.source import Source
from bpe_spark.corpus.splits import InputSplit, LeftOut
from bpe_spark.errors import Message, refusal
from bpe_spark.progress import log
from bpe_spark.spark.runner import MiddleStage, Runner
from bpe_spark.storage.manifest import is_intact, restored
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder

_SAMPLES = 16
_LEAST_RECORD_BYTES = 8


class Work(list[Hashing]):
    """What there is to hash, and about how much that is."""

    nbytes = documents = 0

    def add(
        self, hash_item: Callable[[Any], Any], items: Sequence[Any], nbytes: int, documents: int
    ) -> None:
        self.extend(partial(hash_item, item) for item in items)
        self.nbytes, self.documents = self.nbytes + nbytes, self.documents + documents


def open_corpus(
    runner: Runner, source: Source, folder: OutputFolder, most_split_bytes: int = MOST_SPLIT_BYTES
) -> Corpus:
    """The source's input splits, less the documents that its list of IDs names."""
    corpus = source.corpus(folder.work, most_split_bytes)
    if source.id_list is None:
        return corpus
    work = Work()
    for own, options in (source.id_list.plan(), source.id_list.options), (corpus, source.options):
        work.add(partial(hash_ids, options), own.splits, own.nbytes, _count(runner, own, options))
    matches = find_matches(runner, folder, "excluded", work, keeps_first=False)
    if not matches.compared:
        raise refusal(
            "No document has an ID to look up in {exclude_ids}. Name its field with {id_field}."
        )
    if not matches.files:
        log.warning(Message("No document has an ID that {exclude_ids} lists. Check {id_field}."))
    return _without(corpus, "excluded", matches, folder)


def without_duplicates(
    runner: Runner,
    corpus: Corpus,
    options: ReadOptions,
    folder: OutputFolder,
    earlier: Work,
    compared: Callable[[Batch], Texts] = texts_of,
) -> Corpus:
    """`earlier` lists texts that come before all of these."""
    hash_split = partial(hash_texts, options, compared)
    earlier.add(hash_split, corpus.splits, corpus.nbytes, _count(runner, corpus, options))
    matches = find_matches(runner, folder, "duplicate", earlier, keeps_first=True)
    return _without(corpus, "duplicate", matches, folder)


def find_matches(
    runner: Runner, folder: OutputFolder, reason: str, work: Work, keeps_first: bool
) -> Matches:
    """The files are in the work folder, where a rerun finds them."""
    markers, name = Markers(folder.location), f"left-out/{reason}"
    if marked := markers.read([name]).get(name):
        matches = restored(marked, Matches)
        files = list(matches.files.values())
        if not files or all(
            runner.map("Checking files", partial(is_intact, folder.work), files, 1)
        ):
            return matches
    partitions = work.documents // HASHES_PER_PARTITION + 1
    matcher = Matcher(keeps_first, partitions, folder.work, name)
    parts = runner.shuffle(
        f"Finding {reason.replace('_', '-')} documents",
        *(matcher.send, work, work.nbytes, matcher.write_matches, partitions),
        middle=MiddleStage(matcher.send_matches, partitions),
    )
    by_owner = {owner: file for part in parts for owner, file in part.files.items()}
    matches = Matches(by_owner, sum(part.compared for part in parts))
    markers.write(name, matches)
    return matches


def left_out_of(owner: int, reason: str, matches: Matches, folder: OutputFolder) -> list[LeftOut]:
    file = matches.files.get(owner)
    return [LeftOut(reason, folder.work / file["name"])] if file else []


def _without(corpus: Corpus, reason: str, matches: Matches, folder: OutputFolder) -> Corpus:
    splits = [
        replace(own, left_out=(*own.left_out, *left_out_of(own.index, reason, matches, folder)))
        for own in corpus.splits
    ]
    return replace(corpus, splits=splits)


def _count(runner: Runner, corpus: Corpus, options: ReadOptions) -> int:
    """About how many documents there are, if they can be too many for one partition."""
    if (most := corpus.expanded_bytes // _LEAST_RECORD_BYTES) < HASHES_PER_PARTITION:
        return most
    sampled = corpus.splits[:: -(-len(corpus.splits) // _SAMPLES)]
    densities = runner.map("Sampling the input", partial(_documents_per_byte, options), sampled, 1)
    return int(corpus.nbytes * sum(densities) / len(densities))


def _documents_per_byte(options: ReadOptions, split: InputSplit) -> float:
    batch, stored_bytes = first_batch(split, options)
    return len(batch or ()) / max(stored_bytes, 1)
