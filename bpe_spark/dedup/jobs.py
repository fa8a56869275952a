"""Run `hash_join` from the driver, as jobs whose files a rerun finds in the work folder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from bpe_spark.dedup.hash_join import HASHES_PER_PARTITION, LISTED, HashJoin, LeftOut, Matches
from bpe_spark.dedup.key_files import Selection
from bpe_spark.spark.runner import MiddleStage, Runner
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.manifest import FileRecord, is_intact
from bpe_spark.storage.markers import Markers

Result = TypeVar("Result")
_BYTES_A_KEY = 1 << 10  # as work for a task, since some keys come of decoding a document


@dataclass(frozen=True)
class HashJoinJobs:
    """The runner of hash joins. Their files go under `prefix`, in the work folder of `folder`."""

    runner: Runner
    folder: Location
    prefix: str = "left-out"

    @property
    def work(self) -> Location:
        return self.folder / WORK_FOLDER

    def match(
        self,
        reason: str,
        by: str,
        listed: Sequence[Selection],
        documents: Sequence[Selection],
        keeps_first: bool = False,
    ) -> list[tuple[LeftOut, ...]]:
        """For each selection of documents, find those whose key one of the `listed` has.

        `by` names the key. With `keeps_first`, those whose key has come before are found too.
        """
        name = f"{self.prefix}/{reason}-by-{by}"
        hashings = [partial(selection.hashed, by, LISTED) for selection in listed]
        hashings += [
            partial(selection.hashed, by, owner) for owner, selection in enumerate(documents)
        ]
        count = sum(selection.stream.documents for selection in (*listed, *documents))
        partitions = count // HASHES_PER_PARTITION + 1
        join = HashJoin(keeps_first, partitions, self.work, name)

        def job() -> Matches:
            results = self.runner.shuffle(
                f"Finding {reason.replace('_', '-')} documents",
                *(join.send, hashings, count * _BYTES_A_KEY, join.write_matches, partitions),
                middle=MiddleStage(join.send_matches, partitions),
            )
            return {owner: file for matches in results for owner, file in matches.items()}

        is_needed = documents and (listed or keeps_first)
        files = self.resumed(name, job, Matches, dict.values) if is_needed else {}
        return [
            (LeftOut(reason, self.work / files[owner]["name"]),) if owner in files else ()
            for owner in range(len(documents))
        ]

    def resumed(
        self,
        name: str,
        job: Callable[[], Result],
        kind: Any,
        files_of: Callable[[Any], Iterable[FileRecord]],
    ) -> Result:
        """Run the job, unless an earlier run has left its result and its files are intact."""

        def has_its_files(result: Result) -> bool:
            files, check = list(files_of(result)), partial(is_intact, self.work)
            return not files or all(self.runner.map("Checking files", check, files, 1))

        return Markers(self.work).once(name, kind, job, has_its_files)
