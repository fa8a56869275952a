"""List the files that the inputs stand for, and give the reason for each one that is not read."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from bpe_spark.errors import BpeSparkError, Message, as_flag, printable, refusal
from bpe_spark.readers.detection import format_of_name, is_script_or_config
from bpe_spark.readers.discovery import indexes, non_data, subsets
from bpe_spark.readers.discovery.choices import require_one_dataset
from bpe_spark.readers.discovery.filters import Filters, may_match_in_archives, unmatched_pattern
from bpe_spark.readers.discovery.kinds import Files, is_folder_of_records
from bpe_spark.readers.input_record import UnreadFile
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputFile
from bpe_spark.readers.table_parts import FileInTable
from bpe_spark.storage import Location
from bpe_spark.storage.hub import Commits, commit_of, pin
from bpe_spark.storage.walk import Entry, Walk, entry_at

Versions = dict[str, int]  # of tables, by their location
_THREADS = 16


@dataclass
class Listing:
    """The files to read, and what else was learned in finding them."""

    files: list[InputFile] = field(default_factory=list)
    unread: list[UnreadFile] = field(default_factory=list)
    tables: Versions = field(default_factory=dict)
    commits: Commits = field(default_factory=dict)
    links: list[Location] = field(default_factory=list)  # the targets of links in the inputs
    warnings: list[Message] = field(default_factory=list)
    packed_patterns: list[str] = field(default_factory=list)  # of `exclude`, for tasks to match


class _Listed(NamedTuple):
    """A file, with its URL once links to folders are resolved."""

    file: InputFile
    real_url: str
    is_link: bool


def list_files(paths: Sequence[Location], options: ReadOptions, pinned: Versions) -> Listing:
    """List each file once: the inputs in the order given, and the files of each sorted.

    The tables in `pinned` are read at those versions, and any others at their latest.
    """
    if not paths:
        raise refusal("There is no input. Give {input} a file, a folder or a glob.")
    lister = _Lister(paths, options, pinned)
    listing = lister.listing
    for path in paths:
        listing.commits |= commit_of(path)
    paths = [pin(path, listing.commits) for path in paths]
    by_real_url: dict[str, _Listed] = {}
    named: set[Location] = set()
    for path in paths:
        of_input, repeats = lister.list_input(path), 0
        for listed in of_input:
            first = by_real_url.setdefault(listed.real_url, listed)
            if first is not listed:
                repeats += 1
                _refuse_other_deletes(listed.file.location, first.file.table, listed.file.table)
            if listed.file.named:
                named.add(first.file.location)
        if repeats:
            what = "it" if repeats == len(of_input) else f"{repeats:,} of its files"
            listing.warnings.append(
                Message("An earlier {input} names {} too: {}. A file counts once.", what, path)
            )
    _drop_links_to_inputs(by_real_url, named, listing)
    _check_named_table_files(listing.files, options)
    read = {str(file.location) for file in listing.files} if listing.unread else set()
    distinct = {str(unread): unread for unread in listing.unread if unread.file not in read}
    listing.unread = list(distinct.values())
    lister.refuse_unused_patterns()
    return listing


class _Lister:
    """Lists one input at a time, and adds to `listing` all that it learns except the files."""

    def __init__(self, inputs: Sequence[Location], options: ReadOptions, pinned: Versions) -> None:
        self.listing, self._filters = Listing(), Filters(options)
        self._input_urls = {path.url for path in inputs}
        self._options, self._pinned = options, pinned

    def list_input(self, path: Location) -> list[_Listed]:
        source, entry, unread = printable(str(path)), entry_at(path), self.listing.unread
        unread_before = len(unread)
        if entry and entry.problem:
            unread.append(UnreadFile(str(path), entry.problem))
        elif entry and not entry.is_folder:
            self._filters.includes(path.name)  # a pattern that fits a named file is not mistyped
            file = InputFile(path, entry.size, source, entry.version, named=True)
            if not path.is_local:
                return [_Listed(file, path.real_url if path.is_pinned else path.url, is_link=False)]
            real_url = f"{path.parent.real_url.rstrip('/')}/{path.name}"
            return [_Listed(file, real_url, Path(path.url).is_symlink())]
        elif listed := self._list_folder(path, source):
            return listed
        detail = f" ({unread[unread_before]})" if unread[unread_before:] else ""
        raise refusal("No file to read matches {}{}. Check the path.", path, detail)

    def _list_folder(self, folder: Location, source: str) -> list[_Listed]:
        """List a folder or a glob, by the three steps that this package's docstring gives."""
        options, excluded = self._options, list[str]()

        def is_wanted(path: str) -> bool:
            if is_excluded := self._filters.excludes(path):
                excluded.append(path)
            return not is_excluded

        marks = {*indexes.INDEXES, *subsets.MARKS}
        walk = Walk(
            folder, non_data.HIDDEN_OR_MARKER.fullmatch, is_wanted, marks, may_be_large=True
        )
        self.listing.links += walk.links
        self._note_passed_over(walk)
        entries = walk.files
        in_tables = self._apply_indexes(walk, entries)
        files, not_included = {}, []
        for path, (real_url, entry) in entries.items():
            if self._filters.includes(path):
                location, table = _locate(walk, path, real_url), in_tables.get(path)
                files[path] = InputFile(location, entry.size, source, entry.version, table=table)
            else:
                not_included.append(path)
        why = Message("{include} or {exclude} leaves it out").render(as_flag)
        self._note_unread(walk, excluded + not_included, why)

        has_records = False
        if not options.is_id_list:  # where every file is a list, whatever its name
            has_records = options.input_format != "text" and is_folder_of_records(files, options)
            files = self._drop_non_data(walk, files, has_records)
        by_real_url: dict[str, _Listed] = {}
        to_check: dict[str, _Listed] = {}
        for path, file in files.items():  # those without links come first
            real_url, entry = entries.pop(path)
            files[path] = file = file.among_records() if has_records else file
            listed = _Listed(file, real_url, entry.is_link)
            if (first := by_real_url.setdefault(real_url, listed)) is not listed:
                why = f"a link makes it {first.file.location}, read once"
                self._note_unread(walk, [path], why)
            # A file that another input names, or that a table lists elsewhere, is meant to be read.
            elif file.location.url not in self._input_urls and file.location.url != path:
                to_check[path] = listed
        if not options.is_id_list:
            data = {p: files[p] for p in to_check if not _linked_input(to_check[p], by_real_url)}
            require_one_dataset(
                source, data, options, has_records, walk=walk, not_included=not_included
            )
        return sorted(by_real_url.values(), key=lambda listed: listed.file.location.url)

    def _note_passed_over(self, walk: Walk) -> None:
        """List what the walk could not enter. Refuse a broken link or a pipe that may be data."""
        is_id_list = self._options.is_id_list
        for path, why in sorted(walk.passed):
            is_note = non_data.is_readme(path) or is_script_or_config(path)
            is_data = is_id_list or (non_data.may_be_data(path) and not is_note)
            if is_data and not why.endswith("read once") and self._filters.includes(path):
                remedy = "remove it" if is_id_list else Message("leave it out with {exclude}")
                raise refusal("Cannot read {}: {}. Mend it, or {}.", walk.locate(path), why, remedy)
            self._note_unread(walk, [path], why)

    def _apply_indexes(
        self, walk: Walk, entries: dict[str, tuple[str, Entry]]
    ) -> dict[str, FileInTable | None]:
        """Keep only the live files of indexed folders, and return what their tables say of them."""
        in_tables: dict[str, FileInTable | None] = {}
        root = f"{walk.root.url.rstrip('/')}/"
        for folder, snapshot in indexes.snapshots(walk, entries, self._options, self._pinned):
            if snapshot.version is not None:
                self.listing.tables[str(folder)] = snapshot.version
            prefix = f"{folder.url}/"
            live = {file.url.removeprefix(root): file for file in snapshot.files}
            dead = [p for p in entries if (root + p).startswith(prefix) and p not in live]
            for path in dead:
                del entries[path]
            deletes = {d.file.url for table in snapshot.in_table.values() for d in table.deletes}
            unused = [path for path in dead if root + path not in deletes]
            self._note_unread(walk, unused, f"the index of {folder} does not list it")

            # A live file that the walk missed is hidden, missing, or outside the table's folder.
            is_whole_table = prefix.startswith(root) and walk.glob.matches(prefix[len(root) :])
            for path, file in live.items():
                _refuse_other_deletes(file, in_tables.get(path), snapshot.in_table.get(file))
                in_tables[path] = snapshot.in_table.get(file)
                is_asked = walk.glob.matches(path) if path != file.url else is_whole_table
                if path in entries or not is_asked or self._filters.excludes(path):
                    continue
                if (entry := entry_at(file)) is None:
                    version = "" if snapshot.version is None else f" at version {snapshot.version}"
                    problem = f"{file} is missing, though the index of {folder} lists it{version}"
                    raise BpeSparkError(f"{problem}. Copy the folder again, whole.")
                entries[path] = file.real_url, entry
        dead = indexes.uncommitted(walk.root, (path for path in entries if path not in in_tables))
        self._note_unread(walk, dead, "its job failed, or a later one replaced it")
        for path in dead:
            del entries[path]
        return in_tables

    def _drop_non_data(self, walk: Walk, files: Files, has_records: bool) -> dict[str, InputFile]:
        """List the files that are never data as unread, and return the others."""
        reasons = non_data.find_non_data(files, has_records)
        unnamed = [path for path in reasons if files[path].location.url not in self._input_urls]
        with ThreadPoolExecutor(_THREADS) as pool:
            non_data.refuse_misnamed_data(unnamed, files, self._options, pool.map)
        remedy = Message("name it with {input} to read it").render(as_flag)
        for path in sorted(reasons):
            self._note_unread(walk, [path], f"{reasons[path]}; {remedy}")
        data = {path: file for path, file in files.items() if path not in reasons}
        if self._options.input_format != "text" and any(
            p.endswith(non_data.LABEL_ENDS) for p in data
        ):
            labels = [p for p in non_data.sample_labels(data) if p.endswith(non_data.LABEL_ENDS)]
            self._note_unread(walk, labels, non_data.IS_LABEL)
            for path in labels:
                del data[path]
        return data

    def _note_unread(self, walk: Walk, paths: list[str], why: str) -> None:
        """Add one entry for all the paths, since they may be millions."""
        if paths:
            self.listing.unread.append(UnreadFile(str(_locate(walk, min(paths))), why, len(paths)))

    def refuse_unused_patterns(self) -> None:
        """Refuse a pattern that matches nothing. A typo would lose data or let a test set in."""
        files = self.listing.files
        self._filters.refuse_near_misses([str(file.location) for file in files])
        for option, pattern in self._filters.unused():
            if (option, pattern) in self._options.trusted_patterns:
                continue
            if option == "include" or not may_match_in_archives(pattern, files, self._options):
                raise unmatched_pattern(option, pattern)
            self.listing.packed_patterns.append(pattern)


