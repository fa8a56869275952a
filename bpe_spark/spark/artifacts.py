"""Send pickles of any size from a Spark Connect client to its tasks.

A query is one gRPC message, of at most 128 MiB. Small pickles travel in it. Large ones are uploaded
as a file of the session, which goes in chunks, and which each executor fetches once.
"""

import pickle
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from bpe_spark.spark.failures import JobError, explain

# A query holds up to four artifacts: its items, and a task for each of three steps.
_MOST_BYTES_IN_QUERY = 24 << 20

Artifact = Callable[[int], bytes]  # called in a task, it returns the pickle with that number


def artifact_of(session: Any, pickles: Sequence[bytes]) -> Artifact:
    """Make the pickles readable in tasks, inside the query if they fit, else by an upload."""
    if sum(map(len, pickles)) <= _MOST_BYTES_IN_QUERY:
        return tuple(pickles).__getitem__
    name = f"bpe-spark-{uuid.uuid4().hex}"
    try:
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, name)).open("wb") as file:
                file.writelines(pickles)
            session.addArtifacts(str(path), file=True)
    except Exception as error:
        raise JobError(
            "A job is too large for one Spark Connect query, and could not be uploaded as a file: "
            f"{explain(str(error))}. Use fewer, larger input files, or submit to classic Spark."
        ) from error
    return _Upload(name, [0, *accumulate(map(len, pickles))]).read


@dataclass(frozen=True)
class _Upload:
    """A file of the session that holds pickles end to end, starting at `offsets`."""

    name: str
    offsets: list[int]

    def read(self, number: int) -> bytes:
        from pyspark import SparkFiles

        with Path(SparkFiles.get(self.name)).open("rb") as file:
            file.seek(self.offsets[number])
            return file.read(self.offsets[number + 1] - self.offsets[number])


class SharedArtifact:
    """A `Shared` value for Spark Connect, which has no broadcasts."""

    def __init__(self, session: Any, value: object) -> None:
        from pyspark import cloudpickle

        self._artifact = artifact_of(session, [cloudpickle.dumps(value)])

    @cached_property
    def value(self) -> Any:
        return pickle.loads(self._artifact(0))

    def destroy(self) -> None:
        """Do nothing, since the server keeps an upload until the session ends."""
