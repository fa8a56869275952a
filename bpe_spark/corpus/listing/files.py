"""From inputs to the files that are the dataset, with the reason for each one that is not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bpe_spark.corpus.content import open_content
from bpe_spark.corpus.formats.detection import UnreadableError, compression_of_name, format_of_name
from bpe_spark.corpus.formats.registry import ARCHIVES
from bpe_spark.corpus.listing import indexes
from bpe_spark.corpus.listing.asides import HIDDEN_OR_MARKER, find_asides, holds_records, summarized
from bpe_spark.corpus.listing.filters import Filters
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.splits import InputFile
from bpe_spark.errors import BpeSparkError, Message, as_flag, named, printable, refusal
from bpe_spark.storage import Location
from bpe_spark.storage.walk import Entry, Walk, entry_at

Versions = dict[str, int]  # of tables, by their location


@dataclass
class Listing:
    """`unread` holds (file, why), and `links` where the inputs lead besides their own paths."""

    files: list[InputFile] = field(default_factory=list)
    unread: list[tuple[str, str]] = field(default_factory=list)
    tables: Versions = field(default_factory=dict)
    links: list[Location] = field(default_factory=list)
    warnings: list[Message] = field(default_factory=list)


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
    for path in paths:
        passed = len(listing.unread)
        own = _of_input(path, options, filters, pinned, listing)
        if not own:
            detail = " ({}: {})".format(*listing.unread[passed]) if listing.unread[passed:] else ""
            raise refusal("No file to read matches {}{}. Check the path.", path, detail)
        if again := sum(found.setdefault(each.real_url, each) is not each for each in own):
            what = "it" if again == len(own) else f"{again:,} of its files"
            listing.warnings.append(
                Message("An earlier {input} names {} too: {}. A file counts once.", what, path)
            )
    for file, real_url, is_link in found.values():
        if is_link and (target := _linked_input(real_url, found)):
            listing.unread.append((str(file.location), f"it is a link to {target}, read once"))
        else:
            listing.files.append(file)
    read = {str(file.location) for file in listing.files} if listing.unread else set()
    listing.unread = [pair for pair in dict.fromkeys(listing.unread) if pair[0] not in read]
    for name, texts in ("include", options.include), ("exclude", options.exclude):
        for text in set(texts) - filters.used:
            problem = "matches no file or folder. It is matched from the input on"
            listing.warnings.append(Message("{} {!r} {}.", named(name), text, problem))
    return listing


def _of_input(
    path: Location, options: ReadOptions, filters: Filters, pinned: Versions, listing: Listing
) -> list[_Found]:
    source, entry = printable(str(path)), entry_at(path)
    if entry and entry.problem:
        listing.unread.append((str(path), entry.problem))
        return []
    if entry and not entry.is_folder:
        is_link = path.is_local and Path(path.url).is_symlink()
        real_url = f"{path.parent.real_url.rstrip('/')}/{path.name}" if path.is_local else path.url
        return [_Found(InputFile(path, entry.size, source, entry.version, True), real_url, is_link)]

    walk, files = _live_files(path, options, filters, pinned, listing)
    has_records = options.input_format != "text" and (
        holds_records(files) or _starts_with_records(walk, files, options)
    )
    asides = find_asides(files, has_records)
    listing.unread += [(str(walk.locate(name)), asides[name]) for name in sorted(asides)]
    found: dict[str, _Found] = {}
    for name in (name for name in files if name not in asides):  # those without links come first
        location, (real_url, entry) = _locate(walk, name), files[name]
        file = InputFile(location, entry.size, source, entry.version, beside_records=has_records)
        first = found.setdefault(real_url, _Found(file, real_url, entry.is_link)).file
        if first is not file:
            listing.unread.append((str(location), f"a link makes it {first.location}, read once"))
    listing.warnings += _warnings(
        source, [each.file.location.url for each in found.values()], has_records
    )
    return sorted(found.values(), key=lambda each: each.file.location.url)


def _live_files(
    path: Location, options: ReadOptions, filters: Filters, pinned: Versions, listing: Listing
) -> tuple[Walk, dict[str, tuple[str, Entry]]]:
    """Each with its real URL, by relative name, less what the filters and indexes leave out."""
    filtered: list[str] = []

    def is_wanted(name: str) -> bool:
        filtered.extend([name] * (is_excluded := filters.excludes(name)))
        return not is_excluded

    walk = Walk(path, HIDDEN_OR_MARKER.fullmatch, is_wanted, indexes.INDEXES)
    files = {place.name: (place.real_url, entry) for place, entry in walk.files}
    listing.links += walk.links
    listing.unread += [(str(walk.locate(name)), why) for name, why in sorted(walk.passed)]
    for folder, snapshot in indexes.snapshots(walk, files, options, pinned):
        if snapshot.version is not None:
            listing.tables[str(folder)] = snapshot.version
        dead = _keep_live(walk, files, folder, snapshot, filters)
        listing.unread += _together(walk, dead, f"the index of {folder} does not list it")
    filtered += [name for name in list(files) if not filters.includes(name) and files.pop(name)]
    why = Message("{include} or {exclude} leaves it out").render(as_flag)
    listing.unread += _together(walk, filtered, why)
    return walk, files


def _keep_live(
    walk: Walk,
    files: dict[str, tuple[str, Entry]],
    folder: Location,
    snapshot: indexes.Snapshot,
    filters: Filters,
) -> list[str]:
    """Drop the folder's other files and return them. Add live ones that the walk did not meet."""
    root, prefix = f"{walk.root.url.rstrip('/')}/", f"{folder.url}/"
    live = {file.url.removeprefix(root) for file in snapshot.files}
    dead = [name for name in files if (root + name).startswith(prefix) and name not in live]
    for name in dead:
        del files[name]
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
    return dead


