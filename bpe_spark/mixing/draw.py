"""Draw a mix's documents, from the driver: settle its budget, and run the shuffles of `order`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from bpe_spark.dedup.jobs import HashJoinJobs
from bpe_spark.errors import dead_end
from bpe_spark.mixing.budget import Given, Shares, budget_of, shares_of, wanted_tokens
from bpe_spark.mixing.order import (
    ENTRIES_PER_PARTITION,
    Candidates,
    Listed,
    Order,
    ShardDraw,
    tokens_before,
)
from bpe_spark.mixing.source_shards import Size, Sizes, SourceShards
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.shard import Shard
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location

_BYTES_AN_ENTRY = 1 << 8  # as work for a task
_MOST_ON_THE_DRIVER = 1 << 17  # documents, which it puts in order sooner than a job starts
_SHARD_AS_DOCUMENTS = 1 << 11  # what it costs to open a shard's table


class Taken(NamedTuple):
    """What a mix takes from the training split of one source."""

    documents: int = 0
    tokens: int = 0
    most_copies: int = 0


@dataclass
class Draw:
    """The outcome of a draw. With no `shards`, the mix takes each document once, as they lie."""

    budget: int
    taken: dict[str, Taken]
    given: dict[str, Given] = field(default_factory=dict)
    shards: dict[int, ShardDraw] = field(default_factory=dict)  # by number, over all splits
    keys_per_token: int = 0

    def applied(self, source_shards: SourceShards, work: Location) -> SourceShards:
        """Give each source shard its drawn documents, and leave out those that have none."""
        if not self.shards:
            return source_shards
        numbers = count()
        return {
            split: [
                shard._replace(draw=work / drawn.file["name"], drawn_tokens=drawn.tokens)
                for shard in shards
                if (drawn := self.shards.get(next(numbers)))
            ]
            for split, shards in source_shards.items()
        }


def draw_documents(
    jobs: HashJoinJobs,
    source_shards: SourceShards,
    earlier: Sequence[Shard],
    sizes: Sizes,
    options: MixOptions,
) -> Draw:
    """Choose and order each split's documents. `earlier` has the shards of the earlier stages."""
    train, shares = sizes["train"], shares_of(sizes["train"], options)
    budget = budget_of(shares, train, {}, options)  # earlier stages can only lower the limit
    is_whole = wanted_tokens(shares, budget) == {n: s.tokens for n, s in train.items() if s.tokens}
    if is_whole and not (options.is_shuffled or earlier):
        return Draw(budget, {name: Taken(*train[name][:2], most_copies=1) for name in shares})
    job = partial(_draw, jobs.runner, jobs.work, source_shards, earlier, sizes, shares, options)
    return jobs.resumed("order", job, Draw, lambda draw: (s.file for s in draw.shards.values()))


def given_before(
    source_shards: SourceShards, earlier: Sequence[Shard], shares: Shares
) -> dict[str, Given]:
    """Count what the earlier stages took of each source, in this process."""
    if not earlier:
        return {}
    order = Order(dict(zip(shares, count(1))), seed=0, partitions=1, work=None)
    return _given(order, _find_candidates(InlineRunner(), order, source_shards, earlier))


def _draw(
    runner: Runner,
    work: Location,
    source_shards: SourceShards,
    earlier: Sequence[Shard],
    sizes: Sizes,
    shares: Shares,
    options: MixOptions,
) -> Draw:
    tables = [*(shard.shard for shards in source_shards.values() for shard in shards), *earlier]
    documents, train = sum(table.documents for table in tables), sizes["train"]
    documents += _SHARD_AS_DOCUMENTS * len(tables)
    streams, seed = dict(zip(sorted(shares), count(1))), options.seed or 0
    chosen = _runner_for(runner, documents)
    order = Order(streams, seed, _partitions(chosen, documents), work)
    candidates = _find_candidates(chosen, order, source_shards, earlier)
    given = _given(order, candidates)

    budget = budget_of(shares, train, given, options)
    wanted = wanted_tokens(shares, budget)
    passes = {
        name: -(-(given[name].tokens + wanted[name]) // train[name].tokens) for name in streams
    }
    held_out = sum(size.tokens for size in sizes.get("validation", {}).values())
    if max(budget, held_out) * order.keys_per_token >= 2**63:
        raise dead_end("{:,} sources are too many for a mix this long. Join some.", len(streams))
    entries = documents + sum(_later_entries(train[n], given[n], passes[n]) for n in streams)
    runner, nbytes = _runner_for(runner, entries), entries * _BYTES_AN_ENTRY
    order = replace(order, partitions=_partitions(runner, entries))

    # In these arrays, the validation stream comes first.
    send = partial(order.send_passes, np.array([1, *passes.values()]))
    files = [candidate.file for candidate in candidates if candidate.file]
    ranges = runner.shuffle(
        "Ordering documents", send, files, nbytes, order.sort_passes, order.partitions
    )
    stream_shares = np.array([1, *(max(float(shares[name]), 1e-200) for name in streams)])
    send_due = partial(order.send_due, stream_shares, np.array([math.inf, *[budget] * len(shares)]))
    placed = list(zip((one.file for one in ranges), tokens_before(ranges), strict=True))
    draws = runner.shuffle(
        "Drawing documents", send_due, placed, nbytes, order.write_draws, order.partitions
    )
    totals = np.stack([draw.totals for draw in draws])
    columns = np.vstack([totals[:, :2].sum(0), totals[:, 2].max(0)]).T.tolist()
    taken = {name: Taken(*columns[stream]) for name, stream in streams.items()}
    shards = {owner: drawn for draw in draws for owner, drawn in draw.by_owner.items()}
    return Draw(budget, taken, given, shards, order.keys_per_token)


def _find_candidates(
    runner: Runner, order: Order, source_shards: SourceShards, earlier: Sequence[Shard]
) -> list[Candidates]:
    shards = ((split, shard) for split in source_shards for shard in source_shards[split])
    items: list[Listed] = [*((owner, *shard) for owner, shard in enumerate(shards)), *earlier]
    nbytes = order.partitions * ENTRIES_PER_PARTITION * _BYTES_AN_ENTRY
    return runner.shuffle(
        "Listing documents",
        order.send_documents,
        items,
        nbytes,
        order.count_given,
        order.partitions,
    )


def _given(order: Order, candidates: list[Candidates]) -> dict[str, Given]:
    tokens = np.sum([(one.given, one.seen) for one in candidates], axis=0).T.tolist()
    return {name: Given(*tokens[stream]) for name, stream in order.streams.items()}


def _later_entries(size: Size, given: Given, passes: int) -> int:
    """Estimate a source's entries beyond one for each document."""
    return size.documents * max(passes - given.tokens // size.tokens - 1, 0)


def _runner_for(runner: Runner, entries: int) -> Runner:
    return runner if entries > _MOST_ON_THE_DRIVER else InlineRunner()


def _partitions(runner: Runner, entries: int) -> int:
    """Count the partitions, on which the outcome does not depend. Each slot gets work."""
    return max(-(-entries // ENTRIES_PER_PARTITION), min(runner.slots, -(-entries // 2**16)))
