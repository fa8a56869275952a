"""What Spark's properties say of the executors."""

import re
from collections.abc import Callable

from bpe_spark.spark.runner import Capacity

Setting = Callable[[str], str | None]
_JVM_BYTES = 512 << 20  # what the JVM really uses of a container, since it only schedules


def is_elastic(setting: Setting) -> bool:
    return str(setting("spark.dynamicAllocation.enabled")).lower() == "true"


def slots_asked_for(setting: Setting) -> int:
    """At the start. An elastic cluster's maximum says nothing of what it will give."""
    names = ["spark.executor.instances"]
    names += [f"spark.dynamicAllocation.{n}Executors" for n in ("min", "initial")] * is_elastic(
        setting
    )
    cores = max(int(setting(name) or 0) for name in names) * _executor_cores(setting)
    if not is_elastic(setting):
        cores = max(cores, int(setting("spark.cores.max") or 0))
    return cores // task_cpus(setting)


def capacity_of(setting: Setting) -> Capacity:
    """Only YARN and Kubernetes hold an executor's Python to the memory that was asked for."""
    per_executor = max(_executor_cores(setting) // task_cpus(setting), 1)
    most = int(setting("spark.dynamicAllocation.maxExecutors") or 0) * per_executor
    most = most if is_elastic(setting) else slots_asked_for(setting)
    slot_bytes = None
    if str(setting("spark.master")).startswith(("yarn", "k8s")):
        heap = _bytes(setting("spark.executor.memory") or "1g")
        given = setting("spark.executor.memoryOverhead")
        share = float(setting("spark.executor.memoryOverheadFactor") or 0.1)
        overhead = _bytes(given) if given else max(int(heap * share), 384 << 20)
        container = heap + overhead + _bytes(setting("spark.executor.pyspark.memory") or "0")
        slot_bytes = (container - _JVM_BYTES) // per_executor
    return Capacity(most or None, slot_bytes, is_elastic(setting))


def task_cpus(setting: Setting) -> int:
    return int(setting("spark.task.cpus") or 1)


def _executor_cores(setting: Setting) -> int:
    return int(setting("spark.executor.cores") or 1)


def _bytes(size: str) -> int:
    """A bare number is in MiB. Spark has refused any other form by now."""
    number, unit = re.findall(r"(\d+)([a-z]?)", size.lower())[0]
    return int(number) << 10 * "bkmgtp".index(unit or "m")