def _locate(walk: Walk, path: str, real_url: str = "") -> Location:
    """Locate a path inside the walk, or the whole URL of a table's file outside it."""
    if path.startswith("/") or "://" in path:
        return Location(path, walk.root.options)
    url = f"{walk.root.url.rstrip('/')}/{path}" if path else walk.root.url
    return walk.root.at(real_url if real_url == url else url)  # one string for both


def _drop_links_to_inputs(
    by_real_url: dict[str, _Listed], named: set[Location], listing: Listing
) -> None:
    """Fill `listing.files`, leaving out the links to files that are inputs themselves.

    A file that is named, or that a link with a text's name leads to, is read even beside records.
    """
    wanted = set(named)
    for listed in by_real_url.values():
        file = listed.file
        if target := _linked_input(listed, by_real_url):
            why = f"it is a link to {target}, read once"
            listing.unread.append(UnreadFile(str(file.location), why))
            if file.named or format_of_name(file.location.name) == "text":
                wanted.add(target)
        else:
            listing.files.append(file)
    for index, file in enumerate(listing.files if wanted else ()):
        if file.location in wanted:
            listing.files[index] = replace(file, beside_records=False)


def _linked_input(listed: _Listed, by_real_url: dict[str, _Listed]) -> Location | None:
    """Return the first listed file that a chain of links passes through."""
    if not listed.is_link:
        return None
    path = Path(listed.real_url)
    while path.is_symlink():
        path = path.parent / path.readlink()
        path = path.parent.resolve() / path.name
        if str(path) in by_real_url:
            return by_real_url[str(path)].file.location
    return None


