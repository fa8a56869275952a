"""Read tar and zip files. Their members are read as the files of a folder are."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any

from bpe_spark.errors import Message, as_flag
from bpe_spark.readers.archive_members import (
    DAMAGE,
    Packed,
    member_name,
    not_whole,
    tar_members,
    zip_members,
)
from bpe_spark.readers.batch import BATCH_BYTES, Batch, gathered
from bpe_spark.readers.content import Content
from bpe_spark.readers.detection import UnreadableError
from bpe_spark.readers.discovery.filters import Filters
from bpe_spark.readers.discovery.mixtures import refuse_mixture, refuse_rival_texts
from bpe_spark.readers.discovery.non_data import (
    BESIDE_SAMPLE,
    beside_samples,
    find_non_data,
    holds_records,
    is_hidden,
    summarized,
)
from bpe_spark.readers.discovery.skipping import refuse_misnamed_data
from bpe_spark.readers.discovery.subsets import refuse_packed_splits
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_segment
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import InputFile, Segment
from bpe_spark.readers.streams import DamagedError
from bpe_spark.storage import Location

_DEEPEST = 4  # OpenWebText is a tar of tars of tars; a zip can hold itself
_SAVED_PART = re.compile(r"(.*data-)\d{5}-of-(\d{5})\.arrow")
_TABLE_INDEX = re.compile(
    r"(_delta_log|\.hoodie|_spark_metadata)(?=/)|(?<=metadata/).*\.metadata\.json$"
)


@dataclass(frozen=True, slots=True)
class _Member(InputFile):
    """Its location is the archive's, followed by its name."""

    opener: Any = None
    is_in_zip: bool = False
    depth: int = 1

    @property
    def can_seek(self) -> bool:
        return not self.is_in_zip

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            stored = self.opener()
        except RuntimeError as error:  # a password, or a compression that Python lacks
            raise DamagedError(f"{error}. Unpack the archive first") from error
        with stored:
            yield stored


def read_archive(content: Content, sink: RecordSink) -> Iterator[Batch]:
    archive = sink.segment.input
    if isinstance(archive, _Member) and archive.depth == _DEEPEST:
        raise DamagedError(f"it lies {_DEEPEST} archives deep. Unpack the outer one first")
    with content.seekable() as file:
        try:
            members = zip_members(file) if content.format == "zip" else tar_members(file)
            batches = _read_members(list(members), content.format, sink)
            yield from gathered(batches, BATCH_BYTES, lambda batch: batch["text"].nbytes)
        except DAMAGE as error:
            raise not_whole(content.format, error) from error


def member_streams(content: Content) -> Iterator[IO[bytes]]:
    """Each file in the archive, as it is stored there. Its task reports any damage."""
    with content.seekable() as file, suppress(RuntimeError, *DAMAGE):
        for member in zip_members(file) if content.format == "zip" else tar_members(file):
            if member.open and not is_hidden(member_name(member.name)):
                yield member.open()


def _read_members(members: list[Packed], kind: str, sink: RecordSink) -> Iterator[Batch]:
    archive, options = sink.segment.input, sink.options
    if options.input_format in ARCHIVES:
        options = replace(options, input_format=None)
    depth = archive.depth + 1 if isinstance(archive, _Member) else 1

    def as_file(member: Packed, beside_records: bool = False) -> _Member:
        return _Member(
            *(archive.location / member.name, member.size, archive.source),
            beside_records=beside_records,
            opener=member.open,
            is_in_zip=kind == "zip",
            depth=depth,
        )

    filters = Filters(options)
    members, passed, has_records = _select(members, kind, options, filters, as_file)
    sink.counts.patterns |= filters.used
    if not options.is_id_list:
        _refuse_doubts(archive.location, members, kind, options, has_records)
    has_read, passed_bytes, all_bytes = False, 0, max(sum(member.size for member in members), 1)
    sink.share_read = lambda: (passed_bytes + size * own.share_read()) / all_bytes
    for member in members:
        name, size, file = member.name, member.size, as_file(member, has_records)
        own = type(sink)(
            Segment(sink.segment.file, file, size),
            *(options, sink.list_reject, sink.columns, sink.find_split_point),
            member=f"{sink.member}/{name}".removeprefix("/"),
        )
        try:
            yield from read_segment(own)
        except UnreadableError as error:
            passed[error.message.render(as_flag)].append(name)
            continue
        finally:
            sink.counts.patterns |= own.counts.patterns
            passed_bytes += size
            own.share_read = float  # its file is closed
        has_read = True
        sink.counts.add(own.counts)
        sink.unread += own.unread
    unread = [(names[0], summarized(why, len(names))) for why, names in passed.items()]
    if not has_read:
        detail = " ({}: {})".format(*unread[0]) if unread else ""
        raise UnreadableError(f"it holds nothing to read{detail}")
    sink.unread += [(str(archive.location / name), why) for name, why in unread]


def _select(
    members: list[Packed],
    kind: str,
    options: ReadOptions,
    filters: Filters,
    as_file: Callable[[Packed], InputFile],
) -> tuple[list[Packed], dict[str, list[str]], bool]:
    """The members to read, the others by why, and whether some hold records."""
    passed = defaultdict[str, list[str]](list)
    kept: dict[str, Packed] = {}
    members = [member._replace(name=member_name(member.name)) for member in members]
    for index in filter(None, (_TABLE_INDEX.search(member.name) for member in members)):
        raise DamagedError(f"it holds a table, with its index {index[0]}. Unpack it first")
    members = [member for member in members if not is_hidden(member.name)]
    if options.is_id_list:  # every member is a list, whatever its name
        for link in (member for member in members if member.open is None):
            raise DamagedError(f"its member {link.name} is a link or a device. Unpack it first")
        return members, passed, False
    for member in members:
        name = member.name
        if filters.excludes(name):
            passed[Message("{exclude} leaves it out").render(as_flag)].append(name)
        elif member.open is None:
            passed["it is a link or a device"].append(name)
        else:
            if kept.pop(name, None):
                passed["a later member of that name replaces it"].append(name)
            kept[name] = member
    saves = {(found[1], found[2]) for found in map(_SAVED_PART.fullmatch, kept) if found}
    if len(saves) > len(dict(saves)):
        raise DamagedError("it holds several saves of a dataset in one folder. Unpack it first")
    sizes = {name: member.size for name, member in kept.items()}
    for name in beside_samples(sizes) if kind == "tar" else ():
        passed[BESIDE_SAMPLE].append(kept.pop(name).name)
    has_records = options.input_format != "text" and holds_records(kept)
    whys = find_non_data(kept, has_records)
    refuse_misnamed_data({name: as_file(kept[name]) for name in whys}, sizes, options)
    for name, why in whys.items():
        passed[why.partition(";")[0]].append(kept.pop(name).name)
    return list(kept.values()), passed, has_records


def _refuse_doubts(
    archive: Location, members: list[Packed], kind: str, options: ReadOptions, has_records: bool
) -> None:
    names = dict.fromkeys(member.name for member in members if member.size)
    remedy = Message("To read all, unpack it, and give each kind of file its own {include}.")
    refuse_mixture(archive, names, options, has_records, remedy)
    if kind == "tar" and options.input_format != "text":
        refuse_rival_texts(archive, names)
    if not Filters(options).takes_all_splits:
        refuse_packed_splits(archive, names, has_records)
