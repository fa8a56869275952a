"""Read tar and zip files. Their members are read as the files of a folder are."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any

from bpe_spark.errors import Message, as_flag
from bpe_spark.readers.archive_members import (
    ARCHIVE_ERRORS,
    Member,
    damaged_archive,
    member_name,
    tar_members,
    zip_members,
)
from bpe_spark.readers.batch import BATCH_BYTES, Batch
from bpe_spark.readers.content import Content
from bpe_spark.readers.detection import UnreadableError
from bpe_spark.readers.discovery import non_data
from bpe_spark.readers.discovery.choices import require_one_dataset
from bpe_spark.readers.discovery.filters import Filters
from bpe_spark.readers.discovery.kinds import has_record_names
from bpe_spark.readers.input_record import UnreadFile
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_segment
from bpe_spark.readers.rebatch import gathered
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import InputFile, Segment
from bpe_spark.readers.streams import DamagedError
from bpe_spark.storage import Location

_MAX_DEPTH = 4  # OpenWebText is a tar of tars of tars; a zip can hold itself
_SAVED_SHARD = re.compile(r"(.*data-)\d{5}-of-(\d{5})\.arrow")
_TABLE_INDEX = re.compile(
    r"(_delta_log|\.hoodie|_spark_metadata)(?=/)|(?<=metadata/).*\.metadata\.json$"
)


@dataclass(frozen=True, slots=True)
class _MemberFile(InputFile):
    """A member as an input file. Its location is the archive's, followed by its name."""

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
    if isinstance(archive, _MemberFile) and archive.depth == _MAX_DEPTH:
        raise DamagedError(f"it lies {_MAX_DEPTH} archives deep. Unpack the outer one first")
    with content.seekable() as file:
        try:
            members = zip_members(file) if content.format == "zip" else tar_members(file)
            batches = _read_members(list(members), content.format, sink)
            yield from gathered(batches, BATCH_BYTES, lambda batch: batch["text"].nbytes)
        except ARCHIVE_ERRORS as error:
            raise damaged_archive(content.format, error) from error


def member_streams(content: Content) -> Iterator[IO[bytes]]:
    """Open each visible member in turn. Damage is left for the task that reads it to report."""
    with content.seekable() as file, suppress(RuntimeError, *ARCHIVE_ERRORS):
        for member in zip_members(file) if content.format == "zip" else tar_members(file):
            if member.open and not non_data.is_hidden(member_name(member.name)):
                yield member.open()


def _read_members(members: list[Member], kind: str, sink: RecordSink) -> Iterator[Batch]:
    archive, options = sink.segment.input, sink.options
    if options.input_format in ARCHIVES:
        options = replace(options, input_format=None)
    unread = defaultdict[str, list[str]](list)  # members' names, by the reason
    filters = Filters(options)
    members = _visible_members(members, options, filters, unread)
    sink.counts.patterns |= filters.used
    depth = archive.depth + 1 if isinstance(archive, _MemberFile) else 1
    files = [
        (
            member.name,
            _MemberFile(
                archive.location / member.name,
                member.size,
                archive.source,
                opener=member.open,
                is_in_zip=kind == "zip",
                depth=depth,
            ),
        )
        for member in members
    ]
    if not options.is_id_list:  # where every member is a list, whatever its name
        files = _choose_data(archive.location, dict(files), kind, options, unread)

    has_read, done_bytes, all_bytes = False, 0, max(sum(file.size for _, file in files), 1)
    sink.share_read = lambda: (done_bytes + file.size * member_sink.share_read()) / all_bytes
    for name, file in files:
        member_sink = type(sink)(
            Segment(sink.segment.file, file, file.size),
            options,
            sink.list_reject,
            sink.columns,
            sink.find_split_point,
            member=f"{sink.member}/{name}".removeprefix("/"),
        )
        try:
            yield from read_segment(member_sink)
        except UnreadableError as error:
            unread[error.message.render(as_flag)].append(name)
            continue
        finally:
            sink.counts.patterns |= member_sink.counts.patterns
            done_bytes += file.size
            member_sink.share_read = lambda: 0.0  # its file is closed
        has_read = True
        sink.counts.add(member_sink.counts)
        sink.unread += member_sink.unread
    entries = [UnreadFile(names[0], why, len(names)) for why, names in unread.items()]
    if not has_read:
        detail = f" ({entries[0]})" if entries else ""
        raise UnreadableError(f"it holds nothing to read{detail}")
    sink.unread += [
        UnreadFile(str(archive.location / entry.file), entry.why, entry.file_count)
        for entry in entries
    ]


def _visible_members(
    members: list[Member], options: ReadOptions, filters: Filters, unread: dict[str, list[str]]
) -> list[Member]:
    """Drop members that are hidden, excluded, links or replaced. Refuse a packed table."""
    members = [member._replace(name=member_name(member.name)) for member in members]
    for member in members:
        if index := _TABLE_INDEX.search(member.name):
            raise DamagedError(f"it holds a table, with its index {index[0]}. Unpack it first")
    members = [member for member in members if not non_data.is_hidden(member.name)]
    if options.is_id_list:
        for member in members:
            if member.open is None:
                raise DamagedError(
                    f"its member {member.name} is a link or a device. Unpack it first"
                )
        return members
    kept: dict[str, Member] = {}
    for member in members:
        name = member.name
        if filters.excludes(name):
            unread[Message("{exclude} leaves it out").render(as_flag)].append(name)
        elif member.open is None:
            unread["it is a link or a device"].append(name)
        else:
            if kept.pop(name, None):
                unread["a later member of that name replaces it"].append(name)
            kept[name] = member
    saves = {(shard[1], shard[2]) for shard in map(_SAVED_SHARD.fullmatch, kept) if shard}
    if len(saves) > len({folder for folder, _ in saves}):
        raise DamagedError("it holds several saves of a dataset in one folder. Unpack it first")
    return list(kept.values())


def _choose_data(
    archive: Location,
    files: dict[str, _MemberFile],
    kind: str,
    options: ReadOptions,
    unread: dict[str, list[str]],
) -> list[tuple[str, _MemberFile]]:
    """Drop the members that are never data, and require the others to be one dataset."""
    reasons = dict.fromkeys(
        non_data.sample_labels(files) if kind == "tar" else (), non_data.IS_LABEL
    )
    unlabelled = [name for name in files if name not in reasons]
    has_records = options.input_format != "text" and has_record_names(unlabelled)
    by_name = non_data.find_non_data(unlabelled, has_records)
    non_data.refuse_misnamed_data(by_name, files, options)
    for name, why in (reasons | by_name).items():
        unread[why].append(name)
        del files[name]
    filled = {name: file for name, file in files.items() if file.size}
    require_one_dataset(
        str(archive), filled, options, has_records, archive=archive, has_samples=kind == "tar"
    )
    return [(name, replace(file, beside_records=has_records)) for name, file in files.items()]
