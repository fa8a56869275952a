import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SPARK_PROPERTIES

pytest_plugins = ["tests.shards.fixtures"]

# Kernels compile on first use, so no example can be held to a deadline.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads cost every process time to start

# A test gets the `spark` marker from these fixtures, or else by hand.
SPARK_FIXTURES = {"spark", "store", "demo_run"}
# Long groups start early, so that short ones even out the end. Two that need no Spark go ahead of
# the shared session, whose workers would otherwise each compile the same kernels.
FIRST_GROUPS = ["store", "tokenizer", "trainers", "spark", "cli"]


def pytest_configure(config):
    config.addinivalue_line("markers", "spark: starts a JVM; `make check` leaves it out")
    config.option.loadscopereorder = False  # xdist would order groups by their number of tests


@pytest.hookimpl(tryfirst=True)  # before `-m` and xdist read the markers
def pytest_collection_modifyitems(items):
    """Mark the tiers, and group tests so that only one xdist worker builds each costly fixture."""
    with_session = {item.path for item in items if "spark" in item.fixturenames}

    def group(item):
        if "store" in item.fixturenames:
            return "store"
        return "spark" if item.path in with_session else item.path.parent.name

    for item in items:
        if SPARK_FIXTURES & {*item.fixturenames}:
            item.add_marker("spark")
        item.add_marker(pytest.mark.xdist_group(group(item)))
    if "PYTEST_XDIST_WORKER" in os.environ:
        items.sort(key=lambda item: [*FIRST_GROUPS, group(item)].index(group(item)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test without the marker finds no Java, and neither do the fixtures that it sets up."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("spark"):
            patch.setenv("JAVA_HOME", "/java-is-only-for-tests-marked-spark")
        return (yield)


@pytest.fixture(scope="session")
def spark():
    from pyspark.sql import SparkSession

    session = SparkSession.builder.config(map=SPARK_PROPERTIES).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="session")
def runner(spark):
    from bpe_spark.spark.classic import ClassicRunner

    return ClassicRunner.of(spark)
