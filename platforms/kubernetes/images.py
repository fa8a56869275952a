"""Build the project's Dockerfile with no registry, on a base that is laid out as Apache Spark's."""

import os
import shutil
import tempfile
from pathlib import Path

from tests.cluster.processes import SPARK_HOME
from tests.support import ROOT, run

BUILD = ROOT / "build/kubernetes"
IMAGE, SANDBOX = "localhost/bpe-spark:test", "localhost/sandbox:test"
ARCHIVES = {IMAGE: BUILD / "image.tar", SANDBOX: BUILD / "sandbox.tar"}
_BASE = "localhost/spark:test"
_PACKAGES = "openjdk-17-jre-headless,python3,python3-pip,tini,procps"
_BUILDAH = ("buildah", "--root", BUILD / "storage", "--runroot", BUILD / "state")
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def build_images():
    """Write archives of the project's image, and of one that holds a pod's namespaces."""
    os.environ["BUILDAH_ISOLATION"] = "chroot"
    if _BASE not in _buildah("images", "--format", "{{.Name}}:{{.Tag}}"):
        _build_base()
    index = [name for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL") if name in os.environ]
    _buildah(
        *("build", "--pull-never", "--layers", "--build-arg", f"BASE={_BASE}", "--tag", IMAGE),
        *("--volume", f"{_CERTIFICATES}:{_CERTIFICATES}:ro"),
        *(f"--env={name}" for name in index),
        ROOT,
    )
    sandbox = _buildah("from", "scratch")
    _buildah("copy", sandbox, shutil.which("busybox"), "/sleep")
    _buildah("config", "--entrypoint", '["/sleep", "86400"]', sandbox)
    _buildah("commit", "--rm", sandbox, SANDBOX)
    _buildah("rmi", "--prune")
    for image, path in ARCHIVES.items():
        path.unlink(missing_ok=True)
        _buildah("push", image, f"docker-archive:{path}:{image}")


def _build_base():
    """Debian with Java and Python, Spark in /opt/spark, and a user 185 who has no home."""
    base = _buildah("from", "scratch")
    with tempfile.TemporaryDirectory() as folder:
        system = Path(folder, "system.tar")
        run("mmdebstrap", "--variant=essential", f"--include={_PACKAGES}", "bookworm", system)
        _buildah("add", base, system, "/")
    for part in ("bin", "sbin", "jars", "python/lib"):
        _buildah("copy", base, SPARK_HOME / part, f"/opt/spark/{part}")
    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(SPARK_HOME / "python/lib/pyspark.zip", folder)
        _buildah("copy", base, Path(folder, "pyspark"), "/opt/spark/python/pyspark")
    _buildah("copy", base, Path(__file__).with_name("entrypoint.sh"), "/opt/entrypoint.sh")
    setup = (
        "echo spark:x:185:185::/nonexistent:/bin/sh >> /etc/passwd",
        "echo spark:x:185: >> /etc/group",
        "touch /opt/spark/RELEASE",
        "install -d -o spark -g spark /opt/spark/work-dir",
    )
    _buildah("run", base, "/bin/sh", "-ec", "; ".join(setup))
    _buildah(
        *("config", "--env", "SPARK_HOME=/opt/spark", "--env", "PATH=/usr/sbin:/usr/bin"),
        *("--workingdir", "/opt/spark/work-dir", "--user", "spark"),
        *("--entrypoint", '["/opt/entrypoint.sh"]', base),
    )
    _buildah("commit", "--rm", base, _BASE)


def _buildah(*arguments):
    return run(*_BUILDAH, *arguments).strip()
