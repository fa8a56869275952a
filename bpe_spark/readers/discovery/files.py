"""From inputs to the files that are the dataset, with the reason for each one that is not."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bpe_spark.errors import BpeSparkError, Message, as_flag, printable, refusal
from bpe_spark.readers.detection import format_of_name
from bpe_spark.readers.discovery import indexes, subsets
from bpe_spark.readers.discovery.copies import exact_copies
from bpe_spark.readers.discovery.databricks import uncommitted
from bpe_spark.readers.discovery.filters import Filters, unmatched_pattern
from bpe_spark.readers.discovery.mixtures import (
    is_mostly_packed,
    is_plain_text,
    locate_in,
    refuse_mixture,
    starts_with_records,
)
from bpe_spark.readers.discovery.non_data import (
    BESIDE_SAMPLE,
    HIDDEN_OR_MARKER,
    find_non_data,
    holds_records,
    is_description_or_script,
    may_be_data,
    summarized,
    unpacked_labels,
)
from bpe_spark.readers.discovery.skipping import (
    extracted_archives,
    match_in_archives,
    refuse_misnamed_data,
)
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.readers.splits import InputFile
from bpe_spark.readers.table_parts import FileInTable
from bpe_spark.storage import Location
from bpe_spark.storage.walk import Entry, Walk, entry_at

Versions = dict[str, int]  # of tables, by their location
_THREADS = 16


@dataclass
class Listing:
    """`unread` holds (file, why), and `links` where the inputs lead besides their own paths."""

    files: list[InputFile] = field(default_factory=list)
    unread: list[tuple[str, str]] = field(default_factory=list)
    tables: Versions = field(default_factory=dict)
    links: list[Location] = field(default_factory=list)
    warnings: list[Message] = field(default_factory=list)
    packed_patterns: list[str] = field(default_factory=list)  # of `exclude`, for tasks to match


class _Found(NamedTuple):
    file: InputFile
    real_url: str
    is_link: bool


def list_files(paths: Sequence[Location], options: ReadOptions, pinned: Versions) -> Listing:
    """Inputs in the order given, the files of each sorted, and no file twice."""
    if not paths:
        raise refusal("There is no input. Give {input} a file, a folder or a glob.")
    listing, filters = Listing(), Filters(options)
    found: dict[str, _Found] = {}
    vouched: set[Location] = set()
    given = {path.url for path in paths}
    for path in paths:
        passed = len(listing.unread)
        own = _of_input(path, given, options, filters, pinned, listing)
        if not own:
            detail = " ({}: {})".format(*listing.unread[passed]) if listing.unread[passed:] else ""
            raise refusal("No file to read matches {}{}. Check the path.", path, detail)
        for file, real_url, _ in own:
            if real_url in found:
                _refuse_other_deletes(file.location, found[real_url].file.table, file.table)
        if again := sum(found.setdefault(each.real_url, each) is not each for each in own):
            what = "it" if again == len(own) else f"{again:,} of its files"
            listing.warnings.append(
                Message("An earlier {input} names {} too: {}. A file counts once.", what, path)
            )
        vouched |= {found[each.real_url].file.location for each in own if each.file.named}
    _take_once(found, vouched, listing)
    _hold_named_to_indexes(listing.files, options)
    read = {str(file.location) for file in listing.files} if listing.unread else set()
    listing.unread = [pair for pair in dict.fromkeys(listing.unread) if pair[0] not in read]
    _refuse_unused_filters(filters, listing, options)
    return listing


def _refuse_unused_filters(filters: Filters, listing: Listing, options: ReadOptions) -> None:
    """Stop at a pattern that matches nothing: if mistyped, it loses data or lets a test set in."""
    for option, text in filters.unused([str(file.location) for file in listing.files]):
        if (option, text) in options.trusted_patterns:
            continue
        if option == "include" or not match_in_archives(text, listing.files, options):
            raise unmatched_pattern(option, text)
        listing.packed_patterns.append(text)


def _take_once(found: dict[str, _Found], vouched: set[Location], listing: Listing) -> None:
    """Pass over links to inputs. What is named, or has a text's name by a link, is `vouched`."""
    for file, real_url, is_link in found.values():
        if is_link and (target := _linked_input(real_url, found)):
            first = found[target].file.location
            listing.unread.append((str(file.location), f"it is a link to {first}, read once"))
            if file.named or format_of_name(file.location.name) == "text":
                vouched.add(first)
        else:
            listing.files.append(file)
    for index, file in enumerate(listing.files if vouched else ()):
        if file.location in vouched:
            listing.files[index] = replace(file, beside_records=False)


def _refuse_other_deletes(
    file: Location, one: FileInTable | None, other: FileInTable | None
) -> None:
    """A file counts once, so the tables that share it, as a shallow clone does, must agree."""
    if one and other and one.deletes != other.deletes:
        problem = f"{file} is in two tables, each with its own deletes"
        raise refusal("{}. Give {input} only one of them.", problem)


