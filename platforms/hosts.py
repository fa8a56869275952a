"""A standalone cluster whose hosts are network namespaces. It needs root, iproute2 and nftables.

This thread moves into a namespace of its own too, with the bridge and the S3 server, so nothing
here touches the machine's own network.
"""

import ctypes
import os
import sys
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.cluster.processes import SPARK_HOME, Command, conf_flags
from tests.cluster.store import KEY, SECRET, Store
from tests.support import QUICK_JVM, run

WORKERS = ("one", "two", "three")
ADDRESSES = {
    name: f"10.77.0.{n}" for n, name in enumerate(("store", "master", "driver", *WORKERS), 1)
}
_NEW_NETWORK = 0x40000000
_DROP_ALL = "; ".join(
    ["add table ip cut"]
    + [
        f"add chain ip cut {way} {{ type filter hook {way} priority 0; }}"
        for way in ("input", "output")
    ]
    + ["add rule ip cut input iifname eth0 drop", "add rule ip cut output oifname eth0 drop"]
)


@contextmanager
def _own_network():
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as before:
        assert libc.unshare(_NEW_NETWORK) == 0, "Network namespaces need root."
        try:
            yield
        finally:
            libc.setns(before.fileno(), _NEW_NETWORK)


class Hosts(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._prefix = folder, f"bpe-{uuid.uuid4().hex[:6]}-"
        self._url = f"spark://{ADDRESSES['master']}:7077"

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self._connect()
            self.store = self.enter_context(closing(Store(ADDRESSES["store"])))
            master = self._daemon("master", "master.Master", "--port", 7077)
            master.until(lambda: "ALIVE" in master.output)
            for name in WORKERS:
                resources = ("--cores", 1, "--memory", "1g", "--work-dir", self.folder / name)
                self._daemon(name, "worker.Worker", *resources, self._url)
            master.until(lambda: master.output.count("Registering worker") >= len(WORKERS))
            undo.pop_all()
        return self

    def cut(self, name):
        """Packets vanish, and no connection is reset."""
        run("ip", "netns", "exec", self._prefix + name, "nft", _DROP_ALL)

    def mend(self, name):
        run("ip", "netns", "exec", self._prefix + name, "nft", "delete table ip cut")

    def bpe_spark(self, *arguments):
        properties = {
            "spark.driver.host": ADDRESSES["driver"],
            "spark.ui.enabled": "false",
            "spark.executor.cores": 1,
            "spark.executor.memory": "512m",
            "spark.cores.max": len(WORKERS),
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.executor.heartbeatInterval": "2s",
            "spark.network.timeout": "20s",
            "spark.network.timeoutInterval": "5s",
            **{
                f"spark.{side}.extraJavaOptions": self._java_options
                for side in ("driver", "executor")
            },
        }
        config = self.folder / "job.toml"
        config.write_text(
            f'[storage]\nendpoint_url = "{self.store.endpoint}"\n'
            f'key = "{KEY}"\nsecret = "{SECRET}"\n'
            'client_kwargs = { region_name = "us-east-1" }\n'
        )
        flags = ("--master", self._url, "--config", config, *conf_flags(properties))
        return self._on("driver", sys.executable, "-m", "bpe_spark", *arguments, *flags)

    @property
    def _java_options(self):
        return f"{QUICK_JVM} -Djdk.net.hosts.file={self.folder}/hosts"

    def _connect(self):
        self.enter_context(_own_network())
        lines = [f"{address} {address}\n" for address in ADDRESSES.values()]
        (self.folder / "hosts").write_text(
            "".join([*lines, f"127.0.0.1 localhost {os.uname().nodename}\n"])
        )
        run("ip", "link", "add", "switch", "type", "bridge")
        self._raise("switch", ADDRESSES["store"])
        for name in list(ADDRESSES)[1:]:
            space, port = self._prefix + name, f"to-{name}"
            run("ip", "netns", "add", space)
            self.callback(run, "ip", "netns", "delete", space)
            run("ip", "link", "add", port, "type", "veth", "peer", "name", "eth0")
            run("ip", "link", "set", "eth0", "netns", space)
            run("ip", "link", "set", port, "master", "switch", "up")
            self._raise("eth0", ADDRESSES[name], "-n", space)

    def _raise(self, device, address, *where):
        run("ip", *where, "address", "add", f"{address}/24", "dev", device)
        for each in ("lo", device):
            run("ip", *where, "link", "set", each, "up")

    def _daemon(self, host, name, *arguments):
        program = (SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{name}")
        return self._on(host, *program, "--host", ADDRESSES[host], "--webui-port", 0, *arguments)

    def _on(self, host, *arguments):
        command = Command(
            ["ip", "netns", "exec", self._prefix + host, *arguments],
            self.folder / f"{host}-{uuid.uuid4().hex[:6]}.log",
            SPARK_HOME=str(SPARK_HOME),
            SPARK_LOCAL_IP=ADDRESSES[host],
            SPARK_LOCAL_HOSTNAME=ADDRESSES[host],
            SPARK_LOCAL_DIRS=str(self.folder / f"scratch-{host}"),
            SPARK_DAEMON_JAVA_OPTS=f"{self._java_options} -Dspark.worker.timeout=12",
            PYSPARK_PYTHON=sys.executable,
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        )
        self.callback(command.end)
        return command
