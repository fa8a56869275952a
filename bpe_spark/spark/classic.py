"""The `Runner` for classic Spark: jobs of RDDs, with progress and cancellation."""

import math
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress, log
from bpe_spark.spark.failures import JVM_GONE, JobError, job_failure, run_task
from bpe_spark.spark.launch import spark_context
from bpe_spark.spark.options import SparkOptions
from bpe_spark.spark.runner import Item, Keyed, Result, Shared

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext
    from pyspark.sql import SparkSession


_TASK_BYTES = 256 << 20
_MOST_TASKS_PER_SLOT = 32
_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 30


class RddJob:
    """An RDD being collected in a thread of its own, so that the driver stays free."""

    def __init__(self, label: str, rdd: "RDD[Any]", secret: str) -> None:
        self._context, self._secret = rdd.context, secret
        self._group = f"bpe-spark-{uuid.uuid4().hex}"
        self._results: list[Any] = []
        self._error: Exception | None = None
        self._done = threading.Event()
        pool = self._context.getLocalProperty("spark.scheduler.pool")
        threading.Thread(target=self._collect, args=(label, rdd, pool), daemon=True).start()

    def wait(self, seconds: float) -> bool:
        return self._done.wait(seconds)

    def results(self) -> list[Any]:
        self._done.wait()
        if self._error is not None:
            raise job_failure(self._error, self._secret, _is_local(self._context)) from self._error
        return self._results

    def tasks(self) -> tuple[int, int, int]:
        """How many are done, how many are running, and how many there are."""
        stages = []
        with suppress(Exception):  # if the JVM is gone, the job is about to say so
            tracker = self._context.statusTracker()
            jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(self._group)))
            stages = [s for job in jobs for s in map(tracker.getStageInfo, job.stageIds) if s]
        return (
            sum(stage.numCompletedTasks for stage in stages),
            sum(stage.numActiveTasks for stage in stages),
            sum(stage.numTasks for stage in stages),
        )

    def cancel(self) -> None:
        for _ in range(20):  # the job may not have reached the scheduler yet
            if self._done.is_set():
                return
            with suppress(Exception):
                self._context.cancelJobGroup(self._group)
            self._done.wait(0.25)

    def _collect(self, label: str, rdd: "RDD[Any]", pool: str | None) -> None:
        try:
            self._context.setJobGroup(self._group, label, interruptOnCancel=True)
            if pool:
                self._context.setLocalProperty("spark.scheduler.pool", pool)
            self._results = rdd.collect()
        except Exception as error:
            self._error = error
        finally:
            self._done.set()


