"""Training when no task can reach the driver, as under Spark Connect: one task leads.

The leader holds the first slice and runs the driver's loop. It leaves its address in the work
folder, and the other slices connect to it. If one is missing or lost, the job ends, and the driver
starts another from the checkpoint.
"""

import os
import queue
import secrets
import socket
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from bpe_spark.arrays import I32
from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.progress import log
from bpe_spark.spark.failures import UnreachableError
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import unsealed, write_sealed
from bpe_spark.trainers.exchange.channel import FINISHED, Address, Link, Listener, serve_slice
from bpe_spark.trainers.learner import Learner
from bpe_spark.trainers.loop import Learned, learned_by, run_rounds
from bpe_spark.trainers.messages import Answerer, Request, SliceBuilder, pack_request
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.slicing import SliceCount, Slicer, SliceRows

_MOST_FAILURES, _POLL_SECONDS = 4, 0.3


class _Outcome(NamedTuple):
    """What became of a task. A leader that sets nothing has lost a slice."""

    learned: Learned | None = None
    failure: Message | None = None
    slices: int = 0  # that came, if too few did
    is_unreachable: bool = False


class _SliceLostError(Exception):
    pass


def learn_in_tasks(
    runner: Runner,
    learner: Learner,
    slicer: Slicer,
    count: SliceCount,
    options: TrainOptions,
    work: Location,
) -> Learned | None:
    """None if several slices are needed and they cannot reach each other."""
    slices, failures = count.wanted, 0
    while failures < _MOST_FAILURES:
        team = _Team(learner, options, work, slices, work / f"leaders/{uuid.uuid4().hex}")
        team.permit.write_bytes(b"")
        try:
            leader, *followers = runner.map(
                "Training", team.run, list(enumerate(slicer.deal(slices)))
            )
        finally:
            team.permit.remove()
        if leader.learned is not None:
            return leader.learned
        for outcome in (leader, *followers):
            if outcome.failure is not None:
                raise BpeSparkError(outcome.failure)
        if any(follower.is_unreachable for follower in followers):
            if count.least > 1:
                return None
            log.warning("Tasks cannot reach each other. Going on with one slice.")
            slices = 1
        elif count.least <= (came := leader.slices) < slices:
            log.warning(f"Only {came} of {slices} slices got a slot. Going on with {came}.")
            slices = came
        else:
            log.warning("A slice was lost or got no slot. Starting the slices again.")
            slices, failures = count.wanted, failures + 1
    raise refusal(
        "Spark did not keep {:,} slices running. Give it more slots, or raise {connect_timeout} or "
        "{slice_timeout}. The same command resumes the run.",
        slices,
    )


@dataclass(frozen=True)
class _Team:
    learner: Learner
    options: TrainOptions
    work: Location
    slices: int
    notes: Location
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    @property
    def permit(self) -> Location:
        """It is there while the driver, which holds the folder's lock, waits for this job."""
        return self.notes / "permit"

    def run(self, numbered_rows: tuple[int, SliceRows]) -> _Outcome:
        """A failure is a result too, since Spark's second attempt would find the others gone."""
        try:
            return self._follow(numbered_rows) if numbered_rows[0] else self._lead(numbered_rows[1])
        except BpeSparkError as error:
            return _Outcome(failure=error.message)
        except Exception as error:
            failure = Message("A training task failed: {!r}. Run it again to resume.", error)
            return _Outcome(failure=failure)

    def _lead(self, rows: SliceRows) -> _Outcome:
        options, posted = self.options, self.notes / "address.json"
        if posted.exists():  # the others have left, with this task's last attempt
            return _Outcome()
        links: dict[int, Link] = {}
        try:
            if self.slices > 1:
                self._gather(links, posted)
            if len(links) + 1 < self.slices:
                return _Outcome(slices=len(links) + 1)
            exchange = _LeaderExchange(rows, self.learner.build_slice, list(links.values()))
            run_rounds(self.learner, exchange, options, self.work, self._check_permit)
            for link in links.values():
                with suppress(OSError):
                    link.connection.send_bytes(FINISHED)
            return _Outcome(learned_by(self.learner, options))
        except _SliceLostError:
            return _Outcome()
        finally:
            for link in links.values():
                link.connection.close()

    def _gather(self, links: dict[int, Link], posted: Location) -> None:
        host = os.environ.get("SPARK_LOCAL_IP") or socket.gethostbyname(socket.gethostname())
        options = self.options
        listener = Listener(host, options.driver_port, host, options, self.secret)
        try:
            address = listener.address
            write_sealed(posted, {"host": host, "port": address.port, "patience": address.patience})
            with suppress(queue.Empty):
                while len(links) + 1 < self.slices:
                    link = listener.arrivals.get(timeout=options.connect_timeout)
                    links[link.index] = link
        finally:
            listener.close()
            write_sealed(posted, {})

    def _follow(self, numbered_rows: tuple[int, SliceRows]) -> _Outcome:
        posted = self.notes / "address.json"
        deadline = time.monotonic() + self.options.connect_timeout
        while not posted.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        found = posted.exists() and unsealed(posted.read_bytes())
        if not (found and "host" in found):
            return _Outcome()
        address = Address(found["host"], found["port"], self.secret, found["patience"])
        try:
            serve_slice(address, 0, self.learner.build_slice, numbered_rows)
        except UnreachableError:
            return _Outcome(is_unreachable="host" in (unsealed(posted.read_bytes()) or {}))
        except (OSError, EOFError):
            pass  # the leader's task says what became of it
        return _Outcome()

    def _check_permit(self) -> None:
        if not self.permit.exists():
            raise BpeSparkError("The run that started this task has ended.")


@dataclass
class _LeaderExchange:
    rows: SliceRows
    build: SliceBuilder
    links: list[Link]
    merges: int = 0

    @cached_property
    def _first_slice(self) -> Answerer:
        return self.rows.load(self.build)

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        unseen, self.merges = pairs[2 * self.merges :], len(pairs) // 2
        try:
            for link in self.links:
                link.connection.send_bytes(pack_request(request, unseen))
            answer = self._first_slice.answer(request, unseen)
            return [answer, *(link.connection.recv_bytes() for link in self.links)]
        except (OSError, EOFError) as error:
            raise _SliceLostError from error
