"""List the members of a tar or a zip file."""

import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

from bpe_spark.corpus.batch import BATCH_BYTES
from bpe_spark.corpus.content import open_content
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.splits import InputFile
from bpe_spark.errors import BpeSparkError

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


class Packed(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes]] | None  # None for a link or a device


def first_members(file: InputFile, options: ReadOptions) -> list[str]:
    """The names of a few, without unpacking it all. Its task reports any damage."""
    with suppress(BpeSparkError, *DAMAGE), open_content(file, options) as content:
        if content.format == "zip" and content.is_plain:
            return [member.name for member in islice(zip_members(content.stream), 8)]
        if content.format == "tar":
            names = []
            with tarfile.open(fileobj=content.stream, mode="r|") as archive:
                for info in islice((info for info in archive if info.isfile()), 8):
                    names.append(info.name)
                    if info.size > BATCH_BYTES:
                        break
            return names
    return []


def zip_members(file: IO[bytes]) -> Iterator[Packed]:
    archive = zipfile.ZipFile(file)
    for info in archive.infolist():
        is_link = stat.S_ISLNK(info.external_attr >> 16)
        if not info.is_dir():
            opener = None if is_link else partial(archive.open, info)
            yield Packed(info.filename.replace("\\", "/"), info.file_size, opener)


def tar_members(file: IO[bytes]) -> Iterator[Packed]:
    """tarfile takes a damaged header for the end, so what follows the end is checked."""
    while True:
        archive: Any = tarfile.TarFile(fileobj=file)
        for info in archive:
            if not info.isdir():
                opener = partial(archive.extractfile, info) if info.isfile() else None
                yield Packed(info.name, info.size, opener)
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"it breaks off at byte {archive.offset:,}")
        while not any(block := file.read(tarfile.BLOCKSIZE)):
            if not block:
                return
        file.seek(-len(block), 1)  # archives joined with `cat`