def _hold_named_to_indexes(files: list[InputFile], options: ReadOptions) -> None:
    """A table's file may be named, as a shell's `*.parquet` does, but only a live one."""
    folders = defaultdict(list)
    for at, file in enumerate(files):
        name = file.location.name if file.named else ""
        if name.startswith("part-") or format_of_name(name) in ("parquet", "arrow"):
            folders[file.location.parent].append(at)
    for folder, positions in folders.items():
        names = [files[at].location.name for at in positions]
        dead = [(folder / name, folder) for name in uncommitted(folder, names)]
        for table, snapshot in indexes.snapshots_around(folder, options):
            live = set(snapshot.files)
            dead += [(folder / name, table) for name in names if folder / name not in live]
            for at in positions:
                files[at] = replace(files[at], table=snapshot.parts.get(files[at].location))
        if dead:
            location, table = dead[0]
            raise refusal(
                "{} is not among the live files of {}: its rows were deleted, replaced or never "
                "committed. Give {input} that folder, or a copy of the file from outside it.",
                *(location, table),
            )


def _of_input(
    path: Location,
    given: Collection[str],
    options: ReadOptions,
    filters: Filters,
    pinned: Versions,
    listing: Listing,
) -> list[_Found]:
    """`given` are the URLs of all inputs."""
    source, entry = printable(str(path)), entry_at(path)
    if entry and entry.problem:
        listing.unread.append((str(path), entry.problem))
        return []
    if entry and not entry.is_folder:
        filters.includes(path.name)  # a pattern that describes a named file is not mistyped
        is_link = path.is_local and Path(path.url).is_symlink()
        real_url = f"{path.parent.real_url.rstrip('/')}/{path.name}" if path.is_local else path.url
        return [_Found(InputFile(path, entry.size, source, entry.version, True), real_url, is_link)]

    walk, files, parts = _live_files(path, options, filters, pinned, listing)
    has_records, non_data = False, set[str]()
    if not options.is_id_list:  # where every file is a list, whatever its name
        has_records = options.input_format != "text" and (
            holds_records(files)
            or is_mostly_packed(files)
            or starts_with_records(walk, files, options)
        )
        non_data = _list_non_data(walk, files, given, options, has_records, listing)
    found: dict[str, _Found] = {}
    unnamed: dict[str, str] = {}  # what another input names, or an index, is meant to be read
    for name in (name for name in files if name not in non_data):  # those without links come first
        location, (real_url, entry) = locate_in(walk, name), files[name]
        file = InputFile(
            *(location, entry.size, source, entry.version),
            beside_records=has_records,
            table=parts.get(name),
        )
        first = found.setdefault(real_url, _Found(file, real_url, entry.is_link)).file
        if first is not file:
            listing.unread.append((str(location), f"a link makes it {first.location}, read once"))
        elif location.url not in given and location.url != name:
            unnamed[name] = real_url
    names = [
        name
        for name, real_url in unnamed.items()
        if not (files[name][1].is_link and _linked_input(real_url, found))
    ]
    if not options.is_id_list:
        _refuse_doubts(source, walk, names, options, filters, has_records)
    return sorted(found.values(), key=lambda each: each.file.location.url)


def _list_non_data(
    walk: Walk,
    files: dict[str, tuple[str, Entry]],
    given: Collection[str],
    options: ReadOptions,
    has_records: bool,
    listing: Listing,
) -> set[str]:
    """The files that are plainly no data. They are listed as unread."""
    whys = find_non_data(files, has_records)
    all_sizes = {name: entry.size for name, (_, entry) in files.items()}

    def unnamed(names: Iterable[str]) -> dict[str, InputFile]:
        located = {name: InputFile(locate_in(walk, name), all_sizes[name], "") for name in names}
        return {name: file for name, file in located.items() if file.location.url not in given}

    archives = unnamed(n for n in files if n not in whys and format_of_name(n) in ARCHIVES)
    with ThreadPoolExecutor(_THREADS) as pool:
        refuse_misnamed_data(unnamed(whys), all_sizes, options, pool.map)
        extracted = extracted_archives(archives, all_sizes, options, pool.map)
    whys |= dict.fromkeys(extracted, "it is already extracted here")
    sizes = {name: size for name, size in all_sizes.items() if name not in whys}
    whys |= {copy: f"it is a copy of {original}" for copy, original in exact_copies(walk, sizes)}
    listing.unread += [(str(walk.locate(name)), whys[name]) for name in sorted(whys)]
    labels = [] if options.input_format == "text" else unpacked_labels(sizes)
    listing.unread += _together(walk, labels, BESIDE_SAMPLE)
    return {*whys, *labels}


