"""Make a local Spark start sooner. Its JVM only schedules, so peak speed matters little."""

import hashlib
import os
import shutil
import sys
import uuid
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import xxhash

from bpe_spark.cache import private_folder
from bpe_spark.spark.pruning import prune_archives

_ROOM_BYTES = 256 << 20
_JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms96m -XX:-UsePerfData -Xshare:auto "
    "-XX:+IgnoreUnrecognizedVMOptions"  # Java 8 and 11 write no archive
)


class QuickStart:
    """The Spark properties for a quick start, with an archive of classes that halves its time.

    The JVM writes the archive as it exits, which takes some seconds. The second run on a machine
    pays for it, so that a container used once never does. The JVM ignores a stale archive, but
    crashes on a damaged one, so the archive's checksum is kept beside it.
    """

    def __init__(self, java_version: str) -> None:
        spec = find_spec("pyspark")
        package = Path(spec.origin if spec and spec.origin else "")
        setup = [java_version, package, package.stat().st_mtime_ns]
        setup += [os.environ.get(name) for name in ("SPARK_HOME", "SPARK_CONF_DIR")]
        name = hashlib.sha256(repr(setup).encode()).hexdigest()[:16]
        self._archive = private_folder("classes") / f"{name}.jsa"
        self._marker = self._archive.with_suffix(".ran")  # holds the archive's checksum
        self._new_archive = self._archive.with_suffix(f".{uuid.uuid4().hex}")
        self._is_intact = False
        with suppress(OSError):
            self._is_intact = self._marker.read_bytes() == _checksum(self._archive)
        self.writes_archive = (
            not self._is_intact and self._marker.exists() and _has_room(self._marker)
        )

    @property
    def properties(self) -> dict[str, str]:
        if self.writes_archive:
            sharing = f'"-XX:ArchiveClassesAtExit={self._new_archive}"'
        else:
            sharing = f'"-XX:SharedArchiveFile={self._archive}"' if self._is_intact else ""
        properties = {"spark.driver.defaultJavaOptions": f"{_JAVA_OPTIONS} {sharing}"}
        if os.environ["PYSPARK_PYTHON"] == sys.executable and "SPARK_HOME" not in os.environ:
            properties["spark.python.daemon.module"] = "bpe_spark.spark.local_daemon"
        return properties

    def finish(self, exited_cleanly: bool) -> None:
        """Keep the archive that the JVM wrote, if it is whole. Call this after the JVM exits."""
        with suppress(OSError):  # it is only a cache
            self._marker.touch()
            # On a full disk, the archive may have been cut short.
            if exited_cleanly and self.writes_archive and _has_room(self._new_archive):
                self._marker.write_bytes(_checksum(self._new_archive))
                self._new_archive.replace(self._archive)
        with suppress(OSError):
            self._new_archive.unlink()
        prune_archives(self._archive.parent)


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return bytes(hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).digest())


def _has_room(path: Path) -> bool:
    return shutil.disk_usage(path.parent).free > _ROOM_BYTES
