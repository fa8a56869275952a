"""Start and stop the command line's SparkContext, from a shell or under spark-submit."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import psutil

from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import log
from bpe_spark.spark.failures import explain
from bpe_spark.spark.master import starts_local_spark
from bpe_spark.spark.options import SparkOptions
from bpe_spark.spark.private import jvm_process, launch_jvm, silence_accumulators
from bpe_spark.spark.processes import kill_descendants
from bpe_spark.spark.quick_start import QuickStart

if TYPE_CHECKING:
    from pyspark import SparkContext

_LOCAL_ATTEMPTS = 4
_INSTALL_JAVA = (
    "Install it with `sudo apt-get install openjdk-17-jre-headless` "
    "(macOS: `brew install openjdk@17`), or point JAVA_HOME at it."
)
_EXIT_SECONDS, _ARCHIVING_SECONDS = 5, 60


@contextmanager
def spark_context(settings: SparkOptions) -> Iterator["SparkContext"]:
    """Yield a new SparkContext, and afterwards leave none of its processes running."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.pop("SPARK_REMOTE", None)  # a master was asked for
    properties = {"spark.master": settings.master} if settings.master else {}
    properties |= settings.conf
    quick_start = None
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # else spark-submit has started the JVM
        java = require_java()
        if starts_local_spark(settings):
            quick_start = QuickStart(java)
            properties = quick_start.properties | properties
    from pyspark import SparkContext

    with tempfile.TemporaryFile() as console:
        gateway, on_interrupt = None, signal.getsignal(signal.SIGINT)
        patience = _EXIT_SECONDS
        older_children = set(psutil.Process().children())
        try:
            try:
                sink: Any = console if settings.spark_log_level == "OFF" else sys.stderr
                gateway, conf = launch_jvm(properties, sink)
                context = SparkContext(gateway=gateway, conf=_with_defaults(conf, settings))
            except Exception as error:
                raise _start_failure(error, console) from error
            # PySpark's Ctrl-C handler calls the JVM, and may interrupt another call to it.
            signal.signal(signal.SIGINT, on_interrupt)
            silence_accumulators(context)
            try:
                yield context
                if quick_start and quick_start.writes_archive:
                    log.info("Saving Spark's Java classes to a cache, once, for quicker starts.")
                    patience = _ARCHIVING_SECONDS
            finally:
                with suppress(Exception):  # the JVM may be what failed
                    context.stop()
        finally:
            if gateway is None:  # a JVM that is still starting ignores Ctrl-C
                for child in set(psutil.Process().children()) - older_children:
                    kill_descendants(child.pid)
                    with suppress(psutil.Error):
                        child.kill()
            elif jvm := jvm_process(gateway):
                exited = _end_processes(jvm, patience)
                if quick_start:
                    quick_start.finish(exited)


def require_java() -> str:
    """Refuse a Java that is missing or too old for Spark. Return the output of `java -version`."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    version = 0
    if java:
        report = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
        match = re.search(r'version "(?:1\.)?(\d+)', report.stderr)
        version = int(match[1]) if match else 0
    from pyspark.version import __version__ as spark

    if version < (oldest_java := 8 if spark.startswith("3.") else 17):
        installed = f"Java {version}" if version else f"none in {home}" if home else "none"
        raise BpeSparkError(
            f"Spark needs Java {oldest_java} or later, and found {installed}. {_INSTALL_JAVA}"
        )
    return report.stderr


def _with_defaults(conf: Any, settings: SparkOptions) -> Any:
    """Add our defaults for the properties that neither the user nor spark-submit has set."""
    defaults = {
        "spark.log.level": settings.spark_log_level,
        "spark.ui.showConsoleProgress": "false",
        "spark.buffer.size": str(1 << 20),  # between Python and the JVM, for a shuffle's tokens
        "spark.shuffle.file.buffer": "256k",
        "spark.shuffle.checksum.enabled": "false",  # they only explain damage that LZ4 has found
        # Keep freed buffers, so that each batch does not pay for fresh pages.
        "spark.executorEnv.MIMALLOC_PURGE_DELAY": "10000",
        "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    }
    master = conf.get("spark.master", "local[*]")
    if plain_local := re.fullmatch(r"local(?:\[([\d*]+)\])?", master):  # it retries no task
        conf.setMaster(f"local[{plain_local[1] or 1},{_LOCAL_ATTEMPTS}]")
    if master.startswith("local"):
        defaults |= {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
    if conf.get("spark.app.name", "pyspark-shell") == "pyspark-shell":
        conf.setAppName("bpe-spark")
    for name, value in defaults.items():
        conf.setIfMissing(name, value)
    return conf


def _start_failure(error: Exception, console: IO[bytes]) -> BpeSparkError:
    console.seek(0)
    report = str(error) if "Exception" in str(error) else console.read().decode(errors="replace")
    return BpeSparkError(
        f"Spark did not start: {explain(report or str(error))}. "
        "Check --master and --conf; --spark-log-level INFO shows Spark's own log."
    )


def _end_processes(jvm: "subprocess.Popen[bytes]", patience: float) -> bool:
    """Stop the JVM and its children. Return whether it got through its exit hooks in time."""
    kill_descendants(jvm.pid)
    jvm.terminate()
    try:
        jvm.wait(patience)
    except subprocess.TimeoutExpired:
        return False
    finally:
        jvm.kill()
    return True
