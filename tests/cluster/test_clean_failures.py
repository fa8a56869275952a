"""Faults that end a run: one message, nothing damaged and nothing left running."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.cluster import job

PART = "words-00000.parquet"


@pytest.fixture
def small_disk(tmp_path):
    """A folder with too little room, the environment to use it in, and a way to make room."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True, check=False).returncode == 0:
        yield (
            disk,
            {},
            lambda: subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True),
        )
        subprocess.run(["umount", "--lazy", disk], check=True)
    else:
        python = tmp_path / "python"
        python.write_text(f'#!/bin/sh\nulimit -f 512\nexec "{sys.executable}" "$@"\n')
        python.chmod(0o755)
        yield disk, {"PYSPARK_PYTHON": str(python)}, lambda: None


def read_folder(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_a_full_disk_stops_the_run_and_room_resumes_it(small_disk, shell, baseline):
    disk, environment, make_room = small_disk
    arguments, expected = (*job.ENCODE, "--output", disk / "out"), job.below("shards", baseline)
    shell(*arguments, **environment).fails("Cannot write .*/disk/out/.*Free some space")
    left = read_folder(disk / "out")
    assert "_manifest.json" not in left
    assert all(left[name] == expected[name] for name in left.keys() & expected.keys())

    make_room()
    shell(*arguments).succeeds()
    assert read_folder(disk / "out") == expected


@pytest.mark.parametrize("damage", [job.flipped, lambda data: data[:-1]], ids=["a bit", "its end"])
def test_a_damaged_word_table_is_refused(shell, store, baseline, output, damage):
    table = job.below("words", baseline)
    store.write(f"{output}/words", table | {PART: damage(table[PART])})
    arguments = ("--words", f"{output}/words", "--output", f"{output}/tokenizer", *job.TRAINING)
    shell("train", *arguments).fails(f"{PART} is damaged")
    assert set(store.read(f"{output}/tokenizer")) <= {"_bpe-spark-work/run.json"}


@pytest.mark.parametrize(
    ("arguments", "denied"),
    [
        (job.COUNT, "PUT "),
        (job.COUNT, job.READING_INPUT),
        (job.TRAIN, r"GET .*\.parquet"),
        ((*job.ENCODE, "--shuffle"), r"GET .*/_bpe-spark-work/parts/"),
    ],
    ids=["the driver's write", "the input", "the word table", "a spill file"],
)
def test_a_refusal_that_repeats_the_keys_is_masked(shell, store, output, arguments, denied):
    store.deny(denied)
    command = shell(*arguments, "--output", output)
    command.fails(r"Cannot (read|write) s3://.*\*\*\* may not do that.*--storage-option")


@pytest.mark.parametrize("pattern", ["", "/*/*.jsonl", "/**/*.jsonl"])
def test_a_subfolder_that_cannot_be_listed_stops_the_job(shell, store, output, pattern):
    store.write(
        f"{output}/in", {f"{name}/a.jsonl": b'{"text": "a"}\n' for name in ("open", "shut")}
    )
    store.deny(r"GET .*prefix=.*in(/|%2F)" + "shut" * (pattern == "/*/*.jsonl"))
    command = shell("count", "--input", f"{output}/in{pattern}", "--output", f"{output}/out")
    command.fails(r"Cannot (list|read) s3://.*/in.*may not do that")


def test_a_port_in_use(shell, output):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = shell(*job.TRAIN, "--output", output, "--driver-port", port)
        command.fails(f"Cannot listen on 127.0.0.1, port {port}.*--driver-port")


def interrupt(command, store, output):
    """Send Ctrl-C as a terminal does, to the whole foreground group, and expect a clean exit."""
    assert len(command.family()) > 1
    os.killpg(command.process.pid, signal.SIGINT)
    command.fails("Interrupted", code=130)
    command.leaves_nothing_running()
    assert not [name for name in store.read(output) if "leases" in name or "manifest" in name]


@pytest.mark.parametrize(
    ("arguments", "moment"),
    [(job.ENCODE, job.MID_SHARD), ((*job.TRAIN, *job.EVERY_ROUND), job.CHECKPOINTING)],
    ids=["in a task", "between rounds"],
)
def test_ctrl_c(shell, store, output, arguments, moment):
    hold = store.hold(moment)
    command = shell(*arguments, "--output", output)
    command.reaches(hold)
    interrupt(command, store, output)


def test_a_second_ctrl_c_does_not_wait(shell, store, output):
    hold = store.hold(job.MID_SHARD)
    command = shell(*job.ENCODE, "--output", output)
    command.reaches(hold)
    next(process for process in command.family() if process.name() == "java").suspend()
    for _ in range(2):
        os.killpg(command.process.pid, signal.SIGINT)
        time.sleep(0.5)
    command.fails("Interrupted", code=130)
    command.leaves_nothing_running()


@pytest.mark.parametrize(
    ("arguments", "moment"),
    [(job.ENCODE, job.MID_SHARD), ((*job.TRAIN, *job.EVERY_ROUND), job.CHECKPOINTING)],
    ids=["in a task", "between rounds"],
)
def test_a_killed_jvm(shell, store, output, arguments, moment):
    hold = store.hold(moment)
    command = shell(*arguments, "--output", output)
    command.reaches(hold)
    next(process for process in command.family() if process.name() == "java").kill()
    hold.release()
    command.fails("JVM has stopped")


def test_ctrl_c_while_spark_starts(shell, store, output):
    def frozen_jvm():
        for process in command.family():
            with suppress(psutil.NoSuchProcess):
                if process.name() == "java" and "-cp" in process.cmdline():
                    process.suspend()
                    return process
        return None

    command = shell(*job.COUNT, "--output", output)
    command.until(frozen_jvm)
    interrupt(command, store, output)
