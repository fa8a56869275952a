"""What remote stores need beyond fsspec: reads that fetch ahead, and Azure copies that wait."""

import io
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple

Span = tuple[int, int]  # the start and the end of a range of bytes

AZURE_PROTOCOLS = {"abfs", "abfss", "az"}
_POLL_SECONDS = 0.5
_LEAST_AHEAD, _WHOLE_AHEAD, _MOST_AHEAD = 64 << 10, 4 << 20, 32 << 20  # bytes
# The largest input split of Parquet has about 64 MiB, and should take one request.
MOST_EXPECTED_BYTES = 96 << 20
_KEPT_BLOCKS, _LARGEST_KEPT = 4, 8 << 20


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


class RemoteFile(NamedTuple):
    """An open file. `details` are the store's when it was opened, if its client keeps them."""

    size: int
    read: Callable[[int, int], bytes]  # from a start up to an end, in one request
    details: Callable[[], dict[str, Any] | None] = lambda: None

    @classmethod
    def of(cls, file: Any) -> "RemoteFile":
        """Wrap a file of fsspec."""

        def read(start: int, end: int) -> bytes:
            file.seek(start)
            return bytes(file.read(end - start))

        size = file.seek(0, io.SEEK_END) or file.tell()
        return cls(size, read, lambda: getattr(file, "details", None))


class _Block(NamedTuple):
    start: int
    data: bytes

    def has(self, position: int) -> bool:
        return 0 <= position - self.start < len(self.data)


_NOTHING = _Block(0, b"")


class RemoteReader(io.RawIOBase):
    """A seekable reader of a remote file, which makes few requests and fetches little in vain.

    A range that it was told to `expect` is fetched in large pieces. Elsewhere it fetches ahead by
    an eighth of what has been read without seeking, which bounds the waste. `attempt` retries each
    request and explains a failure, so that no parser mistakes it for damage.
    """

    def __init__(
        self, file: RemoteFile, attempt: Callable[[Callable[[], Any]], Any], is_read_whole: bool
    ) -> None:
        self.file, self._attempt = file, attempt
        self._least_ahead = _WHOLE_AHEAD if is_read_whole else _LEAST_AHEAD
        self._pieces: dict[range, _Block] = {}  # the latest of each expected range
        self._blocks: list[_Block] = []  # of other reads, the last used first
        self._position = self._run_start = 0
        self.most_bytes = MOST_EXPECTED_BYTES

    def expect(self, spans: Sequence[Span]) -> None:
        """Say that these ranges will be read side by side, each from its start to its end.

        Their pieces take about `most_bytes` of memory, and replace those of earlier ranges.
        """
        if any(len(piece.data) == self.file.size for piece in self._pieces.values()) and spans:
            return
        spans = [(max(start, 0), min(end, self.file.size)) for start, end in spans]
        turns = math.ceil(sum(end - start for start, end in spans) / self.most_bytes) or 1
        least = self.most_bytes // 8  # for a short column beside a long one
        self._pieces = {
            range(start, end, max(math.ceil((end - start) / turns), least)): _NOTHING
            for start, end in spans
        }

    def keep_tail(self, nbytes: int) -> None:
        """Fetch at least the file's last `nbytes` in one request, unless they are here."""
        position, self._position = self._position, max(self.file.size - nbytes, 0)
        if nbytes > _LEAST_AHEAD and not (self._kept_block() or self._expected_piece()):
            self._new_block(nbytes)
        self._position = position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.file.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self.file.size:
            return 0
        block = self._kept_block() or self._expected_piece() or self._new_block(len(buffer))
        data = memoryview(block.data)[self._position - block.start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _kept_block(self) -> _Block | None:
        for block in self._blocks:
            if block.has(self._position):
                self._blocks.sort(key=lambda other: other is not block)
                return block
        return None

    def _expected_piece(self) -> _Block | None:
        for starts in self._pieces:
            if starts.start <= self._position < starts.stop:
                if not self._pieces[starts].has(self._position):
                    self._pieces[starts] = _NOTHING  # free the last piece first
                    start = starts[(self._position - starts.start) // starts.step]
                    self._pieces[starts] = self._fetch(start, min(start + starts.step, starts.stop))
                return self._pieces[starts]
        return None

    def _new_block(self, wanted: int) -> _Block:
        """Fetch a block. A few small ones stay, since a file's head and footer are read again."""
        if self._blocks and self._blocks[0].start + len(self._blocks[0].data) == self._position:
            del self._blocks[0]
        else:
            self._run_start = self._position
        small = [block for block in self._blocks if len(block.data) <= _LARGEST_KEPT]
        self._blocks = small[: _KEPT_BLOCKS - 1]
        ahead = min((self._position - self._run_start) // 8, _MOST_AHEAD)
        end = min(self._position + max(wanted, ahead, self._least_ahead), self.file.size)
        self._blocks.insert(0, self._fetch(self._position, end))
        return self._blocks[0]

    def _fetch(self, start: int, end: int) -> _Block:
        """Fetch all of a range, though a server may answer with only its first part."""

        def read(position: int) -> bytes:
            if not (data := self.file.read(position, end)):
                raise OSError(f"it ends after {position:,} of its {self.file.size:,} bytes")
            return data

        parts, position = [], start
        while position < end:
            parts.append(self._attempt(partial(read, position)))
            position += len(parts[-1])
        return _Block(start, b"".join(parts))


def remote_reader(stored: IO[bytes]) -> RemoteReader | None:
    """Return the reader under a file that `Location.open` gave, if the file is remote."""
    raw = getattr(stored, "raw", None)
    return raw if isinstance(raw, RemoteReader) else None
