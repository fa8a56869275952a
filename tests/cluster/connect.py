"""A Spark Connect server of two cores, on loopback."""

import socket
from contextlib import contextmanager, suppress

from tests.cluster.processes import SPARK_HOME, Command, conf_flags, free_port
from tests.support import SPARK_PROPERTIES


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True


@contextmanager
def connect_server(folder):
    port = free_port()
    properties = SPARK_PROPERTIES | {
        "spark.master": "local[2,4]",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
    }
    del properties["spark.python.daemon.module"]
    main = ("--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal")
    command = Command(
        [SPARK_HOME / "bin/spark-submit", *conf_flags(properties), *main],
        folder / "server.log",
        SPARK_HOME=str(SPARK_HOME),
    )
    try:
        command.until(lambda: is_listening(port))
        command.url = f"sc://127.0.0.1:{port}"
        yield command
    finally:
        command.end()
