"""Where a stage is to write, and the record that an unfinished run keeps there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bpe_spark import __version__
from bpe_spark.storage.commit import (
    LEASES,
    STAGING,
    WORK_FOLDER,
    clear_work,
    complete_commit,
    listed_names,
    remove_files,
    swap,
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
    """Where a stage is to write. With `defers_commit`, an old output stays until `commit`.

    `spread` is a runner's `map`, for checking an output that is too large for the driver. With
    `is_step`, the output is one step of an unfinished run, so `overwrite` keeps it if it fits.
    """

    location: Location
    overwrite: bool = False
    spread: Spread | None = None
    defers_commit: bool = False
    is_step: bool = False
    require_shared: Callable[[list[Location]], None] = lambda _: None  # by the driver and tasks
    is_staged: bool = field(default=False, init=False)

    @property
    def written(self) -> Location:
        """Where the new output is for now."""
        return self.location / STAGING if self.is_staged else self.location

    def commit(self) -> None:
        if self.is_staged:
            with locked(self.location):
                swap(self.location, self.spread)
            self.is_staged = False

    def discard(self) -> None:
        """Remove what runs have written there, finished or not."""
        with locked(self.location):
            complete_commit(self.location)
            names = self.location.files()
            ours = set(read_run(self.location).files) if RUN in names else set()
            if MANIFEST_NAME in names:
                manifest = Manifest.read(self.location)
                ours |= listed_names(self.location)
                write_run(self.location, manifest.format, None, ours)
                (self.location / MANIFEST_NAME).remove()
            remove_files(self.location, ours)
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
