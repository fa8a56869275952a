"""The `Runner` for Spark Connect, which has no RDDs: each job is a query of `mapInArrow`.

Tasks and their items travel in parcels, and messages and results as rows of pickles, as in an RDD.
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
from bpe_spark.spark.artifacts import Parceled, parcel_of
from bpe_spark.spark.capacity import capacity_of, is_elastic, slots_asked_for
from bpe_spark.spark.failures import explain
from bpe_spark.spark.jobs import BackgroundJob, on_partitions
from bpe_spark.spark.options import SparkOptions
from bpe_spark.spark.rows import ROWS, as_batches, collect_values, result_row
from bpe_spark.spark.runner import (
    Capacity,
    Item,
    Keyed,
    MiddleStage,
    Result,
    Shared,
    combined,
    dealt,
)

_DEFAULT_PORT, _CONNECT_SECONDS = 15002, 10


class _Query(BackgroundJob):
    def __init__(self, label: str, session: Any, action: Any, secret: str) -> None:
        self._session = session
        super().__init__(label, action, secret, is_local=False)

    def _name_thread(self) -> None:
        self._session.addTag(self._name)

    def _interrupt(self) -> None:
        self._session.interruptTag(self._name)


class ConnectRunner:
    is_local = False
    driver_address = None

    def __init__(self, start: Callable[[], Any]) -> None:
        self._start, self._secret = start, uuid.uuid4().hex

    @classmethod
    @contextmanager
    def launch(cls, settings: SparkOptions) -> Iterator[Self]:
        with ExitStack() as stack:
            yield cls(lambda: stack.enter_context(_remote_session(settings)))

    @cached_property
    def session(self) -> Any:
        return self._start()

    @cached_property
    def slots(self) -> int:
        """A range has as many partitions as the server has cores for."""
        parts = self.session.range(1 << 16).selectExpr("spark_partition_id() + 1 as number")
        (row,) = _Query(
            "count slots", self.session, parts.agg({"number": "max"}).collect, self._secret
        ).watch()
        asked, up = slots_asked_for(self._setting), int(row[0])
        return max(asked, up) if is_elastic(self._setting) else asked or up

    @property
    def capacity(self) -> Capacity:
        return capacity_of(self._setting)

    def share(self, value: Item) -> Shared[Item]:
        return Parceled(self.session, value)

    def map(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item], nbytes: int = 0
    ) -> list[Result]:
        return self.start(label, task, items, nbytes).watch()

    def map_partitions(
        self, label: str, task: Callable[[int, Iterable[Any]], Result], frame: Any
    ) -> list[Result]:
        rows = on_partitions(frame, self._secret, partial(result_row, task), ROWS)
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
            yield (
                partition,
                receive(partition, combined(messages, combine) if combine else messages),
            )

        rows = self._tasks(lambda own: addressed(send(own)), items, nbytes)
        if middle:
            rows = self._moved(rows, middle.partitions, lambda *own: addressed(middle.send(*own)))
        rows = self._moved(rows, partitions, received)
        return self._query(label, rows).watch()

    def start(
        self, label: str, task: Callable[[Item], object], items: Sequence[Item], nbytes: int = 0
    ) -> BackgroundJob:
        rows = self._tasks(
            lambda own: ((n, task(item)) for n, item in own), [*enumerate(items)], nbytes
        )
        return self._query(label, rows)

    @contextmanager
    def pin(self, label: str, items: Sequence[Item]) -> Iterator[Callable[[Any], list[Any]]]:
        yield lambda task: self.map(label, task, items)

    def _query(self, label: str, rows: Any) -> BackgroundJob:
        """Its results are the rows' values, in the order of their keys."""
        return _Query(label, self.session, partial(collect_values, rows), self._secret)

    def _tasks(
        self, task: Callable[[Iterable[Item]], Keyed], items: Sequence[Item], nbytes: int
    ) -> Any:
        """Each task unpacks only its own items."""
        hands = [zlib.compress(pickle.dumps(own), 1) for own in dealt(items, nbytes, self.slots)]
        parcel, shared = parcel_of(self.session, hands), self.share(task)

        def run(_: int, batches: Iterable[Any]) -> Iterator[Any]:
            for number in [number for batch in batches for number in batch["id"].to_pylist()]:
                yield from as_batches(shared.value(pickle.loads(zlib.decompress(parcel(number)))))

        numbers = self.session.range(0, len(hands), 1, max(len(hands), 1))
        return on_partitions(numbers, self._secret, run, ROWS)

    def _moved(self, rows: Any, partitions: int, task: Callable[[int, Keyed], Keyed]) -> Any:
        """An empty row for each partition makes sure that its task runs."""
        shared = self.share(task)

        def run(_: int, batches: Iterable[Any]) -> Iterator[Any]:
            rows = (
                row for b in batches for row in zip(b["key"].to_pylist(), b["data"], strict=True)
            )
            for partition, own in groupby(rows, itemgetter(0)):
                messages = (pickle.loads(data.as_buffer()) for _, data in own if data.is_valid)
                yield from as_batches(shared.value(partition, messages))

        empty = self.session.range(0, partitions, 1, 1).selectExpr("int(id)", "binary(null)")
        rows, count = rows.union(empty), max(partitions, 1)
        if hasattr(type(rows), "repartitionById") and self._server_version >= (4, 1):
            return on_partitions(rows.repartitionById(count, "key"), self._secret, run, ROWS)
        rows = rows.repartition(count, "key").sortWithinPartitions("key")
        return on_partitions(rows, self._secret, run, ROWS)

    @cached_property
    def _server_version(self) -> tuple[int, ...]:
        return tuple(map(int, self.session.version.split(".")[:2]))

    def _setting(self, name: str) -> str | None:
        with suppress(Exception):  # a managed server may hide any of them
            return self.session.conf.get(name, None)  # type: ignore[no-any-return]
        return None


@contextmanager
def _remote_session(settings: SparkOptions) -> Iterator[Any]:
    """The URL may hold a token, so only its host is ever shown."""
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
            socket.create_connection(
                (host, port), _CONNECT_SECONDS
            ).close()  # gRPC would try for minutes
        from pyspark.sql import SparkSession

        session = SparkSession.builder.remote(url).config(map=dict(settings.conf)).getOrCreate()
        _ = session.version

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
