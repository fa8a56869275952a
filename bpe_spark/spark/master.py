"""Tell whether Spark will run in local mode, before its JVM starts."""

import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from bpe_spark.spark.options import SparkOptions, uses_connect

# A line of spark-defaults.conf or spark-env.sh that sets a master, other than a local one.
_CLUSTER_LINE = re.compile(
    r"""^[^#\n]*\b(spark\.master|MASTER)[\s=:]++["']?+(?!local(\[.*\])?["']?\s*$)""", re.MULTILINE
)


def is_local_master(master: str) -> bool:
    return re.fullmatch(r"local(\[.*)?", master) is not None


def starts_local_spark(settings: SparkOptions) -> bool:
    """Return whether this process will itself start a JVM in local mode. If in doubt, say no."""
    if uses_connect(settings) or "PYSPARK_GATEWAY_PORT" in os.environ:
        return False
    if re.search("master|properties-file", os.environ.get("PYSPARK_SUBMIT_ARGS", "")):
        return False
    if master := settings.conf.get("spark.master", settings.master):
        return is_local_master(master)
    return is_local_master(os.environ.get("MASTER", "local")) and not _files_name_a_cluster()


def _files_name_a_cluster() -> bool:
    pyspark = find_spec("pyspark")
    home = os.environ.get("SPARK_HOME") or Path(str(pyspark and pyspark.origin)).parent
    folder = Path(os.environ.get("SPARK_CONF_DIR") or Path(home, "conf"))
    for name in ("spark-defaults.conf", "spark-env.sh"):
        with suppress(OSError):
            if _CLUSTER_LINE.search((folder / name).read_text(errors="replace")):
                return True
    return False
