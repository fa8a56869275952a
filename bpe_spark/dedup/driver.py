"""Find the blocklisted and duplicate documents of an input, from the driver.

One more pass over the input writes each document's keys. They are then matched in up to three
steps, and each input split gets the numbers of the documents to drop:

    listed     its ID is in a list
    copies     with `deduplicate`, its text is that of a listed document
    repeats    with `deduplicate`, its text and its mask are those of an earlier document
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby

from bpe_spark.arrays import Array, offsets_of
from bpe_spark.dedup.dropping import Dropper
from bpe_spark.dedup.hash_join import HASHES_PER_PARTITION, LeftOut
from bpe_spark.dedup.jobs import HashJoinJobs
from bpe_spark.dedup.key_files import HashedSplit, Selection, hash_split, write_selected
from bpe_spark.dedup.keys import LISTED_SUFFIX, KeyStream
from bpe_spark.errors import Message, dead_end
from bpe_spark.progress import BYTES, log, sized
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.discovery.plan import MOST_SPLIT_BYTES, Corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import Source, reading_identity
from bpe_spark.readers.splits import InputSplit
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.identity import fingerprint, identity_of
from bpe_spark.storage.manifest import FileRecord
from bpe_spark.storage.output import OutputFolder

LEFT_OUT_FOLDER = "_left-out"
_DOCUMENTS_SUFFIX = ".keys"
MatchFiles = list[tuple[LeftOut, ...]]  # the matched documents of each stream of keys


@dataclass(frozen=True)
class History:
    """The keys that a folder has from earlier runs, which an append is matched against."""

    lists: Sequence[KeyStream]
    left_out: Sequence[KeyStream]  # the documents that were listed or duplicates
    ids: Sequence[KeyStream]  # of each shard's documents
    texts: Sequence[KeyStream]  # of each shard's documents too
    refuse_listed: Callable[[MatchFiles], None]  # raises if a stored document is listed
    # Hashes new documents as they would decode, where `texts` comes from decoding old shards.
    compared_keys: Callable[[Batch], Array] | None = None


_NO_HISTORY = History((), (), (), (), lambda _: None)


@dataclass
class Deduplicator:
    """Plans the input splits of some sources, less their blocklisted and duplicate documents.

    The sources count as one input, so duplicates may span them. With a `shared` folder, a later
    stage need not hash the same input splits again.
    """

    runner: Runner
    sources: Sequence[Source]
    deduplicate: bool = False
    shared: Location | None = None
    history: History = _NO_HISTORY
    _corpora: dict[Source, Corpus] = field(default_factory=dict)
    _kept: dict[str, list[Selection]] = field(default_factory=dict)  # by their files' suffix

    def corpus(
        self, source: Source, folder: OutputFolder, most_split_bytes: int = MOST_SPLIT_BYTES
    ) -> Corpus:
        """Plan a source's input splits, each with the documents that it is to drop."""
        if not (self.deduplicate or source.id_list or self.history.lists):
            return source.corpus(folder.work, most_split_bytes)
        if source not in self._corpora:
            corpora = [other.corpus(folder.work, most_split_bytes) for other in self.sources]
            splits = [split for corpus in corpora for split in corpus.splits]
            with_droppers = iter(self._with_droppers(splits, self.shared or folder.location))
            for other, corpus in zip(self.sources, corpora, strict=True):
                self._corpora[other] = replace(
                    corpus, splits=[next(with_droppers) for _ in corpus.splits]
                )
        return self._corpora.pop(source)

    def keep_left_out(self, folder: OutputFolder) -> list[FileRecord]:
        """Write the keys of the list and of the documents that were left out, for later appends."""
        files = [
            (f"{LEFT_OUT_FOLDER}/{number:05}{suffix}", group)
            for suffix, selections in self._kept.items()
            for number, group in enumerate(_in_groups(selections))
        ]
        if not files:
            return []
        folder.announce(name for name, _ in files)
        write = partial(write_selected, folder.location)
        return self.runner.map("Noting what was left out", lambda file: write(*file), files)

    def _with_droppers(self, splits: list[InputSplit], folder: Location) -> list[InputSplit]:
        """Hash and match the documents, and give each input split a `Dropper` of its matches."""
        options, history = self.sources[0].options, self.history
        jobs = HashJoinJobs(self.runner, folder, f"left-out/{self._fingerprint(splits)}")
        hashed = _hash_splits(jobs, _DOCUMENTS_SUFFIX, splits, options, history.compared_keys)
        streams = [KeyStream.of_file(jobs.work, split.file) for split in hashed]
        if (lists := self._hash_blocklist(jobs)) or history.lists:
            _require_ids(hashed, options)
        unfiltered = self._hash_unfiltered(jobs, splits) if lists or history.lists else []
        unwritten = [*unfiltered, *history.left_out]
        left_out, also_listed = self._find_listed(jobs, lists, streams, unwritten)
        if self.deduplicate:
            left_out = self._with_copies(
                jobs, streams, left_out, _select_matched(unwritten, also_listed)
            )
            rest, earlier = list(map(Selection, streams, left_out)), map(Selection, history.texts)
            repeats = jobs.match("duplicate", "text_and_mask", [*earlier], rest, keeps_first=True)
            left_out = list(map(tuple.__add__, left_out, repeats))
            self._kept[_DOCUMENTS_SUFFIX] = _select_matched(
                [*streams, *unfiltered], left_out + also_listed[: len(unfiltered)]
            )
        return [
            replace(split, dropper=partial(Dropper, matches, keys.checksum))
            for split, keys, matches in zip(splits, hashed, left_out, strict=True)
        ]

    def _fingerprint(self, splits: list[InputSplit]) -> str:
        reading = identity_of(self.sources[0].options, **reading_identity(self.sources))
        plan = [
            [
                (str(segment.input.location), segment.input.version, segment.start)
                for segment in split.segments
            ]
            for split in splits
        ]
        return fingerprint([reading, self.deduplicate, plan])

    def _hash_blocklist(self, jobs: HashJoinJobs) -> list[Selection]:
        """Hash the blocklist, and select the IDs that the folder does not keep already."""
        if (id_list := self.sources[0].id_list) is None:
            return []
        streams, earlier = blocklist_keys(jobs, id_list), list(map(Selection, self.history.lists))
        known = jobs.match("known", "id", earlier, list(map(Selection, streams)))
        self._kept[LISTED_SUFFIX] = list(map(Selection, streams, known))
        return self._kept[LISTED_SUFFIX]

    def _hash_unfiltered(self, jobs: HashJoinJobs, splits: list[InputSplit]) -> list[KeyStream]:
        """Hash again without `where`, since a listed record that it filters out may have copies."""
        if not (self.deduplicate and (options := self.sources[0].options).where):
            return []
        options = replace(options, where=None, on_error="skip")
        hashed = _hash_splits(jobs, ".unfiltered", splits, options, self.history.compared_keys)
        return [KeyStream.of_file(jobs.work, split.file) for split in hashed]

    def _find_listed(
        self,
        jobs: HashJoinJobs,
        lists: list[Selection],
        streams: list[KeyStream],
        unwritten: list[KeyStream],
    ) -> tuple[MatchFiles, MatchFiles]:
        """Find the listed IDs in `streams`, and in `unwritten`, which are left out anyway."""
        history = self.history
        written = history.ids if lists else ()  # earlier lists were matched with them already
        documents = list(map(Selection, chain(streams, unwritten, written)))
        matches = iter(
            jobs.match("excluded", "id", [*lists, *map(Selection, history.lists)], documents)
        )
        listed, others = ([next(matches) for _ in group] for group in (streams, unwritten))
        history.refuse_listed(list(matches))
        options, is_append = self.sources[0].options, bool(history.ids)
        if lists and not (any(listed + others) or options.allow_unmatched_list or is_append):
            raise dead_end(
                "No document {}has an ID that {exclude_ids} lists. Check the list, and {id_field}. "
                "If none is meant to, add {allow_unmatched_list:True}.",
                Message("that {where} keeps ") if options.where else "",
            )
        return listed, others

    def _with_copies(
        self,
        jobs: HashJoinJobs,
        streams: list[KeyStream],
        listed: MatchFiles,
        others: list[Selection],
    ) -> MatchFiles:
        """Add the documents that have a listed one's text, whatever their masks."""
        originals = _select_matched(streams, listed) + others
        documents = [*map(Selection, streams, listed), *map(Selection, self.history.texts)]
        copies = jobs.match("excluded", "text", originals, documents)
        self.history.refuse_listed(copies[len(streams) :])
        return list(map(tuple.__add__, listed, copies))


