"""An output folder's life: claimed, worked in, resumed, finished.

While a run is unfinished, its folder holds a work folder with the run's identity, the names of the
files that it may have written, and whatever the stage keeps in order to resume. The manifest is
written last, and then the work folder goes.
"""

import json
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import Any, Self

from bpe_spark import __version__
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.progress import log
from bpe_spark.storage.location import TEMPORARY_PREFIX, Location
from bpe_spark.storage.lock import Lock
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    FileRecord,
    Manifest,
    read_manifest,
    read_sealed,
    seal,
    verify_files,
    verify_sizes,
    write_json,
    write_recorded,
    write_sealed,
)

WORK_FOLDER = "_bpe-spark-work"
_LEASES = f"{WORK_FOLDER}/leases"
_RUN = f"{WORK_FOLDER}/run.json"
_RUN_VERSION = 1  # of all that any stage keeps in the work folder


class OutputFolder:
    """Enter it to claim the folder. If `finished` then holds a manifest, there is nothing to do.

    `identity` is all that the output depends on, as JSON, keyed by option name. Only a run with the
    same identity skips or resumes another's work. `inputs` are the paths that the run reads.
    """

    def __init__(
        self,
        location: Location,
        kind: str,
        version: int,
        identity: dict[str, Any],
        *,
        inputs: Sequence[Location] = (),
        overwrite: bool = False,
    ) -> None:
        self.location = location
        self.work = location / WORK_FOLDER
        self.finished: Manifest | None = None
        self._header = {"format": kind, "version": version}
        self._identity = json.loads(json.dumps(identity))
        self._overwrite = overwrite
        self._announced: set[str] = set()
        self._lock = Lock(location / _LEASES, location)
        refuse_overlap(location, inputs)

    def __enter__(self) -> Self:
        if self.location.exists() and not self.location.is_folder():
            raise refusal("{} is a file. Name a folder as {output}.", self.location)
        names = self.location.files()
        if MANIFEST_NAME in names and not any(name.startswith(WORK_FOLDER) for name in names):
            self.finished = self._same_finished_output()  # needs no lock, nor the right to write
        if self.finished is None:
            self._lock.acquire()
            try:
                self._claim()
            except BaseException:
                self._leave()
                raise
        if self.finished is not None:
            log.info(f"{self.location} is already finished.")
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave()

    def check_lock(self) -> None:
        self._lock.check()

    def announce(self, names: Iterable[str]) -> None:
        """Call before writing files outside `work`, so that a later run knows them as ours."""
        self._lock.check()
        self._announced.update(names)
        self._write_run(self._identity)

    def write(self, files: dict[str, bytes], prefix: str = "") -> list[FileRecord]:
        self.announce(prefix + name for name in files)
        return [write_recorded(self.location, prefix + name, data) for name, data in files.items()]

    def finish(self, body: dict[str, Any], files: Sequence[FileRecord]) -> Manifest:
        """Write the manifest, and remove the work folder and whatever else the run left."""
        self._lock.check()
        verify_sizes(self.location, list(files))
        content = {**self._header, **body, "identity": self._identity, "files": files}
        manifest = seal(json.loads(json.dumps(content)))
        self._remove(self._announced - {record["name"] for record in files})
        write_json(self.location / MANIFEST_NAME, manifest)
        self._clear_work()
        (self.location / _RUN).remove()
        return manifest

    def _claim(self) -> None:
        names = self.location.files()
        if MANIFEST_NAME in names:
            self.finished = self._same_finished_output()
            if self.finished is not None:
                self._clear_work()
                (self.location / _RUN).remove()
                return
            self._announced = {file["name"] for file in read_manifest(self.location)["files"]}
        run = self._read_run() if _RUN in names else None
        self._announced.update(run["files"] if run else ())
        if foreign := foreign_files(names, self._announced):
            raise refusal(
                "{} holds files that bpe-spark did not write, such as {}. "
                "Move them away or choose another {output}; {overwrite} never removes them.",
                *(self.location, foreign[0]),
            )
        if run and MANIFEST_NAME not in names and self._may_resume(run, names):
            log.info(f"Resuming the unfinished run in {self.location}.")
            return
        self._write_run(None)  # a crash from here on leaves nothing that looks finished or fit
        (self.location / MANIFEST_NAME).remove()
        self._remove(self._announced & names.keys())
        self._clear_work()
        self._announced.clear()
        self._write_run(self._identity)

    def _same_finished_output(self) -> Manifest | None:
        """The manifest if it is this run's. None if the output is to be replaced."""
        manifest = read_manifest(self.location)
        difference = self._difference(manifest)
        if difference and not self._overwrite:
            raise refusal(
                "{} holds the finished output of another run: {}. "
                "Pass {overwrite:True} to replace it, or choose another {output}.",
                *(self.location, difference),
            )
        if difference:
            return None
        if not self._overwrite:
            verify_sizes(self.location, manifest["files"])
            return manifest
        try:
            verify_files(self.location, manifest["files"])
        except BpeSparkError:
            return None
        return manifest

    def _may_resume(self, run: dict[str, Any], names: Iterable[str]) -> bool:
        # A stage may run another inside its work folder, whose claim is no work either.
        has_work = any(not name.endswith(_RUN) and _LEASES not in name for name in names)
        if run["identity"] is None or not has_work:
            return False
        difference = self._difference(run)
        if run["version"] != _RUN_VERSION:
            difference = difference or f"it was started by bpe-spark {run['release']}"
        if difference and not self._overwrite:
            raise refusal(
                "{} holds the unfinished work of another run: {}. "
                "Repeat that run's command to resume it, or pass {overwrite:True} to start again.",
                *(self.location, difference),
            )
        return not difference

    def _difference(self, other: dict[str, Any]) -> str:
        if other["format"] != self._header["format"]:
            return f"it is a {other['format']}"
        return ", ".join(_differences(other["identity"], self._identity))

    def _read_run(self) -> dict[str, Any]:
        return read_sealed(self.location / _RUN, f"Delete {self.location} and run it again.")

    def _write_run(self, identity: dict[str, Any] | None) -> None:
        run = {"format": self._header["format"], "version": _RUN_VERSION, "release": __version__}
        run |= {"identity": identity, "files": sorted(self._announced)}
        write_sealed(self.location / _RUN, run)

    def _clear_work(self) -> None:
        self._remove(
            name
            for name in self.location.files()
            if (name.startswith(f"{WORK_FOLDER}/") or TEMPORARY_PREFIX in name)
            and name != _RUN
            and not name.startswith(_LEASES)
        )

    def _remove(self, names: Iterable[str]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: (self.location / name).remove(), names))

    def _leave(self) -> None:
        self._lock.release()
        self.work.remove_empty_folders()


