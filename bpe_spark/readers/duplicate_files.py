"""Find the files of an append that repeat old ones: links, copies, and packed or unpacked files.

Names and sizes say which files to open, so an ordinary append opens none.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, NamedTuple

import xxhash

from bpe_spark.errors import refusal
from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import (
    HEAD_BYTES,
    UnreadableError,
    compression_of_name,
    format_of_name,
)
from bpe_spark.readers.formats.archive import member_streams
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.readers.splits import InputFile
from bpe_spark.readers.streams import compression_of, decompressed
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Spread


class Digest(NamedTuple):
    size: int
    xxh3_128: bytes


def find_repeats(
    old: Sequence[InputFile], new: Sequence[InputFile], spread: Spread
) -> dict[Location, Location]:
    """Map each new file that adds nothing to an old file that it repeats."""
    by_inode = {inode: file.location for file in old if (inode := _inode(file))}
    repeats = {file.location: by_inode[key] for file in new if (key := _inode(file)) in by_inode}
    new = [file for file in new if file.location not in repeats]

    packed = [*_worth_unpacking(old, new), *_worth_unpacking(new, old)]
    unpacked = _digest_files(spread, _unpacked_digests, packed)
    shared_sizes = _sizes(old, unpacked) & _sizes(new, unpacked)
    stored = _digest_files(
        spread, _stored_digests, [file for file in (*old, *new) if file.size in shared_sizes]
    )
    known = {
        digest: file.location
        for file in old
        for digest in stored.get(file, []) + unpacked.get(file, [])
    }
    for file in new:
        for digests in stored.get(file), unpacked.get(file):
            repeated = [digest for digest in digests or () if digest in known]
            if repeated and repeated == digests:
                repeats[file.location] = known[repeated[0]]
                break
            if 2 * sum(d.size for d in repeated) > sum(d.size for d in digests or ()):
                raise refusal(
                    "Most of {} is in the output already, from files such as {}. "
                    "Unpack it, and leave the archive out with {exclude}.",
                    file.location,
                    known[repeated[0]],
                )
    return repeats


def _inode(file: InputFile) -> tuple[int, int] | None:
    if not file.location.is_local:
        return None
    status = file.location.attempt("read", partial(os.stat, file.location.url))
    return (status.st_dev, status.st_ino) if status.st_ino else None


def _worth_unpacking(files: Sequence[InputFile], others: Sequence[InputFile]) -> list[InputFile]:
    """Choose the files whose unpacked content may be among the others.

    These are archives, if some others are loose files, and compressed files with another's name.
    """
    has_loose = not all(map(_is_archive, others))
    suffixes: dict[str, set[str]] = {}
    for stem, suffix in map(_stem_and_compression, others):
        suffixes.setdefault(stem, set()).add(suffix)

    def is_worth_it(file: InputFile) -> bool:
        if _is_archive(file):
            return has_loose
        stem, suffix = _stem_and_compression(file)
        return bool(suffix and suffixes.get(stem, set()) - {suffix})

    return list(filter(is_worth_it, files))


def _is_archive(file: InputFile) -> bool:
    return format_of_name(file.location.name) in ARCHIVES


def _stem_and_compression(file: InputFile) -> tuple[str, str]:
    name = file.location.name
    compression = compression_of_name(name)
    return (name.rpartition(".")[0], compression) if compression else (name, "")


def _sizes(files: Sequence[InputFile], unpacked: dict[InputFile, list[Digest]]) -> set[int]:
    """Collect the sizes of these files, both as stored and unpacked."""
    sizes = {digest.size for file in files for digest in unpacked.get(file, ())}
    return (sizes | {file.size for file in files}) - {0}


def _digest_files(
    spread: Spread, task: Callable[[InputFile], list[Digest]], files: list[InputFile]
) -> dict[InputFile, list[Digest]]:
    if not files:
        return {}
    nbytes = sum(file.size for file in files)
    return dict(zip(files, spread("Comparing files", task, files, nbytes), strict=True))


def _stored_digests(file: InputFile) -> list[Digest]:
    with file.open() as stored:
        return [_digest(stored)]


def _unpacked_digests(file: InputFile) -> list[Digest]:
    try:
        return [digest for digest in map(_digest, _unpacked_streams(file)) if digest.size]
    except UnreadableError:
        return []


def _unpacked_streams(file: InputFile) -> Iterator[IO[bytes]]:
    if _is_archive(file):
        with open_content(file, ReadOptions()) as content:
            yield from member_streams(content) if content.format in ARCHIVES else ()
        return
    with file.open() as stored:
        compression = compression_of(
            stored.read(HEAD_BYTES), compression_of_name(file.location.name)
        )
        stored.seek(0)
        if compression:
            yield decompressed(stored, compression)


def _digest(stream: IO[bytes]) -> Digest:
    size, checksum = 0, xxhash.xxh3_128()
    while chunk := stream.read(1 << 20):
        size += len(chunk)
        checksum.update(chunk)
    return Digest(size, checksum.digest())
