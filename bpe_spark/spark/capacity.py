"""Work out the executors' slots and memory from Spark's properties."""

import re
from collections.abc import Callable
from fractions import Fraction

from bpe_spark.spark.runner import Capacity

Setting = Callable[[str], str | None]  # looks up a Spark property
_JVM_BYTES = 512 << 20  # what a JVM that only schedules uses, if its heap grows as needed
_BESIDE_HEAP_BYTES = 256 << 20  # a JVM's classes, code and threads
_PYTHON_BYTES = 1 << 30  # enough for any task but a large slice of training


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
    return slots_in(cores, setting)


def capacity_of(setting: Setting) -> Capacity:
    """Return the most slots that the cluster may give, and the memory of each.

    The memory is known only on YARN and Kubernetes, which hold an executor's Python to the amount
    that was asked for.
    """
    per_executor = _slots_per_executor(setting)
    most_slots = int(setting("spark.dynamicAllocation.maxExecutors") or 0) * per_executor
    most_slots = most_slots if is_elastic(setting) else slots_asked_for(setting)
    slot_bytes = None
    if str(setting("spark.master")).startswith(("yarn", "k8s")):
        # A pod's JVM takes its whole heap at the start, whereas YARN's leaves Python the rest.
        jvm_bytes = _heap_bytes(setting) + _BESIDE_HEAP_BYTES if _has_pods(setting) else _JVM_BYTES
        slot_bytes = max(container_bytes(setting) - jvm_bytes, 1 << 20) // per_executor
    return Capacity(most_slots or None, slot_bytes, is_elastic(setting))


def container_bytes(setting: Setting) -> int:
    """Return the memory that Spark asks YARN or Kubernetes for, for each executor."""
    # In cluster mode, spark-submit sets Kubernetes' own factor: 0.4 for a Python job.
    pod_factor = _has_pods(setting) and setting("spark.kubernetes.memoryOverheadFactor")
    factor = float(setting("spark.executor.memoryOverheadFactor") or pod_factor or 0.1)
    least_overhead = _bytes(setting("spark.executor.minMemoryOverhead") or "384m")
    heap, given = _heap_bytes(setting), setting("spark.executor.memoryOverhead")
    overhead = _bytes(given) if given else max(int(heap * factor), least_overhead)
    return heap + overhead + _bytes(setting("spark.executor.pyspark.memory") or "0")


def pod_defaults(setting: Setting) -> dict[str, str]:
    """Return the property that gives a pod room for Python, for which Spark's default has none."""
    overhead = _BESIDE_HEAP_BYTES + _slots_per_executor(setting) * _PYTHON_BYTES
    return {"spark.executor.minMemoryOverhead": f"{overhead >> 20}m"} if _has_pods(setting) else {}


def slots_in(cores: int, setting: Setting) -> int:
    """Return how many tasks run at once on these cores. A task may take a fraction of one."""
    return cores // Fraction(setting("spark.task.cpus") or 1)


def _has_pods(setting: Setting) -> bool:
    return str(setting("spark.master")).startswith("k8s")


def _slots_per_executor(setting: Setting) -> int:
    return max(slots_in(_executor_cores(setting), setting), 1)


def _executor_cores(setting: Setting) -> int:
    return int(setting("spark.executor.cores") or 1)


def _heap_bytes(setting: Setting) -> int:
    return _bytes(setting("spark.executor.memory") or "1g")


def _bytes(size: str) -> int:
    """Parse one of Spark's sizes, such as `2g`. A bare number is in MiB."""
    number, unit = re.findall(r"(\d+)([a-z]?)", size.lower())[0]
    return int(number) << 10 * "bkmgtp".index(unit or "m")
