"""How the command line starts Spark. A Python caller brings a session instead."""

from collections.abc import Mapping

from bpe_spark.options import Options, option

_LEVELS = ("OFF", "ERROR", "WARN", "INFO", "DEBUG")


class SparkOptions(Options):
    master: str | None = option(
        None, "Spark's master. Default: spark-submit's, else all local cores.", "URL"
    )
    conf: Mapping[str, str] = option({}, "Spark properties.", "NAME=VALUE")
    spark_log_level: str = option("OFF", "How much of Spark's own log to show.", choices=_LEVELS)
