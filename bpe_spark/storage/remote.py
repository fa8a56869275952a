"""Azure copies a blob in the background, and adlfs returns as soon as the copy has begun.

Until it ends, the target is there but empty, and the copy fails if the source is deleted.

MERGED: Reading a remote file without fetching much that is not needed.
"""

import io
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

PROTOCOLS = {"abfs", "abfss", "az"}
_POLL_SECONDS = 0.5


def copy_blob(fs: Any, source: str, target: str) -> None:
    """Return when the target is whole."""
    from azure.core.exceptions import ResourceNotFoundError

    with suppress(ResourceNotFoundError):  # a stopped run's copy would block this one
        _wait_for_copy(fs, target)
    fs.cp_file(source, target)
    copy = _wait_for_copy(fs, target)
    if copy.status != "success":
        raise OSError(f"Azure's copy ended as {copy.status}: {copy.status_description}")


def _wait_for_copy(fs: Any, path: str) -> Any:
    """The properties of the latest copy to this blob, which fsspec's `info` leaves out."""
    from fsspec.asyn import sync

    container, name, _ = fs.split_path(path)
    blob = fs.service_client.get_blob_client(container, name)
    while (copy := sync(fs.loop, blob.get_blob_properties).copy).status == "pending":
        time.sleep(_POLL_SECONDS)
    return copy


_LEAST_AHEAD, _WHOLE_AHEAD, _MOST_AHEAD = 64 << 10, 4 << 20, 32 << 20


class RemoteReader(io.RawIOBase):
    """It fetches ahead by an eighth of what has been read in a row, so that is all it can waste.

    `attempt` retries and explains each request, so that no parser takes a failure for damage.
    """

    def __init__(
        self, file: Any, attempt: Callable[[Callable[[], Any]], Any], is_read_whole: bool
    ) -> None:
        self._file, self._attempt = file, attempt
        self._least = _WHOLE_AHEAD if is_read_whole else _LEAST_AHEAD
        self._held, self._held_at = memoryview(b""), 0
        self._position = self._run_start = 0
        self._size: int = attempt(lambda: file.seek(0, io.SEEK_END) or file.tell())

    @property
    def details(self) -> dict[str, Any] | None:
        """What the store said of the file as it was opened, if its client keeps that."""
        return getattr(self._file, "details", None)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        held_end = self._held_at + len(self._held)
        if not self._held_at <= self._position < held_end:
            self._run_start = self._run_start if self._position == held_end else self._position
            ahead = min((self._position - self._run_start) // 8, _MOST_AHEAD)
            size = min(max(len(buffer), ahead, self._least), self._size - self._position)
            self._held, self._held_at = (
                memoryview(self._attempt(lambda: self._fetch(size))),
                self._position,
            )
        data = self._held[self._position - self._held_at :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, size: int) -> bytes:
        self._file.seek(self._position)
        return bytes(self._file.read(size))
