"""Start and stop the command line's SparkContext, from a shell or under spark-submit."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

import psutil

from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import log
from bpe_spark.spark.capacity import pod_defaults
from bpe_spark.spark.failures import explain
from bpe_spark.spark.master import starts_local_spark
from bpe_spark.spark.options import SparkOptions
from bpe_spark.spark.private import jvm_process, launch_jvm, release_jvm, silence_accumulators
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


class SparkLaunch:
    """Starts a JVM in the background, so that the driver can load a tokenizer meanwhile.

    Leaving its block ends all the processes that it started.
    """

    def __init__(self, settings: SparkOptions) -> None:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.pop("SPARK_REMOTE", None)  # a master was asked for
        properties = {"spark.master": settings.master} if settings.master else {}
        properties |= settings.conf
        self._settings = settings
        self._quick_start: QuickStart | None = None
        self._context: SparkContext | None = None
        if "PYSPARK_GATEWAY_PORT" not in os.environ:  # else spark-submit has started the JVM
            java = require_java()
            if starts_local_spark(settings):
                self._quick_start = QuickStart(java)
                properties = self._quick_start.properties | properties
        import_module("pyspark")  # here, since two threads must not import it at once
        self._older_children = set(psutil.Process().children())
        self._console = tempfile.TemporaryFile()  # noqa: SIM115
        sink: Any = self._console if settings.spark_log_level == "OFF" else sys.stderr
        self._launching = ThreadPoolExecutor(1).submit(launch_jvm, properties, sink)

    def __enter__(self) -> Self:
        return self

    def context(self) -> "SparkContext":
        """Wait for the JVM, and make the SparkContext."""
        from pyspark import SparkContext

        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            gateway, conf = self._launching.result()
            self._context = SparkContext(gateway=gateway, conf=_with_defaults(conf, self._settings))
        except Exception as error:
            raise _start_failure(error, self._console) from error
        # PySpark's Ctrl-C handler calls the JVM, and may interrupt another call to it.
        signal.signal(signal.SIGINT, on_interrupt)
        silence_accumulators(self._context)
        return self._context

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        quick_start = self._quick_start if self._context else None
        patience = _EXIT_SECONDS
        if quick_start and quick_start.writes_archive and not error_type:
            log.info("Saving Spark's Java classes to a cache, once, for quicker starts.")
            patience = _ARCHIVING_SECONDS
        try:
            with suppress(Exception):  # the JVM may be what failed
                if self._context:
                    self._context.stop()
                elif not (error_type and issubclass(error_type, KeyboardInterrupt)):
                    # A JVM that is killed leaves its temporary folder.
                    self._launching.result(_EXIT_SECONDS)
        finally:
            exited = self._end_processes(patience)
            if quick_start:
                quick_start.finish(exited)
            self._console.close()

    def _end_processes(self, patience: float) -> bool:
        """End the JVM and its children. Return whether it got through its exit hooks in time."""
        while not self._launching.done():  # a JVM that is still starting ignores Ctrl-C
            for child in set(psutil.Process().children()) - self._older_children:
                kill_descendants(child.pid)
                with suppress(psutil.Error):
                    child.kill()
            wait([self._launching], timeout=0.1)
        if self._launching.exception():
            return False
        gateway, _ = self._launching.result()
        if not (jvm := jvm_process(gateway)):
            return False
        kill_descendants(jvm.pid)
        try:
            release_jvm(gateway)
            jvm.wait(patience)
        except subprocess.TimeoutExpired:
            return False
        finally:
            jvm.kill()
        return True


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
    from pyspark.version import __version__ as spark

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
    if not spark.startswith("3."):  # it would ignore them
        defaults |= pod_defaults(conf.get)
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
