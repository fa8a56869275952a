"""A dry run: what a stage would read, and about what `encode` would write. It needs no Spark.

The estimate is a real run on the starts of input splits from all over the corpus, into a temporary
folder. So it has the filters, masks, padding and compression that the job would have.
"""

import math
import tempfile
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bpe_spark.arrays import Array
from bpe_spark.commands.arguments import EncodingArguments, PreviewArguments, is_frame
from bpe_spark.commands.chat_setup import reading_for, reading_of
from bpe_spark.commands.encode import tokenizer_and_reading
from bpe_spark.commands.inputs import open_id_list
from bpe_spark.commands.publish import name_and_index
from bpe_spark.errors import refusal
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.discovery.files import Listing, list_files
from bpe_spark.readers.discovery.plan import plan_corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.preview import preview
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import InputSplit
from bpe_spark.shards.encoding import EncodeCounts, SplitEncoder
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.separators import layout_for
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.shards.writing.plan import Group, group_count, groups_of
from bpe_spark.shards.writing.tasks import Counts, ShardTasks
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.spark.runner import Enclosed
from bpe_spark.storage import Location
from bpe_spark.tokenizer.exports import portable_files
from bpe_spark.tokenizer.tokenizer import Tokenizer

_SAMPLES = 64  # input splits
# Of text, in all. Reading is much quicker than encoding, unless it renders conversations.
_READ_BYTES, _ENCODED_BYTES, _CHAT_BYTES = 1 << 30, 256 << 20, 128 << 20
_MOST_DRAFT_TOKENS = 1 << 28


def dry_run(arguments: PreviewArguments) -> dict[str, Any]:
    if any(map(is_frame, arguments.input)):
        raise refusal("{dry_run} lists files, and a DataFrame has none. Leave it out.")
    open_id_list(arguments, arguments)
    tokenizer, reading = None, reading_of(arguments)
    if isinstance(arguments, EncodingArguments) and arguments.tokenizer is not None:
        tokenizer, reading = tokenizer_and_reading(arguments)
    elif isinstance(arguments, EncodingArguments):
        reading = reading_for(reading, arguments)
    listing = list_files(list(map(arguments.location, arguments.input)), reading, {})
    found = preview(listing, replace(reading, chat=None))
    if tokenizer and not getattr(arguments, "append", False):  # whose output has a say
        found["estimate"] = _estimate(listing, reading, tokenizer, arguments.only(EncodeOptions))
    return found


def _estimate(
    listing: Listing, reading: ReadOptions, tokenizer: Tokenizer, options: EncodeOptions
) -> dict[str, Any]:
    options.check(tokenizer.kind, tokenizer.engine)
    layout = layout_for(options, tokenizer, "tokenizer", reading)
    corpus = plan_corpus(listing, reading, most_split_bytes=options.most_split_bytes)
    splits, count = corpus.splits, min(_SAMPLES, len(corpus.splits))
    chosen = (2 * np.arange(count) + 1) * len(splits) // (2 * count)
    budget = _CHAT_BYTES if reading.chat else _READ_BYTES
    stride = math.ceil(min(corpus.expanded_bytes, budget) / _ENCODED_BYTES) or 1
    with tempfile.TemporaryDirectory() as folder:
        tasks = ShardTasks(Location.of(folder), layout, _MOST_DRAFT_TOKENS, is_synced=False)
        shared = SharedTokenizer(tokenizer.sha256, Enclosed(tokenizer.serialize()))
        whole = replace(options, validation_fraction=0.0)
        encoder = SplitEncoder(tasks.work, reading, whole, layout, False, shared)
        sampler = _Sampler(encoder, budget // count, stride)
        group = Group("sample", [splits[index] for index in chosen], [1.0] * count)
        written = tasks.write_group(sampler.read, {"train": 1}, group)
        sample = name_and_index(InlineRunner(), tasks, written.staged_shards)
    sizes = np.array([split.nbytes for split in splits], float)
    documents, tokens = (
        sizes * np.interp(np.arange(len(splits)), chosen, rates)
        for rates in zip(*sampler.rates, strict=True)
    )
    sampled = max(sample.body["tokens"], 1)
    stored = tokens * (1 + sample.body["padding_tokens"] / sampled)
    shard_bytes = tokens.sum() / sampled * sum(file["bytes"] for file in sample.files)
    return {
        "documents": round(documents.sum()),
        "tokens": round(tokens.sum()),
        "shards": sum(_shards_for(stored * share, options) for share in options.shares.values()),
        "format": options.format,
        "bytes": round(shard_bytes) + sum(map(len, portable_files(tokenizer).values())),
        "is_shuffled": options.shuffle,
        "is_upper_bound": bool(options.deduplicate or reading.exclude_ids),
    }


def _shards_for(tokens: Array, options: EncodeOptions) -> int:
    """`tokens` are those of each input split."""
    capacity, total = options.shard_capacity, tokens.sum()
    if options.shuffle and total:
        return max(group_count(total, capacity), math.ceil(total / capacity))
    groups = groups_of("estimate", tokens.tolist(), tokens.tolist(), capacity)
    return sum(math.ceil(sum(group.tokens) / capacity) for group in groups)


class _Sampler:
    """It reads `most_bytes` of each split's text, and encodes every `stride`-th batch of that."""

    def __init__(self, encoder: SplitEncoder, most_bytes: int, stride: int) -> None:
        self._encoder, self._most_bytes, self._stride = encoder, most_bytes, stride
        self.rates: list[tuple[float, float]] = []  # documents and tokens for each stored byte

    def read(self, split: InputSplit, _: Counts) -> Iterator[tuple[str, Batch]]:
        counts, sinks = EncodeCounts(), deque[RecordSink]()
        read, encoded, stored = Counter[str](), Counter[str](), float(split.nbytes)

        def thinned() -> Iterator[Batch]:
            nonlocal stored
            for number, batch in enumerate(self._encoder.documents(split, counts, sinks)):
                size = {"documents": len(batch), "bytes": batch["text"].nbytes}
                read.update(size)
                if number % self._stride == 0:
                    encoded.update(size)
                    yield batch
                if read["bytes"] >= self._most_bytes:
                    *done, current = (segment.nbytes for segment in split.segments[: len(sinks)])
                    stored = sum(done) + current * min(sinks[-1].share_read(), 1)
                    return

        yield from self._encoder.encoded(split, thinned(), counts, sinks)
        documents = counts.documents * read["documents"] / max(encoded["documents"], 1)
        tokens = counts.tokens * read["bytes"] / max(encoded["bytes"], 1)
        self.rates.append((documents / max(stored, 1), tokens / max(stored, 1)))
