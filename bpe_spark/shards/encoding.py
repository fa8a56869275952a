"""Encode an input split into batches of documents, inside a task."""

from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from bpe_spark.arrays import I64, Array, Texts
from bpe_spark.dedup.keys import id_hashes, keys_of
from bpe_spark.errors import Message, printable, refusal
from bpe_spark.pretokenize.ranges import Ranges
from bpe_spark.readers.accounting import require_few_sources
from bpe_spark.readers.batch import (
    Batch,
    ranges_in,
    repeated,
    texts_of,
    to_arrow,
    to_numpy,
    with_column,
)
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import InputSplit
from bpe_spark.readers.stats import ReadStats
from bpe_spark.shards.batches import lengths_of, taken, token_column
from bpe_spark.shards.keys import key_columns, keys_as_decoded, with_hashes
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import (
    LOSS,
    are_overlong,
    count_learned,
    learning_all,
    truncated,
    with_ranges,
)
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.provenance import LINES_FROM
from bpe_spark.shards.separators import require_one_end
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.storage import Location
from bpe_spark.tokenizer.alignment import token_ranges
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.options import Mode


@dataclass
class EncodeCounts:
    """The counts of one input split. `documents` and `tokens` count what is written."""

    stats: ReadStats = field(default_factory=ReadStats)
    documents: int = 0
    tokens: int = 0
    losses: dict[str, int] = field(default_factory=Counter)
    without_id: int = 0
    spelling_special: dict[str, int] = field(default_factory=dict)  # documents, by input
    truncated: int = 0

    def add(self, batch: Batch) -> None:
        self.documents += int(np.count_nonzero(lengths_of(batch)))
        self.tokens += int(lengths_of(batch).sum())
        self.without_id += batch["id"].null_count


