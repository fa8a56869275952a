"""A driver is killed while it counts, trains or encodes, and the next command resumes."""

import json
import re
import time

import pytest

from tests.cluster import job
from tests.cluster.store import BUCKET

RUN = (*job.RUN, *job.EVERY_ROUND, "--step-bytes", "2M")
CHECKPOINT = "tokenizer/_bpe-spark-work/checkpoint.json"
MOMENTS = {
    "count": (r"PUT .*/done/steps/[\d-]+\.json", 1),
    "train": (job.CHECKPOINTING, 4),
    "encode": (job.MID_SHARD, 3),
}


@pytest.fixture(scope="module")
def killed(store, baseline, new_shell):
    """One command, killed in each step in turn: the files, log and requests of each attempt."""
    output, left = f"s3://{BUCKET}/killed", {}
    with new_shell() as shell:
        for step, moment in MOMENTS.items():
            store.reset()
            hold = store.hold(*moment)
            command = shell(*RUN, "--output", output)
            command.reaches(hold)
            command.process.kill()
            command.leaves_nothing_running()
            left[step] = store.read(output), command.output, store.seen(job.READING_INPUT)
    return left


def leases(files):
    return {name: json.loads(data) for name, data in files.items() if "/leases/" in f"/{name}"}


def change_leases(store, output, **changes):
    (name, lease), *others = leases(store.read(output)).items()
    assert not others
    store.write(output, {name: json.dumps(lease | changes).encode()})


def without_leases(files):
    return {name: data for name, data in files.items() if name not in leases(files)}


def test_each_step_resumes_past_its_dead_runs_lock(killed, shell, store, baseline, output):
    assert all(leases(files) for files, _, _ in killed.values())
    _, log, read = killed["train"]
    assert f"2 of {job.SPLITS} parts of the input are already counted" in log
    assert {re.search(r"part-(\d)", request)[1] for request in read} == {"2", "3"}

    files, log, _ = killed["encode"]
    merges = len(json.loads(killed["train"][0][CHECKPOINT])["merges"])
    assert f"from the checkpoint at merge {merges}." in log

    finished = re.findall(r"done/groups/(\d+)", " ".join(files))
    assert finished
    store.write(output, files)
    assert f"{len(finished)} of" in shell(*RUN, "--output", output).succeeds()
    assert not store.seen(rf"{job.READING_INPUT}({'|'.join(finished)})")
    assert not store.seen(rf"PUT .*-work/groups/({'|'.join(finished)})/.*\.bin")
    assert store.read(output) == baseline


@pytest.mark.parametrize(
    ("step", "change", "message"),
    [
        ("count", ("--pattern", "gpt2"), "its pattern was 'o200k' and is now 'gpt2'"),
        ("train", ("--min-frequency", 3), "its min frequency was 2 and is now 3"),
        ("encode", ("--format", "npy"), "its format was 'megatron' and is now 'npy'"),
    ],
)
def test_changed_options_never_resume(killed, shell, store, output, step, change, message):
    files = killed[step][0]
    store.write(output, files)
    shell(*RUN, *change, "--output", output).fails(f"unfinished work of another run: .*{message}")
    assert store.read(output) == without_leases(files)


@pytest.mark.parametrize(("step", "folder"), [("count", "words"), ("encode", "shards")])
def test_changed_input_never_resumes(killed, shell, store, output, step, folder):
    files = job.below(folder, killed[step][0])
    store.write(output, files)
    store.write(job.INPUT, {"late.jsonl": b'{"text": "late"}\n'})
    try:
        arguments = job.COUNT if step == "count" else job.ENCODE
        shell(*arguments, "--output", output).fails("the input changed")
    finally:
        store.remove(f"{job.INPUT}/late.jsonl")
    assert store.read(output) == without_leases(files)


def test_a_changed_tokenizer_never_resumes(killed, shell, store, baseline, output):
    other = json.loads(baseline["tokenizer/tokenizer.json"])
    other["model"]["merges"].pop()
    (shell.folder / "tokenizer.json").write_text(json.dumps(other))
    files = job.below("shards", killed["encode"][0])
    store.write(output, files)
    changed = ("--tokenizer", shell.folder / "tokenizer.json", "--eos", "<|endoftext|>")
    shell(*job.ENCODE, *changed, "--output", output).fails("the tokenizer changed")
    assert store.read(output) == without_leases(files)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-9], lambda data: data.replace(b"[[", b"[[1")],
    ids=["cut short", "a changed number"],
)
def test_a_damaged_checkpoint_is_refused(killed, shell, store, output, damage):
    files = killed["train"][0] | {CHECKPOINT: damage(killed["train"][0][CHECKPOINT])}
    store.write(output, files)
    shell(*RUN, "--output", output).fails(r"checkpoint\.json is damaged.*Delete it")
    assert store.read(output) == without_leases(files)


def test_another_hosts_lock_holds_until_its_lease_ends(killed, shell, store, baseline, output):
    store.write(output, job.below("tokenizer", killed["train"][0]))
    change_leases(store, output, host="elsewhere", expires=time.time() + 3600)
    before = store.read(output)
    shell(*job.TRAIN, "--output", output).fails(r"on elsewhere.*its lock ends in 3\d\d\d s")
    assert store.read(output) == before

    change_leases(store, output, expires=time.time())
    assert "from the checkpoint" in shell(*job.TRAIN, "--output", output).succeeds()
    assert store.read(output) == job.below("tokenizer", baseline)


def test_two_jobs_on_one_folder(shell, store, baseline, output):
    """The second is refused. Once the first has slept past its lease, the first is."""
    arguments = (*job.TRAIN, *job.EVERY_ROUND, "--output", output)
    hold = store.hold(job.CHECKPOINTING, skip=1)
    first = shell(*arguments)
    first.reaches(hold)
    shell(*arguments, "--overwrite").fails(f"Another run .*process {first.process.pid} ")

    first.process.suspend()
    change_leases(store, output, expires=time.time())
    shell(*arguments).succeeds()
    hold.release()
    first.process.resume()
    first.fails("lost its lock")

    assert "already finished" in shell(*arguments).succeeds()  # and clears the late checkpoint
    assert store.read(output) == job.below("tokenizer", baseline)
