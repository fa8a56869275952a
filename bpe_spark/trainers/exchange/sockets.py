"""The socket exchange (`--exchange resident`): long Spark tasks that answer over connections.

The *leader* is the process that runs the training loop. Every task connects to it, and is told
which slice to load. So one rule covers a lost task, too few slots and slots that come back: divide
the words among the tasks that are connected, and have each replay the merges so far.
"""

import queue
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat

from bpe_spark.arrays import I32
from bpe_spark.errors import Message, refusal
from bpe_spark.spark.failures import JobError
from bpe_spark.trainers.exchange.channel import Address, Link, connect
from bpe_spark.trainers.messages import NO_PAIRS, Answerer, Ask, Request, SliceBuilder
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.slicing import SliceCount, Slicer

_FINISHED = b""
_POLL_SECONDS = 0.3
STALLED = Message(
    "A slice gave no answer within {slice_timeout}. If it is only slow, raise that or {workers}. "
    "The same command resumes the run."
)


class StalledError(JobError):
    """A connected task gave no answer in time. Only cancelling its job frees its slot."""


@dataclass
class SocketExchange:
    """The leader's end, which sends each request to all slices and collects their answers."""

    arrivals: queue.SimpleQueue[Link]  # the tasks that have just connected
    count: SliceCount
    options: TrainOptions
    check_job: Callable[[], None]  # raises if it is no use waiting for more tasks
    warn: Callable[[str], None]
    _links: list[Link] = field(default_factory=list)  # those of the slices first, then idle ones
    _slices: int = 0  # that are loaded
    _merges_sent: int = 0
    _changed_at: float = field(default_factory=time.monotonic)  # when a task last came or went

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        if 0 < self._slices < self.count.wanted and self._can_start(self._slices + 1):
            self._slices = 0
            slots = min(len(self._links), self.count.wanted)
            self.warn(f"There are slots for {slots} slices again. Loading them.")
        while True:
            while not self._slices:
                self._load_slices()
            message = request.to_bytes(pairs[2 * self._merges_sent :])
            self._merges_sent = len(pairs) // 2
            answers = self._round_trip(repeat(message))
            if self._slices:
                return answers

    def close(self, finished: bool) -> None:
        self._take_arrivals()
        while self._links:
            connection = self._links.pop().connection
            if finished:
                with suppress(OSError):
                    connection.send_bytes(_FINISHED)
            connection.close()

    def _load_slices(self) -> None:
        """Wait for enough tasks, and have each load its share of the words afresh."""
        self._wait_for_tasks()
        wanted = self.count.wanted
        self._slices, self._merges_sent = min(len(self._links), wanted), 0
        if self._slices < wanted:
            self.warn(f"Only {self._slices} of {wanted} slices got a slot and connected. Going on.")
        # A task that Spark retries gets its slice again, so a slice's own error soon ends the job.
        self._links.sort(key=lambda link: link.task)
        loads = [Request(Ask.LOAD, index, self._slices) for index in range(self._slices)]
        self._round_trip(load.to_bytes(NO_PAIRS) for load in loads)

    def _wait_for_tasks(self) -> None:
        least, timeout, has_warned = self.count.least, self.options.slice_timeout, False
        while not self._can_start(least):
            self.check_job()
            waited = self._quiet_seconds() if len(self._links) < least else 0
            if waited > timeout:
                raise refusal(
                    "Spark ran {} training tasks in {:g} s, and the word table needs {} to fit in "
                    "memory. Give it more free executors, or set {workers} if fewer have room. "
                    "The same command resumes the run.",
                    *(len(self._links), timeout, least),
                )
            if waited > self.options.connect_timeout and not has_warned:
                has_warned = True
                self.warn(
                    f"{len(self._links)} training tasks have a slot, and the word table needs "
                    f"{least} to fit in memory. Waiting up to {timeout:g} s for more."
                )
            with suppress(queue.Empty):
                self.arrivals.put(self.arrivals.get(timeout=_POLL_SECONDS))  # wake when one comes

    def _can_start(self, least: int) -> bool:
        """Return whether all tasks are connected, or `least` are and no more seem to come."""
        self._take_arrivals()
        has_settled = self._quiet_seconds() > self.options.connect_timeout
        return len(self._links) >= self.count.wanted or (has_settled and len(self._links) >= least)

    def _take_arrivals(self) -> None:
        while not self.arrivals.empty():
            self._links.append(self.arrivals.get())
            self._changed_at = time.monotonic()

    def _quiet_seconds(self) -> float:
        return time.monotonic() - self._changed_at

    def _round_trip(self, messages: Iterable[bytes]) -> list[bytes]:
        """Send each slice a message, and return the answers. If one is lost, none stays loaded."""
        links, answers, lost = self._links[: self._slices], [], []
        for link, message in zip(links, messages, strict=False):
            try:
                link.connection.send_bytes(message)
            except OSError:
                lost.append(link)
        for link in links:
            try:
                if link not in lost:
                    answers.append(link.connection.recv_bytes())
            except BlockingIOError:  # the socket's time limit
                raise StalledError(STALLED) from None
            except (OSError, EOFError):
                lost.append(link)
        for link in lost:
            link.connection.close()
            self._links.remove(link)
        if lost:
            self._slices, self._changed_at = 0, time.monotonic()
            self.warn("A slice was lost. Loading all slices again, from the merges so far.")
        return answers


@dataclass
class SliceServer:
    """A task's end, which holds one slice at a time and answers the leader's requests from it."""

    slicer: Slicer
    build: SliceBuilder
    _slice: Answerer | None = None

    def serve(self, address: Address, task: int) -> None:
        """Connect to the leader, and answer until training is finished."""
        with connect(address, task) as connection:
            while (message := connection.recv_bytes()) != _FINISHED:
                connection.send_bytes(self.answer(message))
        self._slice = None

    def answer(self, message: bytes) -> bytes:
        request, new_pairs = Request.from_bytes(message)
        if request.ask == Ask.LOAD:
            self._slice = None  # free its memory first
            self._slice = self.slicer.deal(request.last)[request.first].load(self.build)
            return b""
        assert self._slice is not None
        return self._slice.answer(request, new_pairs)
