"""Run the jobs that write staged shards, from the driver. `encode` and `mix` share this.

A task's staged shards stay in the work folder until the run ends, beside a marker. So a rerun makes
the same plan, checks the work that has a marker, and does the rest.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from bpe_spark.progress import BYTES, log, sized
from bpe_spark.readers.splits import InputSplit
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import ShardOptions
from bpe_spark.shards.writing.plan import Group, balanced, groups_of, is_as_written
from bpe_spark.shards.writing.staged import StagedShard
from bpe_spark.shards.writing.tasks import Read, ShardTasks, Written
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder


class Sharder:
    """Runs the jobs that write staged shards. `label` names the main job in progress lines."""

    def __init__(
        self,
        label: str,
        runner: Runner,
        folder: OutputFolder,
        layout: Layout,
        options: ShardOptions,
    ) -> None:
        self._label, self.runner, self._folder = label, runner, folder
        self._minimum = -(-options.shard_tokens // 4)
        self.tasks = ShardTasks(folder.location, layout, options.shard_capacity)

    def write_in_order(
        self, splits: list[InputSplit], tokens: list[float], read: Read, shares: Mapping[str, float]
    ) -> list[Written]:
        """Write the input splits' documents in order. `tokens` has an estimate for each split.

        Each token is written once, unless there are too few shards to give every slot a task.
        """
        capacity = self.tasks.capacity
        groups = groups_of("groups", splits, tokens, int(capacity / max(shares.values())))
        shards = max(len(groups), sum(tokens) / capacity)
        if shards < min(self.runner.slots, len(splits)):
            return self._write_groups_through_spills(groups, read, shares)
        return self.write_groups(groups, read, shares)

    def write_groups(
        self, groups: list[Group], read: Read, shares: Mapping[str, float]
    ) -> list[Written]:
        """Run a task for each group, which streams the group's items into shards."""
        task = partial(self.tasks.write_group, read, shares)

        def job(pending: list[Group]) -> list[Written]:
            return self.runner.map(_in_tokens(self._label, pending), task, pending)

        return self.resumed(_by_name(groups), job)

    def _write_groups_through_spills(
        self, groups: list[Group], read: Read, shares: Mapping[str, float]
    ) -> list[Written]:
        """Write the same shards as `write_groups` through spill files, to keep more slots busy."""

        def job(pending: list[Group]) -> list[Written]:
            items = [item for group in pending for item in group.items]
            spills = iter(self.write_spills(items, read, shares))
            joins = [group._replace(items=[next(spills) for _ in group.items]) for group in pending]
            task = partial(self.tasks.write_group, self.tasks.read_spill, shares)
            return self.runner.map(_in_tokens("Writing shards", pending), task, joins)

        return self.resumed(_by_name(groups), job)

    def write_spills(
        self, items: Sequence[Any], read: Read, shares: Mapping[str, float]
    ) -> list[Written]:
        """Write each input split's tokens to a spill file, for a later job to read."""
        task = partial(self.tasks.write_spill, read, shares)

        def job(pending: list[Group]) -> list[Written]:
            nbytes = sum(group.items[0].nbytes for group in pending)
            return self.runner.map(sized(self._label, nbytes, BYTES), task, pending, nbytes)

        return self.resumed(_by_name(Group(f"parts/{i.index}", [i], [0]) for i in items), job)

    def balance(self, written: list[Written], split: str) -> list[StagedShard]:
        """Join the split's small shards with their neighbours, and return all its shards."""
        staged_shards = [shard for task in written for shard in task.staged_shards.get(split, ())]
        plans = balanced(staged_shards, self.tasks.capacity, self._minimum)
        named = {f"balanced/{split}-{number}": plan for number, plan in enumerate(plans)}
        changed = {name: (name, plan) for name, plan in named.items() if not is_as_written(plan)}
        rewrite = self.tasks.rewrite
        job = partial(self.runner.map, "Joining small shards", lambda pair: rewrite(split, *pair))
        rewritten = dict(zip(changed, self.resumed(changed, job), strict=True))
        return [
            rewritten[name].staged_shards[split][0] if name in changed else plan[0].staged_shard
            for name, plan in named.items()
        ]

    def resumed(
        self, items: dict[str, Any], job: Callable[[list[Any]], list[Written]]
    ) -> list[Written]:
        """Return each item's result, and run the job only on the items that have no marker."""
        check = partial(self.runner.map, "Checking files", self.tasks.is_intact)
        markers = Markers(self._folder.work)
        done = markers.finished(items, Written, lambda results: check(results, 1)) if items else {}
        if done:
            log.info(f"{len(done):,} of {len(items):,} parts of the work are already done.")
        if pending := [name for name in items if name not in done]:
            self._folder.check_lock()
            done.update(zip(pending, job([items[name] for name in pending]), strict=True))
        return [done[name] for name in items]


def _in_tokens(label: str, groups: list[Group]) -> str:
    return sized(label, sum(sum(group.tokens) for group in groups), "tokens")


def _by_name(items: Iterable[Group]) -> dict[str, Any]:
    return {item.name: item for item in items}
