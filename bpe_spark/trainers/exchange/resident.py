"""The main exchange: one long Spark task per slice, each connected to the driver.

A task that Spark retries connects again and is sent every merge so far, while the others keep
their state. When a slice stays away or stalls, or the job fails, the job is replaced by a new
*generation* of tasks, cut to the slots that there are. While there are fewer than wanted,
placeholder tasks wait in Spark's queue, and the next generation takes over the slots that they get.
"""

import select
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from bpe_spark.arrays import I32
from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.progress import log
from bpe_spark.spark.failures import JobError, UnreachableError
from bpe_spark.spark.runner import Job, Runner
from bpe_spark.trainers.exchange.channel import FINISHED, Link, Listener, hold_slot, serve_slice
from bpe_spark.trainers.exchange.jobs import JobExchange
from bpe_spark.trainers.messages import Request, SliceBuilder, pack_request
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.slicing import SliceCount, Slicer

_POLL_MILLISECONDS = 20
_MOST_FAILURES_IN_A_ROW = 3


class ResidentExchange:
    def __init__(
        self,
        runner: Runner,
        slicer: Slicer,
        build: SliceBuilder,
        count: SliceCount,
        options: TrainOptions,
    ) -> None:
        slices = count.wanted
        if runner.is_local and slices > runner.slots:
            log.warning(f"There are slots for {runner.slots} of {slices} workers. Going on.")
            slices = runner.slots
        self._runner, self._slicer, self._build, self.slices = runner, slicer, build, slices
        self._connect_seconds, self._answer_seconds = options.connect_timeout, options.slice_timeout
        self._wanted, self._least = slices, count.least
        bind_address, host = runner.driver_address or ("", "")
        self._listener = Listener(
            options.bind_address or bind_address,
            options.driver_port,
            options.driver_host or host,
            options,
        )
        self._placeholder_job: Job | None = None
        self._placeholders: list[Link] = []
        self._last_slot_at = 0.0
        self._links: dict[int, Link] = {}
        self._spares: dict[int, list[Link]] = defaultdict(list)
        self._generation = self._failures = 0
        self._fallback: JobExchange | None = None
        self._job = self._launch()

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        self._take_back_slots()
        while self._fallback is None:
            if (answers := self._round(request, pairs)) is not None:
                self._failures = 0
                return answers
        return self._fallback.ask(request, pairs)

    def close(self, finished: bool) -> None:
        self._listener.close()
        if finished:
            for link in self._links.values():
                with suppress(OSError):
                    link.connection.send_bytes(FINISHED)
            self._job.wait(2)
        self._stop_job()
        if self._fallback is not None:
            self._fallback.close(finished)

    def _take_back_slots(self) -> None:
        """Only between rounds, and once no more seem to come: every slice must load again."""
        if self._fallback or self.slices == self._wanted or len(self._links) < self.slices:
            return
        if self._placeholder_job is None:
            hold = partial(hold_slot, self._listener.address, self._generation)
            missing = range(self.slices, self._wanted)
            self._placeholder_job = self._runner.start("Training", hold, missing)
        self._adopt_arrivals()
        slots = self.slices + len({link.index for link in self._placeholders})
        has_settled = time.monotonic() - self._last_slot_at > self._connect_seconds
        if slots == self._wanted or (slots > self.slices and has_settled):
            log.info(f"There are slots for {slots} slices again. Going on with {slots}.")
            self._stop_job()
            self.slices = slots
            self._job = self._launch()

    def _round(self, request: Request, pairs: I32) -> list[bytes] | None:
        """Every slice's answer, or None if the job had to be replaced."""
        answers: dict[int, bytes] = {}
        asked: dict[int, Link] = {}  # by descriptor
        poller = select.poll()
        unasked = list(self._links.values())
        changed_at = time.monotonic()
        while True:
            for link in unasked:
                if self._send(link, request, pairs):
                    asked[link.connection.fileno()] = link
                    poller.register(link.connection, select.POLLIN)
            for descriptor, _ in poller.poll(_POLL_MILLISECONDS):
                poller.unregister(descriptor)
                link, changed_at = asked.pop(descriptor), time.monotonic()
                try:
                    answers[link.index] = link.connection.recv_bytes()
                except (OSError, EOFError):
                    self._drop(link)
            if len(answers) == self.slices:
                return list(answers.values())
            if unasked := self._adopt_arrivals():
                changed_at = time.monotonic()
            elif self._replace_broken_job(time.monotonic() - changed_at):
                return None

    def _send(self, link: Link, request: Request, pairs: I32) -> bool:
        try:
            link.connection.send_bytes(pack_request(request, pairs[2 * link.merges :]))
        except OSError:
            self._drop(link)
            return False
        link.merges = len(pairs) // 2
        return True

    def _drop(self, link: Link) -> None:
        link.connection.close()
        del self._links[link.index]
        log.info(f"Slice {link.index} was lost; waiting for Spark to run it again.")

    def _adopt_arrivals(self) -> list[Link]:
        """Link the slices that have none. A second attempt at a linked slice waits as a spare."""
        while not self._listener.arrivals.empty():
            link = self._listener.arrivals.get()
            if link.generation == self._generation and link.index >= self.slices:
                self._placeholders.append(link)
                self._last_slot_at = time.monotonic()
            elif link.generation == self._generation:
                self._spares[link.index].append(link)
            else:
                link.connection.close()
        if len(self._links) == self.slices:
            return []
        waiting = [index for index, spares in self._spares.items() if spares]
        adopted = {i: self._spares[i].pop() for i in waiting if i not in self._links}
        self._links |= adopted
        return list(adopted.values())

    def _replace_broken_job(self, quiet_seconds: float) -> bool:
        linked = len(self._links)
        if self._job.wait(0):
            self._recover_from_failed_job()
        elif self._least <= linked < self.slices and quiet_seconds > self._connect_seconds:
            log.warning(
                f"Only {linked} of {self.slices} slices got a slot. Going on with {linked}."
            )
            self.slices = linked
        elif quiet_seconds <= self._answer_seconds:
            return False
        elif 0 < linked < self._least:
            raise BpeSparkError(
                f"The word table needs {self._least} slices to fit in memory, and Spark has given "
                f"{linked} slots. Give it more executors, and run the same command again to resume."
            )
        elif linked:
            remedy = Message("If it is only slow, raise {slice_timeout} or {workers}.")
            self._note_failure(f"A slice gave no answer in {self._answer_seconds:g} s.", remedy)
            self._answer_seconds *= 2
        else:
            raise BpeSparkError(
                f"Spark ran no training task in {self._answer_seconds:g} s. Check that the cluster "
                "has a free executor, and run the same command again to resume."
            )
        self._stop_job()
        if self._fallback is None:
            self._job = self._launch()
        return True

    def _recover_from_failed_job(self) -> None:
        try:
            self._job.results()
        except UnreachableError as error:
            log.warning(
                Message("{} Going on with {exchange:jobs}, which is slower.", error.message)
            )
            self._fallback = JobExchange(self._runner, self._slicer, self._build, self.slices)
        except JobError:
            if self._failures >= _MOST_FAILURES_IN_A_ROW:
                raise
            self._note_failure("The slices' job failed.", Message())

    def _note_failure(self, what: str, remedy: Message) -> None:
        self._failures += 1
        if self._failures > _MOST_FAILURES_IN_A_ROW:
            raise refusal("{} {} The same command resumes the run.", what, remedy)
        log.warning(f"{what} Starting the slices again.")

    def _launch(self) -> Job:
        self._generation += 1
        serve = partial(serve_slice, self._listener.address, self._generation, self._build)
        return self._runner.start(
            "Training", serve, list(enumerate(self._slicer.deal(self.slices)))
        )

    def _stop_job(self) -> None:
        self._job.cancel()
        if self._placeholder_job:
            self._placeholder_job.cancel()
        placeholders, self._placeholders, self._placeholder_job = self._placeholders, [], None
        for links in [self._links.values(), placeholders, *self._spares.values()]:
            for link in links:
                link.connection.close()
        self._links.clear()
        self._spares.clear()
