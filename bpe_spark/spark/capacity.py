"""Work out the executors' slots and memory from Spark's properties."""

import re
from collections.abc import Callable

from bpe_spark.spark.runner import Capacity

Setting = Callable[[str], str | None]  # looks up a Spark property
_JVM_BYTES = 512 << 20  # what the JVM really uses of a container, since it only schedules


def is_elastic(setting: Setting) -> bool:
    """Return whether dynamic allocation is on."""
    return str(setting("spark.dynamicAllocation.enabled")).lower() == "true"


def slots_asked_for(setting: Setting) -> int:
    """Return how many task slots the application asks for at its start.

    An elastic cluster's maximum is left out, since it says nothing of what the cluster will give.
    """
    names = ["spark.executor.instances"]
    if is_elastic(setting):
        names += [f"spark.dynamicAllocation.{kind}Executors" for kind in ("min", "initial")]
    cores = max(int(setting(name) or 0) for name in names) * _executor_cores(setting)
    if not is_elastic(setting):
        cores = max(cores, int(setting("spark.cores.max") or 0))
    return cores // task_cpus(setting)


def capacity_of(setting: Setting) -> Capacity:
    """Return the most slots that the cluster may give, and the memory of each.

    The memory is known only on YARN and Kubernetes, which hold an executor's Python to the amount
    that was asked for.
    """
    per_executor = max(_executor_cores(setting) // task_cpus(setting), 1)
    most_slots = int(setting("spark.dynamicAllocation.maxExecutors") or 0) * per_executor
    most_slots = most_slots if is_elastic(setting) else slots_asked_for(setting)
    slot_bytes = None
    if str(setting("spark.master")).startswith(("yarn", "k8s")):
        heap = _bytes(setting("spark.executor.memory") or "1g")
        overhead_setting = setting("spark.executor.memoryOverhead")
        overhead_factor = float(setting("spark.executor.memoryOverheadFactor") or 0.1)
        overhead = (
            _bytes(overhead_setting)
            if overhead_setting
            else max(int(heap * overhead_factor), 384 << 20)
        )
        container = heap + overhead + _bytes(setting("spark.executor.pyspark.memory") or "0")
        slot_bytes = (container - _JVM_BYTES) // per_executor
    return Capacity(most_slots or None, slot_bytes, is_elastic(setting))


def task_cpus(setting: Setting) -> int:
    return int(setting("spark.task.cpus") or 1)


def _executor_cores(setting: Setting) -> int:
    return int(setting("spark.executor.cores") or 1)


def _bytes(size: str) -> int:
    """Parse one of Spark's sizes, such as `2g`. A bare number is in MiB."""
    number, unit = re.findall(r"(\d+)([a-z]?)", size.lower())[0]
    return int(number) << 10 * "bkmgtp".index(unit or "m")
