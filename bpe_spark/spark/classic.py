"""Run jobs on a SparkContext, with progress, cancellation and errors that read well."""

import math
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from bpe_spark.progress import Progress, log
from bpe_spark.spark.failures import job_failure
from bpe_spark.spark.launch import SparkSettings, spark_context

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

Item = TypeVar("Item")
Result = TypeVar("Result")

_TASK_BYTES = 256 << 20
_MOST_TASKS_PER_SLOT = 32
_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 30


class Job(Generic[Result]):
    """An RDD being collected in a thread of its own, so that the driver stays free."""

    def __init__(self, label: str, rdd: "RDD[Result]") -> None:
        self._context = rdd.context
        self._group = f"bpe-spark-{uuid.uuid4().hex}"
        self._results: list[Result] = []
        self._error: Exception | None = None
        self._done = threading.Event()
        pool = self._context.getLocalProperty("spark.scheduler.pool")
        threading.Thread(target=self._collect, args=(label, rdd, pool), daemon=True).start()

    def wait(self, seconds: float) -> bool:
        """Whether the job has ended."""
        return self._done.wait(seconds)

    def results(self) -> list[Result]:
        self._done.wait()
        if self._error is not None:
            raise job_failure(self._error) from self._error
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

    def _collect(self, label: str, rdd: "RDD[Result]", pool: str | None) -> None:
        try:
            self._context.setJobGroup(self._group, label, interruptOnCancel=True)
            if pool:
                self._context.setLocalProperty("spark.scheduler.pool", pool)
            self._results = rdd.collect()
        except Exception as error:
            self._error = error
        finally:
            self._done.set()


class Cluster:
    """Spark, started when first needed, so that a refusal or a finished output costs no JVM."""

    def __init__(self, start: Callable[[], "SparkContext"]) -> None:
        self._start = start

    @classmethod
    @contextmanager
    def launch(cls, settings: SparkSettings) -> Iterator[Self]:
        with ExitStack() as stack:
            yield cls(lambda: stack.enter_context(spark_context(settings)))

    @cached_property
    def context(self) -> "SparkContext":
        return self._start()

    @property
    def is_local(self) -> bool:
        return re.fullmatch(r"local(\[.*)?", str(self.context.master)) is not None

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

    def spread(self, items: Sequence[Item], nbytes: int) -> "RDD[Item]":
        """Deal items that stand for `nbytes` of work to a few long tasks per slot."""
        slots = self.slots
        waves = min(math.ceil(nbytes / slots / _TASK_BYTES), _MOST_TASKS_PER_SLOT)
        tasks = max(min(slots * max(waves, 1), len(items)), 1)
        hands = [items[task::tasks] for task in range(tasks)]
        return self.context.parallelize(hands, tasks).flatMap(iter)

    def collect(self, label: str, rdd: "RDD[Result]", show_progress: bool = True) -> list[Result]:
        """Run a job. A BpeSparkError that a task raised is raised here, with its message."""
        job = Job(label, rdd)
        busy_at = time.monotonic()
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


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
