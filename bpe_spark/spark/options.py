"""The options that say how the command line starts Spark. A Python caller brings a session."""

import os
from collections.abc import Mapping

from bpe_spark.errors import refusal
from bpe_spark.options import Options, option

_LEVELS = ("OFF", "ERROR", "WARN", "INFO", "DEBUG")


class SparkOptions(Options):
    master: str | None = option(
        None, "Spark's master. Default: spark-submit's, else all local cores.", "URL"
    )
    remote: str | None = option(None, "A Spark Connect server. Default: SPARK_REMOTE.", "sc://HOST")
    conf: Mapping[str, str] = option({}, "Spark properties.", "NAME=VALUE")
    spark_log_level: str = option("OFF", "How much of Spark's own log to show.", choices=_LEVELS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.master and self.remote:
            raise refusal("{master} and {remote} both say where Spark is. Give one of them.")


def uses_connect(settings: SparkOptions) -> bool:
    return bool(settings.remote or (os.environ.get("SPARK_REMOTE") and not settings.master))
