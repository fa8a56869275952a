"""The steps of docs/kubernetes.md on a real node, with S3. Every job gives local mode's bytes."""

import logging
import os
import re
import sys
import uuid
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml

from bpe_spark.spark.capacity import container_bytes, pod_defaults
from platforms.kubernetes.node import NODE, PROGRAMS
from platforms.kubernetes.submission import SMALL_CLUSTER, SMALL_PODS, Submission, environment_of
from tests.cluster import job
from tests.cluster.processes import SPARK_HOME, Command
from tests.cluster.store import BUCKET, KEY, SECRET, Store
from tests.support import ROOT, run

WORDS, TOKENIZER, SHARDS = (
    f"s3://{BUCKET}/local/{part}" for part in ("words", "tokenizer", "shards")
)
TRAIN = ("train_tokenizer", "--words", WORDS, "--workers", 2, *job.EVERY_ROUND)
ENCODE = ("encode_dataset", "--tokenizer", TOKENIZER)


@pytest.fixture(scope="module")
def bucket(node):
    """A store with the corpus, and what local mode makes of it with the pods' job file."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with closing(Store(NODE)) as store:
        store.write(job.INPUT, job.corpus())
        config = node.folder / "kubernetes.toml"
        text = (ROOT / "conf/kubernetes.toml").read_text()
        config.write_text(
            f'shard-tokens = "500k"\n{text.replace("my-bucket", BUCKET).replace("131072", "320")}\n'
            f'[storage.s3]\nendpoint_url = "{store.endpoint}"\nkey = "{KEY}"\nsecret = "{SECRET}"\n'
            'client_kwargs = { region_name = "us-east-1" }\n'
        )
        node.kubectl("create", "secret", "generic", "bpe-spark-job", f"--from-file={config}")
        local = partial(run, sys.executable, "-m", "bpe_spark")
        local("count", "--config", config, "--output", WORDS)
        local("train", "--config", config, "--words", WORDS, "--output", TOKENIZER)
        local("encode", "--config", config, "--tokenizer", TOKENIZER, "--output", SHARDS)
        yield store


@pytest.fixture
def store(bucket):
    yield bucket
    bucket.reset()


@pytest.fixture
def output():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def submit(node, store):
    submissions = []

    def submit(*arguments, **settings):
        submissions.append(Submission(node, *arguments, **settings))
        return submissions[-1]

    yield submit
    for submission in submissions:
        submission.command.end()
    node.kubectl("delete", "pods", "--all", "--force", "--grace-period=0")


def test_the_manuals_loop_stops_at_a_refusal_and_else_runs_the_three_jobs(node, store, tmp_path):
    (loop,) = re.findall(
        r"^for job.*?^done", (ROOT / "docs/kubernetes.md").read_text(), re.M | re.S
    )
    (tmp_path / "conf").mkdir()
    changes = "".join(f"{name} {value}\n" for name, value in (SMALL_CLUSTER | SMALL_PODS).items())
    properties = "conf/kubernetes.properties"
    (tmp_path / properties).write_text((ROOT / properties).read_text() + changes)

    def follow():
        path = f"{SPARK_HOME}/bin:{PROGRAMS}:{os.environ['PATH']}"
        shell = Command(["sh", "-c", loop], tmp_path / "log", PATH=path, **environment_of(node))
        shell.process.wait(800)
        assert "Traceback" not in shell.output and SECRET not in shell.output
        return re.findall(r"^(Error|Warning|Counted|Trained|Encoded)\b", shell.output, re.M)

    store.deny("corpus")
    assert follow() == ["Error"]
    store.reset()
    assert follow() == ["Counted", "Trained", "Encoded"]
    for local in (WORDS, TOKENIZER, SHARDS):
        assert store.read(local.replace("local", "bpe")) == store.read(local)


def test_pods_are_selected_by_the_policy_have_no_home_and_compile_nothing(submit, store, output):
    hold = store.hold(job.CHECKPOINTING, skip=3)
    training = submit(*TRAIN, "--output", output)
    training.reaches(hold)
    *_, policy = yaml.safe_load_all((ROOT / "conf/kubernetes.yaml").read_text())
    for selecting in (policy["spec"], *policy["spec"]["ingress"][0]["from"]):
        (label,) = selecting["podSelector"]["matchLabels"].items()
        assert len(training.pods("--selector", "=".join(label))) == 3
    pythons = [process for _, process in training.processes() if process.name() == "python3"]
    assert len(pythons) >= 3
    for process in pythons:
        root = Path(f"/proc/{process.pid}/root")
        assert process.uids().real == 185
        assert not (root / process.environ()["HOME"].lstrip("/")).exists()
        assert not list(root.glob("tmp/bpe-spark-kernels-*/**/*.nbc"))
    assert any(
        Path(f"/proc/{python.pid}/root/tmp/bpe-spark-kernels-185").is_dir() for python in pythons
    )


def test_an_executor_and_then_the_driver_are_deleted(submit, store, output):
    """In training and in encoding. Training's next driver waits while encoding has its turn."""
    train, encode = (*TRAIN, "--output", f"{output}/a"), (*ENCODE, "--output", f"{output}/b")
    hold = store.hold(job.CHECKPOINTING, skip=3)
    first = submit(*train)
    first.reaches(hold)
    first.kill(f"{first.driver}-exec-1")
    hold, passing = store.hold(job.CHECKPOINTING, skip=3), hold
    passing.release()
    first.reaches(hold)
    assert "A slice was lost" in first.output
    first.kill(first.driver)
    hold.drop()
    training = submit(*train)

    hold, last = store.hold(job.MID_SHARD), store.hold(r"PUT .*/b/.*_manifest\.json")
    first = submit(*encode)
    first.reaches(hold)
    first.kill(first.pod_that_sent(hold))
    hold.drop()
    first.reaches(last)
    first.kill(first.driver)
    last.drop()

    encoding = submit(*encode)
    assert re.search("for its lock to end.*from the checkpoint", training.succeeds(), re.DOTALL)
    assert "for its lock to end" in encoding.succeeds()
    assert store.read(f"{output}/a") == store.read(TOKENIZER)
    assert store.read(f"{output}/b") == store.read(SHARDS)


