"""The `Runner` for classic Spark: jobs of RDDs, with progress and cancellation."""

import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from bpe_spark.errors import BpeSparkError
from bpe_spark.spark.capacity import capacity_of, is_elastic, slots_asked_for, slots_in
from bpe_spark.spark.failures import JVM_GONE, JobError, run_task
from bpe_spark.spark.jobs import (
    ROWS,
    BackgroundJob,
    collect_values,
    map_arrow_partitions,
    result_row,
)
from bpe_spark.spark.launch import SparkLaunch
from bpe_spark.spark.master import is_local_master, starts_local_spark
from bpe_spark.spark.options import SparkOptions
from bpe_spark.spark.private import jvm_cores, jvm_memory, partition_by_number
from bpe_spark.spark.runner import Capacity, Item, Keyed, MiddleStage, Result, Shared, task_shares

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext
    from pyspark.sql import SparkSession


class RddJob(BackgroundJob):
    """A background job on classic Spark, which is tracked and cancelled as a job group."""

    def __init__(self, label: str, context: "SparkContext", action: Any, secret: str) -> None:
        self._context, self._pool = context, context.getLocalProperty("spark.scheduler.pool")
        super().__init__(label, action, secret, _is_local(context))

    def _name_thread(self) -> None:
        self._context.setJobGroup(self._name, self._label, interruptOnCancel=True)
        if self._pool:
            self._context.setLocalProperty("spark.scheduler.pool", self._pool)

    def _interrupt(self) -> None:
        self._context.cancelJobGroup(self._name)

    def _tasks(self) -> tuple[int, int, int]:
        stages = []
        with suppress(Exception):  # if the JVM is gone, the job is about to say so
            tracker = self._context.statusTracker()
            jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(self._name)))
            stages = [s for job in jobs for s in map(tracker.getStageInfo, job.stageIds) if s]
        return (
            sum(stage.numCompletedTasks for stage in stages),
            sum(stage.numActiveTasks for stage in stages),
            sum(stage.numTasks for stage in stages),
        )


