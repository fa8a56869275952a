"""The merge loop as workers, words and slices grow."""

import json
import resource
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import psutil

from benchmarks.harness import Bench, Run, measure, require
from benchmarks.in_process import InProcessExchange
from benchmarks.report import Table, gigabytes
from benchmarks.zipf import zipf_table
from bpe_spark.arrays import I32
from bpe_spark.spark.options import SparkOptions
from bpe_spark.storage import Location
from bpe_spark.training.criteria import Criteria
from bpe_spark.training.merges.driver import Trainer
from bpe_spark.training.merges.slice import Slice
from bpe_spark.training.messages import Request
from bpe_spark.training.options import TrainOptions
from bpe_spark.training.sizing import SliceCount
from bpe_spark.training.slicing import Slicer
from bpe_spark.words.batch import WordBatch
from bpe_spark.words.table import open_table

OPTIONS = TrainOptions(vocab_size=(131_072,))
CRITERIA = Criteria(131_072 - 257)
BUILD = partial(Slice.build, tokens=CRITERIA.tokens)


def workers(bench: Bench) -> Table:
    table = Table(["Words", "Workers", "Merge loop", "Speed-up", "Driver's CPU", "With loading"])
    tables = {"all": _words(bench), "30 million, Zipf": _zipf(bench, 30_000_000)}
    for label, words in tables.items():
        programs = {str(count): partial(_probe, "loop", words, count) for count in (1, 2)}
        runs = bench.alternate("merge loop", programs, once=() if label == "all" else (*programs,))
        one, two = runs.values()
        require(one.facts["merges"] == two.facts["merges"], "the merges of one worker and of two")
        for name, run in runs.items():
            times = (f"{run.facts[key]:.1f} s" for key in ("driver_seconds", "total_seconds"))
            speedup = f"{one.seconds / run.seconds:.2f}"
            table.add(label, name, f"{run.seconds:.1f} s", speedup, *times)
    return table


def slices(bench: Bench) -> Table:
    table = Table(["Slices", "Rounds", "Sent to the driver", "Driver's CPU", "Slices' CPU, in all"])
    runs = {count: _probe("slices", _words(bench), count).facts for count in (2, 8, 32)}
    require(len({facts["merges"] for facts in runs.values()}) == 1, "the merges across slices")
    for count, facts in runs.items():
        times = (f"{facts[key]:.1f} s" for key in ("driver_seconds", "slice_seconds"))
        table.add(count, f"{facts['rounds']:,}", f"{facts['bytes'] / 1e6:.0f} MB", *times)
    return table


def zipf(bench: Bench) -> Table:
    columns = ["Distinct words", "Their bytes", "Time", "Driver", "Executors and JVM"]
    table = Table([*columns, "Slice, per byte"])
    for words in (3_000_000, 30_000_000):
        folder, output = _zipf(bench, words), bench.output("zipf")
        arguments = ["--words", folder, "--pattern", "gpt2", "--output", output]
        run = bench.ours("train", *arguments, "--vocab-size", OPTIONS.largest_size)
        size = json.loads((output / "_manifest.json").read_text())["totals"]["word_bytes"]
        per_byte = _probe("slice_memory", folder, 1).facts["bytes"] / size
        memory = map(gigabytes, (run.own_peak_bytes, run.peak_bytes - run.own_peak_bytes))
        table.add(f"{words:,}", gigabytes(size), f"{run.seconds:.1f} s", *memory, f"{per_byte:.1f}")
    return table


def _zipf(bench: Bench, words: int) -> Path:
    return zipf_table(bench.work / f"zipf-{words}", words)


def _words(bench: Bench) -> Path:
    folder = bench.work / "words-all"
    corpus = bench.corpora.copies("all", 1)
    bench.ours("count", "--input", corpus, "--output", folder, "--pattern", "gpt2", "--overwrite")
    return folder


def _probe(name: str, words: Path, count: int) -> Run:
    return measure([sys.executable, "-m", "benchmarks.scale", name, words, count])


class _TimedExchange(InProcessExchange):
    seconds = 0.0

    def ask(self, request: Request, pairs: I32) -> Sequence[bytes]:
        started = time.process_time()
        answers = super().ask(request, pairs)
        self.seconds += time.process_time() - started
        return answers


def _train(exchange: object, criteria: Criteria = CRITERIA) -> dict[str, float]:
    """Times count from the end of the first round, by when the slices have loaded."""
    trainer = Trainer(exchange, criteria, 4 * CRITERIA.tokens)
    launched, rounds = time.perf_counter(), trainer.rounds()
    next(rounds)
    started, cpu = time.perf_counter(), time.process_time()
    for _ in rounds:
        pass
    return {
        "seconds": time.perf_counter() - started,
        "total_seconds": time.perf_counter() - launched,
        "driver_seconds": time.process_time() - cpu,
        "merges": hash(tuple(trainer.merges)),
        **trainer.traffic,
    }


def _probe_loop(shares: Slicer, count: int) -> dict[str, float]:
    pass
    pass
    from bpe_spark.spark.classic import ClassicRunner
    from bpe_spark.spark.exchanges.resident import ResidentExchange

    with ClassicRunner.launch(SparkOptions()) as runner:
        exchange = ResidentExchange(runner, shares, BUILD, SliceCount(count, count), OPTIONS)
        facts = _train(exchange)
        exchange.close(finished=True)
    return facts


def _probe_slices(shares: Slicer, count: int) -> dict[str, float]:
    exchange = _TimedExchange([share.load(BUILD) for share in shares.deal(count)])
    started = time.process_time()
    facts = _train(exchange)
    driver_seconds = time.process_time() - started - exchange.seconds
    return facts | {"slice_seconds": exchange.seconds, "driver_seconds": driver_seconds}


def _probe_slice_memory(shares: Slicer, count: int) -> dict[str, float]:
    """All that loading and training add to the process's peak, the driver's table included."""
    _train(InProcessExchange.of(WordBatch.of({b"aaab": 3}), BUILD, 1), Criteria(3))
    before = psutil.Process().memory_info().rss
    _train(InProcessExchange([share.load(BUILD) for share in shares.deal(count)]))
    return {"bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before}


if __name__ == "__main__":
    _, probe, words, count = sys.argv
    table_shares = Slicer(dict.fromkeys(open_table(Location.of(words)).files, 1), 1)
    print(json.dumps(globals()[f"_probe_{probe}"](table_shares, int(count))))
