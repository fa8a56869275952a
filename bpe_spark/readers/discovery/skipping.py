"""Look inside a file before it is left unread, since its name alone is a guess."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

from bpe_spark.errors import refusal
from bpe_spark.progress import log
from bpe_spark.readers.archive_members import member_sizes
from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import UnreadableError, compression_of_name, format_of_name
from bpe_spark.readers.discovery import non_data
from bpe_spark.readers.discovery.filters import Filters
from bpe_spark.readers.discovery.mixtures import FEW
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.readers.splits import InputFile

Map = Callable[..., Iterator[Any]]  # `map`, or a thread pool's

_SEARCH_BYTES = 1 << 20
_KEY_OR_BRACE = re.compile(rb'"((?:[^"\\]++|\\.)*+)"(\s*:)?|[{}]')
# How far to look in an archive for a first member that lies beside it.
_PROBE_MEMBERS, _PROBE_BYTES = 1000, 32 << 20


def refuse_misnamed_data(
    skipped: Mapping[str, InputFile], sizes: Mapping[str, int], options: ReadOptions, map: Map = map
) -> None:
    """Stop if a file that is named like no data may hold some. `sizes` are of all the files."""
    suspects = []
    for name, file in sorted(skipped.items()):
        if not file.size or non_data.is_reserved(name):
            continue
        if (original := non_data.original_of(name)) is None:
            suspects.append(file)
        elif not sizes.get(original):
            raise refusal(
                "{} looks like a backup or an unfinished download, and {} is missing or empty. "
                "Fetch that again, rename this one, or leave it out with {exclude}.",
                *(file.location, original),
            )
    for file in compress(suspects, map(lambda file: _holds_documents(file, options), suspects)):
        raise refusal(
            "{} is named like a log, a note or metadata, but it holds records that may be data. "
            "Leave it out with {exclude}, or to read it, rename it or name it with {input}.",
            file.location,
        )


def _holds_documents(file: InputFile, options: ReadOptions) -> bool:
    """Tell whether a file is a table or an archive, or starts with JSON that has the text field."""
    unforced = replace(options, input_format=None, split_on="line")  # JSON is looked for below
    with suppress(UnreadableError), open_content(file, unforced) as content:
        if content.format not in ("text", "json", "jsonl"):
            return True
        head = content.stream.read(_SEARCH_BYTES)
        if content.format == "text" and not head.lstrip().startswith((b"{", b"[{", b"[\n")):
            # A program's output may have a few lines of its own among the records.
            lines = head.splitlines()
            records = [line for line in lines if line.startswith(b'{"')]
            head = b"".join(records) if 2 * len(records) > len(lines) else b""
        wanted = {options.main_field.encode(), options.main_field.partition(".")[0].encode()}
        depth = 0
        for token in _KEY_OR_BRACE.finditer(head):
            depth += (token[0] == b"{") - (token[0] == b"}")
            if depth == 1 and token[2] and token[1] in wanted:
                return True
    return False


def extracted_archives(
    archives: Mapping[str, InputFile], sizes: Mapping[str, int], options: ReadOptions, map: Map
) -> list[str]:
    """List the archives whose data all lies beside them, and stop at one that does in part."""
    loose = [name for name in sizes if name not in archives] if archives else []
    if not any(non_data.may_be_data(n) and not non_data.is_description_or_script(n) for n in loose):
        return []
    names = sorted(archives)
    if len(names) > FEW:  # too many to open; beside other data, the rest are refused as a mixture
        stems = {name[: end.start()] for name in loose for end in re.finditer(r"[/.]", name)}
        names = [name for name in names if _stem(name) in stems]
    is_extracted = partial(_is_extracted, sizes, non_data.holds_records(loose), options)
    verdicts = map(is_extracted, names, [archives[name] for name in names])
    return list(compress(names, verdicts))


def _is_extracted(
    sizes: Mapping[str, int], has_records: bool, options: ReadOptions, name: str, archive: InputFile
) -> bool:
    filters, folders = Filters(options), (_stem(name), posixpath.dirname(name))
    present, missing, missing_bytes = "", list[str](), 0
    for member, size in member_sizes(archive, options):
        is_note = non_data.is_description_or_script(member)  # which is data among texts
        if non_data.is_hidden(member) or filters.excludes(member) or (is_note and has_records):
            continue
        paths = (posixpath.join(folder, member) for folder in folders)
        beside = {sizes[path]: path for path in paths if path in sizes and path != name}
        if beside and non_data.may_be_data(member) and not is_note:
            present = min(beside.values())
        if size not in beside:
            missing.append(member)
            missing_bytes += size
        if present and missing:
            raise refusal(
                "{} is extracted only in part: {} is there, but its member {} is missing or has "
                "another size. Extract it again, or give {input} the archive alone. To read only "
                "the extracted files, leave the archive out with {exclude}.",
                *(archive.location, present, missing[0]),
            )
        if len(missing) >= _PROBE_MEMBERS or missing_bytes > _PROBE_BYTES:
            break
    return bool(present)


def _stem(archive: str) -> str:
    return re.sub(r"\.(tar(\.\w+)?|\w+)$", "", archive)


def match_in_archives(pattern: str, files: Sequence[InputFile], options: ReadOptions) -> bool:
    """Tell whether an `exclude` pattern matches a member, or may match one of an inner archive."""

    def may_be_archive(name: str) -> bool:
        form = format_of_name(name)
        return form in ARCHIVES or (form is None and compression_of_name(name) is not None)

    filters = Filters(replace(options, exclude=(pattern,)))
    archives = [
        file
        for file in files
        if options.input_format in ARCHIVES or may_be_archive(file.location.name)
    ]
    if archives:
        log.info(f"Looking for {pattern!r} among the members of {len(archives):,} packed files.")
    names = (name for file in archives for name, _ in member_sizes(file, options))
    return any(filters.excludes(name) or may_be_archive(name) for name in names)
