"""Carry a task's error to the driver, and reduce a failed job's stack traces to one message.

Only an exception stops a job, and Spark keeps only its text. So a task's BpeSparkError travels in
that text as JSON, behind a secret that no document can know.
"""

import json
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.spark.pruning import prune_kernels_once

_CAUSES = [
    r"^(\w+(?:\.\w+)*Error: .*)",  # the last line of a Python traceback
    r"most recent failure: .*?\): (.*)",
    r'^\s*details = "(.+?)"?$',  # gRPC's
    r"(?:Exception|Error): (.*)",
    r"(\S.*)",
]
_MESSAGE_LIMIT = (
    "A message is over Spark Connect's limit, and would be in a rerun too. Raise the server's "
    "spark.connect.grpc.maxInboundMessageSize if it is under 128 MiB, or submit to classic Spark."
)
_REMEDIES = {
    "message larger than max": _MESSAGE_LIMIT,  # the client's words
    "gRPC message exceeds maximum size": _MESSAGE_LIMIT,  # the server's
    "spark.driver.maxResultSize": "Raise that property, and run it again.",
    "UDF_PYSPARK_USER_CODE_ERROR.MEMORY_LIMIT": "Databricks limits a task's memory, and a rerun "
    "would pass that limit too. Use dedicated compute; docs/clusters.md says what a task needs.",
    "No space left on device": "Free some space, in spark.local.dir too, and run it again.",
    "No module named": "Ship the Python environment to the executors, as docs/clusters.md shows.",
    "Cannot run program": "Point PYSPARK_PYTHON at a Python that the executors have.",
    "MemoryError": "Give Spark more memory, as docs/clusters.md shows, and run it again.",
}
_LOCAL_REMEDIES = {
    "No module named": "Before the SparkSession is made, set PYSPARK_PYTHON to this Python, "
    + sys.executable
}
JVM_GONE = (
    "Spark's JVM has stopped: it was stopped or killed, perhaps for lack of memory. "
    "Run the same command again to resume; docs/clusters.md shows how to give it more."
)
_DEFAULT_REMEDY = (
    "Run it again to resume. Spark's log says more (--spark-log-level WARN in a shell)."
)


class JobError(BpeSparkError):
    """Spark or a worker failed, for a reason other than a fault in the input."""


class UnreachableError(BpeSparkError):
    """A task cannot connect to the leader of training."""


def run_task(
    secret: str, task: Callable[[int, Any], Iterable[Any]], index: int, items: Any
) -> Iterator[Any]:
    """Run a task on one partition, and raise its errors in a form that `job_failure` can read."""
    try:
        yield from task(index, items)
        prune_kernels_once()  # here, since an executor's machine runs only tasks
    except BpeSparkError as error:
        data = [isinstance(error, UnreachableError), error.message.parts]
        raise RuntimeError(secret + json.dumps(data)) from None
    except Exception as error:
        # PySpark hangs on a report that is not UTF-8, as one with a file's name may be.
        if not (report := "".join(traceback.format_exception(error))).isascii():
            raise RuntimeError(report.encode("ascii", "backslashreplace").decode()) from None
        raise


def job_failure(error: BaseException, secret: str, is_local: bool) -> BpeSparkError:
    """Return the error that a task raised, or else a JobError with Spark's cause and a remedy."""
    report, message = str(error), Message()
    if secret in report:
        (unreachable, message.parts), _ = json.JSONDecoder().raw_decode(report.split(secret)[-1])
        return (UnreachableError if unreachable else BpeSparkError)(message)
    remedies = _REMEDIES | _LOCAL_REMEDIES if is_local else _REMEDIES
    remedy = next((text for sign, text in remedies.items() if sign in report), _DEFAULT_REMEDY)
    return JobError(f"A Spark job failed: {explain(report)}. {remedy}")


def explain(report: str) -> str:
    """Return the line of an error report that says most about its cause."""
    for cause in _CAUSES:
        if match := re.search(cause, report, re.M):
            return match[1].strip().rstrip(".")[:500]
    return "no cause was given"
