"""The `Runner` for Spark Connect, which has no RDDs: each job is a query of `mapInArrow`.

Tasks and their items travel as artifacts. Messages and results travel as rows of pickles.
"""

import os
import pickle
import socket
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Self
from urllib.parse import urlsplit

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.spark.artifacts import SharedArtifact, artifact_of
from bpe_spark.spark.capacity import capacity_of, is_elastic, slots_asked_for, slots_in
from bpe_spark.spark.failures import explain
from bpe_spark.spark.jobs import (
    ROWS,
    BackgroundJob,
    as_batches,
    collect_values,
    map_arrow_partitions,
    result_row,
)
from bpe_spark.spark.options import SparkOptions
from bpe_spark.spark.runner import (
    Capacity,
    Item,
    Keyed,
    MiddleStage,
    Result,
    Shared,
    combined,
    task_shares,
)

_DEFAULT_PORT, _CONNECT_SECONDS = 15002, 10


class _Query(BackgroundJob):
    """A background job on Spark Connect, which is cancelled by its tag."""

    def __init__(self, label: str, session: Any, action: Any, secret: str) -> None:
        self._session = session
        super().__init__(label, action, secret, is_local=False)

    def _name_thread(self) -> None:
        self._session.addTag(self._name)

    def _interrupt(self) -> None:
        self._session.interruptTag(self._name)


