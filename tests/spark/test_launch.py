"""What is decided before a JVM starts."""

import subprocess
import sys

import pytest

from bpe_spark import BpeSparkError
from bpe_spark.spark import launch
from bpe_spark.spark.options import SparkOptions

DEFAULTS, ENV = "spark-defaults.conf", "spark-env.sh"


@pytest.mark.parametrize(
    ("files", "environment", "master", "is_tuned"),
    [
        ({}, {}, None, True),
        ({DEFAULTS: "# spark.master yarn\nspark.master.rest.enabled true\n"}, {}, None, True),
        ({DEFAULTS: "spark.master  local[4]\n", ENV: "SPARK_MASTER_HOST=a\n"}, {}, None, True),
        ({DEFAULTS: "spark.master yarn\n"}, {}, "local[2]", True),
        ({DEFAULTS: "spark.ui.enabled false\n  spark.master\tyarn\n"}, {}, None, False),
        ({DEFAULTS: "spark.master = spark://localhost:7077"}, {}, None, False),
        ({ENV: 'export MASTER="yarn"\n'}, {}, None, False),
        ({}, {"MASTER": "yarn"}, None, False),
        ({}, {"PYSPARK_SUBMIT_ARGS": "--master yarn pyspark-shell"}, None, False),
        ({}, {}, "yarn", False),
    ],
)
@pytest.mark.parametrize("variable", ["SPARK_HOME", "SPARK_CONF_DIR"])
def test_only_a_local_jvm_is_tuned_to_start_quickly(
    tmp_path, monkeypatch, variable, files, environment, master, is_tuned
):
    launched_with = {}

    def stop(properties, _):
        launched_with.update(properties)
        raise OSError("stopped before the JVM")

    (conf := tmp_path / "conf").mkdir()
    for name, text in files.items():
        (conf / name).write_text(text)
    for name in ("SPARK_CONF_DIR", "MASTER", "PYSPARK_SUBMIT_ARGS", "PYSPARK_GATEWAY_PORT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path if variable == "SPARK_HOME" else conf))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(launch, "require_java", lambda: "17")
    monkeypatch.setattr(launch, "launch_jvm", stop)
    with (
        pytest.raises(BpeSparkError, match="stopped before the JVM"),
        launch.SparkLaunch(SparkOptions(master=master)) as launched,
    ):
        launched.context()
    assert ("spark.driver.defaultJavaOptions" in launched_with) == is_tuned


def test_hidden_pandas_looks_as_if_it_were_not_installed():
    program = """
import importlib.metadata, importlib.util, sys
from bpe_spark.spark.processes import hide_pandas

assert importlib.util.find_spec("pandas")
hide_pandas()
import pyarrow
assert pyarrow.array([1]).to_pylist() == [1] and importlib.metadata.version("pyarrow")
print(importlib.util.find_spec("pandas"), "pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"None False\n"