def _locate(walk: Walk, name: str) -> Location:
    """A table may list files outside the input, which go by their whole URL."""
    is_whole = name.startswith("/") or "://" in name
    return Location(name, walk.root.options) if is_whole else walk.locate(name)


def _together(walk: Walk, names: list[str], why: str) -> list[tuple[str, str]]:
    return [(str(_locate(walk, min(names))), summarized(why, len(names)))] if names else []


def _starts_with_records(
    walk: Walk, files: dict[str, tuple[str, Entry]], options: ReadOptions
) -> bool:
    """Where names do not tell, the content of the largest such file does."""
    unknown = [name for name in files if format_of_name(name.rpartition("/")[2]) is None]
    if len(files) < 2 or not unknown:
        return False
    largest = InputFile(_locate(walk, max(unknown, key=lambda name: files[name][1].size)), 0, "")
    with suppress(UnreadableError), open_content(largest, options) as content:
        return content.format not in ("text", *ARCHIVES)
    return False


def _linked_input(link: str, found: dict[str, _Found]) -> Location | None:
    """The first of the inputs that a chain of links passes through."""
    path = Path(link)
    while path.is_symlink():
        path = path.parent / path.readlink()
        path = path.parent.resolve() / path.name
        if str(path) in found:
            return found[str(path)].file.location
    return None


def _warnings(source: str, urls: list[str], has_records: bool) -> Iterator[Message]:
    by_format: dict[str | None, list[str]] = defaultdict(list)
    for url in urls:
        by_format[format_of_name(url.rpartition("/")[2])].append(url)
    for kind in ("text", *ARCHIVES) * has_records:
        if own := by_format[kind]:
            yield Message(
                "{} mixes formats. Beside its records, {} files are read too ({:,}, such as {}). "
                "If they are no data, use {exclude}.",
                *(source, kind, len(own), Location(min(own))),
            )
    packed = {url.rpartition(".")[0]: url for url in urls if compression_of_name(url)}
    if twins := packed.keys() & urls:
        twin = Location(min(twins))
        yield Message("{} is read, and its compressed namesake too. Use {exclude} on one.", twin)