class ConnectRunner:
    """Runs tasks on a Spark Connect session, which is opened when first needed."""

    is_local = False
    driver_address = None

    def __init__(self, start: Callable[[], Any]) -> None:
        self._start, self._secret = start, uuid.uuid4().hex

    @classmethod
    @contextmanager
    def launch(cls, settings: SparkOptions) -> Iterator[Self]:
        """Yield a runner that connects when it needs to, and close its session afterwards."""
        with ExitStack() as stack:
            yield cls(lambda: stack.enter_context(_remote_session(settings)))

    @cached_property
    def session(self) -> Any:
        return self._start()

    @cached_property
    def slots(self) -> int:
        """Count the slots by a small query, since a range gets one partition for each core."""
        parts = self.session.range(1 << 16).selectExpr("spark_partition_id() + 1 as number")
        (row,) = _Query(
            "count slots", self.session, parts.agg({"number": "max"}).collect, self._secret
        ).watch()
        requested, available = (
            slots_asked_for(self._setting),
            max(slots_in(int(row[0]), self._setting), 1),
        )
        return max(requested, available) if is_elastic(self._setting) else requested or available

    @property
    def capacity(self) -> Capacity:
        return capacity_of(self._setting)

    def share(self, value: Item) -> Shared[Item]:
        return SharedArtifact(self.session, value)

    def map(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item], nbytes: int = 0
    ) -> list[Result]:
        return self.start(label, task, items, nbytes).watch()

    def map_partitions(
        self, label: str, task: Callable[[int, Iterable[Any]], Result], frame: Any
    ) -> list[Result]:
        rows = map_arrow_partitions(frame, self._secret, partial(result_row, task), ROWS)
        return self._query(label, rows).watch()

    def shuffle(
        self,
        label: str,
        send: Callable[[Iterable[Item]], Keyed],
        items: Sequence[Item],
        nbytes: int,
        receive: Callable[[int, Keyed], Result],
        partitions: int,
        combine: Callable[[Any, Any], Any] | None = None,
        middle: MiddleStage | None = None,
    ) -> list[Result]:
        def addressed(messages: Keyed) -> Keyed:
            for key, message in messages:
                partition = zlib.crc32(repr(key).encode()) % partitions if combine else key
                yield partition, (key, message)

        def received(partition: int, messages: Keyed) -> Keyed:
            messages = combined(messages, combine) if combine else messages
            yield partition, receive(partition, messages)

        rows = self._task_rows(lambda share: addressed(send(share)), items, nbytes)
        if middle:
            rows = self._shuffled_rows(
                rows, middle.partitions, lambda n, messages: addressed(middle.send(n, messages))
            )
        rows = self._shuffled_rows(rows, partitions, received)
        return self._query(label, rows).watch()

    def start(
        self, label: str, task: Callable[[Item], object], items: Sequence[Item], nbytes: int = 0
    ) -> BackgroundJob:
        rows = self._task_rows(
            lambda share: ((n, task(item)) for n, item in share), [*enumerate(items)], nbytes
        )
        return self._query(label, rows)

    @contextmanager
    def pin(self, label: str, items: Sequence[Item]) -> Iterator[Callable[[Any], list[Any]]]:
        yield lambda task: self.map(label, task, items)

    def _query(self, label: str, rows: Any) -> BackgroundJob:
        """Start a job that collects the rows' values, in the order of their keys."""
        return _Query(label, self.session, partial(collect_values, rows), self._secret)

    def _task_rows(
        self, task: Callable[[Iterable[Item]], Keyed], items: Sequence[Item], nbytes: int
    ) -> Any:
        """Return the rows that `task` yields for each share of the items.

        Shares are pickled one by one, so a task unpacks only its own.
        """
        shares = [
            zlib.compress(pickle.dumps(share), 1)
            for share in task_shares(items, nbytes, self.slots)
        ]
        artifact, shared = artifact_of(self.session, shares), self.share(task)

        def run(_: int, batches: Iterable[Any]) -> Iterator[Any]:
            for number in [number for batch in batches for number in batch["id"].to_pylist()]:
                yield from as_batches(shared.value(pickle.loads(zlib.decompress(artifact(number)))))

        numbers = self.session.range(0, len(shares), 1, max(len(shares), 1))
        return map_arrow_partitions(numbers, self._secret, run, ROWS)

    def _shuffled_rows(
        self, rows: Any, partitions: int, task: Callable[[int, Keyed], Keyed]
    ) -> Any:
        """Shuffle the rows by key, and return the rows that `task` yields for each key.

        An empty row is added for each key, so that the task also runs where there are no messages.
        """
        shared = self.share(task)

        def run(_: int, batches: Iterable[Any]) -> Iterator[Any]:
            rows = (
                row for b in batches for row in zip(b["key"].to_pylist(), b["data"], strict=True)
            )
            for partition, group in groupby(rows, itemgetter(0)):
                messages = (pickle.loads(data.as_buffer()) for _, data in group if data.is_valid)
                yield from as_batches(shared.value(partition, messages))

        empty = self.session.range(0, partitions, 1, 1).selectExpr("int(id)", "binary(null)")
        rows, count = rows.union(empty), max(partitions, 1)
        if hasattr(type(rows), "repartitionById") and self._server_version >= (4, 1):
            return map_arrow_partitions(rows.repartitionById(count, "key"), self._secret, run, ROWS)
        rows = rows.repartition(count, "key").sortWithinPartitions("key")
        return map_arrow_partitions(rows, self._secret, run, ROWS)

    @cached_property
    def _server_version(self) -> tuple[int, ...]:
        return tuple(map(int, self.session.version.split(".")[:2]))

    def _setting(self, name: str) -> str | None:
        with suppress(Exception):  # a managed server may hide any of them
            return self.session.conf.get(name, None)  # type: ignore[no-any-return]
        return None


@contextmanager
def _remote_session(settings: SparkOptions) -> Iterator[Any]:
    """Open a Spark Connect session. Messages show only the URL's host, as it may hold a token."""
    url = settings.remote or os.environ["SPARK_REMOTE"]
    try:
        address = urlsplit(url)
        host, port = address.hostname, address.port or _DEFAULT_PORT
    except ValueError:
        host = None
    if not (host and url.startswith("sc://")):
        raise refusal("{remote} takes a URL such as sc://host:15002.")
    try:
        if not any(name in os.environ for name in ("grpc_proxy", "https_proxy", "http_proxy")):
            # gRPC would try a closed port for minutes.
            socket.create_connection((host, port), _CONNECT_SECONDS).close()
        from pyspark.sql import SparkSession

        session = SparkSession.builder.remote(url).config(map=dict(settings.conf)).getOrCreate()
        _ = session.version  # the first call to the server
    except ImportError as error:
        raise BpeSparkError(
            "Spark Connect needs more: pip install 'bpe-spark[connect]'."
        ) from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or explain(str(error).replace(url, host))
        raise refusal(
            "Cannot reach Spark Connect at {}, port {}: {}. Check {remote}.", host, port, cause
        ) from error
    try:
        yield session
    finally:
        with suppress(Exception):
            session.stop()
