"""Claim an output folder, resume the work in it, and finish it.

While a run is unfinished, its folder holds a work folder with the run's identity, the names of the
files that it may have written, and whatever the command keeps in order to resume. The manifest is
written last, and then the work folder is removed. A run that replaces a finished output does all
this in a staging folder inside that output's work folder, and then commits (`commit.py`).
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from bpe_spark import __version__
from bpe_spark.errors import BpeSparkError, DeadEndError, Message, refusal
from bpe_spark.progress import log
from bpe_spark.storage.commit import (
    LEASES,
    STAGING,
    WORK_FOLDER,
    add_to,
    clear_work,
    commit_replacement,
    complete_commit,
    listed_names,
    remove_files,
)
from bpe_spark.storage.destination import (
    RUN,
    RUN_VERSION,
    Destination,
    RunRecord,
    read_run,
    write_run,
)
from bpe_spark.storage.identity import Identity, concealed, identity_differences
from bpe_spark.storage.inputs import INPUTS_NAME, Inputs
from bpe_spark.storage.location import Location
from bpe_spark.storage.lock import Lock
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    FileRecord,
    Manifest,
    StoredManifest,
    read_stored_manifest,
    verify_files,
    verify_sizes,
    write_json,
    write_recorded,
)

NOTES = f"{WORK_FOLDER}/notes"
_INPUTS_NOTE = f"{NOTES}/{INPUTS_NAME}"


class OutputFolder:
    """An output folder, as a context manager that claims it for one run.

    If `finished` holds a manifest after entering, there is nothing to do. Only a run with the same
    `identity` skips or resumes another's work. Files are written to `location`, and end up in
    `target`.

    Args:
        checkpoint_despite: Marks the work as a checkpoint, which any release can resume, and names
            the parts of the identity that it does not depend on.
        private: For a folder that people publish, the options that its manifest stores only as
            fingerprints. The folder then keeps no list of the input's files either.
    """

    def __init__(
        self,
        destination: Destination,
        kind: str,
        version: int,
        identity: Identity,
        inputs: Inputs | None = None,
        *,
        checkpoint_despite: Collection[str] = (),
        private: Collection[str] = (),
    ) -> None:
        self.target = destination.location
        self.finished: StoredManifest | None = None
        self._destination, self._inputs = destination, inputs or Inputs()
        self._format, self._version = kind, version
        self._identity, self._private = identity, private
        self._checkpoint_despite = checkpoint_despite
        self._announced: set[str] = set()
        self._lock = Lock(self.target / LEASES, self.target)
        self._inputs.refuse_overlap(self.target)

    @property
    def location(self) -> Location:
        return self._destination.written

    @property
    def work(self) -> Location:
        return self.location / WORK_FOLDER

    def __enter__(self) -> Self:
        if self.target.exists() and not self.target.is_folder():
            raise refusal("{} is a file. Name a folder as {output}.", self.target)
        names = self.target.files()
        if MANIFEST_NAME in names and not any(name.startswith(WORK_FOLDER) for name in names):
            self.finished = self._kept_output()  # needs no lock, nor the right to write
        if self.finished is None:
            self._lock.acquire()
            try:
                self._claim_target()
                if self.finished is None:
                    self._destination.require_shared(
                        [self.location / RUN, *self._inputs.first_files]
                    )
            except BaseException:
                self._leave()
                raise
        if self.finished is not None:
            log.info(f"{self.target} is already finished.")
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, DeadEndError):
            with suppress(BpeSparkError):
                self._lock.check()
                self._write_run(self._identity, is_dead_end=True)
        self._leave()

    def check_lock(self) -> None:
        self._lock.check()

    def announce(self, names: Iterable[str]) -> None:
        """Record files before writing them outside `work`, so that a later run may remove them."""
        self._lock.check()
        self._announced.update(names)
        self._write_run(self._identity)

    def write(self, files: dict[str, bytes], prefix: str = "") -> list[FileRecord]:
        self.announce(prefix + name for name in files)
        return [write_recorded(self.location, prefix + name, data) for name, data in files.items()]

    def finish(
        self, manifest: Manifest, files: Sequence[FileRecord], moves: dict[str, str] | None = None
    ) -> StoredManifest:
        """Write the manifest, and remove the work folder and whatever else the run left.

        `moves` has the final name of each file that is still in the work folder.
        """
        self._lock.check()
        if self._inputs.files and not self._private:
            files = [*files, *self.write({INPUTS_NAME: self._inputs.stored})]
        stored = replace(
            manifest,
            format=self._format,
            version=self._version,
            release=__version__,
            identity=concealed(self._identity, self._private),
            files=list(files),
        ).sealed()
        remove_files(self.location, self._announced - {record["name"] for record in files})
        if moves:
            add_to(self.location, moves, stored, self._destination.spread)
        else:
            verify_sizes(self.location, list(files))
            write_json(self.location / MANIFEST_NAME, stored)
        self._close()
        return stored

    def _close(self) -> None:
        clear_work(self.location)
        if self._destination.is_staged and not self._destination.defers_commit:
            commit_replacement(self.target, self._destination.spread)
            self._destination.is_staged = False

    def _claim_target(self) -> None:
        """Keep the target's finished output, or claim the target or a staging folder inside it."""
        was_committing = complete_commit(self.target, self._destination.spread)
        names = self.target.files()
        if MANIFEST_NAME in names:
            self.finished = self._kept_output(was_unfinished=was_committing or RUN in names)
            if self.finished is not None:
                if not any(name.startswith(STAGING) for name in names):  # keep another run's work
                    self._close()
                return
            self._refuse_foreign(names, listed_names(self.target))
            self._destination.is_staged = True
            complete_commit(self.location, self._destination.spread)
        self._claim()
        if self.finished is None:
            notes = dict(self._inputs.notes)
            if self._inputs.files:
                notes[self.location / _INPUTS_NOTE] = self._inputs.stored
            for note, data in notes.items():
                note.write_bytes(data)

    def _claim(self) -> None:
        """Resume the work in `location` if it is this run's, and otherwise clear it away."""
        names = self.location.files()
        if MANIFEST_NAME in names:  # staged, and stopped before its commit
            self.finished = self._kept_output(was_unfinished=True)
            if self.finished is not None:
                self._close()
                return
            self._announced = listed_names(self.location)
        run = read_run(self.location) if RUN in names else None
        self._announced.update(run.files if run else ())
        self._refuse_foreign(names, self._announced)
        if run and MANIFEST_NAME not in names and self._may_resume(run, names):
            log.info(f"Resuming the unfinished run in {self.target}.")
            self._write_run(self._identity)
            return
        self._write_run(None)  # after a crash from here on, no run resumes what is left
        (self.location / MANIFEST_NAME).remove()
        remove_files(self.location, self._announced & names.keys())
        clear_work(self.location, but=RUN)
        self._announced.clear()
        self._write_run(self._identity)

    def _refuse_foreign(self, names: Iterable[str], our_files: set[str]) -> None:
        if foreign := foreign_files(names, our_files):
            raise refusal(
                "{} holds files that bpe-spark did not write, such as {}. "
                "Move them away or choose another {output}; {overwrite} never removes them.",
                *(self.location, foreign[0]),
            )

    def _kept_output(self, was_unfinished: bool = False) -> StoredManifest | None:
        """Return the manifest if it is this run's, or None if the output is to be replaced."""
        stored, overwrite = read_stored_manifest(self.location), self._destination.overwrite
        if overwrite and not (was_unfinished or self._destination.is_step):
            return None
        manifest = Manifest.parse(stored, self.location)
        difference = self._difference(manifest, INPUTS_NAME)
        if difference and not overwrite:
            raise refusal(
                "{} holds the finished output of another run: {}. "
                "Pass {overwrite:True} to replace it, or choose another {output}.",
                *(self.location, difference),
            )
        if difference:
            return None
        try:
            verify_files(self.location, manifest.files, self._destination.spread)
        except BpeSparkError:
            if overwrite:
                return None
            raise
        return stored

    def _may_resume(self, run: RunRecord, names: Iterable[str]) -> bool:
        if run.identity is None or not _has_work(names):
            return False
        is_readable = run.version == RUN_VERSION or self._checkpoint_despite
        if not is_readable and run.format == self._format:
            log.info(f"bpe-spark {run.release} left {self.target} unfinished. Starting it again.")
            return False
        difference = self._difference(run, _INPUTS_NOTE, self._checkpoint_despite)
        if difference and not (self._destination.overwrite or run.is_dead_end):
            raise refusal(
                "{} holds the unfinished work of another run: {}. "
                "Repeat that run's command to resume it, or pass {overwrite:True} to start again.",
                *(self.location, difference),
            )
        return not difference

    def _difference(
        self, other: Manifest | RunRecord, inputs_name: str, despite: Collection[str] = ()
    ) -> str | Message:
        """Describe how another run differs from this one, or return "" if it is the same."""
        if other.format != self._format:
            return f"it is a {other.format}"
        if self._inputs.unknown:
            return self._inputs.unknown
        differences = identity_differences(other.identity or {}, self._identity, despite)
        is_listed = "input" in differences and self._inputs.files
        if is_listed and (changes := self._inputs.changes_since(self.location / inputs_name)):
            differences["input"] += f" ({changes})"
        return ", ".join(differences.values())

    def _write_run(self, identity: Identity | None, is_dead_end: bool = False) -> None:
        write_run(self.location, self._format, identity, self._announced, is_dead_end)

    def _leave(self) -> None:
        with ExitStack() as stack, suppress(BpeSparkError):
            stack.callback(self._lock.release)
            # An attempt that got nowhere leaves the old output as it was.
            if self._destination.is_staged and not _has_work(self.location.files()):
                self._lock.check()
                clear_work(self.target)
        (self.target / WORK_FOLDER).remove_empty_folders()


def _has_work(names: Iterable[str]) -> bool:
    """Say whether any file is real work, and not a run record, a lease or a note.

    Names are matched at any depth, since a command may run another inside its work folder.
    """
    return any(
        not name.endswith(RUN) and LEASES not in name and NOTES not in name for name in names
    )


def foreign_files(names: Iterable[str], our_files: set[str]) -> list[str]:
    """Return the files that bpe-spark did not write, except hidden ones."""
    return [
        name
        for name in names
        if name not in our_files
        and name != MANIFEST_NAME
        and not name.startswith(f"{WORK_FOLDER}/")
        and not name.rpartition("/")[2].startswith(".")
    ]