def _refuse_other_deletes(
    file: Location, first: FileInTable | None, second: FileInTable | None
) -> None:
    """Refuse a file that two tables share, as a shallow clone does, if their deletes differ."""
    if first and second and first.deletes != second.deletes:
        problem = f"{file} is in two tables, each with its own deletes"
        raise refusal("{}. Give {input} only one of them.", problem)


def _check_named_table_files(files: list[InputFile], options: ReadOptions) -> None:
    """Refuse a table's dead file that an input names, and read a live one as the table does.

    A shell's `*.parquet` names both.
    """
    positions_by_folder = defaultdict(list)
    for position, file in enumerate(files):
        name = file.location.name if file.named else ""
        if name.startswith("part-") or format_of_name(name) in ("parquet", "arrow"):
            positions_by_folder[file.location.parent].append(position)
    for folder, positions in positions_by_folder.items():
        names = [files[position].location.name for position in positions]
        dead = [(folder / name, folder) for name in indexes.uncommitted(folder, names)]
        for table, snapshot in indexes.snapshots_around(folder, options):
            live = set(snapshot.files)
            dead += [(folder / name, table) for name in names if folder / name not in live]
            for position in positions:
                file = files[position]
                files[position] = replace(file, table=snapshot.in_table.get(file.location))
        if dead:
            location, table = dead[0]
            raise refusal(
                "{} is not among the live files of {}: its rows were deleted, replaced or never "
                "committed. Give {input} that folder, or a copy of the file from outside it.",
                location,
                table,
            )