@dataclass(frozen=True)
class SplitEncoder:
    """The task that reads and encodes an input split. The driver sends it to the executors."""

    work: Location
    reading: ReadOptions
    options: EncodeOptions
    layout: Layout
    has_cut_files: bool
    tokenizer: SharedTokenizer

    def read(
        self, split: InputSplit, counts: dict[int, EncodeCounts]
    ) -> Iterator[tuple[str, Batch]]:
        """Yield each encoded batch with the split that it goes to, `train` or `validation`."""
        split_counts = counts[split.index] = EncodeCounts()
        sinks = deque[RecordSink](maxlen=1)
        batches = self.documents(split, split_counts, sinks, self.work)
        return self.encoded(split, batches, split_counts, sinks)

    def documents(
        self,
        split: InputSplit,
        counts: EncodeCounts,
        sinks: deque[RecordSink],
        rejects_folder: Location | None,
    ) -> Iterator[Batch]:
        """Read the split's documents. `sinks` gets each segment's sink ahead of its batches."""
        return read_split(
            split,
            self.reading,
            counts.stats,
            rejects_folder,
            columns=("source", "id"),
            on_segment=sinks.append,
        )

    def encoded(
        self,
        split: InputSplit,
        batches: Iterator[Batch],
        counts: EncodeCounts,
        sinks: deque[RecordSink],
    ) -> Iterator[tuple[str, Batch]]:
        """Encode the batches, add separators and loss ranges, and divide them by split."""
        sources = set[str]()
        for batch in batches:
            if self.reading.source_field:
                sources.update(batch["source"].unique().to_pylist())
                require_few_sources(sources)
            keys = keys_of(batch, self.reading.has_mask) if self.options.deduplicate else None
            is_held_out = self._is_held_out(batch)
            # To save memory, each form of a document is freed as soon as the next is made.
            texts, markup = texts_of(batch), ranges_in(batch, "markup")
            loss, source = ranges_in(batch, LOSS), sinks[-1].segment.input.source
            batch = self._with_origin(batch.select(["file", "line", "source", "id"]), split)
            if keys is not None:
                for name, column in key_columns(keys, self.layout.has_mask).items():
                    batch = batch.append_column(name, column)
            text_sizes, encoded = np.diff(texts.offsets), self._encode(texts, markup)
            self._count(texts, markup, encoded, source, counts)
            loss = loss and self._token_ranges(texts, encoded, loss, markup)
            del texts
            batch = batch.append_column("input_ids", token_column(*self._frame(encoded, markup)))
            del encoded
            batch = with_hashes(batch, self.layout)
            if loss:
                batch, kept = self._fit_to_rows(
                    self._with_loss(batch, loss), text_sizes, sinks[-1], counts
                )
                batch, is_held_out = taken(batch, kept), is_held_out[kept]
                require_one_end(batch, self.layout)  # now, and not only after a shuffle
            counts.add(batch)
            has_tokens = lengths_of(batch) > 0
            for name, is_chosen in ("train", ~is_held_out), ("validation", is_held_out):
                if len(rows := np.flatnonzero(is_chosen & has_tokens)):
                    yield name, taken(batch, rows)

    def keys_after_round_trip(self, batch: Batch) -> Array:
        """Make the keys that these documents would have if they were decoded from shards."""
        texts, markup, loss = texts_of(batch), ranges_in(batch, "markup"), ranges_in(batch, LOSS)
        encoded = self._encode(texts, markup)
        stored = Batch.from_pydict({"input_ids": token_column(*self._frame(encoded, markup))})
        if loss:
            stored = self._with_loss(stored, self._token_ranges(texts, encoded, loss, markup))
        if self.options.overlong == "truncate":
            stored = truncated(stored, self.layout)
        keys = keys_as_decoded(self.tokenizer.get(), stored, self.layout, self.layout.has_mask)
        keys["id"] = id_hashes(batch["id"])
        return keys

    def _with_origin(self, batch: Batch, split: InputSplit) -> Batch:
        """Record each document's file. A DataFrame's files are temporary, so get relative paths."""
        segment = split.segments[batch["file"][0].as_py() - split.segments[0].file]
        name = printable(str(segment.input.location).removeprefix(f"{self.work}/"))
        batch = with_column(batch, "file", repeated(name, len(batch)))
        if self.has_cut_files:
            origin = np.full(len(batch), split.index if segment.start else -1)
            batch = batch.append_column(LINES_FROM, to_arrow(origin))
        return batch

    def _is_held_out(self, batch: Batch) -> Array:
        """Choose the validation documents by the hash of their text.

        So equal texts fall on one side, in any run and with any tokenizer. The samples of one
        conversation share a hash, in the column `opening`.
        """
        if not (fraction := self.options.validation_fraction):
            return np.zeros(len(batch), bool)
        has_samples = "opening" in batch.column_names
        hashes = to_numpy(batch["opening"]) if has_samples else texts_of(batch).hashes()
        return hashes < np.uint64(int(fraction * 2**64))

    def _encode(self, texts: Texts, markup: Ranges | None) -> Encoded:
        mode = {name: getattr(self.options, name) for name in Mode.declared}
        mode["allow_special"] = bool(self.options.allow_special)
        return self.tokenizer.get().encode_texts(texts, markup=markup, **mode)

    def _count(
        self,
        texts: Texts,
        markup: Ranges | None,
        encoded: Encoded,
        source: str,
        counts: EncodeCounts,
    ) -> None:
        """Count the text that the tokenizer lost, and the special tokens that stayed text."""
        options, spelling = self.options, 0
        counts.losses = Counter(counts.losses) + Counter(encoded.losses)
        if markup is not None:
            spelling = encoded.spelling_special
        elif not options.allow_special:
            spelling = self.tokenizer.get().count_spelling_special(texts)
        elif options.bos is None and options.bos_id is None:
            _refuse_second_bos(encoded, self.layout)
        counts.spelling_special[source] = counts.spelling_special.get(source, 0) + spelling

    def _frame(self, encoded: Encoded, markup: Ranges | None) -> tuple[Array, I64]:
        """Add the separators, except those that a template has written already."""
        from bpe_spark.shards.framing import frame  # the driver has no need of Numba

        if not markup:
            return frame(encoded.ids, encoded.offsets, self.layout)
        return frame(*self._ending_in_separator(encoded), self.layout, self._special_ids)

    def _ending_in_separator(self, encoded: Encoded) -> tuple[Array, I64]:
        """Drop the newline that ChatML puts after a last token which is the separator too."""
        ids, offsets = encoded.ids, encoded.offsets
        rows = np.flatnonzero((np.diff(offsets) > 1) & (self.layout.eos_id in self._special_ids))
        rows = rows[ids[offsets[rows + 1] - 2] == self.layout.eos_id]
        tokens, lasts = self.tokenizer.get().tokens, offsets[rows + 1] - 1
        lasts = lasts[np.array([tokens[id_].isspace() for id_ in ids[lasts].tolist()], bool)]
        if not len(lasts):
            return ids, offsets
        return np.delete(ids, lasts), offsets - lasts.searchsorted(offsets)

    @property
    def _special_ids(self) -> Collection[int]:
        return self.tokenizer.get().special_tokens.values()

    def _token_ranges(
        self, texts: Texts, encoded: Encoded, loss: Ranges, markup: Ranges | None
    ) -> Ranges:
        """Convert loss ranges from bytes to tokens, counted as if the separators were added."""
        from bpe_spark.shards.framing import starts_with_bos

        markup = None if self.options.allow_special else markup
        ranges = token_ranges(self.tokenizer.get(), texts, encoded, loss, markup)
        has_bos = starts_with_bos(encoded.ids, encoded.offsets, self.layout, self._special_ids)
        return ranges._replace(
            bounds=ranges.bounds + ranges.spread(len(self.layout.prefix) - has_bos)
        )

    def _with_loss(self, batch: Batch, loss: Ranges) -> Batch:
        bounds = np.minimum(loss.bounds, loss.spread(lengths_of(batch)))
        batch = with_ranges(batch, loss._replace(bounds=bounds))
        return batch if self.reading.has_mask else learning_all(batch)

    def _fit_to_rows(
        self, batch: Batch, text_sizes: I64, sink: RecordSink, counts: EncodeCounts
    ) -> tuple[Batch, I64]:
        """Truncate, drop or reject overlong conversations. Return the batch and the rows kept."""
        lengths, choice = lengths_of(batch), self.options.overlong
        is_dropped = is_overlong = are_overlong(batch, lengths, self.layout)
        remedy = Message("Raise {pack}, or use {overlong:truncate} or {overlong:drop}")
        if choice == "truncate":
            batch = truncated(batch, self.layout)
            is_dropped = is_overlong & (count_learned(batch, lengths_of(batch)) == 0)
            counts.truncated += int(np.count_nonzero(is_overlong & ~is_dropped))
            remedy = Message("What fits has nothing to learn from. Raise {pack}")
        sink.counts.withdraw(
            text_sizes[is_dropped].tolist(), "overlong" if choice == "drop" else None
        )
        for row in np.flatnonzero(is_dropped).tolist() if choice != "drop" else ():
            cause = f"it has {lengths[row]:,} tokens, and a row has {self.layout.pack:,}"
            sink.reject(batch["line"][row].as_py(), Message("{}. {}", cause, remedy))
        return batch, np.flatnonzero(~is_dropped)


def _refuse_second_bos(encoded: Encoded, layout: Layout) -> None:
    starts = encoded.offsets[:-1][np.diff(encoded.offsets) > 0]
    if layout.bos_id is not None and layout.bos_id in encoded.ids[starts]:
        raise refusal(
            "A document spells the token that the model puts before each text, and with "
            "{allow_special:True} would start with it twice. If all do, add {no_bos:True}. "
            "To write it regardless, add {bos_id} {}.",
            layout.bos_id,
        )
