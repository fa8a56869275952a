"""Find the files that a folder or a glob stands for, on any store. A failed listing is an error."""

import os
import stat
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from bpe_spark.storage.globs import Positions, split_glob
from bpe_spark.storage.location import Location

_VERSION_KEYS = (
    "ETag",
    "etag",
    "generation",
    "blob_id",
    "mtime",
    "LastModified",
    "created",
    "modification_time",
    "modificationTime",
)
_THREADS = 16
_FEW_FILES = 100  # in a subfolder, on average


class Entry(NamedTuple):
    """A file or a folder, as a listing describes it.

    `version` is a modification time or an entity tag. `problem` says why it cannot be read.
    """

    is_folder: bool = False
    size: int = 0
    version: str = ""
    is_link: bool = False
    problem: str = ""


class Place(NamedTuple):
    """A path that the walk has reached, and how much of the glob it has matched.

    `name` is relative to the walk's root. In `real_url`, links to folders are resolved.
    """

    name: str
    real_url: str
    positions: Positions


class Walk:
    """The `files` below a folder or a glob, which are listed when the walk is created.

    Each is under its name, with its `real_url` and its entry.

    Links are followed last, so each folder is walked once, and by its real name if possible.
    `is_hidden` takes a name, and `is_wanted` a relative path. `marked` collects the folders that
    hold a name in `marks`, and `links` the targets of the links that were followed. A folder
    that `may_be_large` takes a few more requests, which are quicker for millions of files.
    """

    def __init__(
        self,
        path: Location,
        is_hidden: Callable[[str], object],
        is_wanted: Callable[[str], bool] = lambda _: True,
        marks: Collection[str] = (),
        may_be_large: bool = False,
    ) -> None:
        self.root, self.glob = split_glob(path)
        self.files: dict[str, tuple[str, Entry]] = {}
        self.passed: list[tuple[str, str]] = []  # the paths that were skipped, and why
        self.marked: list[tuple[Place, set[str]]] = []
        self.links: list[Location] = []
        self._is_hidden, self._is_wanted, self._marks = is_hidden, is_wanted, marks
        self._may_be_large = may_be_large
        self._listed: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._walked: dict[tuple[str, Positions], str] = {}
        self._linked = deque([Place("", self.root.real_url, self.glob.start)])
        while self._linked:
            pending = [self._linked.popleft()]
            while pending:
                pending += self._enter(pending.pop())

    def locate(self, name: str) -> Location:
        return self.root / name if name else self.root

    def _enter(self, folder: Place) -> Iterator[Place]:
        """Collect a folder's files, and yield its subfolders."""
        first = self._walked.setdefault((folder.real_url, folder.positions), folder.name)
        if first != folder.name:
            self.passed.append((folder.name, f"it is a link to {self.locate(first)}, read once"))
            return
        entries = self._entries(folder)
        if marks := entries.keys() & self._marks:
            self.marked.append((folder, marks))
        inside, real_inside = f"{folder.name}/".removeprefix("/"), f"{folder.real_url.rstrip('/')}/"
        for name in sorted(entries):
            entry, path = entries[name], inside + name
            positions = self.glob.step(folder.positions, name, bool(self._is_hidden(name)))
            is_match = self.glob.is_match(positions)
            could_match = is_match or (positions and (entry.is_folder or entry.problem))
            if not could_match or not self._is_wanted(path):
                continue
            real_url = real_inside + name
            if entry.is_link:
                real_url = self._follow(Place(path, real_url, positions), entry)
            if entry.problem:
                if is_match:
                    self.passed.append((path, entry.problem))
            elif not entry.is_folder:
                self.files[path] = real_url, entry
            elif entry.is_link:
                self._linked.append(Place(path, real_url, positions))
            else:
                yield Place(path, real_url, positions)

    def _follow(self, link: Place, entry: Entry) -> str:
        """Note where a link leads, and return its `real_url`, resolved if that is a folder."""
        target = Location(os.path.realpath(link.real_url))
        if self.glob.is_match(link.positions):
            self.links.append(target)
        else:
            self.links += (target / "/".join(self.glob.parts[at:]) for at in link.positions)
        return target.url if entry.is_folder else link.real_url

    def _entries(self, folder: Place) -> dict[str, Entry]:
        location = self.locate(folder.name)
        if location.is_local:
            return location.attempt("list", lambda: _local_entries(location.url))
        if folder.name not in self._listed:
            # One flat listing takes far fewer requests than one for each folder.
            wants_all = self.glob.is_match(folder.positions) or "**" in self.glob.parts
            is_flat = wants_all and location.is_object_store
            listing = location.listing(deep=is_flat and not self._may_be_large)
            has_unnamed = listing.pop("", None)
            self._cache_listing(folder.name, listing)
            if is_flat and self._may_be_large:
                self._list_below(folder.name, at_once=bool(has_unnamed))
        return self._listed.pop(folder.name, {})

    def _list_below(self, folder: str, at_once: bool) -> None:
        """List the subfolders on an object store side by side, unless they prove many and small.

        The pages of one flat listing come one after another, and its client keeps them all.
        """
        entries = self._listed[folder].items()
        names = [f"{folder}/{name}".removeprefix("/") for name, entry in entries if entry.is_folder]
        names = [folder] if at_once else names

        def list_flat(name: str) -> int:
            self._cache_listing(name, listing := self.locate(name).listing(deep=True))
            return len(listing)

        with ThreadPoolExecutor(_THREADS) as pool:
            first, rest = names[:_THREADS], names[_THREADS:]
            are_small = sum(pool.map(list_flat, first)) < _THREADS * _FEW_FILES
            list(pool.map(list_flat, [folder] if are_small and rest else rest))

    def _cache_listing(self, folder: str, listing: dict[str, dict[str, Any]]) -> None:
        """Sort a flat listing into the entries of each folder."""
        by_parent = {"": self._listed[folder]}
        for path, info in listing.items():
            parents, _, name = path.rpartition("/")
            if parents not in by_parent:
                inside = folder
                for parent in parents.split("/"):
                    self._listed[inside][parent] = Entry(is_folder=True)
                    inside = f"{inside}/{parent}".removeprefix("/")
                by_parent[parents] = self._listed[inside]
            by_parent[parents].setdefault(name, _remote_entry(info))


