"""Start and stop a SparkContext of our own, from a shell or under spark-submit."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import psutil

from bpe_spark.errors import BpeSparkError
from bpe_spark.spark.failures import explain

if TYPE_CHECKING:
    from pyspark import SparkContext

_LOCAL_ATTEMPTS = 4
_INSTALL_JAVA = (
    "Install it with `sudo apt-get install openjdk-17-jre-headless` "
    "(macOS: `brew install openjdk@17`), or point JAVA_HOME at it."
)
# In local mode the JVM only schedules, so a quick start matters more than its peak speed.
_LOCAL_JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xshare:auto"


@dataclass(frozen=True)
class SparkSettings:
    master: str | None = None
    properties: Mapping[str, str] = field(default_factory=dict, repr=False)
    log_level: str = "OFF"


@contextmanager
def spark_context(settings: SparkSettings) -> Iterator["SparkContext"]:
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if not submitted:
        require_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    conf = SparkConf(loadDefaults=False).setAll(list(_properties(settings, submitted).items()))
    with tempfile.TemporaryFile() as console:
        gateway, on_interrupt = None, signal.getsignal(signal.SIGINT)
        older_children = set(psutil.Process().children())
        try:
            try:
                sink: Any = console if settings.log_level == "OFF" else sys.stderr
                gateway = launch_gateway(conf, {"stdout": sink, "stderr": sink})
                full_conf = SparkConf(_jvm=gateway.jvm).setAll(conf.getAll())
                context = SparkContext(gateway=gateway, conf=_with_defaults(full_conf, settings))
            except Exception as error:
                raise _start_failure(error, console) from error
            # PySpark's own handler calls the JVM, and may cut into another call to it.
            signal.signal(signal.SIGINT, on_interrupt)
            try:
                yield context
            finally:
                with suppress(Exception):  # the JVM may be what failed
                    context.stop()
        finally:
            if gateway is None:  # a JVM that is still starting ignores Ctrl-C
                for child in set(psutil.Process().children()) - older_children:
                    _kill_descendants(child.pid)
                    with suppress(psutil.Error):
                        child.kill()
            elif gateway.proc is not None:
                _end_processes(gateway.proc)


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    version = 0
    if java:
        report = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
        found = re.search(r'version "(?:1\.)?(\d+)', report.stderr)
        version = int(found[1]) if found else 0
    if version < 17:
        state = f"Java {version}" if version else f"none in {home}" if home else "none"
        raise BpeSparkError(f"Spark needs Java 17 or later, and found {state}. {_INSTALL_JAVA}")


def _properties(settings: SparkSettings, submitted: bool) -> dict[str, str]:
    """What must be known before the JVM starts."""
    properties = {"spark.master": settings.master} if settings.master else {}
    if not submitted and re.fullmatch(r"local(\[.*)?", settings.master or "local"):
        properties["spark.driver.defaultJavaOptions"] = _LOCAL_JAVA_OPTIONS
    return properties | dict(settings.properties)


def _with_defaults(conf: Any, settings: SparkSettings) -> Any:
    """Add what neither the user nor spark-submit has set."""
    defaults = {"spark.log.level": settings.log_level, "spark.ui.showConsoleProgress": "false"}
    master = conf.get("spark.master", "local[*]")
    if plain_local := re.fullmatch(r"local(?:\[([\d*]+)\])?", master):  # it would retry nothing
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


def _end_processes(jvm: "subprocess.Popen[bytes]") -> None:
    """Leave nothing running. The context has stopped, so the JVM has only its exit hooks to run."""
    _kill_descendants(jvm.pid)
    jvm.terminate()
    try:
        jvm.wait(10)
    except subprocess.TimeoutExpired:
        jvm.kill()


def _kill_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
