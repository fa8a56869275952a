"""Delete the cached kernels and class archives that no installed version uses any more.

An entry goes once it has lain unused for a month while a newer one was written. So a machine that
was only idle loses nothing. No kernel imports this module, so it is no part of their keys.
"""

import functools
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bpe_spark.cache import private_folder

_DAY_SECONDS = 24 * 60 * 60
_UNUSED_SECONDS = 30 * _DAY_SECONDS


@functools.cache
def prune_kernels_once() -> None:
    prune_kernels(private_folder("kernels"))


def prune_kernels(cache: Path) -> None:
    """Delete the folders of kernels that have lain unused for a month.

    Loading a kernel writes nothing, so only the file system's access times tell of its use.
    """
    with suppress(OSError):  # another process may be pruning too
        entries = {folder: [*folder.iterdir()] or [folder] for folder in cache.iterdir()}
        cutoff = _cutoff(file for files in entries.values() for file in files)
        unused = [folder for folder, files in entries.items() if _last_use(files) < cutoff]
        if unused and _records_reads(cache):
            for folder in unused:
                shutil.rmtree(folder)


def prune_archives(cache: Path) -> None:
    """Delete the class archives that no run has used for a month.

    An archive, its unfinished copies and the marker that each run touches share one stem.
    """
    with suppress(OSError):
        files = list(cache.iterdir())
        cutoff = _cutoff(files)
        used = {file.stem for file in files if file.stat().st_mtime >= cutoff}
        for file in files:
            if file.stem not in used:
                file.unlink()


def _cutoff(files: Iterable[Path]) -> float:
    """Return the time before which an entry counts as unused: a month before the last write."""
    last_write = max((file.stat().st_mtime for file in files), default=0)
    return min(last_write, time.time()) - _UNUSED_SECONDS


def _last_use(files: Iterable[Path]) -> float:
    return max(max(status.st_atime, status.st_mtime) for status in map(Path.stat, files))


def _records_reads(folder: Path) -> bool:
    """Return whether reading a file in this folder updates its access time.

    A mount with `noatime` never does so, and some systems do only for a file's first read.
    """
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"probe")
        read_at = time.time() - 2 * _DAY_SECONDS
        os.utime(probe.fileno(), (read_at, read_at - _DAY_SECONDS))
        os.pread(probe.fileno(), 1, 0)
        return os.fstat(probe.fileno()).st_atime > read_at + _DAY_SECONDS
