"""List the members of a tar or a zip file."""

import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple

from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import UnreadableError
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputFile
from bpe_spark.readers.streams import DamagedError

ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


class Member(NamedTuple):
    """A member of an archive, under its stored name."""

    name: str
    size: int
    open: Callable[[], IO[bytes]] | None  # None for a link or a device


def member_names(file: InputFile, options: ReadOptions) -> Iterator[str]:
    """Yield each member's name, reading only as far as the caller asks.

    A file that is no archive has none.
    """
    with suppress(UnreadableError), open_content(file, options) as content:
        try:
            if content.format == "zip":
                with content.seekable() as stream:
                    yield from (member_name(member.name) for member in zip_members(stream))
            elif content.format == "tar":
                mode: Any = "r:" if content.is_plain else "r|"
                with tarfile.open(fileobj=content.stream, mode=mode, ignore_zeros=True) as archive:
                    yield from (member_name(info.name) for info in archive if info.isfile())
        except ARCHIVE_ERRORS as error:
            raise damaged_archive(content.format, error) from error


def member_name(stored: str) -> str:
    """Make a stored name a plain relative path."""
    return "/".join(part for part in stored.split("/") if part not in ("", ".", ".."))


def damaged_archive(kind: str, error: Exception) -> DamagedError:
    return DamagedError(f"it is not a whole {kind} file ({error}). Fetch or write it again")


def zip_members(file: IO[bytes]) -> Iterator[Member]:
    archive = zipfile.ZipFile(file)
    for info in archive.infolist():
        is_link = stat.S_ISLNK(info.external_attr >> 16)
        if not info.is_dir():
            opener = None if is_link else partial(archive.open, info)
            yield Member(info.filename.replace("\\", "/"), info.file_size, opener)


def tar_members(file: IO[bytes]) -> Iterator[Member]:
    """Yield a tar's members, and check its end, since `tarfile` takes a damaged header for one."""
    while True:
        archive: Any = tarfile.TarFile(fileobj=file)
        for info in archive:
            if not info.isdir():
                opener = partial(archive.extractfile, info) if info.isfile() else None
                yield Member(info.name, info.size, opener)
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"it breaks off at byte {archive.offset:,}")
        while not any(block := file.read(tarfile.BLOCKSIZE)):
            if not block:
                return
        file.seek(-len(block), 1)  # archives joined with `cat`
