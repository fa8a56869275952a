"""Every use of PySpark's private parts. That is why pyproject.toml bounds its version."""

import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

from bpe_spark.errors import BpeSparkError


def _require(owner: object, name: str) -> None:
    """Refuse to patch a name that PySpark lacks, since Python would create it without a word."""
    if not hasattr(owner, name):
        from pyspark.version import __version__

        raise BpeSparkError(
            f"PySpark {__version__} has no {name}, a private name that bpe-spark relies on. "
            "Install a version of PySpark that docs/clusters.md lists."
        )


def _replace(owner: object, name: str, value: object) -> None:
    _require(owner, name)
    setattr(owner, name, value)


def launch_jvm(properties: dict[str, str], console: IO[Any]) -> tuple[Any, Any]:
    """Start a JVM, or join spark-submit's. Return its gateway and a SparkConf with `properties`."""
    from pyspark import SparkConf
    from pyspark.java_gateway import launch_gateway

    settings = list(properties.items())
    launch_conf = SparkConf(loadDefaults=False).setAll(settings)
    gateway = launch_gateway(launch_conf, {"stdout": console, "stderr": console})
    return gateway, SparkConf(_jvm=gateway.jvm).setAll(settings)


def jvm_process(gateway: Any) -> Any:
    """Return the JVM's Popen, or None under spark-submit."""
    return gateway.proc


def release_jvm(gateway: Any) -> None:
    """Have our JVM exit. It would wait 0.3 s for any thread that still reads a socket or stdin."""
    gateway.shutdown()
    gateway.proc.stdin.close()


def jvm_cores(context: Any) -> int:
    """Return the cores that `local[*]` stands for. The JVM heeds a container's limit."""
    return int(context._jvm.java.lang.Runtime.getRuntime().availableProcessors())


def jvm_memory(context: Any) -> int:
    """Return the bytes of memory and swap that the driver's container or machine has."""
    java = context._jvm.java.lang
    system = java.management.ManagementFactory.getOperatingSystemMXBean()
    # The bean's own class is hidden, so its methods are called through the interface.
    interface = java.Class.forName("com.sun.management.OperatingSystemMXBean")
    getters = ("getTotalPhysicalMemorySize", "getTotalSwapSpaceSize")
    return sum(
        max(int(interface.getMethod(name, None).invoke(system, None)), 0) for name in getters
    )


def running_session() -> Any:
    """Return the session of a Spark that this process has already started or joined, or None."""
    if "pyspark" not in sys.modules:
        return None
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    if SparkContext._active_spark_context:
        return SparkSession.builder.getOrCreate()
    return SparkSession.getActiveSession()  # one of Spark Connect


def silence_accumulators(context: Any) -> None:
    """Keep PySpark's accumulator server, which we never use, from delaying or cluttering an exit.

    Its thread prints a traceback if the JVM is killed, and is slow to stop.
    """
    server = context._accumulatorServer
    _replace(server, "handle_error", lambda *_: None)
    _replace(server, "shutdown", threading.Thread(target=server.shutdown, daemon=True).start)


def serve_workers() -> None:
    """Run PySpark's daemon, which forks the Python workers."""
    from pyspark.daemon import manager

    manager()


def partition_by_number(rdd: Any, partitions: int) -> Any:
    """Shuffle (partition, value) pairs to their partitions, one pair at a time.

    `RDD.partitionBy` would hold a thousand pairs in memory, whatever their size.
    """
    from pyspark import RDD
    from pyspark.serializers import NoOpSerializer

    def framed(pairs: Any) -> Iterator[bytes]:
        for pair in pairs:
            yield pair[0].to_bytes(8, "big")
            yield pickle.dumps(pair, pickle.HIGHEST_PROTOCOL)

    keyed, jvm = rdd.mapPartitions(framed), rdd.ctx._jvm
    _replace(keyed, "_bypass_serializer", True)
    pairs = jvm.PairwiseRDD(keyed._jrdd.rdd()).asJavaPairRDD()
    moved = jvm.PythonRDD.valueOfPair(pairs.partitionBy(jvm.PythonPartitioner(partitions, 0)))
    return RDD(moved, rdd.ctx, NoOpSerializer()).map(pickle.loads)


def map_in_arrow(frame: Any, function: Callable[..., Any], schema: str) -> Any:
    """Call `frame.mapInArrow` without PySpark's check for pandas, which the call never uses."""
    from unittest.mock import patch

    from pyspark.sql.pandas import functions

    _require(functions, "require_minimum_pandas_version")
    with patch.object(functions, "require_minimum_pandas_version"):
        return frame.mapInArrow(function, schema)


def new_param(name: str, doc: str, convert: Callable[[Any], Any]) -> Any:
    """Declare a `pyspark.ml` Param, to be an attribute of a stage's class."""
    from pyspark.ml.param import Param, Params

    return Param(Params._dummy(), name, doc, convert)


def set_params(stage: Any, values: dict[str, Any], *, as_defaults: bool = False) -> None:
    (stage._setDefault if as_defaults else stage._set)(**values)


def copy_params(source: Any, target: Any) -> None:
    source._copyValues(target)


def with_uid(stage: Any, uid: str) -> Any:
    return stage._resetUid(uid)