def blocklist_keys(jobs: HashJoinJobs, id_list: Source) -> list[KeyStream]:
    hashed = _hash_splits(jobs, LISTED_SUFFIX, id_list.plan().splits, id_list.options)
    return [KeyStream.of_file(jobs.work, split.file) for split in hashed]


def _hash_splits(
    jobs: HashJoinJobs,
    suffix: str,
    splits: list[InputSplit],
    options: ReadOptions,
    compared_keys: Callable[[Batch], Array] | None = None,
) -> list[HashedSplit]:
    work, nbytes = jobs.work, sum(split.nbytes for split in splits)
    items = [(f"{jobs.prefix}/{number}{suffix}", split) for number, split in enumerate(splits)]

    def task(item: tuple[str, InputSplit]) -> HashedSplit:
        return hash_split(work, item[0], options, item[1], compared_keys)

    def job() -> list[HashedSplit]:
        label = "Hashing the list" if options.is_id_list else "Hashing the documents"
        return jobs.runner.map(sized(label, nbytes, BYTES), task, items, nbytes) if items else []

    name = f"{jobs.prefix}/all{suffix}"
    return jobs.resumed(name, job, list[HashedSplit], lambda done: (split.file for split in done))


def _require_ids(hashed: list[HashedSplit], options: ReadOptions) -> None:
    """Refuse documents with no ID, since the blocklist may mean one of them."""
    if not (count := sum(split.without_id for split in hashed)):
        return
    if not options.allow_missing_ids:
        raise dead_end(
            "Documents with no ID to look up in {exclude_ids}: {:,}, the first in {}. Name their "
            "field with {id_field}, filter them out with {where}, or keep them with "
            "{allow_missing_ids:True}.",
            *(count, next(split.first_without_id for split in hashed if split.without_id)),
        )
    log.info(f"Documents that were kept with no ID to look up: {count:,}.")


def _select_matched(streams: Sequence[KeyStream], matches: MatchFiles) -> list[Selection]:
    pairs = zip(streams, matches, strict=True)
    return [Selection(stream, files, is_matched=True) for stream, files in pairs if files]


def _in_groups(selections: list[Selection]) -> Iterator[list[Selection]]:
    """Group neighbours, so that a folder does not get a small file for each input split."""
    starts = offsets_of([selection.stream.documents for selection in selections]).tolist()
    numbered = zip(starts, selections, strict=False)
    for _, group in groupby(numbered, lambda pair: pair[0] // (16 * HASHES_PER_PARTITION)):
        yield [selection for _, selection in group]
