"""Estimate the documents and tokens of each input split from a sample.

The sample is the starts of input splits from all over the corpus, which pass through the job's
reader and encoder. Each gives a rate for every stored byte, and the splits between two samples get
rates in between. The input alone decides the sample, so every run gives the same estimate.

`encode` plans its tasks by a small sample, since an error costs only a few uneven shards. A dry run
reports its figures to the user, so it takes a large one, and writes it out to learn the bytes.
"""

import math
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import asdict

from bpe_spark.arrays import Array
from bpe_spark.readers.batch import Batch, to_arrow
from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import InputSplit
from bpe_spark.shards.encoding import EncodeCounts, SplitEncoder
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.manifest import FORMAT, VERSION, ImportManifest, RecordOutcomes, TokenizerId
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.publish import ReadyShards, name_and_index, publish
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.shards.writing.plan import Group, group_count, groups_of
from bpe_spark.shards.writing.tasks import ShardTasks
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.spark.runner import Enclosed, Runner
from bpe_spark.storage import Location
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.exports import portable_files
from bpe_spark.tokenizer.tokenizer import Tokenizer

SAMPLE_SCALE = "scale"  # a column: how many tokens each of a sampled document's stands for
# A job samples 16 input splits. A large input gets one in 8, and a small input one for each 32 MiB.
_JOB_SAMPLES, _SPLITS_PER_SAMPLE, _INPUT_BYTES_PER_SAMPLE = 16, 8, 32 << 20
_JOB_READ_BYTES, _JOB_ENCODED_BYTES = 1 << 20, 128 << 10  # of each sampled split's text
_USUAL_BYTES_PER_TOKEN = 4

_DRY_RUN_SAMPLES = 64
# Of text, in all. Reading is much quicker than encoding, unless it renders conversations.
_READ_BYTES, _ENCODED_BYTES, _CHAT_BYTES = 1 << 30, 256 << 20, 128 << 20
_MOST_SAMPLE_SHARD_TOKENS = 1 << 28


@dataclass
class Sampler:
    """Reads `read_bytes` of an input split's text, and encodes every `stride`-th document of it.

    Each batch is sampled and scaled up on its own. So a huge document, which fills a batch, is
    never judged by small ones, whose tokens may be much longer.
    """

    encoder: SplitEncoder
    read_bytes: int
    stride: int
    # For each stored byte, of each split that has been read.
    document_rates: list[float] = field(default_factory=list)
    token_rates: list[float] = field(default_factory=list)

    def read(self, split: InputSplit, _: object = None) -> Iterator[tuple[str, Batch]]:
        """Yield the sample's encoded batches, as `SplitEncoder.read` does, and note its rates."""
        split = split.as_sample()
        counts, sinks = EncodeCounts(), deque[RecordSink]()
        documents, tokens, stored_bytes, scale = 0.0, 0.0, float(split.nbytes), 1.0

        def thinned() -> Iterator[Batch]:
            nonlocal documents, tokens, stored_bytes, scale
            text_bytes = 0
            for batch in self.encoder.documents(split, counts, sinks, rejects_folder=None):
                if not len(batch):
                    continue
                rows = to_arrow(np.arange(0, len(batch), self.stride))
                sample = batch if self.stride == 1 else batch.take(rows)
                documents_before, tokens_before = counts.documents, counts.tokens
                scale = batch["text"].nbytes / sample["text"].nbytes
                yield sample  # the encoder has counted it when it asks for the next
                documents += (counts.documents - documents_before) * len(batch) / len(sample)
                tokens += (counts.tokens - tokens_before) * scale
                text_bytes += batch["text"].nbytes
                if text_bytes >= self.read_bytes:
                    *done, current = (segment.nbytes for segment in split.segments[: len(sinks)])
                    stored_bytes = sum(done) + current * min(sinks[-1].share_read(), 1)
                    return

        for name, encoded in self.encoder.encoded(split, thinned(), counts, sinks):
            yield name, encoded.append_column(SAMPLE_SCALE, to_arrow(np.full(len(encoded), scale)))
        self.document_rates.append(documents / max(stored_bytes, 1))
        self.token_rates.append(tokens / max(stored_bytes, 1))

    def tokens_per_byte(self, split: InputSplit) -> float:
        """Sample one input split, in a task, and return its tokens for each stored byte."""
        sampler = Sampler(self.encoder, self.read_bytes, self.stride)
        for _ in sampler.read(split):
            pass
        return sampler.token_rates[0]


