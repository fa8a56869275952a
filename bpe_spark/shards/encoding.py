"""The work of one encode task: documents in, a part for each split out."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from bpe_spark.corpus.batch import DocumentBatch
from bpe_spark.corpus.tally import Tally
from bpe_spark.shards.batches import lengths_of, make_batch, taken, tokens_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.ordering.shuffle import in_validation
from bpe_spark.shards.parts import Part, PartWriter
from bpe_spark.storage import Location
from bpe_spark.tokenizer.options import Mode
from bpe_spark.tokenizer.tokenizer import Tokenizer


@dataclass
class EncodedSplit:
    """What came of an input split. `parts` is by train or validation, and two counts by file."""

    parts: dict[str, Part] = field(default_factory=dict)
    tokens: dict[int, int] = field(default_factory=Counter)
    without_tokens: dict[int, int] = field(default_factory=Counter)
    losses: dict[str, int] = field(default_factory=Counter)
    without_id: int = 0
    spelling_special: int = 0
    tally: Tally = field(default_factory=Tally)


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
            split: stack.enter_context(PartWriter(work, f"{name}-{split}", options.shard_tokens))
            for split in options.splits
        }
        for read in documents:
            encoded = tokenizer.encode_texts(
                read.texts, allow_special=options.allow_special, **mode
            )
            file, lines, ids, held = read.file, read.lines, read.ids, np.zeros(len(read), bool)
            if not options.allow_special:
                result.spelling_special += tokenizer.count_spelling_special(read.texts)
            if options.validation_fraction:
                held = in_validation(read.texts, options.validation_fraction)
            del read  # each form of a long document goes as soon as the next is made
            batch = make_batch(*frame(encoded.ids, encoded.offsets, layout), file, lines, ids)
            result.losses = Counter(result.losses) + Counter(encoded.losses)
            del encoded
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
