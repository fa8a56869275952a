"""Write local files and sync them to disk, so that they survive a crash of the machine."""

import io
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any

_SYNC_BYTES = 32 << 20
# A file this large is dropped from the page cache.
# A smaller one, such as a part of a word table, may be read again soon.
_LEAST_UNCACHED_BYTES = 128 << 20


@contextmanager
def local_file(path: str, synced: bool) -> Iterator[IO[bytes]]:
    """Create a file. If `synced`, it is on disk when the block ends, before a marker names it."""
    if not synced:
        with io.BufferedWriter(io.FileIO(path, "w")) as file:
            yield file
        return
    thread = ThreadPoolExecutor(1)
    with _EagerWriter(io.FileIO(path, "w"), thread) as eager, thread:
        yield eager
        eager.flush()
        os.fsync(eager)
        eager.check()


class _EagerWriter(io.BufferedWriter):
    """A writer that syncs on a thread as it goes, so that the last sync has little to wait for."""

    def __init__(self, raw: io.FileIO, thread: ThreadPoolExecutor) -> None:
        super().__init__(raw)
        self._thread, self._written, self._synced = thread, 0, 0
        self._syncing: Future[None] | None = None

    def write(self, data: Any) -> int:
        size = super().write(data)
        self._written += size
        is_idle = self._syncing is None or self._syncing.done()
        if is_idle and self._written >= self._synced + _SYNC_BYTES:
            self.check()
            self._syncing, self._synced = self._thread.submit(self._sync), self._written
        return size

    def check(self) -> None:
        """Raise the thread's error, if any. The system reports a failed write to only one sync."""
        if self._syncing:
            self._syncing.result()

    def _sync(self) -> None:
        # Only on a block device: a mounted bucket would upload the whole file at each sync.
        if os.major(os.fstat(self.fileno()).st_dev):
            os.fsync(self)
        if self._written >= _LEAST_UNCACHED_BYTES and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
