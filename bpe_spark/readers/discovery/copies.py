"""Files that may hold the same documents as another, as their names suggest."""

import glob
import re
from collections.abc import Collection, Iterator
from functools import cache, partial

from bpe_spark.readers.detection import ending_of_name, format_of_name
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.storage.walk import Walk

# What browsers, file managers and wget add to a name that is taken.
_COPY_MARK = re.compile(r"( ?\(\d+\)|( -)? [Cc]opy( \d+| \(\d+\))?)(?=(\.\w+)*$)|\.\d$")
_CHUNK_BYTES = 8 << 20


def exact_copies(walk: Walk, sizes: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Yield each `data (1).csv` that has the very bytes of its `data.csv`, and that."""
    for copy, original in _marked_copies(sizes):
        if sizes[copy] == sizes[original] > 0:
            with walk.locate(copy).open() as one, walk.locate(original).open() as other:
                chunks = iter(partial(one.read, _CHUNK_BYTES), b"")
                if all(chunk == other.read(_CHUNK_BYTES) for chunk in chunks):
                    yield copy, original


def namesakes(names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Pairs that differ by format, by compression or by a copy's mark."""
    yield from (pair[::-1] for pair in _marked_copies(names) if _is_records(pair[1]))
    endings = {name: ending_of_name(name) for name in names}
    if len(set(endings.values())) < 2:
        return
    folder_of, is_records = cache(_without_formats), cache(_is_records)
    first: dict[str, str] = {}  # by the path without its ending
    folders: dict[str, str] = {}  # a file of each, since Spark writes a table as a folder
    for name, ending in endings.items():
        if is_records(ending):
            folder, _, base = name.removesuffix(ending).rpartition("/")
            folders.setdefault(folder_of(folder), name)
            other = first.setdefault(f"{folder_of(folder)}/{base}".lstrip("/"), name)
            if endings[other] != ending:
                yield other, name
        if ending and (plain := name.rpartition(".")[0]) in endings:
            yield plain, name
    for stem in sorted(first.keys() & folders.keys()):
        if endings[first[stem]] != endings[folders[stem]]:
            yield first[stem], folders[stem]


def telling_apart(name: str, other: str) -> str:
    """A glob for files of the first one's kind, which the other does not match."""
    ending = ending_of_name(name)
    return f"*{ending}" if not other.endswith(ending) else f"./{glob.escape(name)}"


def _marked_copies(names: Collection[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        may_be_marked = "(" in name or " " in name or name[-2:-1] == "."  # the regex is slow
        if may_be_marked and name != (original := _COPY_MARK.sub("", name)) and original in names:
            yield name, original


def _is_records(name: str) -> bool:
    return format_of_name(name.rpartition("/")[2]) not in (None, "text", *ARCHIVES)


def _without_formats(folder: str) -> str:
    """
    >>> _without_formats("web/parquet"), _without_formats("web.jsonl")
    ('web', 'web')
    """
    parts = (part for part in folder.split("/") if not _is_records(f".{part}") or "." in part)
    return "/".join(part.removesuffix(ending_of_name(part)) for part in parts)
