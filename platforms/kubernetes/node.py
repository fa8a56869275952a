"""A Kubernetes cluster of one node, with DNS. It runs only in the namespaces of `__main__`."""

import json
import os
import secrets
import socket
from contextlib import ExitStack
from pathlib import Path

import psutil

from platforms.kubernetes.images import ARCHIVES, BUILD, SANDBOX
from tests.cluster.processes import Command
from tests.support import run

PROGRAMS = BUILD / "programs/bin"
# With no kube-proxy, the node itself holds the addresses of the API's service and of DNS.
NODE, API, DNS = "10.88.0.1", "10.96.0.1", "10.96.0.10"
_CONTAINERD = """
version = 2
root = "{folder}/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
"""


class Node(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.kubeconfig = folder, folder / "kubeconfig"

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self._isolate()
            self._start_control_plane()
            self._start_runtime()
            self._start_kubelet()
            undo.pop_all()
        return self

    def kubectl(self, *arguments, **settings):
        return run(PROGRAMS / "kubectl", "--kubeconfig", self.kubeconfig, *arguments, **settings)

    def _isolate(self):
        is_apart = Path("/proc/self/uid_map").read_text().split() == ["0", "0", "65536"]
        assert is_apart and psutil.Process(1).name() == "tini", "Run `make kubernetes`."
        for mount in psutil.disk_partitions(all=True):
            if mount.fstype.startswith("cgroup"):
                run("mount", "-o", "remount,bind,ro", mount.mountpoint)
        for name, text in {"resolv.conf": "", "hosts": "127.0.0.1 localhost node\n"}.items():
            run("mount", "--bind", self._write(name, text), f"/etc/{name}")
        for path in ("/run", "/var/lib", "/var/log"):
            run("mount", "-t", "tmpfs", "tmpfs", path)
        run("mount", "--make-rshared", "/")
        socket.sethostname("node")
        run("ip", "link", "add", "pods", "type", "bridge")
        for address, device in ((f"{NODE}/24", "pods"), (API, "lo"), (DNS, "lo")):
            run("ip", "address", "add", address, "dev", device)
            run("ip", "link", "set", device, "up")

    def _start_control_plane(self):
        key, certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=node"),
            *("-addext", f"subjectAltName=IP:{API},DNS:kubernetes.default.svc"),
            *("-keyout", key, "-out", certificate),
        )
        token = secrets.token_hex()
        cluster = {"server": f"https://{API}", "certificate-authority": str(certificate)}
        access = {
            "clusters": [{"name": "node", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "node", "user": "admin"}}],
        }
        self._write(
            "kubeconfig", {"apiVersion": "v1", "kind": "Config", "current-context": "test"} | access
        )
        self._daemon(PROGRAMS / "etcd", "--data-dir=/var/lib/etcd")
        server = self._daemon(
            PROGRAMS / "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", "--authorization-mode=RBAC"),
            *(f"--bind-address={API}", f"--advertise-address={NODE}", "--secure-port=443"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
            f"--token-auth-file={self._write('tokens.csv', f'{token},admin,0,system:masters')}",
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            "--kubelet-preferred-address-types=InternalIP",
            *(f"--kubelet-client-certificate={certificate}", f"--kubelet-client-key={key}"),
            *("--service-account-issuer=node", "--service-cluster-ip-range=10.96.0.0/24"),
            "--feature-gates=WatchList=false",  # with an old etcd, spark-submit would never return
        )
        server.until(lambda: "Serving securely" in server.output)
        joining = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self._daemon(PROGRAMS / "kube-scheduler", *joining)
        self._daemon(
            PROGRAMS / "kube-controller-manager",
            *(*joining, f"--root-ca-file={certificate}"),
            f"--flex-volume-plugin-dir={self.folder}/plugins",
        )
        zone = f"kubernetes cluster.local {{\nkubeconfig {self.kubeconfig}\n}}"
        corefile = self._write("Corefile", f". {{\nbind {DNS}\n{zone}\n}}\n")
        self._daemon(PROGRAMS / "coredns", "-conf", corefile)

    def _start_runtime(self):
        addresses = {"type": "host-local", "subnet": f"{NODE[:-1]}0/24"}
        addresses["routes"] = [{"dst": "10.96.0.0/24"}]
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
        self._write("cni/pods.conf", {"cniVersion": "1.0.0", "name": "pods"} | bridge)
        settings = _CONTAINERD.format(folder=self.folder, sandbox=SANDBOX)
        runtime = self._daemon("containerd", "--config", self._write("containerd.toml", settings))
        runtime.until(lambda: "successfully booted" in runtime.output)
        for archive in ARCHIVES.values():
            run("ctr", "--namespace", "k8s.io", "images", "import", archive)

    def _start_kubelet(self):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "localStorageCapacityIsolation": False,
            "authentication": {"x509": {"clientCAFile": str(self.folder / "certificate.pem")}},
            "authorization": {"mode": "AlwaysAllow"},
            "failSwapOn": False,
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            "makeIPTablesUtilChains": False,
            "volumePluginDir": str(self.folder / "plugins"),
            "clusterDNS": [DNS],
            "clusterDomain": "cluster.local",
        }
        kubelet = self._daemon(
            PROGRAMS / "kubelet",
            *(f"--config={self._write('kubelet.json', settings)}", f"--node-ip={NODE}"),
            f"--kubeconfig={self.kubeconfig}",
        )
        kubelet.until(lambda: " Ready " in self.kubectl("get", "nodes"))

    def _write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _daemon(self, program, *arguments):
        log = self.folder / f"{Path(program).name}.log"
        daemon = Command([program, *arguments], log, PATH=f"{os.environ['PATH']}:/usr/sbin:/sbin")
        self.callback(daemon.end)
        return daemon
