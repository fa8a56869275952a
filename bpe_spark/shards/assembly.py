"""From parts to shards: the driver's plan, and the task that copies a shard together."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import offsets_of
from bpe_spark.errors import refusal
from bpe_spark.shards.batches import Batch, Gatherer, lengths_of, to_arrow
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import ShardOptions
from bpe_spark.shards.ordering.cutting import cut_evenly
from bpe_spark.shards.ordering.packing import place
from bpe_spark.shards.parts import Part, read_part
from bpe_spark.shards.provenance import PLACES, provenance_writer
from bpe_spark.shards.rows import best_fit_stretches, last_padding, windows_of
from bpe_spark.shards.shard import Shard
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord

HIDING_SUFFIX = ".pending"  # so that no loader's glob finds an append's shards before it ends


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
    windows: list[int]  # the documents in each, with best-fit packing


def plan_shards(
    folder: Location,
    layout: Layout,
    options: ShardOptions,
    parts: Mapping[str, Sequence[Part]],
    run: str,
    earlier: Mapping[str, int] | None = None,
) -> list[ShardPlan]:
    """Cut each split's parts, in their order, into shards. `earlier` counts those that it has.

    `run` tells this run's output from any other's.
    """
    plans, ending = [], f"-{run}" * FORMATS[layout.format]().is_cached_by_name
    for split, own in parts.items():
        cut = list(_cut(folder, layout, options, [part for part in own if part.documents]))
        stem, first = (
            f"{split}/shard-" if len(parts) > 1 else "shard-",
            (earlier or {}).get(split, 0),
        )
        digits = max(len(str(first + len(cut) - 1)), 5)
        if first and len(str(first - 1).zfill(5)) < digits:
            raise refusal(
                "The shards' names would no longer sort in order. Choose another {output}."
            )
        for number, (shard, ranges, windows) in enumerate(cut, first):
            named = replace(
                shard,
                name=f"{stem}{number:0{digits}}{ending}",
                hiding_suffix=HIDING_SUFFIX * bool(earlier),
            )
            plans.append(ShardPlan(split, named, ranges, windows))
    return plans


def _cut(
    folder: Location, layout: Layout, options: ShardOptions, parts: Sequence[Part]
) -> Iterator[tuple[Shard, list[PartRange], list[int]]]:
    counts = [count for part in parts for count in part.block_documents]
    tokens = np.fromiter(chain.from_iterable(part.block_tokens for part in parts), np.int64)
    padding = np.fromiter(chain.from_iterable(part.block_padding for part in parts), np.int64)
    sizes = tokens + padding if layout.is_best_fit else tokens
    cuts = cut_evenly(sizes, options.shard_capacity, -(-options.shard_tokens // 4))
    documents, part_offsets = offsets_of(counts), offsets_of([part.documents for part in parts])

    def ranges(start: int, stop: int) -> Iterator[PartRange]:
        first = int(np.searchsorted(part_offsets, start, "right")) - 1
        for index in range(first, int(np.searchsorted(part_offsets, stop, "left"))):
            low, high = part_offsets[index : index + 2].tolist()
            blockless = replace(parts[index], block_documents=[], block_tokens=[], block_padding=[])
            yield PartRange(blockless, max(start, low) - low, min(stop, high) - low)

    for first, last in pairwise(cuts):
        start, stop = documents[[first, last]].tolist()
        shard = Shard(folder, layout, "", stop - start, int(tokens[first:last].sum()))
        if layout.is_best_fit:
            shard = replace(shard, padding=int(padding[first:last].sum()))
        yield shard, list(ranges(start, stop)), counts[first:last] * layout.is_best_fit


def write_shard(
    plan: ShardPlan, work: Location, origins: pa.RecordBatch | None
) -> list[FileRecord]:
    """Stream the ranges into the shard's files. `origins` has each input's `source` and `file`."""
    shard, layout, stored = replace(plan.shard, written=[]), plan.shard.layout, 0
    read = _read_ahead(chain.from_iterable(read_part(work, *each) for each in plan.ranges))
    batches = windows_of(read, plan.windows) if layout.is_best_fit else Gatherer().gather(read)
    with provenance_writer(shard) as trace, FORMATS[layout.format]().writer(shard) as write:
        for batch in (_named(batch, origins) for batch in batches):
            if layout.is_best_fit:
                placement = place(lengths_of(batch), layout.pack or 1)
                for stretches in best_fit_stretches(batch, placement, layout):
                    write(stretches)
                for name, starts in zip(PLACES, placement[:2], strict=True):
                    batch = batch.append_column(name, to_arrow(starts + stored))
                stored += placement.size
            else:
                write(batch)
            trace(batch)
        if not layout.is_best_fit and shard.stored > shard.tokens:
            write(last_padding(batch, shard.stored - shard.tokens, layout))
    return sorted(shard.written, key=lambda record: record["name"])


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The next is fetched and checked while this one is written."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(batches, None))
        while (batch := coming.result()) is not None:
            coming = pool.submit(lambda: next(batches, None))
            yield batch


def _named(batch: Batch, origins: pa.RecordBatch | None) -> Batch:
    columns = dict(zip(batch.column_names, batch.columns, strict=True))
    if origins is None:
        return Batch.from_pydict(columns | {"file": columns["path"]})
    found = {name: origins[name].take(batch["file"]) for name in ("source", "file")}
    return Batch.from_pydict(found | columns | {"file": found["file"]})