def estimate_tokens(
    runner: Runner, work: Location, corpus: Corpus, encoder: SplitEncoder
) -> list[float]:
    """Estimate each input split's tokens for a job's plan. A rerun reuses the sample."""
    if corpus.expanded_bytes < encoder.options.shard_tokens:  # it fits one shard, whatever the rate
        rate = corpus.expanded_bytes / max(corpus.nbytes, 1) / _USUAL_BYTES_PER_TOKEN
        return [split.nbytes * rate for split in corpus.splits]
    count = min(
        max(_JOB_SAMPLES, len(corpus.splits) // _SPLITS_PER_SAMPLE),
        corpus.expanded_bytes // _INPUT_BYTES_PER_SAMPLE + 1,
    )
    splits = _evenly_spread(corpus, count)
    sampler = _sampler(encoder, corpus, _JOB_READ_BYTES, _JOB_ENCODED_BYTES)
    job = partial(runner.map, "Sampling the input", sampler.tokens_per_byte, splits, 1)
    return list(_scaled_up(corpus, splits, Markers(work).once("sample", list[float], job)))


def estimate_output(
    corpus: Corpus,
    reading: ReadOptions,
    tokenizer: Tokenizer,
    options: EncodeOptions,
    layout: Layout,
) -> dict[str, Any]:
    """Estimate what `encode` would write, by writing a sample into a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        sample, tokens, documents = _sampled(
            Location.of(folder), corpus, reading, tokenizer, options, layout
        )
    sample_tokens = max(sample.listing.tokens, 1)
    padded = tokens * (1 + sample.listing.padding_tokens / sample_tokens)
    shard_bytes = tokens.sum() / sample_tokens * sum(file["bytes"] for file in sample.files)
    return {
        "documents": round(documents.sum()),
        "tokens": round(tokens.sum()),
        "shards": sum(_count_shards(padded * share, options) for share in options.shares.values()),
        "format": options.format,
        "bytes": round(shard_bytes) + sum(map(len, portable_files(tokenizer).values())),
        "is_shuffled": options.shuffle,
        "is_upper_bound": bool(options.deduplicate or reading.exclude_ids),
    }


def write_sample(
    folder: Location,
    corpus: Corpus,
    reading: ReadOptions,
    tokenizer: Tokenizer,
    options: EncodeOptions,
    layout: Layout,
) -> float:
    """Write a sample as a folder that a dry run can mix. Return the corpus's tokens ÷ its own."""
    with OutputFolder(Destination(folder), FORMAT, VERSION, {}) as output:
        sample, tokens, _ = _sampled(folder, corpus, reading, tokenizer, options, layout)
        manifest = ImportManifest(
            **asdict(sample.listing),
            records=RecordOutcomes.of(written=sample.listing.documents),
            tokenizer=TokenizerId(tokenizer.sha256),
            sources={},
            imported={},
            added_separators=0,
        )
        publish(output, manifest, sample, tokenizer)
    return round(float(tokens.sum()) / max(sample.listing.tokens, 1), 9)


def _sampled(
    folder: Location,
    corpus: Corpus,
    reading: ReadOptions,
    tokenizer: Tokenizer,
    options: EncodeOptions,
    layout: Layout,
) -> tuple[ReadyShards, Array, Array]:
    """Stage a dry run's sample, and estimate each input split's tokens and documents from it."""
    splits = _evenly_spread(corpus, _DRY_RUN_SAMPLES)
    read_bytes = _CHAT_BYTES if reading.chat else _READ_BYTES
    tasks = ShardTasks(folder, layout, _MOST_SAMPLE_SHARD_TOKENS, is_synced=False)
    shared = SharedTokenizer(tokenizer.sha256, Enclosed(tokenizer.serialize()))
    one_split = replace(options, validation_fraction=0.0)
    encoder = SplitEncoder(tasks.work, reading, one_split, layout, False, shared)
    sampler = _sampler(encoder, corpus, read_bytes // len(splits), _ENCODED_BYTES // len(splits))
    group = Group("sample", splits, [1.0] * len(splits))
    written = tasks.write_group(sampler.read, {"train": 1}, group)
    return (
        name_and_index(InlineRunner(), tasks, written.staged_shards),
        _scaled_up(corpus, splits, sampler.token_rates),
        _scaled_up(corpus, splits, sampler.document_rates),
    )


def _sampler(encoder: SplitEncoder, corpus: Corpus, read_bytes: int, encoded_bytes: int) -> Sampler:
    """Make a sampler that reads and encodes about these many bytes of each input split."""
    split_bytes = corpus.expanded_bytes / len(corpus.splits)
    stride = math.ceil(min(split_bytes, read_bytes) / encoded_bytes)
    return Sampler(encoder, read_bytes, max(stride, 1))


def _evenly_spread(corpus: Corpus, count: int) -> list[InputSplit]:
    """Choose up to `count` input splits, one from the middle of each even part of the corpus."""
    total = len(corpus.splits)
    count = min(count, total)
    return [corpus.splits[(2 * number + 1) * total // (2 * count)] for number in range(count)]


def _scaled_up(corpus: Corpus, sampled: Sequence[InputSplit], rates: Sequence[float]) -> Array:
    """Multiply each input split's stored bytes by a rate between those of the nearest samples."""
    sizes = np.array([split.nbytes for split in corpus.splits], float)
    indexes = [split.index for split in corpus.splits]
    scaled: Array = sizes * np.interp(indexes, [split.index for split in sampled], rates)
    return scaled


def _count_shards(tokens: Array, options: EncodeOptions) -> int:
    """Count the shards that a job would plan. `tokens` are those of each input split."""
    capacity, total = options.shard_capacity, tokens.sum()
    if options.shuffle and total:
        return max(group_count(total, capacity), math.ceil(total / capacity))
    groups = groups_of("estimate", tokens.tolist(), tokens.tolist(), capacity)
    return sum(math.ceil(sum(group.tokens) / capacity) for group in groups)
