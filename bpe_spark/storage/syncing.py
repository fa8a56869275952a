"""Write local files so that they outlast a crash of the machine."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

_WRITEBACK_BYTES = 16 << 20


@contextmanager
def local_file(path: str, synced: bool) -> Iterator[IO[bytes]]:
    """A new file. If `synced`, it is on the disk when the block ends, before any marker of it."""
    with (_EagerWriter if synced else io.BufferedWriter)(io.FileIO(path, "w")) as file:
        yield file
        if synced:
            file.flush()
            os.fsync(file)


class _EagerWriter(io.BufferedWriter):
    """Keeps the disk busy while the file is written, so that the sync has little to wait for."""

    _unsent = 0

    def write(self, data: Any) -> int:
        size = super().write(data)
        self._unsent += size
        if self._unsent >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
            # Linux starts on the new pages without waiting, and frees those that it has stored.
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._unsent = 0
        return size
