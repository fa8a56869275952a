"""What a folder of mixed files holds, where names alone do not tell, and what to warn of."""

import heapq
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from bpe_spark.corpus.content import open_content
from bpe_spark.corpus.formats.detection import UnreadableError, compression_of_name, format_of_name
from bpe_spark.corpus.formats.registry import ARCHIVES
from bpe_spark.corpus.listing.asides import (
    may_be_data,
)
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.splits import InputFile
from bpe_spark.errors import Message
from bpe_spark.storage import Location
from bpe_spark.storage.walk import Entry, Walk

_FEW = 20  # files


def locate_in(walk: Walk, name: str) -> Location:
    """A table may list files outside the input, which go by their whole URL."""
    is_whole = name.startswith("/") or "://" in name
    return Location(name, walk.root.options) if is_whole else walk.locate(name)


def starts_with_records(
    walk: Walk, files: dict[str, tuple[str, Entry]], options: ReadOptions
) -> bool:
    """Where names do not tell, the content of the largest such files does."""
    unknown = [name for name in files if _format(name) is None and may_be_data(name)]
    for name in heapq.nlargest(3 * (len(files) > 1), unknown, key=lambda name: files[name][1].size):
        file = InputFile(locate_in(walk, name), 0, "")
        with suppress(UnreadableError), open_content(file, options) as content:
            if content.format not in ("text", *ARCHIVES):
                return True
            if len(unknown) > _FEW:
                break  # a tree of source code may hold a little JSON
    return False


def is_mostly_packed(files: dict[str, tuple[str, Entry]]) -> bool:
    """Archives with a few small files beside them, which are then judged as beside records."""
    loose = [entry.size for name, (_, entry) in files.items() if _format(name) not in ARCHIVES]
    packed = sum(entry.size for _, entry in files.values()) - sum(loose)
    return packed > sum(loose) and len(loose) <= max(_FEW, len(files) - len(loose))


def unpacked_beside(walk: Walk, names: set[str], options: ReadOptions) -> Iterator[str]:
    """Archives whose first members lie beside them, under whatever name."""
    archives = sorted(name for name in names if _format(name) in ARCHIVES)
    for name in archives if len(archives) < len(names) and len(archives) <= _FEW else ():
        from bpe_spark.corpus.formats.archives import first_members

        members = first_members(InputFile(locate_in(walk, name), 0, ""), options)
        members = [member for member in members if may_be_data(member)]
        beside = {posixpath.normpath(posixpath.join(posixpath.dirname(name), m)) for m in members}
        if len(beside & names) * 2 > len(beside):
            yield name


def _format(name: str) -> str | None:
    return format_of_name(name.rpartition("/")[2])


def mixture_warnings(source: str, urls: list[str], has_records: bool) -> Iterator[Message]:
    by_format: dict[str | None, list[str]] = defaultdict(list)
    for url in urls:
        by_format[format_of_name(url.rpartition("/")[2])].append(url)

    for kind in ("text", *ARCHIVES) if has_records else ARCHIVES:
        is_alone = by_format.keys() <= ({kind, None} if has_records and kind != "text" else {kind})
        if not is_alone and (own := by_format.get(kind)):
            yield Message(
                "{} mixes formats. Its {} files are read too ({:,}, such as {}). "
                "If they are no data, or copies, use {exclude}.",
                *(source, kind, len(own), Location(min(own))),
            )
    packed = {url.rpartition(".")[0]: url for url in urls if compression_of_name(url)}
    if twins := packed.keys() & urls:
        twin = Location(min(twins))
        yield Message("{} is read, and its compressed namesake too. Use {exclude} on one.", twin)