def entry_at(location: Location) -> Entry | None:
    """Describe what is at a location, or return None if nothing is."""
    if (info := location.info()) is None:
        return None
    return _local_entry(location.url, is_link=False) if location.is_local else _remote_entry(info)


def has_version(location: Location, stored: Any, version: str) -> bool:
    """Say whether a file that `location.open` gave has this modification time or entity tag."""
    if location.is_local:
        return str(os.fstat(stored.fileno()).st_mtime_ns) == version
    if location.is_pinned:
        return True
    if (details := stored.raw.file.details()) and _remote_entry(details).version == version:
        return True
    # Some stores format a version differently for one file and in a listing.
    if (entry := entry_at(location)) and entry.version == version:
        return True
    listed = location.parent.listing(deep=False).get(location.name)
    return listed is not None and _remote_entry(listed).version == version


def _remote_entry(info: dict[str, Any]) -> Entry:
    version = str(next(filter(None, map(info.get, _VERSION_KEYS)), ""))
    return Entry(info["type"] == "directory", int(info.get("size") or 0), version)


def _local_entries(folder: str) -> dict[str, Entry]:
    try:
        items = os.scandir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    with items:
        return {item.name: _local_entry(item.path, item.is_symlink()) for item in items}


def _local_entry(path: str, is_link: bool) -> Entry:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path would double the time of a long listing)
    except OSError as error:
        if not (is_link or isinstance(error, FileNotFoundError)):
            raise
        problem = f"it is a broken link: {error.strerror}" if is_link else "it was just removed"
        return Entry(is_link=is_link, problem=problem)
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return Entry(problem="it is a pipe or a device; save its content to a file")
    return Entry(
        stat.S_ISDIR(status.st_mode), status.st_size, str(status.st_mtime_ns or ""), is_link
    )