def test_dynamic_allocation_from_no_executors(submit, store, output):
    elastic = SMALL_PODS | {
        "spark.executor.instances": 0,
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.maxExecutors": 2,
    }
    for arguments, local in ((TRAIN, TOKENIZER), (ENCODE, SHARDS)):
        submission = submit(*arguments, "--output", f"{output}/{arguments[0]}", properties=elastic)
        assert "Warning" not in submission.succeeds()  # so each slice got an executor
        assert store.read(f"{output}/{arguments[0]}") == store.read(local)


def test_the_drivers_port_is_closed(submit, store, output):
    hold = store.hold(r"GET .*/local/words/")
    training = submit(*TRAIN, "--output", output)
    training.reaches(hold)
    _, driver = next(training.processes())
    closing_port = (
        "add table ip closed; add chain ip closed input { type filter hook input priority 0; }; "
        "add rule ip closed input tcp dport 7200 drop"
    )
    run("nsenter", "--target", str(driver.pid), "--net", "nft", closing_port)
    hold.release()
    assert re.search(r"cannot reach the driver .* port 7200.* --exchange jobs", training.succeeds())
    assert store.read(output) == store.read(TOKENIZER)


def test_pods_of_the_default_size_stay_within_their_requests(submit, store, output, tmp_path):
    """The node enforces no limit, so memory is measured. Random words fill the counters."""
    letters = np.frombuffer(b"etaoinshrdlucm  ", np.uint8)
    generator = np.random.default_rng(0)
    for part in range(4):
        lines = generator.choice(letters, (3000, 4000))
        store.write(
            f"{output}/in",
            {f"{part}.jsonl": b"".join(b'{"text": "%s"}\n' % line.tobytes() for line in lines)},
        )
    lines = (ROOT / "conf/kubernetes.properties").read_text().splitlines(keepends=True)
    file = tmp_path / "unsized.properties"
    file.write_text("".join(line for line in lines if ".memory" not in line))
    for arguments in (
        ("count_words", "--input", f"{output}/in", "--output", f"{output}/words"),
        ("train_tokenizer", "--words", f"{output}/words", "--output", f"{output}/tokenizer"),
        (*ENCODE, "--input", f"{output}/in", "--shuffle", "--output", f"{output}/shards"),
    ):
        submission = submit(*arguments, properties={}, file=file)
        requests = submission.requests(pods=3)
        submission.succeeds()
        for pod, size in requests.items():  # shown with -s, for the manual
            print(f"{arguments[0]}, {pod}: {submission.peaks[pod] >> 20} of {size >> 20} MiB")
        assert all(0 < submission.peaks[pod] < size for pod, size in requests.items())
        setting = {"spark.master": "k8s://", "spark.kubernetes.memoryOverheadFactor": "0.4"}
        expected = container_bytes((setting | pod_defaults(setting.get)).get)
        assert requests[f"{submission.driver}-exec-1"] == expected
