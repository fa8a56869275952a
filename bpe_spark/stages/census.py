"""Each source's documents and tokens, from the provenance tables of shards."""

from collections.abc import Mapping

from bpe_spark.shards.ordering.pools import Pool, Size, sizes_by_split
from bpe_spark.spark.runner import Runner, combined

Sizes = dict[str, dict[str, Size]]  # by split, then by source


def census(runner: Runner, pools: Mapping[str, list[Pool]]) -> Sizes:
    """Spark adds them up, so the driver holds each source once. `pools` are by split."""
    items = [(split, pool) for split, own in pools.items() for pool in own]
    if all(pool.is_plain for _, pool in items):
        found = list(combined(sizes_by_split(items), Size.plus))
    else:
        (found,) = runner.shuffle(
            "Counting documents", sizes_by_split, items, 1, lambda _, own: list(own), 1, Size.plus
        )
    sizes: Sizes = {split: {} for split in pools}
    for (split, source), size in sorted(found):
        sizes[split][source] = size
    return sizes
