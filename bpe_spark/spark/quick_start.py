"""Make a local Spark start sooner. Its JVM only schedules, so peak speed matters little."""

import hashlib
import os
import sys
import uuid
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from bpe_spark.cache import private_folder

_JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xshare:auto"


class QuickStart:
    """Spark properties for that, with an archive of the JVM's classes that halves its start.

    The JVM writes the archive as it exits, which takes some seconds. The second run on a machine
    pays for it, so that a container used once never does. A stale archive is ignored by the JVM.
    """

    def __init__(self, java_version: str) -> None:
        spec = find_spec("pyspark")
        package = Path(spec.origin if spec and spec.origin else "")
        setup = [java_version, package, package.stat().st_mtime_ns]
        setup += [os.environ.get(name) for name in ("SPARK_HOME", "SPARK_CONF_DIR")]
        name = hashlib.sha256(repr(setup).encode()).hexdigest()[:16]
        self._archive = private_folder("classes") / f"{name}.jsa"
        self._has_run = self._archive.with_suffix(".ran")
        self._draft = self._archive.with_suffix(f".{uuid.uuid4().hex}")
        self.writes_archive = self._has_run.exists() and not self._archive.exists()

    @property
    def properties(self) -> dict[str, str]:
        if self.writes_archive:
            sharing = f'"-XX:ArchiveClassesAtExit={self._draft}"'
        else:
            sharing = f'"-XX:SharedArchiveFile={self._archive}"' if self._archive.exists() else ""
        properties = {"spark.driver.defaultJavaOptions": f"{_JAVA_OPTIONS} {sharing}"}
        if os.environ["PYSPARK_PYTHON"] == sys.executable and "SPARK_HOME" not in os.environ:
            properties["spark.python.daemon.module"] = "bpe_spark.spark.local_daemon"
        return properties

    def finish(self, exited_whole: bool) -> None:
        """Call when the JVM is gone."""
        with suppress(OSError):  # it is only a cache
            self._has_run.touch()
            if exited_whole and self.writes_archive:
                self._draft.replace(self._archive)
            self._draft.unlink(missing_ok=True)
