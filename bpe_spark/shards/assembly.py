"""From parts to shards: the driver's plan, and the task that copies a shard together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import offsets_of
from bpe_spark.shards.batches import Batch, Gatherer
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.ordering.cutting import cut_evenly
from bpe_spark.shards.parts import Part, read_part
from bpe_spark.shards.provenance import provenance_writer
from bpe_spark.shards.shard import Shard
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord


class PartRange(NamedTuple):
    """Documents `start` to `stop` of a part."""

    part: Part
    start: int
    stop: int


@dataclass(frozen=True)
class ShardPlan:
    split: str
    shard: Shard
    ranges: list[PartRange]


def plan_shards(
    folder: Location, layout: Layout, options: EncodeOptions, split: str, parts: Sequence[Part]
) -> list[ShardPlan]:
    """Cut one split's parts, in their order, into shards."""
    parts = [part for part in parts if part.documents]
    sizes = np.fromiter(chain.from_iterable(part.block_tokens for part in parts), np.int64)
    cuts = cut_evenly(sizes, options.shard_capacity, -(-options.shard_tokens // 4))
    documents = offsets_of([count for part in parts for count in part.block_documents])[cuts]
    tokens = np.diff(offsets_of(sizes)[cuts]).tolist()
    part_offsets = offsets_of([part.documents for part in parts])
    stem = f"{split}/shard-" if options.validation_fraction else "shard-"
    digits = max(len(str(len(tokens) - 1)), 5)

    def ranges(start: int, stop: int) -> Iterator[PartRange]:
        first = int(np.searchsorted(part_offsets, start, "right")) - 1
        for index in range(first, int(np.searchsorted(part_offsets, stop, "left"))):
            low, high = part_offsets[index : index + 2].tolist()
            blockless = replace(parts[index], block_documents=[], block_tokens=[])
            yield PartRange(blockless, max(start, low) - low, min(stop, high) - low)

    return [
        ShardPlan(
            split,
            Shard(folder, layout, f"{stem}{index:0{digits}}", stop - start, tokens[index]),
            list(ranges(start, stop)),
        )
        for index, (start, stop) in enumerate(pairwise(documents.tolist()))
    ]


def write_shard(plan: ShardPlan, work: Location, origins: pa.RecordBatch) -> list[FileRecord]:
    """Stream the ranges into the shard's files. `origins` has each input's `source` and `file`."""
    shard = replace(plan.shard, written=[])
    batches = chain.from_iterable(read_part(work, *part_range) for part_range in plan.ranges)
    with provenance_writer(shard) as trace, FORMATS[shard.layout.format]().writer(shard) as write:
        for batch in Gatherer().gather(batches):
            columns = dict(zip(batch.column_names, batch.columns, strict=True))
            columns |= {name: origins[name].take(batch["file"]) for name in ("source", "file")}
            named = Batch.from_pydict(columns)
            write(named)
            trace(named)
    return sorted(shard.written, key=lambda record: record["name"])
