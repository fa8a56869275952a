"""Find the token files that another tool wrote, and read their headers and indexes.

    megatron   X.bin with X.idx, which has the IDs' type and each document's place
    nanotron   X.ds with X.ds.index, and X.ds.metadata for the IDs' width
    llmc       a header of 256 int32, then the tokens
    npy        an array in NumPy's format
    bare       tokens and nothing else, as OLMo's .npy and nanoGPT's .bin are

The last three have no index, so their documents are found by their separators.
"""

import io
import os
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bpe_spark.arrays import I64, Array
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.progress import log
from bpe_spark.storage import Location
from bpe_spark.storage.globs import split_glob
from bpe_spark.storage.inputs import FileFacts
from bpe_spark.storage.walk import Entry, Walk, entry_at

_SUFFIXES = (".bin", ".ds", ".npy")
_BESIDE_TOKENS = (".idx", ".ds.index", ".ds.metadata", ".csv.gz")
_MASKS = (".ds.loss", ".mask")
_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|test)(?![a-z])", re.IGNORECASE)
_MEGATRON_HEADER = struct.Struct("<9sQBQQ")
_MEGATRON_TYPES = {1: "u1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_LLMC_TYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}
_LLMC_HEADER_BYTES, _START_BYTES = 1024, 1 << 14


@dataclass(frozen=True)
class TokenFile:
    """A file of tokens, which start after `skipped` bytes. An index lists its `documents`."""

    location: Location
    facts: FileFacts
    format: str
    dtype: str
    skipped: int = 0
    documents: int | None = None
    sequences: int = 0  # in Megatron's index, where a document may have several

    @property
    def tokens(self) -> int:
        return (self.facts.bytes - self.skipped) // np.dtype(self.dtype).itemsize

    def read(self, start: int, stop: int) -> Array:
        return _numbers(self.location, self.skipped, self.dtype, start, stop)

    def edges(self, first: int, last: int) -> I64:
        """Read from the index where these documents start, and where the last of them ends."""
        if self.format == "nanotron":
            index = _beside(self.location, ".ds", ".ds.index")
            edges = _numbers(index, 0, "<i8", max(first - 1, 0), last)
            edges = edges if first else np.append(0, edges)
        else:
            index = _beside(self.location, ".bin", ".idx")
            pointers_at = _MEGATRON_HEADER.size + 4 * self.sequences
            numbers = _numbers(index, pointers_at + 8 * self.sequences, "<i8", first, last + 1)
            low, high = numbers.clip(0, self.sequences)[[0, -1]].tolist()
            pointers = _numbers(index, pointers_at, "<i8", low, min(high + 1, self.sequences))
            starts = np.append(pointers // np.dtype(self.dtype).itemsize, self.tokens)
            edges = starts.take(numbers - low, mode="clip")
        is_whole = (first > 0 or edges[0] == 0) and (
            edges[-1] == self.tokens if last == self.documents else edges[-1] <= self.tokens
        )
        if not is_whole or (np.diff(edges) < 0).any():
            raise _damaged(index, f"it does not describe the tokens of {self.location}")
        return edges


def list_token_files(
    paths: Sequence[Location], token_type: str | None, vocab_size: int
) -> list[TokenFile]:
    """Describe the files that these files, folders, globs or Megatron prefixes name."""
    files: dict[str, TokenFile] = {}
    for path in paths:
        found = list(_files_under(path))
        if not found:
            raise refusal(
                "{} has no file that ends in {}. Check {input}.", path, ", ".join(_SUFFIXES)
            )
        _refuse_two_splits(path, [location for location, _ in found])
        for location, entry in found:
            facts = FileFacts(str(location), entry.size, entry.version, str(path))
            if location.real_url in files:
                raise refusal("{} is named twice. Give it once in {input}.", location)
            files[location.real_url] = _described(location, facts, token_type, vocab_size)
    return list(files.values())


def _refuse_two_splits(path: Location, files: list[Location]) -> None:
    """Refuse held-out files among others, as nanoGPT's `val.bin` is: all would be trained on."""
    shared = len(os.path.commonpath([file.path for file in files]))
    held_out = [file for file in files if _HELD_OUT.search(file.path[shared:])]
    if 0 < len(held_out) < len(files):
        raise refusal(
            "{} has files that look held out, such as {}, among others. Import each split apart, "
            "with a glob as {input}. To train on both, give {input} a glob for each.",
            *(path, held_out[0]),
        )


def _files_under(path: Location) -> Iterator[tuple[Location, Entry]]:
    for named in (path, _beside(path, "", ".bin")):
        if not named.is_folder() and (entry := entry_at(named)):
            yield named, entry
            return
    if not (path.exists() or split_glob(path)[0] != path):
        raise refusal("{} does not exist. Check {input}.", path)
    walk, others = Walk(path, is_hidden=lambda name: name.startswith((".", "_"))), []
    folder = walk.root
    for name, (_, entry) in sorted(walk.files.items()):
        if name.endswith(_MASKS):
            raise refusal(
                "{} is a loss mask, which cannot be imported. To learn every token, give {input} "
                "a glob of the token files alone.",
                folder / name,
            )
        if name.endswith(_SUFFIXES):
            yield folder / name, entry
        elif not name.endswith(_BESIDE_TOKENS):
            others.append(name)
    if others:
        log.info(f"Files in {folder} that are not read: {len(others):,}, such as {others[0]!r}.")


def _described(
    location: Location, facts: FileFacts, token_type: str | None, vocab_size: int
) -> TokenFile:
    narrowest = "uint16" if vocab_size <= 2**16 else "uint32"
    file = TokenFile(
        location, facts, "bare", np.dtype(token_type or narrowest).newbyteorder("<").str
    )
    start = location.read_bytes(0, min(_START_BYTES, facts.bytes)) if facts.bytes else b""
    magic = struct.unpack("<3i", start[:12].ljust(12))
    if location.name.endswith(".bin") and (index := entry_at(_beside(location, ".bin", ".idx"))):
        file = _with_megatron_index(file, index.size)
    elif location.name.endswith(".ds"):
        file = _with_nanotron_files(file)
    elif magic[:2] in _LLMC_TYPES:
        file = replace(
            file, format="llmc", dtype=_LLMC_TYPES[magic[:2]], skipped=_LLMC_HEADER_BYTES
        )
        _require_tokens(file, magic[2])
    elif start.startswith(np.lib.format.MAGIC_PREFIX):
        file = _with_numpy_header(file, start)
    if (facts.bytes - file.skipped) % np.dtype(file.dtype).itemsize:
        raise _damaged(location, f"it holds no whole number of {np.dtype(file.dtype)} IDs")
    ids = file.read(0, min(file.tokens, _START_BYTES)) if not token_type else np.zeros(0)
    if len(ids) > 8 and file.dtype == "<u2" and ids.any() and not ids[1::2].any():
        raise refusal("Every second ID of {} is 0. Add {token_type:uint32}.", location)
    return file


def _with_megatron_index(file: TokenFile, index_bytes: int) -> TokenFile:
    index, size = _beside(file.location, ".bin", ".idx"), _MEGATRON_HEADER.size
    header = index.read_bytes(0, size).ljust(size) if index_bytes else bytes(size)
    magic, version, code, sequences, edges = _MEGATRON_HEADER.unpack(header)
    if (magic, version) != (b"MMIDIDX\0\0", 1) or code not in _MEGATRON_TYPES:
        raise _damaged(index, "it is not Megatron's index of integer tokens")
    if index_bytes < size + 12 * sequences + 8 * edges or not edges:
        raise _damaged(index, "it is cut short")
    file = replace(file, format="megatron", dtype=_MEGATRON_TYPES[code])
    if sequences:
        length = _numbers(index, size, "<i4", sequences - 1, sequences)[0]
        pointer = _numbers(index, size + 4 * sequences, "<i8", sequences - 1, sequences)[0]
        _require_tokens(file, int(pointer) // np.dtype(file.dtype).itemsize + int(length))
    return replace(file, documents=edges - 1, sequences=sequences)


def _with_nanotron_files(file: TokenFile) -> TokenFile:
    metadata, index = (_beside(file.location, ".ds", f".ds.{end}") for end in ("metadata", "index"))
    if metadata.exists():
        width = metadata.read_bytes().partition(b"\n")[0].rpartition(b"|")[2].strip()
        file = replace(file, dtype={b"2": "<u2", b"4": "<u4"}.get(width, file.dtype))
    entry = entry_at(index)
    return replace(file, format="nanotron", documents=entry.size // 8 if entry else None)


def _with_numpy_header(file: TokenFile, start: bytes) -> TokenFile:
    stream, formats = io.BytesIO(start), np.lib.format
    try:
        is_first_version = formats.read_magic(stream) == (1, 0)
        read = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
        shape, is_by_column, dtype = read(stream)
    except ValueError as error:
        raise _damaged(file.location, str(error)) from error
    if dtype.kind not in "iu" or is_by_column:
        raise refusal("{} is not an array of integers by rows. Check {input}.", file.location)
    file = replace(file, format="npy", dtype=dtype.str, skipped=stream.tell())
    _require_tokens(file, int(np.prod(shape)))
    return file


def _require_tokens(file: TokenFile, count: int) -> None:
    if count != file.tokens:
        raise _damaged(file.location, f"it should hold {count:,} tokens, and has {file.tokens:,}")


def _numbers(file: Location, skipped: int, dtype: str, start: int, stop: int) -> Array:
    width = np.dtype(dtype).itemsize
    data = file.read_bytes(skipped + start * width, skipped + stop * width) if start < stop else b""
    if len(data) != max(stop - start, 0) * width:
        raise _damaged(file, "it is cut short")
    return np.frombuffer(data, dtype)


def _beside(file: Location, suffix: str, other: str) -> Location:
    return replace(file, url=file.url.removesuffix(suffix) + other)


def _damaged(file: Location, cause: str) -> BpeSparkError:
    return refusal("{} is damaged: {}. Copy it again, or leave it out of {input}.", file, cause)
