"""The command line where a platform has set the scene: its own Spark, its limits, its system."""

import sys

import pytest

from tests.support import ROOT, SAMPLE, SPARK_PROPERTIES, run


@pytest.mark.spark
def test_a_job_uses_the_spark_that_is_running_and_leaves_it_so(tmp_path):
    """Half a core for each task makes two slots of one core, as the JVM is told that it has."""
    properties = SPARK_PROPERTIES | {
        "spark.master": "local[*]",
        "spark.task.cpus": "0.5",
        "spark.driver.extraJavaOptions": "-XX:ActiveProcessorCount=1",
    }
    program = f"""
import runpy, signal, sys, pyspark
from bpe_spark.spark.classic import ClassicRunner

def submit(*flags):
    sys.argv[1:] = ["--input", {str(SAMPLE)!r}, "--output", {str(tmp_path)!r}, *flags]
    runpy.run_path("jobs/train_tokenizer.py", run_name="__main__")

context = pyspark.SparkContext(conf=pyspark.SparkConf().setAll({list(properties.items())}))
sys.stderr = sys.stdout
handler = signal.getsignal(signal.SIGINT)
submit("--vocab-size", "300", "--workers", "2")
assert signal.getsignal(signal.SIGINT) is handler
print("slots:", ClassicRunner(lambda: context).slots, "sum:", context.range(4).sum())
try:
    submit("--master", "yarn")
except SystemExit as ended:
    print("code:", ended.code)
"""
    said = run(sys.executable, "-c", program, cwd=ROOT)
    assert (tmp_path / "tokenizer.json").exists() and "Warning" not in said
    assert "slots: 2 sum: 6" in said
    assert said.count("Error: Spark is already running here") == 1 and "code: 1" in said


@pytest.mark.parametrize(
    "use", ["main(['run', '--input', 'a', '--output', 'b'])", "import bpe_spark.kernels.jit"]
)
def test_windows_is_told_to_use_wsl(use):
    program = f"""
import os, sys
sys.modules["fcntl"], sys.stderr = None, sys.stdout
del os.getuid, os.fork, os.register_at_fork
from bpe_spark.cli.main import BpeSparkError, main
sys.platform = "win32"
try:
    {use}
except BpeSparkError as error:
    print("Error:", error)
except SystemExit:
    pass
"""
    said = run(sys.executable, "-c", program)
    assert said == "Error: bpe-spark needs Linux or macOS. On Windows, run it in WSL.\n"
