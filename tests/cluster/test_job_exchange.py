"""The exchange that needs no connection to the driver."""

import shutil
import socket

from tests.cluster import job
from tests.cluster.processes import free_port

TRAIN = (*job.TRAIN, *job.EVERY_ROUND, "--workers", 2)


def test_a_lost_or_cut_cache_is_built_again(shell, store, baseline, output):
    def loads():
        return len(store.seen(r"GET .*\.parquet"))

    holds = [store.hold(job.CHECKPOINTING) for _ in range(4)]
    command = shell(*TRAIN, "--exchange", "jobs", "--output", output)

    def loads_in_next_round():
        before = loads()
        holds.pop(0).release()
        command.reaches(holds[0])
        return loads() - before

    command.reaches(holds[0])
    first, second = (state.parent for state in shell.scratch.rglob("state.json"))
    assert loads_in_next_round() == 0
    shutil.rmtree(first)
    assert loads_in_next_round() > 0
    largest = max(second.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:64])
    assert loads_in_next_round() > 0
    holds[0].release()

    command.succeeds()
    assert store.read(output) == job.below("tokenizer", baseline)
    assert not list(shell.scratch.rglob("bpe-spark-*"))


def test_tasks_that_cannot_reach_the_driver_fall_back_to_it(shell, store, baseline, output):
    port = free_port()
    with socket.socket() as closed_door:  # ours, and not listening
        closed_door.bind(("127.0.0.2", port))
        address = ("--driver-host", "127.0.0.2", "--driver-port", port)
        log = shell(*TRAIN, *address, "--output", output).succeeds()
    assert f"cannot reach the driver at 127.0.0.2, port {port}" in log
    assert "Going on with --exchange jobs" in log
    assert store.read(output) == job.below("tokenizer", baseline)
