"""From an input split to batches of encoded documents, inside a task."""

import gc
from collections import Counter
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bpe_spark.arrays import Texts, release_free_memory
from bpe_spark.corpus.batch import Batch, repeated, texts_of, to_arrow, to_numpy, with_column
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import first_texts, read_split
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally
from bpe_spark.errors import printable, refusal
from bpe_spark.shards.batches import lengths_of, taken, token_column
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.ordering.shuffle import in_validation
from bpe_spark.shards.provenance import LINES_FROM
from bpe_spark.storage import Location
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.options import Mode
from bpe_spark.tokenizer.tokenizer import Tokenizer

_MOST_SOURCES = 10_000
_SAMPLE_BYTES = 256 << 10
# A Python worker outlives its task, and so does the word cache of the tokenizer kept here.
_tokenizers: dict[str, Tokenizer] = {}


@dataclass
class EncodeCounts:
    """Of one input split. `documents` and `tokens` are those that are written, by source."""

    tally: Tally = field(default_factory=Tally)
    documents: dict[str, int] = field(default_factory=Counter)
    tokens: dict[str, int] = field(default_factory=Counter)
    losses: dict[str, int] = field(default_factory=Counter)
    without_id: int = 0
    spelling_special: int = 0

    def add(self, batch: Batch) -> None:
        sources, lengths = batch["source"].dictionary_encode(), lengths_of(batch)
        codes = to_numpy(sources.indices)
        documents, tokens = np.bincount(codes, lengths > 0), np.bincount(codes, lengths)
        for code, source in enumerate(sources.dictionary.to_pylist()):
            self.documents[source] += int(documents[code])
            self.tokens[source] += int(tokens[code])
        require_few_sources(self.tokens)
        self.without_id += batch["id"].null_count


@dataclass(frozen=True)
class SplitEncoder:
    work: Location
    reading: ReadOptions
    options: EncodeOptions
    layout: Layout
    has_cut_files: bool
    tokenizer_sha256: str
    serialized: Any  # the tokenizer, as the runner shares it

    def read(
        self, split: InputSplit, counts: dict[int, EncodeCounts]
    ) -> Iterator[tuple[str, Batch]]:
        """Each batch with the split that it goes to, `train` or `validation`."""
        own = counts[split.index] = EncodeCounts()
        for batch in read_split(
            split, self.reading, own.tally, self.work, columns=("source", "id")
        ):
            # Each form of a long document goes as soon as the next is made.
            texts, batch = texts_of(batch), self._with_origin(batch.drop_columns("text"), split)
            is_held_out = self._is_held_out(texts)
            encoded = self._encode(texts, own)
            del texts
            batch = batch.append_column("input_ids", self._frame(encoded))
            del encoded
            own.add(batch)
            has_tokens = lengths_of(batch) > 0
            for name, is_chosen in ("train", ~is_held_out), ("validation", is_held_out):
                if len(rows := np.flatnonzero(is_chosen & has_tokens)):
                    yield name, taken(batch, rows)

    def tokens_per_byte(self, split: InputSplit) -> float:
        """Of the split as it is stored, judged by its start."""
        texts, stored_bytes = first_texts(split, self.reading)
        step = max(texts.nbytes // _SAMPLE_BYTES, 1)
        sample = texts.take(np.arange(0, len(texts), step))
        tokens = len(self._encode(sample, None).ids) * texts.nbytes / max(sample.nbytes, 1)
        separators = len(texts) * len(self.layout.prefix + self.layout.suffix)
        return (tokens + separators) / max(stored_bytes, 1)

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

    def _encode(self, texts: Texts, counts: EncodeCounts | None) -> Encoded:
        tokenizer, options = self._tokenizer(), self.options
        mode = {name: getattr(options, name) for name in Mode.declared}
        encoded = tokenizer.encode_texts(texts, allow_special=options.allow_special, **mode)
        if counts is None:
            return encoded
        counts.losses = Counter(counts.losses) + Counter(encoded.losses)
        if not options.allow_special:
            counts.spelling_special += tokenizer.count_spelling_special(texts)
        elif options.bos is None and options.bos_id is None:
            _refuse_second_bos(encoded, self.layout)
        return encoded

    def _frame(self, encoded: Encoded) -> Any:
        from bpe_spark.shards.framing import frame  # the driver has no need of Numba

        return token_column(*frame(encoded.ids, encoded.offsets, self.layout))

    def _tokenizer(self) -> Tokenizer:
        if self.tokenizer_sha256 not in _tokenizers:
            _tokenizers.clear()
            gc.collect()  # and let go of what the stage before left in this worker
            release_free_memory()
            _tokenizers[self.tokenizer_sha256] = Tokenizer.deserialize(self.serialized.value)
        return _tokenizers[self.tokenizer_sha256]


def require_few_sources(sources: Sized) -> None:
    if len(sources) > _MOST_SOURCES:
        raise refusal(
            "The column of {source_field} has over {:,} values, and the manifest lists each. "
            "Name a coarser one, and keep this one with {id_field}.",
            _MOST_SOURCES,
        )


def _refuse_second_bos(encoded: Encoded, layout: Layout) -> None:
    starts = encoded.offsets[:-1][np.diff(encoded.offsets) > 0]
    if layout.bos_id is not None and layout.bos_id in encoded.ids[starts]:
        raise refusal(
            "A document spells the token that the model puts before each text, and with "
            "{allow_special:True} would start with it twice. If all do, add {no_bos:True}. "
            "To write it regardless, add {bos_id} {}.",
            layout.bos_id,
        )
