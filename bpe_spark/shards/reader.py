"""Read folders of shards as a PyTorch dataset, and collate its items into batches."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bpe_spark.arrays import I64, offsets_of, ranges_across
from bpe_spark.errors import BpeSparkError
from bpe_spark.shards.folder import ShardFolder, widest
from bpe_spark.shards.holdout import Holdouts
from bpe_spark.shards.loss_mask import MASK, NO_LABEL
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.packing import PADDING, Fragments
from bpe_spark.shards.provenance import Provenance, origins_of, read_origins
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.stages import are_stages, last_stages, open_folders
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.storage.manifest import verify_sizes
from bpe_spark.weights import names_text

_FILLS = {"input_ids": 0, "labels": NO_LABEL, "attention_mask": 0, "position_ids": 0}
_Fragment = tuple[OpenShard, int, int]  # with its size and position: see `walk_fragments`


class Span(NamedTuple):
    """The tokens `start` to `stop` of an item, which are a document's from its `offset` on."""

    start: int
    stop: int
    document: int
    offset: int
    source: str
    file: str
    line: int
    id: str | None


class ShardReader:
    """A dataset of one split's documents or, with `sequence_length`, of windows of its tokens.

    An item is a dict of int64 arrays: `input_ids`, `attention_mask`, which is 0 over padding, and
    `labels`, which has -100 for a token that is not learned, as `transformers` takes them. If a
    folder has loss masks, so has each item: `loss_mask` is 1 at each token that is learned. Windows
    run across documents, shards and folders; with best-fit packing they are the rows.

    Local files are memory-mapped when first read. Parquet is decoded a page at a time, and a
    remote folder is read by ranges. A pickled reader holds no tokens. If a folder is overwritten
    meanwhile, an item is either the old one or an error that says so.

    Args:
        folder: A folder of shards, or a list of folders with one tokenizer, to read in turn.
            The output of `build` stands for its stages.
        split: "train" or "validation".
        source: Read only the documents of this source: a folder of a mix, such as "web", a source
            inside the folders, such as "el", or both, as "web.el".
        sequence_length: The tokens in a window.
        boundaries: Keep an item's documents apart. In place of `attention_mask` it then has
            `position_ids`, which start again with each document, and `document_ids`, which number
            those from 1. Both are 0 over padding. A document's first token has no label.
        storage_options: fsspec options for a remote path.
    """

    def __init__(
        self,
        folder: PathLike | Sequence[PathLike],
        *,
        split: str = "train",
        source: str | None = None,
        sequence_length: int | None = None,
        boundaries: bool = False,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if sequence_length is not None and sequence_length < 1:
            raise BpeSparkError(f"sequence_length must be at least 1, not {sequence_length}.")
        paths = [folder] if isinstance(folder, str | os.PathLike) else folder
        locations = Location.all_of(list(paths), storage_options)
        folders = [opened for location in locations for opened in open_folders(location, split)]
        if not folders:
            raise BpeSparkError("The list of folders is empty. Name at least one.")
        widest(folders)  # refuses other tokenizers
        # A stage has the validation documents of its sources, and keeps its splits apart from
        # those of the stages that it continues.
        last = last_stages(folders)
        folders = last if split == "validation" else folders
        for opened in folders:
            _require_readable_together(opened, folders[0], split, sequence_length)
        if split == "train" and last[1:] and Holdouts(last).may_leak:
            raise BpeSparkError(
                f"{', '.join(str(opened.location) for opened in folders)} hold out documents by "
                "different fractions, or make different texts of the same files, so one may train "
                "on what another holds out. "
                "Join them with `bpe-spark mix`, which leaves such documents out."
            )
        self.sequence_length, self.boundaries = sequence_length, boundaries
        self.layout = folders[0].layout
        self._has_mask = any(opened.layout.has_mask for opened in folders)
        by_folder = [opened.shards(split) for opened in folders]
        if source is not None:
            by_folder = _of_source(by_folder, source, split)
        self._shards = [shard for shards in by_folder for shard in shards]
        self._document_offsets = offsets_of([shard.documents for shard in self._shards])
        # Windows lie in these tokens, which hold the padding of best-fit rows and no other.
        self._token_offsets = offsets_of([s.tokens + (s.padding or 0) for s in self._shards])
        self._readers: dict[int, OpenShard] = {}
        self._only_moves_forward = True
        self._stage_ends = offsets_of(list(map(len, by_folder)))[1:]  # counted in shards
        if not are_stages(folders) or split != "train":
            self._stage_ends = self._stage_ends[:0]

    @property
    def stage_ends(self) -> list[int]:
        """For each stage, the number of items up to its end. Other folders have no stages.

        A last window that needs padding is not counted, since a later stage would fill it.
        """
        if (length := self.sequence_length) is None:
            return list(self._document_offsets[self._stage_ends].tolist())
        ends = -(-self._token_offsets[self._stage_ends] // length)
        return list(np.minimum(ends, self._token_offsets[-1] // length).tolist())

    @property
    def documents(self) -> int:
        return int(self._document_offsets[-1])

    @property
    def tokens(self) -> int:
        """The number of tokens, without padding."""
        return sum(shard.tokens for shard in self._shards)

    def __len__(self) -> int:
        if self.sequence_length is None:
            return self.documents
        return -(-int(self._token_offsets[-1]) // self.sequence_length)

    def __getitem__(self, index: int) -> dict[str, I64]:
        index, length = self._checked(index), self.sequence_length
        if length is None:
            shard, document = self._locate(self._document_offsets, index)
            input_ids = shard.documents(document, document + 1)[0].astype(np.int64)
            return self._item(input_ids, [(shard, len(input_ids), shard.offsets.data[document])])
        input_ids, filled = np.empty(length, np.int64), 0
        fragments: list[_Fragment] = []
        for number, start, stop in self._ranges(index * length, (index + 1) * length):
            shard = self._open(number)
            input_ids[filled : filled + stop - start] = shard.read(start, stop)
            filled += stop - start
            if self.boundaries or self.layout.is_best_fit:
                fragments += [(shard, *fragment) for fragment in shard.walk_fragments(start, stop)]
            else:  # the documents need not be told apart
                fragments.append((shard, stop - start, start))
        if filled < length:
            input_ids[filled:] = (
                self.layout.pad_id if self.layout.pack else self.layout.eos_id
            ) or 0
            fragments.append((shard, length - filled, PADDING))
        return self._item(input_ids, fragments)

    def __iter__(self) -> Iterator[dict[str, I64]]:
        return (self[index] for index in range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_readers": {}}

    def provenance(self, index: int) -> Provenance:
        """Return the origin of a document, or of the one in which a window starts."""
        first = self.spans(index)[0]
        return Provenance(first.source, first.file, first.line, first.id)

    def spans(self, index: int) -> list[Span]:
        """List every document in an item, with its position there and its provenance."""
        index, length = self._checked(index), self.sequence_length
        if length is None:
            shard, document = self._locate(self._document_offsets, index)
            size = int(shard.offsets[document + 1] - shard.offsets[document])
            origin = read_origins(shard.shard, document, document + 1).to_pylist()[0]
            return [Span(0, size, index, 0, **origin)]
        spans: list[Span] = []
        for number, start, stop in self._ranges(index * length, (index + 1) * length):
            shift = int(self._token_offsets[number]) - index * length
            shard, first_document = self._open(number), int(self._document_offsets[number])
            spans += spans_of(shard, shard.fragments(start, stop), shift, first_document)
        return spans

    def _item(self, input_ids: I64, fragments: list[_Fragment]) -> dict[str, I64]:
        """Make an item's arrays a fragment at a time, which is quickest for the usual few."""
        # Given any attention_mask, transformers lets documents see each other.
        names = ["position_ids", "document_ids"] if self.boundaries else ["attention_mask"]
        item = {"input_ids": input_ids, "labels": input_ids.copy()}
        for name in [*names, MASK] if self._has_mask else names:
            item[name] = np.zeros(len(input_ids), np.int64)
        labels, start, documents = item["labels"], 0, 0
        for shard, size, position in fragments:
            stop = start + size
            if position == PADDING or self._has_mask:
                labels[start:stop] = NO_LABEL
            if position != PADDING:
                for low, high in shard.learned(position, position + size) if self._has_mask else ():
                    learned = slice(start + low, start + high)
                    labels[learned], item[MASK][learned] = input_ids[learned], 1
                if self.boundaries:
                    documents += 1
                    item["position_ids"][start:stop] = np.arange(size)
                    item["document_ids"][start:stop] = documents
                    labels[start] = NO_LABEL  # or the document before would predict it
                else:
                    item["attention_mask"][start:stop] = 1
            start = stop
        return item

    def _checked(self, index: int) -> int:
        index, count = operator.index(index), len(self)
        if not -count <= index < count:
            raise IndexError(f"There is no item {index} among {count}.")
        return index % count

    def _ranges(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        return ranges_across(self._token_offsets.data, start, stop)

    def _locate(self, offsets: I64, position: int) -> tuple[OpenShard, int]:
        number, within, _ = next(ranges_across(offsets.data, position, position + 1))
        return self._open(number), within

    def _open(self, number: int) -> OpenShard:
        """Open a shard. Read in order, those behind are let go, so that memory stays flat."""
        if number not in self._readers:
            if self._only_moves_forward and number < max(self._readers, default=0) - 1:
                self._only_moves_forward = False
            if self._only_moves_forward:
                self._readers = {n: one for n, one in self._readers.items() if n >= number - 1}
            self._readers[number] = OpenShard(self._shards[number])
        return self._readers[number]


def _of_source(by_folder: list[list[Shard]], source: str, split: str) -> list[list[Shard]]:
    from bpe_spark.shards.one_source import shards_of_source, source_names

    selected = [shards_of_source(shards, source) for shards in by_folder]
    if not any(selected):
        names = source_names([shard for shards in by_folder for shard in shards])
        raise BpeSparkError(
            f"The {split} split has no document of the source {source!r}. "
            f"Choose from {names_text(names)}."
        )
    return selected


def spans_of(shard: OpenShard, fragments: Fragments, shift: int, first_document: int) -> list[Span]:
    """Make a span of each fragment but padding. `shift` is added to the tokens' positions."""
    real = np.flatnonzero(fragments.documents != PADDING)
    if not len(real):
        return []
    documents, places = fragments.documents[real], fragments.offsets + shift
    origins = origins_of(shard.shard, documents)
    numbers = places[real], places[real + 1], documents + first_document, fragments.skipped[real]
    rows = zip(*(column.tolist() for column in numbers), origins.to_pylist(), strict=True)
    return [
        Span(start, stop, number, offset, **origin) for start, stop, number, offset, origin in rows
    ]


def _require_readable_together(
    folder: ShardFolder, first: ShardFolder, split: str, length: int | None
) -> None:
    folder.require_split(split)
    verify_sizes(folder.location, folder.files)
    if folder.layout.suffix != first.layout.suffix:
        before, after = (first, folder) if folder.layout.suffix else (folder, first)
        raise BpeSparkError(
            f"{before.location} has the separator before each document, as {before.layout.format} "
            f"does, and {after.location} has it after. Read them apart, or join them with "
            "`bpe-spark mix`."
        )
    if length and folder.layout.is_best_fit != first.layout.is_best_fit:
        raise BpeSparkError(
            f"Only one of {first.location} and {folder.location} has best-fit rows. "
            "Read them apart, or join them with `bpe-spark mix`."
        )
    if length and folder.layout.is_best_fit and length != folder.layout.pack:
        raise BpeSparkError(
            f"{folder.location} has best-fit rows of {folder.layout.pack:,} tokens. Make that the "
            "sequence_length, or pack it anew with `bpe-spark mix`."
        )


def collate(items: Sequence[Mapping[str, I64]]) -> dict[str, Any]:
    """Pad a `ShardReader`'s items to one length, and stack them for `model(**batch)`.

    Give it to `Trainer` as `data_collator`, or to a `DataLoader` as `collate_fn`. It needs torch.
    Items that were read with `boundaries=True` get all that keeps their documents apart.
    """
    import torch

    shape = len(items), max(len(item["input_ids"]) for item in items)
    arrays = {name: np.full(shape, fill) for name, fill in _FILLS.items() if name in items[0]}
    for name, rows in arrays.items():
        for row, item in zip(rows, items, strict=True):
            row[: len(item[name])] = item[name]
    batch: dict[str, Any] = {name: torch.from_numpy(rows) for name, rows in arrays.items()}
    if "position_ids" in arrays:
        batch["use_cache"] = False  # with a cache, the model would not look for documents
        # FlashAttention finds them by their positions only in a batch of one row.
        offsets = np.flatnonzero(np.append(arrays["position_ids"], 0) == 0).astype(np.int32)
        batch["cu_seq_lens_q"] = batch["cu_seq_lens_k"] = torch.from_numpy(offsets)
        batch["max_length_q"] = batch["max_length_k"] = int(np.diff(offsets).max())
    return batch
