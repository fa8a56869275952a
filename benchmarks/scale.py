"""Training as the word table grows."""

import json
import resource
import sys
from functools import partial

import psutil

from benchmarks.harness import Bench, measure
from benchmarks.in_process import InProcessExchange
from benchmarks.report import Table, gigabytes
from benchmarks.zipf import zipf_table
from bpe_spark.storage import Location
from bpe_spark.trainers.bpe.driver import Trainer
from bpe_spark.trainers.bpe.slice import Slice
from bpe_spark.trainers.criteria import Criteria
from bpe_spark.trainers.messages import Exchange
from bpe_spark.trainers.slicing import Slicer
from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.table import open_table

_VOCAB_SIZE, _ONE_SLICE_WORDS = 131_072, 30_000_000
CRITERIA = Criteria(_VOCAB_SIZE - 257)
BUILD = partial(Slice.build, tokens=CRITERIA.tokens)


def zipf(bench: Bench) -> Table:
    columns = ["Distinct words", "Their bytes", "Time", "Driver", "Executors and JVM"]
    table = Table([*columns, "Slice, per byte"])
    for words in (_ONE_SLICE_WORDS, 150_000_000):
        folder, output = zipf_table(bench.work / f"zipf-{words}", words), bench.output("zipf")
        arguments = ["--words", folder, "--pattern", "gpt2", "--output", output]
        run = bench.ours("train", *arguments, "--vocab-size", _VOCAB_SIZE)
        size = json.loads((output / "_manifest.json").read_text())["totals"]["word_bytes"]
        per_byte = ""
        if words == _ONE_SLICE_WORDS:
            added = measure([sys.executable, "-m", "benchmarks.scale", folder]).facts["bytes"]
            per_byte = f"{added / size:.1f}"
        memory = map(gigabytes, (run.own_peak_bytes, run.peak_bytes - run.own_peak_bytes))
        table.add(f"{words:,}", gigabytes(size), f"{run.seconds:.1f} s", *memory, per_byte)
    return table


def train(exchange: Exchange, criteria: Criteria = CRITERIA) -> Trainer:
    trainer = Trainer(exchange, criteria, 4 * criteria.tokens)
    for _ in trainer.rounds():
        pass
    return trainer


def _slice_memory(words: str) -> int:
    """All that loading and training add to the process's peak, the driver's table included."""
    train(InProcessExchange.of(WordBatch.of({b"aaab": 3}), BUILD, 1), Criteria(3))
    [rows] = Slicer(dict.fromkeys(open_table(Location.of(words)).parts, 1), 1).deal(1)
    before = psutil.Process().memory_info().rss
    train(InProcessExchange([rows.load(BUILD)]), CRITERIA)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before


if __name__ == "__main__":
    print(json.dumps({"bytes": _slice_memory(sys.argv[1])}))