def foreign_files(names: Iterable[str], ours: set[str]) -> list[str]:
    return [
        name
        for name in names
        if name not in ours
        and name != MANIFEST_NAME
        and not name.startswith(f"{WORK_FOLDER}/")
        and not name.rpartition("/")[2].startswith(".")
    ]


def refuse_overlap(output: Location, inputs: Sequence[Location]) -> None:
    """A second run would read the first one's output as text, or overwrite its own input."""
    for place in inputs:
        if _reaches(place, output):
            inside = f"The output {output} lies inside the input {place}"
            raise refusal("{}. Choose an {output} outside it.", inside)
        if output.contains(place):
            inside = f"The input {place} lies inside the output {output}"
            raise refusal("{}. Choose another {output}.", inside)


def _reaches(place: Location, output: Location) -> bool:
    """Whether reading a path or a glob could descend into the output."""
    from fsspec.utils import glob_translate

    if place.contains(output):
        return True
    if not re.search(r"[*?[]", place.url) or place.exists():
        return False
    folders = re.compile(glob_translate(re.sub(r"\*\*.*", "**", place.url)))
    parts = output.url.split("/")
    return any(folders.match("/".join(parts[:depth])) for depth in range(2, len(parts) + 1))


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterable[str]:
    for key in sorted(old.keys() | new.keys()):
        before, now = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(now, dict):
            yield from _differences(before, now)
        elif before != now and len(f"{before}{now}") < 48:
            yield f"its {key.replace('_', ' ')} was {before!r} and is now {now!r}"
        elif before != now:
            yield f"the {key.replace('_', ' ')} changed"