class ClassicRunner:
    """Spark, started when first needed, so that a refusal or a finished output costs no JVM."""

    def __init__(self, start: Callable[[], "SparkContext"]) -> None:
        self._start, self._secret = start, uuid.uuid4().hex

    @classmethod
    def of(cls, spark: "SparkSession") -> Self:
        def context() -> "SparkContext":
            if not hasattr(spark, "sparkContext"):
                raise BpeSparkError("This needs a classic SparkSession; Spark Connect will not do.")
            return spark.sparkContext

        return cls(context)

    @classmethod
    @contextmanager
    def launch(cls, settings: SparkOptions) -> Iterator[Self]:
        with ExitStack() as stack:
            runner = cls(lambda: stack.enter_context(spark_context(settings)))
            with runner.watched():
                yield runner

    @contextmanager
    def watched(self) -> Iterator[Self]:
        """Once the JVM is gone, whatever calls it next fails in a way of its own."""
        try:
            yield self
        except Exception as error:
            if "context" in vars(self) and not _answers(self.context):
                raise JobError(JVM_GONE) from error
            raise

    @cached_property
    def context(self) -> "SparkContext":
        return self._start()

    @property
    def is_local(self) -> bool:
        return _is_local(self.context)

    @property
    def slots(self) -> int:
        """How many tasks can run at once, counting executors that are asked for but not yet up."""
        setting = self.context.getConf().get
        cpus = int(setting("spark.task.cpus") or 1)
        if self.is_local:
            threads = re.search(r"\d+|\*", str(self.context.master).partition(",")[0])
            cores = threads[0] if threads else "1"
            return max((_usable_cores() if cores == "*" else int(cores)) // cpus, 1)
        executor_cores = int(setting("spark.executor.cores") or 1)
        requested = max(
            int(setting("spark.cores.max") or 0),
            int(setting("spark.executor.instances") or 0) * executor_cores,
            int(setting("spark.dynamicAllocation.maxExecutors") or 0) * executor_cores,
        )
        return max((requested or self.context.defaultParallelism) // cpus, 1)

    @property
    def driver_address(self) -> tuple[str, str]:
        setting = self.context.getConf().get
        host = "127.0.0.1" if self.is_local else setting("spark.driver.host") or "127.0.0.1"
        return setting("spark.driver.bindAddress") or host, host

    def share(self, value: Item) -> Shared[Item]:
        return self.context.broadcast(value)

    def map(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item], nbytes: int = 0
    ) -> list[Result]:
        numbered = self._deal(list(enumerate(items)), nbytes)
        results = self._collect(label, self._each(numbered, lambda each: (each[0], task(each[1]))))
        return [result for _, result in sorted(results)]

    def map_rows(
        self, label: str, task: Callable[[int, Iterable[Any]], object], frame: Any
    ) -> None:
        self._collect(label, self._apply(frame.rdd, lambda index, rows: [task(index, rows)]))

    def shuffle(
        self,
        label: str,
        send: Callable[[Iterable[Item]], Keyed],
        items: Sequence[Item],
        nbytes: int,
        receive: Callable[[int, Keyed], Result],
        partitions: int,
        combine: Callable[[Any, Any], Any] | None = None,
    ) -> list[Result]:
        sent = self._apply(self._deal(items, nbytes), lambda _, own: send(own))
        moved = (
            sent.reduceByKey(combine, partitions) if combine else sent.partitionBy(partitions, int)
        )
        return self._collect(label, self._apply(moved, lambda index, own: [receive(index, own)]))

    def start(self, label: str, task: Callable[[Item], object], items: Sequence[Item]) -> RddJob:
        return RddJob(label, self._each(self._deal(items), task), self._secret)

    @contextmanager
    def pin(self, label: str, items: Sequence[Item]) -> Iterator[Callable[[Any], list[Any]]]:
        cached = self._deal(items).cache()  # Spark prefers the executor that caches a partition
        yield lambda task: self._collect(label, self._each(cached, task), show_progress=False)
        cached.unpersist()

    def _deal(self, items: Sequence[Item], nbytes: int = 0) -> "RDD[Item]":
        """To a few long tasks per slot if they stand for `nbytes` of work, or else one to each."""
        tasks = len(items)
        if nbytes:
            waves = min(math.ceil(nbytes / self.slots / _TASK_BYTES), _MOST_TASKS_PER_SLOT)
            tasks = min(self.slots * waves, tasks)
        hands = [items[task::tasks] for task in range(tasks)]
        return self.context.parallelize(hands, max(tasks, 1)).flatMap(iter)

    def _each(self, rdd: "RDD[Item]", task: Callable[[Item], Result]) -> "RDD[Result]":
        return self._apply(rdd, lambda _, own: map(task, own))

    def _apply(self, rdd: "RDD[Any]", task: Callable[[int, Any], Iterable[Any]]) -> "RDD[Any]":
        return rdd.mapPartitionsWithIndex(partial(run_task, self._secret, task))

    def _collect(self, label: str, rdd: "RDD[Any]", show_progress: bool = True) -> list[Any]:
        job, busy_at = RddJob(label, rdd, self._secret), time.monotonic()
        try:
            with Progress(label, "tasks", show_progress) as progress:
                while not job.wait(_POLL_SECONDS):
                    done, running, total = job.tasks()
                    progress.update(done, total)
                    if running:
                        busy_at = time.monotonic()
                    elif time.monotonic() - busy_at > _PATIENCE_SECONDS:
                        busy_at = time.monotonic()
                        log.warning(f"{label}: waiting for Spark to offer an executor.")
        finally:
            job.cancel()
        return job.results()


def _is_local(context: "SparkContext") -> bool:
    return re.fullmatch(r"local(\[.*)?", str(context.master)) is not None


def _answers(context: "SparkContext") -> bool:
    with suppress(Exception):
        return bool(context.version)
    return False


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
