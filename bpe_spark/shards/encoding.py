"""The work of one encode task: documents in, a part for each split out."""

from collections import Counter
from collections.abc import Iterable, Sized
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.batch import AFTER_SOURCE, DocumentBatch
from bpe_spark.corpus.tally import Tally
from bpe_spark.errors import refusal
from bpe_spark.shards.batches import Batch, lengths_of, make_batch, taken, tokens_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.ordering.shuffle import in_validation
from bpe_spark.shards.parts import Part, PartWriter
from bpe_spark.storage import Location
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.options import Mode
from bpe_spark.tokenizer.tokenizer import Tokenizer

_MOST_SOURCES = 10_000


@dataclass
class EncodedSplit:
    """What came of an input split. `parts` is by train or validation, and two counts by file."""

    parts: dict[str, Part] = field(default_factory=dict)
    tokens: dict[int, int] = field(default_factory=Counter)
    without_tokens: dict[int, int] = field(default_factory=Counter)
    losses: dict[str, int] = field(default_factory=Counter)
    without_id: int = 0
    spelling_special: int = 0
    sources: dict[str, dict[str, int]] = field(default_factory=dict)  # if a column names them
    tally: Tally = field(default_factory=Tally)


def _with_sources(batch: Batch, totals: dict[str, dict[str, int]]) -> Batch:
    """A staged DataFrame has each row's source in front of its ID."""
    both = batch["id"].to_pylist()
    sources, marks, ids = zip(*(each.partition(AFTER_SOURCE) for each in both), strict=True)
    for source, tokens in zip(sources, lengths_of(batch).tolist(), strict=True):
        own = totals.setdefault(source, {"documents": 0, "tokens": 0})
        own["documents"], own["tokens"] = own["documents"] + (tokens > 0), own["tokens"] + tokens
    require_few_sources(totals)
    own_ids = [id_ if mark else None for id_, mark in zip(ids, marks, strict=True)]
    batch = batch.set_column(
        batch.column_names.index("id"), "id", pa.array(own_ids, pa.large_string())
    )
    return batch.append_column("source", pa.array(sources, pa.large_string()))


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


def encode_to_parts(
    documents: Iterable[DocumentBatch],
    tokenizer: Tokenizer,
    layout: Layout,
    options: EncodeOptions,
    work: Location,
    name: str,
) -> EncodedSplit:
    from bpe_spark.shards.framing import frame  # the driver has no need of Numba

    result, mode = EncodedSplit(), vars(options.only(Mode))
    with ExitStack() as stack:
        writers = {
            split: stack.enter_context(PartWriter(work, f"{name}-{split}", options))
            for split in options.splits
        }
        for read in documents:
            encoded = tokenizer.encode_texts(
                read.texts, allow_special=options.allow_special, **mode
            )
            file, lines, ids, held = read.file, read.lines, read.ids, np.zeros(len(read), bool)
            if options.validation_fraction:
                held = in_validation(read.texts, options.validation_fraction)
            if not options.allow_special:
                result.spelling_special += tokenizer.count_spelling_special(read.texts)
            elif options.bos is None and options.bos_id is None:
                _refuse_second_bos(encoded, layout)
            del read  # each form of a long document goes as soon as the next is made
            batch = make_batch(*frame(encoded.ids, encoded.offsets, layout), file, lines, ids)
            result.losses = Counter(result.losses) + Counter(encoded.losses)
            del encoded
            if options.source_field:
                batch = _with_sources(batch, result.sources)
            kept = lengths_of(batch) > 0
            result.tokens[file] += len(tokens_of(batch))
            result.without_tokens[file] += len(kept) - int(kept.sum())
            result.without_id += batch["id"].null_count
            for split in writers:
                rows = kept & (held == (split == "validation"))
                for own in [batch] if rows.all() else taken(batch, rows.nonzero()[0]):
                    writers[split].write(own)
    result.parts = {split: writer.part for split, writer in writers.items()}
    return result
