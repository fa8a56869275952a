"""The three jobs through spark-submit, on executors that have only the environment shipped."""

import sys
import sysconfig
import tarfile
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.cluster import job
from tests.cluster.processes import SPARK_HOME, conf_flags, sender_of
from tests.cluster.store import KEY, SECRET

ROOT = Path(__file__).parents[2]


def dependencies_of(name, extras, packages_seen):
    """The installed packages that `name` needs. Spark gives executors its own PySpark."""
    for requirement in map(Requirement, distribution(name).requires or ()):
        marker = requirement.marker
        applies = not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if applies and requirement.name not in (*packages_seen, "pyspark"):
            packages_seen.add(requirement.name)
            dependencies_of(requirement.name, requirement.extras, packages_seen)
    return packages_seen


@pytest.fixture(scope="module")
def bare_environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    return folder


@pytest.fixture(scope="module")
def archive(bare_environment, tmp_path_factory):
    """The tar of a venv that docs/clusters.md makes, filled from what is installed here."""
    path = tmp_path_factory.mktemp("archive") / "environment.tar.gz"
    packages = Path(sysconfig.get_path("purelib")).relative_to(sys.prefix)
    files = {
        str(file): file.locate()
        for name in dependencies_of("bpe-spark", ["s3"], set())
        for file in distribution(name).files
        if not {"..", "tests", "include"} & set(file.parts) and file.locate().exists()
    }
    with tarfile.open(path, "w:gz", compresslevel=0) as tar:
        tar.add(bare_environment, ".")
        for name, source in (files | {"bpe_spark": ROOT / "bpe_spark"}).items():
            tar.add(source, f"./{packages}/{name}")
    yield path
    path.unlink()


def submit(shell, standalone, script, arguments, python, *flags):
    return shell.start(
        SPARK_HOME / "bin/spark-submit",
        *("--properties-file", ROOT / "conf/standalone.properties"),
        *conf_flags(standalone.properties | {"spark.pyspark.python": python}),
        *("--conf", f"spark.pyspark.driver.python={sys.executable}"),
        *flags,
        ROOT / "jobs" / script,
        *arguments[1:],
        SPARK_HOME=str(SPARK_HOME),
    )


def test_the_three_jobs_run_in_the_shipped_environment(
    shell, store, standalone, archive, baseline, output
):
    words, tokenizer, shards = (f"{output}/{name}" for name in ("words", "tokenizer", "shards"))
    jobs = {
        "count_words.py": (*job.COUNT, "--output", words),
        "train_tokenizer.py": ("train", "--words", words, *job.TRAINING, "--output", tokenizer),
        "encode_dataset.py": (*job.ENCODE, "--tokenizer", tokenizer, "--output", shards),
    }
    for script, arguments in jobs.items():
        hold = store.hold(job.READING_INPUT) if "--input" in arguments else None
        command = submit(
            shell,
            standalone,
            script,
            (*arguments, "--spark-log-level", "INFO"),
            "./environment/bin/python",
            *("--archives", f"{archive}#environment"),
            # Each executor unpacks the archive and compiles the kernels, so only one job has two.
            *conf_flags({"spark.cores.max": 2 if script == "count_words.py" else 1}),
        )
        if hold:
            command.reaches(hold)
            loaded = [part.path for part in sender_of(hold, standalone.family()).memory_maps()]
            libraries = [Path(path) for path in loaded if "site-packages/numpy" in path]
            assert libraries
            assert all(path.is_relative_to(standalone.folder) for path in libraries)
            hold.release()
        command.succeeds()

    assert store.read(output) == baseline
    logs = [*standalone.folder.glob("*.log"), *standalone.folder.glob("*/app-*/*/std*")]
    assert any(b"Finished task" in log.read_bytes() for log in logs)
    for content in [*baseline.values(), *(log.read_bytes() for log in logs)]:
        assert KEY.encode() not in content
        assert SECRET.encode() not in content


def test_executors_without_the_package_are_explained(shell, standalone, bare_environment, output):
    arguments = (*job.COUNT, "--output", output)
    python = bare_environment / "bin/python"
    command = submit(shell, standalone, "count_words.py", arguments, python)
    command.fails("No module named .*Ship the Python environment")
