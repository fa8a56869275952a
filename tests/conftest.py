import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SPARK_PROPERTIES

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


@pytest.fixture(scope="session")
def spark():
    from pyspark.sql import SparkSession

    session = SparkSession.builder.config(map=SPARK_PROPERTIES).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="session")
def cluster(spark):
    from bpe_spark.spark.classic import Cluster

    return Cluster(lambda: spark.sparkContext)
