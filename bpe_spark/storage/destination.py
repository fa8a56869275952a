"""Where a command writes, and the record that an unfinished run keeps there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bpe_spark import __version__
from bpe_spark.storage.commit import (
    LEASES,
    STAGING,
    WORK_FOLDER,
    clear_work,
    commit_replacement,
    complete_commit,
    listed_names,
    remove_files,
)
from bpe_spark.storage.identity import Identity
from bpe_spark.storage.location import Location
from bpe_spark.storage.lock import Lock
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    Manifest,
    Record,
    Spread,
    read_sealed,
    restored,
    write_sealed,
)
from bpe_spark.storage.migrations import upgrade_run

RUN = f"{WORK_FOLDER}/run.json"
# Raise it when a work folder's files change in form or meaning, as with another plan of shards.
RUN_VERSION = 2


class RunRecord(Record):
    """What an unfinished run keeps in its work folder, so that a later run can judge its work."""

    format: str
    """The kind of folder that the run is writing."""
    version: int
    """The `RUN_VERSION` of its work folder."""
    release: str
    """The version of bpe-spark that started the run."""
    identity: Identity | None
    """The run's options and inputs, or None while old files are being cleared away."""
    files: list[str]
    """The files outside the work folder that the run may have written."""
    is_dead_end: bool
    """Whether the run cannot finish with its options, so that any other may replace it."""


@dataclass
class Destination:
    """The folder that a command writes, and how to treat what is already in it.

    Attributes:
        spread: A runner's `map`, to check or move an output that is too large for the driver.
        defers_commit: Keep an old output in place until `commit` is called.
        is_step: The output is one step of an unfinished run, so `overwrite` keeps it if it matches.
        require_shared: Refuses locations that the driver can see and the executors cannot.
        is_staged: The new output is in the work folder of an old one, which it will replace.
    """

    location: Location
    overwrite: bool = False
    spread: Spread | None = None
    defers_commit: bool = False
    is_step: bool = False
    require_shared: Callable[[list[Location]], None] = lambda _: None
    is_staged: bool = field(default=False, init=False)

    @property
    def written(self) -> Location:
        """The folder that holds the new output now, which is a staging folder until the commit."""
        return self.location / STAGING if self.is_staged else self.location

    def commit(self) -> None:
        if self.is_staged:
            with locked(self.location):
                commit_replacement(self.location, self.spread)
            self.is_staged = False

    def discard(self) -> None:
        """Remove everything that bpe-spark wrote in the folder, finished or not."""
        with locked(self.location):
            complete_commit(self.location)
            names = self.location.files()
            our_files = set(read_run(self.location).files) if RUN in names else set()
            if MANIFEST_NAME in names:
                manifest = Manifest.read(self.location)
                our_files |= listed_names(self.location)
                write_run(self.location, manifest.format, None, our_files)
                (self.location / MANIFEST_NAME).remove()
            remove_files(self.location, our_files)
            clear_work(self.location)
        self.location.remove_empty_folders()


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    lock = Lock(folder / LEASES, folder)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        (folder / WORK_FOLDER).remove_empty_folders()


def read_run(folder: Location) -> RunRecord:
    stored = read_sealed(folder / RUN, f"Delete {folder} and run its command again.")
    return restored(upgrade_run(stored), RunRecord)


def write_run(
    folder: Location,
    kind: str,
    identity: Identity | None,
    files: set[str],
    is_dead_end: bool = False,
) -> None:
    run = RunRecord(kind, RUN_VERSION, __version__, identity, sorted(files), is_dead_end)
    write_sealed(folder / RUN, run.to_json())