def _refuse_doubts(
    source: str,
    walk: Walk,
    names: list[str],
    options: ReadOptions,
    filters: Filters,
    has_records: bool,
) -> None:
    remedy = Message("To read all, give each kind of file its own {include}.")
    is_text = partial(is_plain_text, walk, options=options)
    for chosen in map(dict.fromkeys, filters.choices(names)):
        refuse_mixture(source, chosen, options, has_records, remedy, is_text)
        if not filters.takes_all_splits:
            subsets.refuse_subsets(source, walk, chosen, has_records)


def _live_files(
    path: Location, options: ReadOptions, filters: Filters, pinned: Versions, listing: Listing
) -> tuple[Walk, dict[str, tuple[str, Entry]], dict[str, FileInTable | None]]:
    """Each with its real URL, by relative name, less what the filters and indexes leave out."""
    filtered: list[str] = []

    def is_wanted(name: str) -> bool:
        filtered.extend([name] * (is_excluded := filters.excludes(name)))
        return not is_excluded

    walk = Walk(path, HIDDEN_OR_MARKER.fullmatch, is_wanted, {*indexes.INDEXES, *subsets.MARKS})
    files = {place.name: (place.real_url, entry) for place, entry in walk.files}
    listing.links += walk.links
    _refuse_broken(walk, options, filters)
    listing.unread += [(str(walk.locate(name)), why) for name, why in sorted(walk.passed)]
    parts: dict[str, FileInTable | None] = {}
    root = f"{walk.root.url.rstrip('/')}/"
    for folder, snapshot in indexes.snapshots(walk, files, options, pinned):
        if snapshot.version is not None:
            listing.tables[str(folder)] = snapshot.version
        dead = _keep_live(walk, files, folder, snapshot, filters)
        listing.unread += _together(walk, dead, f"the index of {folder} does not list it")
        for file in snapshot.files:
            name, part = file.url.removeprefix(root), snapshot.parts.get(file)
            _refuse_other_deletes(file, parts.get(name), part)
            parts[name] = part
    dead = uncommitted(walk.root, (name for name in files if name not in parts))
    listing.unread += _together(walk, dead, "its job failed, or a later one replaced it")
    for name in dead:
        del files[name]
    filtered += [name for name in list(files) if not filters.includes(name) and files.pop(name)]
    why = Message("{include} or {exclude} leaves it out").render(as_flag)
    listing.unread += _together(walk, filtered, why)
    return walk, files, parts


def _refuse_broken(walk: Walk, options: ReadOptions, filters: Filters) -> None:
    """Stop at a broken link or a pipe, which may stand for a shard or a whole folder of them."""
    for name, why in sorted(walk.passed):
        is_data = options.is_id_list or (may_be_data(name) and not is_description_or_script(name))
        if is_data and not why.endswith("read once") and filters.includes(name):
            remedy = "remove it" if options.is_id_list else Message("leave it out with {exclude}")
            raise refusal("Cannot read {}: {}. Mend it, or {}.", walk.locate(name), why, remedy)


def _keep_live(
    walk: Walk,
    files: dict[str, tuple[str, Entry]],
    folder: Location,
    snapshot: indexes.Snapshot,
    filters: Filters,
) -> list[str]:
    """Drop the folder's other files and return the unused. Add live ones that the walk missed."""
    root, prefix = f"{walk.root.url.rstrip('/')}/", f"{folder.url}/"
    live = {file.url.removeprefix(root) for file in snapshot.files}
    dead = [name for name in files if (root + name).startswith(prefix) and name not in live]
    for name in dead:
        del files[name]
    deletes = {each.file.url for part in snapshot.parts.values() for each in part.deletes}
    is_whole = prefix.startswith(root) and walk.glob.is_match(walk.glob.after(prefix[len(root) :]))
    for file in snapshot.files:
        name = file.url.removeprefix(root)
        is_asked = walk.glob.is_match(walk.glob.after(name)) if name != file.url else is_whole
        if name in files or not is_asked or filters.excludes(name):
            continue
        if (entry := entry_at(file)) is None:
            at = "" if snapshot.version is None else f" at version {snapshot.version}"
            problem = f"{file} is missing, though the index of {folder} lists it{at}"
            raise BpeSparkError(f"{problem}. Copy the folder again, whole.")
        files[name] = file.real_url, entry
    return [name for name in dead if root + name not in deletes]


def _together(walk: Walk, names: list[str], why: str) -> list[tuple[str, str]]:
    return [(str(locate_in(walk, min(names))), summarized(why, len(names)))] if names else []


def _linked_input(link: str, found: dict[str, _Found]) -> str | None:
    """The first of the inputs that a chain of links passes through."""
    path = Path(link)
    while path.is_symlink():
        path = path.parent / path.readlink()
        path = path.parent.resolve() / path.name
        if str(path) in found:
            return str(path)
    return None
