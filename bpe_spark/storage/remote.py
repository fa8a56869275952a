"""What remote stores need beyond fsspec: reads that fetch ahead, and Azure copies that wait."""

import io
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

AZURE_PROTOCOLS = {"abfs", "abfss", "az"}
_POLL_SECONDS = 0.5
_LEAST_AHEAD, _WHOLE_AHEAD, _MOST_AHEAD = 64 << 10, 4 << 20, 32 << 20  # bytes


def copy_azure_blob(fs: Any, source: str, target: str) -> None:
    """Copy a blob, and wait until the copy has ended.

    Azure copies in the background, and adlfs returns as soon as the copy has begun. Until it ends,
    the target exists but is empty, and deleting the source makes the copy fail.
    """
    from azure.core.exceptions import ResourceNotFoundError

    with suppress(ResourceNotFoundError):  # a stopped run's copy would block this one
        _wait_for_copy(fs, target)
    fs.cp_file(source, target)
    copy = _wait_for_copy(fs, target)
    if copy.status != "success":
        raise OSError(f"Azure's copy ended as {copy.status}: {copy.status_description}")


def _wait_for_copy(fs: Any, path: str) -> Any:
    """Wait for the latest copy to this blob, and return its properties, which `info` omits."""
    from fsspec.asyn import sync

    container, name, _ = fs.split_path(path)
    blob = fs.service_client.get_blob_client(container, name)
    while (copy := sync(fs.loop, blob.get_blob_properties).copy).status == "pending":
        time.sleep(_POLL_SECONDS)
    return copy


class RemoteReader(io.RawIOBase):
    """A seekable reader of a remote file, which fetches little that is not needed.

    It fetches ahead by an eighth of what has been read without seeking, which bounds the waste.
    `attempt` retries each request and explains a failure, so that no parser mistakes it for damage.
    """

    def __init__(
        self, file: Any, attempt: Callable[[Callable[[], Any]], Any], is_read_whole: bool
    ) -> None:
        self._file, self._attempt = file, attempt
        self._least_ahead = _WHOLE_AHEAD if is_read_whole else _LEAST_AHEAD
        self._fetched, self._fetched_start = memoryview(b""), 0
        self._position = self._run_start = 0
        self._size: int = attempt(lambda: file.seek(0, io.SEEK_END) or file.tell())

    @property
    def details(self) -> dict[str, Any] | None:
        """The store's details of the file when it was opened, if its client keeps them."""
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
        fetched_end = self._fetched_start + len(self._fetched)
        if not self._fetched_start <= self._position < fetched_end:
            self._run_start = self._run_start if self._position == fetched_end else self._position
            ahead = min((self._position - self._run_start) // 8, _MOST_AHEAD)
            size = min(max(len(buffer), ahead, self._least_ahead), self._size - self._position)
            self._fetched = memoryview(self._attempt(lambda: self._fetch(size)))
            self._fetched_start = self._position
        data = self._fetched[self._position - self._fetched_start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, size: int) -> bytes:
        self._file.seek(self._position)
        return bytes(self._file.read(size))
