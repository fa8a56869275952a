"""Turn files, folders and globs into a list of files, from names alone."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bpe_spark.corpus.formats.detection import format_of_name
from bpe_spark.corpus.splits import InputFile
from bpe_spark.errors import Message, as_flag, printable, refusal
from bpe_spark.storage import Location

Unread = list[tuple[str, str]]
_Listing = Iterator[tuple[str, dict[str, Any]]]

_WILDCARD = re.compile(r"[*?[]")
_HIDDEN_OR_MARKER = re.compile(
    r"\..*|_SUCCESS.*|_(common_)?metadata|_(started|committed)_.*|_temporary|_spark_metadata"
    r"|_delta_log|__MACOSX|.*_\$folder\$|Thumbs\.db|desktop\.ini",
    re.DOTALL,
)
_METADATA = re.compile(
    r"(dataset_infos?|dataset_dict|state|_?manifest)\.json|cache-[0-9a-f]{16}.*\.arrow"
    r"|(md5|sha\d+)sums(\.txt)?|.*\.(md5|sha1|sha256|sha512|crc|lock)",
    re.IGNORECASE,
)
_DESCRIPTION = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|checksums?)(\.(md|txt|rst|cff))?",
    re.IGNORECASE,
)
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "created")


def discover(paths: Sequence[Location]) -> tuple[list[InputFile], Unread]:
    """Inputs in the order given, the files of each sorted, and no file twice."""
    if not paths:
        raise refusal("There is no input. Give {input} a file, a folder or a glob.")
    files: dict[str, InputFile] = {}
    unread: Unread = []
    for path in paths:
        found, passed = _expand(path)
        if not found:
            detail = " ({}: {})".format(*passed[0]) if passed else ""
            raise refusal("No file to read matches {}{}. Check the path.", path, detail)
        unread += passed
        for file in found:
            files.setdefault(file.location.url, file)
    read = {str(file.location) for file in files.values()} if unread else set()
    return list(files.values()), [pair for pair in dict.fromkeys(unread) if pair[0] not in read]


def _expand(path: Location) -> tuple[list[InputFile], Unread]:
    info = path.info()
    named = info is not None and info["type"] != "directory"
    if named:
        entries = [(path.path, _local_info(path.url) if path.is_local else info or {})]
    else:
        entries = path.attempt("list", lambda: list(_below(path) if info else _matches(path)))
    source = printable(str(path))
    # Resolving a location is slow, and a listing is long.
    prefix = "" if named or path.is_local else path.url.removesuffix(path.path)
    files, unread = [], []
    for name, entry in sorted(dict(entries).items()):
        location = (
            path if named else Location(name if "://" in name else prefix + name, path.options)
        )
        if "problem" in entry:
            unread.append((str(location), entry["problem"]))
        else:
            version = next((str(entry[key]) for key in _VERSION_KEYS if entry.get(key)), "")
            files.append(InputFile(location, int(entry.get("size") or 0), source, version, named))
    names = [file.location.name for file in files]
    asides = _asides(set(names))
    why = Message("it describes the data; name it with {input} to read it").render(as_flag)
    named_files = list(zip(names, files, strict=True))
    unread += [(str(file.location), why) for name, file in named_files if name in asides]
    return [file for name, file in named_files if name not in asides], unread


def _asides(names: set[str]) -> set[str]:
    """Files that lie beside the data. Among texts, or alone, a README is one more text."""
    metadata = set(filter(_METADATA.fullmatch, names))
    descriptions = set(filter(_DESCRIPTION.fullmatch, names))
    formats = set(map(format_of_name, names - metadata - descriptions))
    if not formats:
        return metadata if descriptions else set()
    return metadata if formats - {None} == {"text"} else metadata | descriptions


def _matches(pattern: Location) -> _Listing:
    wildcard = _WILDCARD.search(pattern.path)
    if wildcard is None:
        return
    root = pattern.path[: pattern.path.rfind("/", 0, wildcard.start()) + 1]
    asked_for = [part for part in pattern.path[len(root) :].split("/") if part[:1] in "._"]
    if pattern.is_local:
        found = {name: _local_info(name) for name in glob.iglob(pattern.url, recursive=True)}  # noqa: PTH207
    else:
        found = pattern.fs.glob(pattern.path, detail=True)
    for name, info in found.items():
        if not asked_for and _is_passed_over(name.removeprefix(root)):
            continue
        if info.get("type") != "directory":
            yield name, info
        elif "**" not in pattern.path.rpartition("/")[2]:  # that has listed the contents already
            yield from _below(pattern.at(name))


def _below(folder: Location) -> _Listing:
    if folder.is_local:
        yield from _walk(folder.url, frozenset())
        return
    root = folder.path.rstrip("/") + "/"
    for name, info in folder.fs.find(folder.path, detail=True).items():
        if not name.endswith("/") and not _is_passed_over(name.removeprefix(root)):
            yield name, info


def _walk(folder: str, ancestors: frozenset[str]) -> _Listing:
    """Unlike fsspec's, this walk follows links, and fails on a folder that it may not read."""
    real = os.path.realpath(folder)
    if real in ancestors:
        yield folder, {"problem": "it is a link to a folder above it"}
        return
    with os.scandir(folder) as entries:
        names = [entry.path for entry in entries if not _HIDDEN_OR_MARKER.fullmatch(entry.name)]
    for name in names:
        info = _local_info(name)
        if info.get("type") == "directory":
            yield from _walk(name, ancestors | {real})
        else:
            yield name, info


def _local_info(name: str) -> dict[str, Any]:
    try:
        status = os.stat(name)  # noqa: PTH116 (a Path would double the time of a long listing)
    except OSError as error:
        if not Path(name).is_symlink():
            raise
        return {"problem": f"it is a broken link: {error.strerror}"}
    if stat.S_ISDIR(status.st_mode):
        return {"type": "directory"}
    if not stat.S_ISREG(status.st_mode):
        return {"problem": "it is a pipe or a device; save its content to a file"}
    return {"size": status.st_size, "mtime": status.st_mtime_ns}


def _is_passed_over(relative_name: str) -> bool:
    return any(_HIDDEN_OR_MARKER.fullmatch(part) for part in relative_name.split("/"))
