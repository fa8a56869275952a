"""Run training over the socket exchange, led by the driver or by the first task.

The driver leads if tasks can connect to it. Under Spark Connect they cannot, so the first task
runs the same loop over the same exchange. Either way, a job that fails or stalls is replaced by a
new one, which goes on from the checkpoint.
"""

import os
import queue
import secrets
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.progress import log
from bpe_spark.spark.failures import JobError, UnreachableError
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import read_sealed, write_sealed
from bpe_spark.trainers.exchange.channel import Address, Link, Listener
from bpe_spark.trainers.exchange.sockets import STALLED, SliceServer, SocketExchange, StalledError
from bpe_spark.trainers.folder import load_checkpoint
from bpe_spark.trainers.loop import Learned, Training
from bpe_spark.trainers.slicing import SliceCount, Slicer

_MOST_FAILURES_IN_A_ROW = 4
_POLL_SECONDS, _PAUSE_SECONDS = 0.3, 3


def learn_over_sockets(
    runner: Runner, training: Training, slicer: Slicer, count: SliceCount
) -> Learned:
    """Train to the end, in as many jobs as it takes, unless tasks cannot reach the leader."""
    if runner.is_local and count.wanted > runner.slots:
        log.warning(f"There are slots for {runner.slots} of {count.wanted} workers. Going on.")
        count = count._replace(wanted=runner.slots)
    lead = _lead_from_driver if runner.driver_address else _lead_from_first_task
    server = SliceServer(slicer, training.learner.build_slice)
    failures, last_checkpoint = 0, None
    while True:
        try:
            return lead(runner, training, server, count)
        except JobError as error:
            checkpoint = load_checkpoint(training.work)
            failures = failures + 1 if checkpoint == last_checkpoint else 1
            if failures == _MOST_FAILURES_IN_A_ROW:
                raise
            last_checkpoint, cause = checkpoint, "A slice was lost, and its job failed."
            if isinstance(error, StalledError):
                seconds = training.options.slice_timeout
                cause = f"A slice gave no answer in {seconds:g} s."
                options = replace(training.options, slice_timeout=2 * seconds)
                training = replace(training, options=options)
            log.warning(f"{cause} Starting the slices again.")
            time.sleep(_PAUSE_SECONDS)  # Spark takes as long to kill the tasks, and free their port


def _lead_from_driver(
    runner: Runner, training: Training, server: SliceServer, count: SliceCount
) -> Learned:
    def check_job() -> None:
        if job.wait(0):
            job.results()  # raises, since tasks end early only by failing

    options, (bind_address, host) = training.options, runner.driver_address or ("", "")
    bind_address, host = options.bind_address or bind_address, options.driver_host or host
    with closing(Listener(bind_address, host, secrets.token_bytes(32), options)) as listener:
        job = runner.start("Training", partial(server.serve, listener.address), range(count.wanted))
        try:
            training.run(SocketExchange(listener.arrivals, count, options, check_job, log.warning))
            job.wait(2)
        finally:
            job.cancel()
    return training.learned()


def _lead_from_first_task(
    runner: Runner, training: Training, server: SliceServer, count: SliceCount
) -> Learned:
    notes = training.work / f"leaders/{uuid.uuid4().hex}"
    training = replace(training, check_lock=partial(_check_permit, notes))
    tasks = _TaskLedJob(training, server, count, notes)
    with ExitStack() as stack:
        (notes / "permit").write_bytes(b"")
        stack.callback((notes / "permit").remove)
        job = runner.start("Training", tasks.run, range(count.wanted))
        stack.callback(job.cancel)
        has_ended, shown = False, 0
        while not has_ended:
            has_ended = job.wait(_PAUSE_SECONDS)
            while (warning := notes / f"warning-{shown}").exists():
                log.warning(warning.read_bytes().decode())
                shown += 1
            if (notes / "stalled").exists():
                raise StalledError(STALLED)
        outcome: Learned | BpeSparkError = job.results()[0]
    if isinstance(outcome, BpeSparkError):
        raise outcome
    return outcome


def _check_permit(notes: Location) -> None:
    if not (notes / "permit").exists():
        raise BpeSparkError("The run that started this task has ended.")


@dataclass
class _TaskLedJob:
    """The tasks of a job whose first task leads. They and the driver leave files in `notes`:

    permit         by the driver, for as long as it holds the folder's lock and waits for the job
    address.json   by the leader: where it listens
    warning-N      by the leader, for the driver to show
    stalled        by the leader, for the driver to cancel the job
    ended          by the leader, so that no task tries to connect any more
    unreachable    by a task that could not connect
    """

    training: Training
    server: SliceServer
    count: SliceCount
    notes: Location
    _secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)
    _warnings: int = 0

    def run(self, task: int) -> Learned | BpeSparkError | None:
        """Run one task. The leader returns its error, since Spark would retry a raised one."""
        if task:
            self._follow(task)
            return None
        try:
            return self._lead()
        except BpeSparkError as error:
            if isinstance(error, StalledError):
                (self.notes / "stalled").write_bytes(b"")
            return error
        except Exception as error:
            return refusal("A training task failed: {!r}. Run it again to resume.", error)

    def _lead(self) -> Learned:
        options, arrivals = self.training.options, queue.SimpleQueue[Link]()
        with ExitStack() as stack:
            stack.callback((self.notes / "ended").write_bytes, b"")
            if (self.notes / "address.json").exists():  # this is Spark's second attempt
                raise JobError("The task that led the training was lost. Run it again to resume.")
            if self.count.wanted > 1:
                host = os.getenv("SPARK_LOCAL_IP") or socket.gethostbyname(socket.gethostname())
                listener = stack.enter_context(closing(Listener(host, host, self._secret, options)))
                place = [host, listener.address.port, listener.address.patience]
                write_sealed(self.notes / "address.json", {"address": place})
                arrivals = listener.arrivals
            arrivals.put(Link(0, _LocalConnection(replace(self.server).answer)))
            exchange = SocketExchange(arrivals, self.count, options, self._check_job, self._warn)
            self.training.run(exchange)
        return self.training.learned()

    def _follow(self, task: int) -> None:
        posted, ended = self.notes / "address.json", self.notes / "ended"
        deadline = time.monotonic() + self.training.options.connect_timeout
        while not (posted.exists() or ended.exists()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if ended.exists() or not posted.exists():  # the leader may be waiting for this very slot
            return
        host, port, patience = read_sealed(posted)["address"]
        try:
            self.server.serve(Address(host, port, self._secret, patience), task)
        except UnreachableError:
            (self.notes / "unreachable").write_bytes(b"")
        except (OSError, EOFError):
            time.sleep(_PAUSE_SECONDS)  # a leader that has failed is about to say so
            if not ended.exists():
                raise

    def _check_job(self) -> None:
        _check_permit(self.notes)
        if self.count.least > 1 and (self.notes / "unreachable").exists():
            raise UnreachableError("Tasks cannot reach each other.")

    def _warn(self, text: str) -> None:
        (self.notes / f"warning-{self._warnings}").write_bytes(text.encode())
        self._warnings += 1


@dataclass
class _LocalConnection:
    """Stands in for a socket to the slice that the leading task holds itself."""

    answer: Callable[[bytes], bytes]
    _request: bytes = b""

    def send_bytes(self, request: bytes) -> None:
        self._request = request

    def recv_bytes(self) -> bytes:
        try:
            return self.answer(self._request)
        except OSError as error:  # it must not pass for a lost connection
            raise JobError(f"A training task failed: {error}. Run it again to resume.") from error

    def close(self) -> None:
        pass
