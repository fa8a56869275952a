"""What happens to executors on a standalone cluster. The output never changes."""

import json
import re
import socket
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client

import psutil
import pytest

from tests.cluster import job
from tests.cluster.processes import (
    conf_flags,
    executor_of,
    free_port,
    has_unread_request,
    sender_of,
    slices,
)
from tests.cluster.store import FAILURES


@pytest.fixture
def on_cluster(shell, standalone, output):
    def start(*arguments, properties=None):
        event_log = {
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": shell.folder,
            "spark.eventLog.compress": "false",
            "spark.eventLog.rolling.enabled": "false",
        }
        daemon = {"spark.python.daemon.module": "tests.daemon"}
        flags = conf_flags(standalone.properties | event_log | daemon | (properties or {}))
        return shell(*arguments, "--output", output, *flags)

    return start


def events(shell, kind):
    (log,) = shell.folder.glob("app-*")
    logged = map(json.loads, log.read_text().splitlines())
    return [event for event in logged if event["Event"] == f"SparkListener{kind}"]


def stages_with(shell, kind, condition):
    """The labels of the jobs that had such a task event."""
    labels = {
        stage: start["Properties"]["spark.job.description"]
        for start in events(shell, "JobStart")
        for stage in start["Stage IDs"]
    }
    return {labels[event["Stage ID"]] for event in events(shell, kind) if condition(event)}


def freeze_a_slice_in_a_round(command, checkpoint, standalone, port):
    command.reaches(checkpoint)
    worker, worker_port = slices(standalone.family(), port).popitem()
    worker.suspend()
    command.until(lambda: worker.status() == "stopped")
    checkpoint.release()
    command.until(lambda: has_unread_request(worker_port, port))
    return worker


@pytest.mark.parametrize(
    ("victim", "reason"),
    [(lambda worker: worker, "ExceptionFailure"), (executor_of, "ExecutorLostFailure")],
    ids=["python worker", "executor"],
)
def test_kills_in_count_in_a_merge_round_and_in_a_shard(
    on_cluster, shell, store, standalone, baseline, output, victim, reason
):
    def kill(worker):
        """Kill the victim and the worker, since a lost machine takes its Python workers too."""
        for process in dict.fromkeys([victim(worker), worker]):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def kill_sender(hold):
        command.reaches(hold)
        kill(sender_of(hold, standalone.family()))
        hold.drop()

    port = free_port()
    counting = store.hold(job.READING_INPUT, skip=2)
    checkpoint, shard = store.hold(job.CHECKPOINTING, skip=2), store.hold(job.MID_SHARD, skip=1)
    command = on_cluster(*job.RUN, *job.EVERY_ROUND, "--workers", 2, "--driver-port", port)

    kill_sender(counting)
    kill(freeze_a_slice_in_a_round(command, checkpoint, standalone, port))
    kill_sender(shard)

    assert "was lost" in command.succeeds()
    struck = stages_with(shell, "TaskEnd", lambda end: end["Task End Reason"]["Reason"] == reason)
    assert struck >= {"Counting words", "Training", "Encoding"}
    assert store.read(output) == baseline


def test_speculative_duplicates_overtake_stuck_tasks(
    on_cluster, shell, store, standalone, baseline, output
):
    port = free_port()
    stuck = [store.hold(job.READING_INPUT), store.hold(job.MID_SHARD)]  # never released
    checkpoint = store.hold(job.CHECKPOINTING)
    command = on_cluster(
        *(*job.RUN, *job.EVERY_ROUND, "--workers", 1, "--driver-port", port),
        properties={
            "spark.speculation": "true",
            "spark.speculation.quantile": 0.5,
            "spark.speculation.multiplier": 1,
            "spark.speculation.efficiency.enabled": "false",
            "spark.speculation.task.duration.threshold": "1s",
        },
    )
    command.reaches(checkpoint)
    command.until(lambda: len(slices(standalone.family(), port)) == 2)  # the slice and its twin
    checkpoint.release()

    command.succeeds()
    assert all(hold.client_port for hold in stuck)
    doubled = stages_with(shell, "TaskStart", lambda start: start["Task Info"]["Speculative"])
    assert doubled >= {"Counting words", "Training", "Encoding"}
    assert store.read(output) == baseline


def test_dynamic_allocation_fresh_workers_and_a_failing_store(
    on_cluster, shell, store, baseline, output
):
    store.fail(every=12)
    command = on_cluster(
        *job.RUN,
        properties={
            "spark.python.worker.reuse": "false",
            "spark.dynamicAllocation.enabled": "true",
            "spark.dynamicAllocation.maxExecutors": 2,
            "spark.dynamicAllocation.executorIdleTimeout": "2s",
            "spark.dynamicAllocation.shuffleTracking.timeout": "2s",
        },
    )
    command.succeeds()
    assert set(store.failed) == set(FAILURES)
    first_job = events(shell, "JobStart")[0]["Submission Time"]
    assert all(added["Timestamp"] > first_job for added in events(shell, "ExecutorAdded"))
    assert store.read(output) == baseline


def test_too_few_slots_strangers_at_the_port_and_a_stalled_slice(
    on_cluster, store, standalone, baseline, output
):
    address = ("127.0.0.3", free_port())
    first, second = store.hold(job.CHECKPOINTING), store.hold(job.CHECKPOINTING, skip=2)
    command = on_cluster(
        *(*job.TRAIN, *job.EVERY_ROUND, "--workers", 3),
        *("--connect-timeout", 3, "--slice-timeout", 20),
        *("--bind-address", address[0], "--driver-host", address[0], "--driver-port", address[1]),
        properties={"spark.scheduler.minRegisteredResourcesRatio": 1},
    )
    command.reaches(first)
    assert re.search("Only [12] of 3 slices got a slot", command.output)
    listening = [c.laddr for c in command.process.net_connections() if c.status == "LISTEN"]
    assert [place for place in listening if place.port == address[1]] == [address]

    before = command.output
    with socket.create_connection(address, 60) as silent:
        with pytest.raises(AuthenticationError):
            Client(address, authkey=b"not the secret")
        first.release()
        command.reaches(second)
        assert b"CHALLENGE" in silent.makefile("rb").read()  # and then it is dropped
    assert "slice" not in command.output.removeprefix(before).lower()

    stalled = freeze_a_slice_in_a_round(command, second, standalone, address[1])
    assert "A slice gave no answer" in command.succeeds().removeprefix(before)
    assert stalled not in standalone.family()
    assert store.read(output) == job.below("tokenizer", baseline)
