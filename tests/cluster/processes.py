"""The processes that tests start: commands and a standalone cluster. No other is ever touched."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyspark

from tests.cluster.store import KEY, SECRET
from tests.support import QUICK_JVM, SPARK_PROPERTIES, run

SPARK_HOME = Path(pyspark.__file__).parent
_PATIENCE_SECONDS = 300


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    """A process in a session of its own, and all that it has been seen to start."""

    def __init__(self, arguments, log, **environment):
        self._log = log
        with log.open("wb") as sink:
            self.process = psutil.Popen(
                list(map(str, arguments)),
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                cwd=log.parent,
                env=os.environ | {"PYTHONPATH": ""} | environment,
                start_new_session=True,
            )
        self._family = {self.process}

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def family(self):
        """Return the command's processes that still run, even those whose parent has died."""
        if is_running(self.process):
            with suppress(psutil.NoSuchProcess):
                self._family.update(self.process.children(recursive=True))
        return [process for process in self._family if is_running(process)]

    def until(self, condition):
        """Wait for something that must happen while this command runs, and return it."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            ended = self.process.poll() is not None
            if result := condition():
                return result
            assert not ended, f"It ended too soon:\n{self.output}"
            assert time.monotonic() < deadline, f"It hangs:\n{self.output}"
            time.sleep(0.05)

    def reaches(self, hold):
        self.until(lambda: hold.client_port)
        self.family()

    def wait(self):
        self.until(lambda: self.process.poll() is not None)
        assert KEY not in self.output
        assert SECRET not in self.output
        return self.process.returncode

    def succeeds(self):
        assert self.wait() == 0, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def fails(self, message, code=1):
        assert self.wait() == code, self.output
        assert not re.search(r"Traceback|\tat ", self.output), self.output
        errors = re.findall(r"^Error: .*", self.output, re.M)
        assert len(errors) == 1, self.output
        assert re.search(message, errors[0]), self.output
        assert errors[0].endswith("."), "Something trails the message: " + errors[0]

    def leaves_nothing_running(self):
        deadline = time.monotonic() + 60
        while self.family() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not self.family(), [process.cmdline() for process in self.family()]

    def end(self):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


def archive_classes(folder):
    """Return JVM options with an archive of Spark's classes, which halves the cost of a start."""
    archive, script = folder / "classes.jsa", folder / "job.py"
    script.write_text(
        "import pyspark\npyspark.SparkContext().parallelize([(0, 0)], 1).partitionBy(1).collect()\n"
    )
    properties = SPARK_PROPERTIES | {
        "spark.driver.extraJavaOptions": f"-XX:ArchiveClassesAtExit={archive}"
    }
    environment = os.environ | {"SPARK_HOME": str(SPARK_HOME)}
    run(SPARK_HOME / "bin/spark-submit", *conf_flags(properties), script, env=environment)
    return f"{QUICK_JVM} -XX:SharedArchiveFile={archive}"


class Standalone:
    """A master and two workers of one core. Spark speculates only on another host: hence two."""

    def __init__(self, folder, java_options):
        self.folder, self._java_options, self._daemons = folder, java_options, []
        self._port = free_port()
        self.url = f"spark://127.0.0.1:{self._port}"

    def start(self):
        master = self._daemon("master.Master", "127.0.0.1", "--port", self._port)
        master.until(lambda: "ALIVE" in master.output)
        for host in ("127.0.0.1", "127.0.0.2"):
            resources = ("--cores", 1, "--memory", "1g", "--work-dir", self.folder / host)
            self._daemon("worker.Worker", host, *resources, self.url)
        master.until(lambda: master.output.count("Registering worker") >= 2)

    def stop(self):
        for daemon in self._daemons:
            daemon.end()
        for unpacked in self.folder.glob("*/app-*/*/environment"):  # half a gigabyte each
            shutil.rmtree(unpacked)

    def family(self):
        return [process for daemon in self._daemons for process in daemon.family()]

    @property
    def properties(self):
        return {
            "spark.master": self.url,
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.executor.cores": 1,
            "spark.executor.memory": "512m",
            "spark.cores.max": 2,
            "spark.locality.wait": 0,
            "spark.driver.extraJavaOptions": self._java_options,
            "spark.executor.extraJavaOptions": self._java_options,
        }

    def _daemon(self, name, host, *arguments):
        program = [SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{name}"]
        daemon = Command(
            [*program, "--host", host, "--webui-port", 0, *arguments],
            self.folder / f"{name}-{host}.log",
            SPARK_HOME=str(SPARK_HOME),
            SPARK_LOCAL_IP=host,
            SPARK_LOCAL_HOSTNAME=host,
            SPARK_LOCAL_DIRS=str(self.folder / "scratch"),
            SPARK_DAEMON_JAVA_OPTS=f"{self._java_options} -Dspark.master.rest.enabled=false",
            PYSPARK_PYTHON=sys.executable,
        )
        self._daemons.append(daemon)
        return daemon


def conf_flags(properties):
    return [part for name, value in properties.items() for part in ("--conf", f"{name}={value}")]


def _connections(family):
    for process in family:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            for connection in process.net_connections("tcp"):
                if connection.status == psutil.CONN_ESTABLISHED:
                    yield process, connection


def sender_of(hold, family):
    return next(p for p, link in _connections(family) if link.laddr.port == hold.client_port)


def slices(family, driver_port):
    """The Python workers that are connected to the driver, each with its own port."""
    return {
        p: link.laddr.port for p, link in _connections(family) if link.raddr.port == driver_port
    }


def has_unread_request(port, driver_port):
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return any(
        local.endswith(f":{port:04X}")
        and remote.endswith(f":{driver_port:04X}")
        and int(queues.partition(":")[2], 16)
        for _, local, remote, _, queues, *_ in rows
    )


def executor_of(worker):
    executor = next(parent for parent in worker.parents() if parent.name() == "java")
    assert any("CoarseGrainedExecutorBackend" in word for word in executor.cmdline())
    return executor