class ClassicRunner:
    """Runs tasks on a SparkContext.

    The context is made when first needed, so an early refusal asks nothing of a cluster.
    """

    def __init__(self, start: Callable[[], "SparkContext"]) -> None:
        self._start, self._secret = start, uuid.uuid4().hex

    @classmethod
    def of(cls, spark: "SparkSession") -> Self:
        """Return a runner on the caller's session."""

        def context() -> "SparkContext":
            if not hasattr(spark, "sparkContext"):
                raise BpeSparkError(
                    f"spark cannot be a {type(spark).__name__}. Give a SparkSession."
                )
            return spark.sparkContext

        return cls(context)

    @classmethod
    @contextmanager
    def launch(cls, settings: SparkOptions) -> Iterator[Self]:
        """Yield a runner that starts Spark when it needs to, and stop Spark afterwards."""
        with ExitStack() as stack:
            launched = cache(lambda: stack.enter_context(SparkLaunch(settings)))
            runner = cls(lambda: launched().context())
            if starts_local_spark(settings):
                with suppress(BpeSparkError):  # Java is missed only when a job needs it
                    launched()
            if _is_application_master():  # YARN fails one that starts no SparkContext in 100 s
                _ = runner.context
            with runner.watched():
                yield runner

    @contextmanager
    def watched(self) -> Iterator[Self]:
        """Report any error as the JVM's death if the JVM has stopped answering.

        Each call to a dead JVM fails in a different way, and none of them names the cause.
        """
        try:
            yield self
        except Exception as error:
            if "context" in vars(self) and not _is_alive(self.context):
                raise JobError(JVM_GONE) from error
            raise

    @cached_property
    def context(self) -> "SparkContext":
        return self._start()

    @cached_property
    def _setting(self) -> Callable[[str], str | None]:
        """Looks up a Spark property. Each `getConf` would copy them all from the JVM again."""
        return dict(self.context.getConf().getAll()).get

    @property
    def is_local(self) -> bool:
        return _is_local(self.context)

    @property
    def slots(self) -> int:
        setting = self._setting
        if self.is_local:
            threads = re.search(r"\d+|\*", str(self.context.master).partition(",")[0])
            cores = threads[0] if threads else "1"
            return max(
                slots_in(jvm_cores(self.context) if cores == "*" else int(cores), setting), 1
            )
        requested = slots_asked_for(setting)
        available = slots_in(self.context.defaultParallelism, setting)
        return (
            max(requested, available, 1) if is_elastic(setting) else max(requested or available, 1)
        )

    @property
    def capacity(self) -> Capacity:
        if self.is_local:
            slots = self.slots  # it may ask the JVM
            return Capacity(slots, jvm_memory(self.context) // slots)
        return capacity_of(self._setting)

    @property
    def driver_address(self) -> tuple[str, str]:
        setting = self._setting
        host = "127.0.0.1" if self.is_local else setting("spark.driver.host") or "127.0.0.1"
        return setting("spark.driver.bindAddress") or host, host

    def share(self, value: Item) -> Shared[Item]:
        return self.context.broadcast(value)

    def map(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item], nbytes: int = 0
    ) -> list[Result]:
        numbered = self._parallelize(list(enumerate(items)), nbytes)
        results = self._collect(
            label, self._map_items(numbered, lambda entry: (entry[0], task(entry[1])))
        )
        return [result for _, result in sorted(results)]

    def map_partitions(
        self, label: str, task: Callable[[int, Iterable[Any]], Result], frame: Any
    ) -> list[Result]:
        rows = map_arrow_partitions(frame, self._secret, partial(result_row, task), ROWS)
        return RddJob(label, self.context, partial(collect_values, rows), self._secret).watch()

    def shuffle(
        self,
        label: str,
        send: Callable[[Iterable[Item]], Keyed],
        items: Sequence[Item],
        nbytes: int,
        receive: Callable[[int, Keyed], Result],
        partitions: int,
        combine: Callable[[Any, Any], Any] | None = None,
        middle: MiddleStage | None = None,
    ) -> list[Result]:
        sent = self._apply(self._parallelize(items, nbytes), lambda _, share: send(share))
        if middle:
            sent = self._apply(partition_by_number(sent, middle.partitions), middle.send)
        moved = (
            sent.reduceByKey(combine, partitions)
            if combine
            else partition_by_number(sent, partitions)
        )
        return self._collect(
            label, self._apply(moved, lambda index, messages: [receive(index, messages)])
        )

    def start(self, label: str, task: Callable[[Item], object], items: Sequence[Item]) -> RddJob:
        return RddJob(
            label,
            self.context,
            self._map_items(self._parallelize(items), task).collect,
            self._secret,
        )

    @contextmanager
    def pin(self, label: str, items: Sequence[Item]) -> Iterator[Callable[[Any], list[Any]]]:
        cached = self._parallelize(
            items
        ).cache()  # Spark prefers the executor that caches a partition
        yield lambda task: self._collect(label, self._map_items(cached, task), show_progress=False)
        cached.unpersist()

    def _parallelize(self, items: Sequence[Item], nbytes: int = 0) -> "RDD[Item]":
        """Make an RDD with one partition for each task's share of the items."""
        shares = task_shares(items, nbytes, self.slots)
        return self.context.parallelize(shares, max(len(shares), 1)).flatMap(iter)

    def _map_items(self, rdd: "RDD[Item]", task: Callable[[Item], Result]) -> "RDD[Result]":
        return self._apply(rdd, lambda _, share: map(task, share))

    def _apply(self, rdd: "RDD[Any]", task: Callable[[int, Any], Iterable[Any]]) -> "RDD[Any]":
        """Map a task over partitions, so that its errors reach the driver as messages."""
        return rdd.mapPartitionsWithIndex(partial(run_task, self._secret, task))

    def _collect(self, label: str, rdd: "RDD[Any]", show_progress: bool = True) -> list[Any]:
        return RddJob(label, self.context, rdd.collect, self._secret).watch(show_progress)


def _is_application_master() -> bool:
    """Return whether this process is the driver of a YARN job in cluster mode."""
    return "CONTAINER_ID" in os.environ and "PYSPARK_GATEWAY_PORT" in os.environ


def _is_local(context: "SparkContext") -> bool:
    return is_local_master(str(context.master))


def _is_alive(context: "SparkContext") -> bool:
    with suppress(Exception):
        return bool(context.version)
    return False
