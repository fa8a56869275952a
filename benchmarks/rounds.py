"""The driver's part in training with more slices than this machine has cores.

Real slices answer once, in turn, and their answers and times are recorded. Then the driver trains
again over its own sockets, and another process sends those answers back after a delay.
"""

import json
import multiprocessing
import resource
import sys
import time
from collections.abc import Sequence
from contextlib import closing

from benchmarks.harness import Bench, measure, require
from benchmarks.report import Table, gigabytes
from benchmarks.scale import BUILD, train
from benchmarks.zipf import zipf_table
from bpe_spark.arrays import I32
from bpe_spark.storage import Location
from bpe_spark.trainers.exchange.channel import Address, Listener, connect
from bpe_spark.trainers.exchange.sockets import SocketExchange
from bpe_spark.trainers.messages import Request
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.slicing import SliceCount, Slicer
from bpe_spark.wordcount.table import open_table

_DELAY_SECONDS = 0.001
_LOOPBACK = "127.0.0.1"


def rounds(bench: Bench) -> Table:
    columns = ["Words", "Slices", "Rounds", "Answers", "Slowest slices", "Driver's CPU", "Replay"]
    table, counted = Table(columns), bench.output("words")
    bench.ours("count", "--input", bench.corpora.copies("all", 1), "--output", counted)
    for name, words, counts in (
        ("*all*", counted, (64, 256, 1024)),
        ("Zipf", zipf_table(bench.work / "zipf-30000000", 30_000_000), (16, 64, 256, 1024)),
    ):
        for slices in counts:
            facts = measure([sys.executable, "-m", __name__, words, slices]).facts
            times = (f"{facts[part]:.1f} s" for part in ("slices", "driver", "replay"))
            label = f"{name}, {gigabytes(facts['table'])}"
            table.add(
                label, f"{slices:,}", f"{facts['rounds']:,}", gigabytes(facts["bytes"]), *times
            )
    return table


class _Recorder:
    """An exchange that keeps every round's answers, and adds up each round's longest time."""

    def __init__(self, slicer: Slicer, slices: int) -> None:
        self._slices, self._sent = [rows.load(BUILD) for rows in slicer.deal(slices)], 0
        self.answers: list[list[bytes]] = []
        self.slowest_seconds = 0.0

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        unseen, self._sent = pairs[self._sent :], len(pairs)
        answers, slowest = [], 0.0
        for part in self._slices:
            started = time.thread_time()
            answers.append(part.answer(request, unseen))
            slowest = max(slowest, time.thread_time() - started)
        self.answers.append(answers)
        self.slowest_seconds += slowest
        return answers


def _replay(address: Address, recorded: list[list[bytes]]) -> None:
    """Stand in for all the tasks. The first request tells them to load, and gets no content."""
    connections = [connect(address, task) for task in range(len(recorded[0]))]
    for answers in ([b""] * len(connections), *recorded):
        for connection in connections:
            connection.recv_bytes()
        time.sleep(_DELAY_SECONDS)
        for connection, answer in zip(connections, answers, strict=True):
            connection.send_bytes(answer)


def _simulate(words: str, slices: int) -> dict[str, float]:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    slicer = Slicer(dict.fromkeys(open_table(Location.of(words)).parts, 1), 1)
    train(_Recorder(Slicer({}, 1), 1))  # loads the kernels
    recorder, options = _Recorder(slicer, slices), TrainOptions()
    merges = train(recorder).merges
    with closing(Listener(_LOOPBACK, _LOOPBACK, b"secret", options)) as listener:
        arguments = (listener.address, recorder.answers)
        multiprocessing.get_context("fork").Process(target=_replay, args=arguments).start()
        while listener.arrivals.qsize() < slices:
            time.sleep(0.1)
        count = SliceCount(slices, slices)
        exchange = SocketExchange(listener.arrivals, count, options, lambda: None, print)
        started, busy = time.perf_counter(), time.thread_time()
        trainer = train(exchange)
        times = {"replay": time.perf_counter() - started, "driver": time.thread_time() - busy}
    require(trainer.merges == merges, "the replay's merges")
    return {"table": slicer.nbytes, "slices": recorder.slowest_seconds, **times, **trainer.traffic}


if __name__ == "__main__":
    print(json.dumps(_simulate(sys.argv[1], int(sys.argv[2]))))
