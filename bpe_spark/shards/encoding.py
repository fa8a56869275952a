"""From an input split to batches of encoded documents, inside a task."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, Array, Texts
from bpe_spark.corpus.accounting import require_few_sources
from bpe_spark.corpus.batch import Batch, ranges_in, repeated, texts_of, to_arrow, with_column
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import first_batch, read_split
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally
from bpe_spark.errors import printable, refusal
from bpe_spark.shards.batches import lengths_of, taken, token_column, unframe
from bpe_spark.shards.hashing import hash_column
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.ordering.shuffle import in_validation
from bpe_spark.shards.provenance import LINES_FROM, TEXT_HASH
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.storage import Location
from bpe_spark.text.ranges import Ranges
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.options import Mode

_SAMPLE_BYTES = 256 << 10


@dataclass
class EncodeCounts:
    """Of one input split. `documents` and `tokens` are those that are written."""

    tally: Tally = field(default_factory=Tally)
    documents: int = 0
    tokens: int = 0
    losses: dict[str, int] = field(default_factory=Counter)
    without_id: int = 0
    spelling_special: int = 0

    def add(self, batch: Batch) -> None:
        self.documents += int(np.count_nonzero(lengths_of(batch)))
        self.tokens += int(lengths_of(batch).sum())
        self.without_id += batch["id"].null_count


@dataclass(frozen=True)
class SplitEncoder:
    work: Location
    reading: ReadOptions
    options: EncodeOptions
    layout: Layout
    has_cut_files: bool
    tokenizer: SharedTokenizer

    def read(
        self, split: InputSplit, counts: dict[int, EncodeCounts]
    ) -> Iterator[tuple[str, Batch]]:
        """Each batch with the split that it goes to, `train` or `validation`."""
        own = counts[split.index] = EncodeCounts()
        sources: set[str] = set()
        for batch in read_split(
            split, self.reading, own.tally, self.work, columns=("source", "id")
        ):
            if self.reading.source_field:
                sources.update(batch["source"].unique().to_pylist())
                require_few_sources(sources)
            # Each form of a long document goes as soon as the next is made.
            texts, markup = texts_of(batch), ranges_in(batch, "markup")
            batch = self._with_origin(batch.select(["file", "line", "source", "id"]), split)
            if self.options.deduplicate:
                batch = batch.append_column(TEXT_HASH, hash_column(texts))
            is_held_out = self._is_held_out(texts)
            encoded = self._encode(texts, markup, own)
            del texts
            batch = batch.append_column("input_ids", token_column(*self._frame(encoded, markup)))
            del encoded
            own.add(batch)
            has_tokens = lengths_of(batch) > 0
            for name, is_chosen in ("train", ~is_held_out), ("validation", is_held_out):
                if len(rows := np.flatnonzero(is_chosen & has_tokens)):
                    yield name, taken(batch, rows)

    def tokens_per_byte(self, split: InputSplit) -> float:
        """Of the split as it is stored, judged by its start."""
        batch, stored_bytes = first_batch(split, self.reading)
        if batch is None:
            return 0
        nbytes = texts_of(batch).nbytes
        sample = batch.take(to_arrow(np.arange(0, len(batch), max(nbytes // _SAMPLE_BYTES, 1))))
        texts = texts_of(sample)
        tokens = len(self._encode(texts, ranges_in(sample, "markup")).ids) * nbytes / texts.nbytes
        separators = len(batch) * len(self.layout.prefix + self.layout.suffix)
        return (tokens + separators) / max(stored_bytes, 1)

    def as_decoded(self, batch: Batch) -> Texts:
        """The texts as shards would give them back."""
        markup = ranges_in(batch, "markup")
        framed = self._frame(self._encode(texts_of(batch), markup), markup)
        return self.tokenizer.get().decode_texts(*unframe(*framed, self.layout))

    def _with_origin(self, batch: Batch, split: InputSplit) -> Batch:
        """A DataFrame's files pass, so only their names are kept."""
        segment = split.segments[batch["file"][0].as_py() - split.segments[0].file]
        name = printable(str(segment.input.location).removeprefix(f"{self.work}/"))
        batch = with_column(batch, "file", repeated(name, len(batch)))
        if self.has_cut_files:
            origin = np.full(len(batch), split.index if segment.start else -1)
            batch = batch.append_column(LINES_FROM, to_arrow(origin))
        return batch

    def _is_held_out(self, texts: Texts) -> Any:
        fraction = self.options.validation_fraction
        return in_validation(texts, fraction) if fraction else np.zeros(len(texts), bool)

    def _encode(
        self, texts: Texts, markup: Ranges | None, counts: EncodeCounts | None = None
    ) -> Encoded:
        tokenizer, options = self.tokenizer.get(), self.options
        mode = {name: getattr(options, name) for name in (*Mode.declared, "allow_special")}
        encoded = tokenizer.encode_texts(texts, markup=markup, **mode)
        if counts is None:
            return encoded
        counts.losses = Counter(counts.losses) + Counter(encoded.losses)
        if markup is not None:
            counts.spelling_special += encoded.spelling_special
        elif not options.allow_special:
            counts.spelling_special += tokenizer.count_spelling_special(texts)
        elif options.bos is None and options.bos_id is None:
            _refuse_second_bos(encoded, self.layout)
        return encoded

    def _frame(self, encoded: Encoded, markup: Ranges | None) -> tuple[Array, I64]:
        """A template may write a separator itself."""
        from bpe_spark.shards.framing import frame  # the driver has no need of Numba

        once = () if markup is None else self.tokenizer.get().special_tokens.values()
        return frame(encoded.ids, encoded.offsets, self.layout, once)


def _refuse_second_bos(encoded: Encoded, layout: Layout) -> None:
    starts = encoded.offsets[:-1][np.diff(encoded.offsets) > 0]
    if layout.bos_id is not None and layout.bos_id in encoded.ids[starts]:
        raise refusal(
            "A document spells the token that the model puts before each text, and with "
            "{allow_special:True} would start with it twice. If all do, add {no_bos:True}. "
            "To write it regardless, add {bos_id} {}.",
            layout.bos_id,
        )
