"""Choose the `Runner` for a caller's session, or for the command line."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from bpe_spark.errors import refusal
from bpe_spark.spark.classic import ClassicRunner
from bpe_spark.spark.connect import ConnectRunner
from bpe_spark.spark.options import SparkOptions, uses_connect
from bpe_spark.spark.private import running_session
from bpe_spark.spark.processes import hide_pandas
from bpe_spark.spark.runner import Runner


def runner_of(session: Any) -> AbstractContextManager[Runner]:
    """Return a runner on a classic or Connect session that the caller owns."""
    if any(kind.__module__.startswith("pyspark.sql.connect") for kind in type(session).__mro__):
        return nullcontext(ConnectRunner(lambda: session))
    return ClassicRunner.of(session).watched()


def launch(settings: SparkOptions) -> AbstractContextManager[Runner]:
    """Return a runner that starts Spark, or connects to it, as the options say.

    A Spark that runs in this process already, as in a Databricks job, is used and left running.
    """
    if session := running_session():
        if settings.master or settings.remote or settings.conf:
            raise refusal(
                "Spark is already running here, so {master}, {remote} and {conf} can change "
                "nothing. Leave them out."
            )
        return runner_of(session)
    if uses_connect(settings):
        return ConnectRunner.launch(settings)
    hide_pandas()
    return ClassicRunner.launch(settings)
