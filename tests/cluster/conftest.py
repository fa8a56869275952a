"""Every test here runs the real command against an S3 server, and compares with one clean run."""

import logging
import os
import signal
import sys
import uuid
from contextlib import closing

import pytest

from tests.cluster import job
from tests.cluster.processes import Command, Standalone, archive_classes
from tests.cluster.store import BUCKET, KEY, SECRET, Store


class Shell:
    """Starts commands that are given the store's address and keys in a job file."""

    def __init__(self, folder, store):
        self.folder, self._commands = folder, []
        self.config = folder / "job.toml"
        self.config.write_text(
            f'[storage]\nendpoint_url = "{store.endpoint}"\nkey = "{KEY}"\nsecret = "{SECRET}"\n'
            'client_kwargs = { region_name = "us-east-1" }\n'
        )
        self.scratch = folder / "scratch"
        self.scratch.mkdir()

    def __call__(self, *arguments, **environment):
        if not any(str(argument).startswith("spark.master=") for argument in arguments):
            arguments += ("--master", "local[2]")
        return self.start(sys.executable, "-m", "bpe_spark", *arguments, **environment)

    def start(self, *arguments, **environment):
        environment |= {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "SPARK_LOCAL_DIRS": str(self.scratch),
        }
        log = self.folder / f"command-{len(self._commands)}.log"
        self._commands.append(Command([*arguments, "--config", self.config], log, **environment))
        return self._commands[-1]

    def close(self):
        for command in self._commands:
            command.end()


@pytest.fixture(scope="session")
def store():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    # Commands would inherit an ignored Ctrl-C from a test run in the background.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with closing(Store()) as store:
        store.write(job.INPUT, job.corpus())
        yield store


@pytest.fixture(scope="session")
def new_shell(store, tmp_path_factory):
    return lambda: closing(Shell(tmp_path_factory.mktemp("shell"), store))


@pytest.fixture(scope="session")
def baseline(store, new_shell):
    """Every file of an undisturbed run, manifests included."""
    with new_shell() as shell:
        shell(*job.RUN, "--output", job.BASELINE).succeeds()
    files = store.read(job.BASELINE)
    assert sum(name.endswith(".bin") for name in files) >= 4
    return files


@pytest.fixture
def shell(store, baseline, new_shell):
    store.reset()
    with new_shell() as shell:
        yield shell
    store.reset()


@pytest.fixture
def output():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def java_options(tmp_path_factory):
    return archive_classes(tmp_path_factory.mktemp("classes"))


@pytest.fixture(scope="module")
def standalone(tmp_path_factory, java_options):
    cluster = Standalone(tmp_path_factory.mktemp("standalone"), java_options)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()
