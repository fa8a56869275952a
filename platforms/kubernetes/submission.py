"""One job that spark-submit sends to the node with conf/kubernetes.properties, and its pods."""

import json
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from platforms.kubernetes.images import IMAGE
from platforms.kubernetes.node import API
from tests.cluster.processes import SPARK_HOME, Command, conf_flags
from tests.cluster.store import KEY, SECRET
from tests.support import QUICK_JVM, ROOT

_SIDES = ("driver", "executor")
SMALL_CLUSTER = {
    "spark.master": f"k8s://https://{API}:443",
    "spark.kubernetes.container.image": IMAGE,
    "spark.executor.instances": 2,
    "spark.executor.cores": 1,
    **{f"spark.kubernetes.{side}.request.cores": 0.1 for side in _SIDES},
    **{f"spark.{side}.extraJavaOptions": QUICK_JVM for side in _SIDES},
    **{
        f"spark.{side}.AWS_EC2_METADATA_DISABLED": "true"
        for side in ("kubernetes.driverEnv", "executorEnv")
    },
}
SMALL_PODS = {
    f"spark.{side}.{name}": "1g" for side in _SIDES for name in ("memory", "memoryOverhead")
}


def environment_of(node):
    return {"SPARK_HOME": str(SPARK_HOME), "KUBECONFIG": str(node.kubeconfig)}


class Submission:
    def __init__(self, node, job, *flags, properties=SMALL_PODS, file=None):
        self._node, self.driver = node, f"driver-{uuid.uuid4().hex[:8]}"
        self.peaks = Counter()  # the most bytes that each pod was seen to use
        properties = SMALL_CLUSTER | properties | {"spark.kubernetes.driver.pod.name": self.driver}
        properties["spark.kubernetes.executor.podNamePrefix"] = self.driver
        self.command = Command(
            [
                *(SPARK_HOME / "bin/spark-submit", *conf_flags(properties)),
                *("--properties-file", file or ROOT / "conf/kubernetes.properties"),
                f"local:///opt/bpe-spark/jobs/{job}.py",
                *("--config", "/etc/bpe-spark/kubernetes.toml", *flags),
            ],
            node.folder / f"{self.driver}.log",
            **environment_of(node),
        )

    @property
    def output(self):
        """What the driver has printed. Each line of the node's log starts with three fields."""
        logs = Path("/var/log/pods").glob(f"*_{self.driver}_*/*/*.log")
        lines = [line for log in logs for line in log.read_text().splitlines(keepends=True)]
        return "".join(line.split(" ", 3)[-1] for line in lines)

    def pods(self, *selector):
        listing = json.loads(self._node.kubectl("get", "pods", "--output=json", *selector))
        pods = {pod["metadata"]["name"]: pod for pod in listing["items"]}
        return {name: pod for name, pod in pods.items() if name.startswith(self.driver)}

    def processes(self):
        """Yield each process of the job with its pod's name, which is its host's name too."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if (pod := process.environ().get("HOSTNAME", "")).startswith(self.driver):
                    yield pod, process

    def until(self, condition):
        def measured():
            time.sleep(0.2)
            using = Counter()
            for pod, process in self.processes():
                with suppress(psutil.Error):
                    using[pod] += process.memory_full_info().pss
            self.peaks |= using
            return condition()

        try:
            return self.command.until(measured)
        except AssertionError as error:
            error.add_note(f"The driver said:\n{self.output}")
            raise

    def reaches(self, hold):
        self.until(lambda: hold.client_port)

    def requests(self, pods):
        """Wait for this many pods to run, and return the bytes that each has asked for."""
        self.until(lambda: len(self.peaks) == pods)
        containers = {name: pod["spec"]["containers"][0] for name, pod in self.pods().items()}
        sizes = {name: each["resources"]["requests"]["memory"] for name, each in containers.items()}
        return {
            name: int(size[:-2]) << {"Mi": 20, "Gi": 30}[size[-2:]] for name, size in sizes.items()
        }

    def pod_that_sent(self, hold):
        for pod, process in self.processes():
            if f":{hold.client_port:04X} " in Path(f"/proc/{process.pid}/net/tcp").read_text():
                return pod
        raise AssertionError("No pod has that connection.")

    def kill(self, pod):
        self._node.kubectl("delete", "pod", pod, "--force", "--grace-period=0")
        while pod in dict(self.processes()):  # the node takes some seconds to end them
            time.sleep(0.2)

    def succeeds(self):
        self.until(lambda: self.command.process.poll() is not None)
        assert self.pods()[self.driver]["status"]["phase"] == "Succeeded", self.output
        assert self.command.wait() == 0, self.command.output
        assert not any(word in self.output for word in ("Traceback", "Exception", KEY, SECRET))
        return self.output
