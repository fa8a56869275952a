"""Turn the stack traces of a failed Spark job into one message."""

import re

from bpe_spark.errors import BpeSparkError

_OUR_MESSAGE = re.compile(
    r"^bpe_spark\.errors\.BpeSparkError: (.*?)(?:\n\n|\n\tat |\s*SQLSTATE: |\Z)", re.M | re.S
)
_CAUSES = [
    r"^(\w+(?:\.\w+)*Error: .*)",  # Python's last word
    r"most recent failure: .*?\): (.*)",
    r"(?:Exception|Error): (.*)",
    r"(\S.*)",
]
_REMEDIES = {
    "No space left on device": "Free some space, in spark.local.dir too, and run it again.",
    "No module named": "Ship the Python environment to the executors, as docs/clusters.md shows.",
    "Cannot run program": "Point PYSPARK_PYTHON at a Python that the executors have.",
    "MemoryError": "Give Spark more memory, as docs/clusters.md shows, and run it again.",
}
_DEFAULT_REMEDY = "Run the same command again to resume; --spark-log-level WARN shows Spark's log."


class JobError(BpeSparkError):
    """Spark or a worker failed, and not for a fault that we found in the input."""


def job_failure(error: BaseException) -> BpeSparkError:
    report = str(error)
    if ours := _OUR_MESSAGE.findall(report):
        return BpeSparkError(ours[-1].strip())
    remedy = next((text for sign, text in _REMEDIES.items() if sign in report), _DEFAULT_REMEDY)
    return JobError(f"A Spark job failed: {explain(report)}. {remedy}")


def explain(report: str) -> str:
    """The line of a report that says most about its cause."""
    for cause in _CAUSES:
        if found := re.search(cause, report, re.M):
            return found[1].strip().rstrip(".")[:500]
    return "no cause was given"
