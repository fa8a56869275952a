"""The time and the memory of a plan of very many files."""

import shutil
import sys

from benchmarks.corpora import SEPARATOR
from benchmarks.harness import Bench, measure
from benchmarks.report import Table, gigabytes
from benchmarks.vocabularies import gpt2_file

_FILES = 1_000_000


def many_files(bench: Bench) -> Table:
    folder = bench.output("many-files")
    for number in range(_FILES):
        file = folder / f"{number // 1000:04}/part-{number:07}.jsonl"
        if number % 1000 == 0:
            file.parent.mkdir(parents=True)
            (first := file).write_text('{"text": "The river rises."}\n')
        else:
            file.hardlink_to(first)
    tokenizer = ("--tokenizer", gpt2_file(), "--eos", SEPARATOR)
    run = bench.ours("encode", "--input", folder, *tokenizer, "--output", bench.output("shards"))
    shutil.rmtree(folder)
    table = Table(["Files", "The driver's Python", "All processes"])
    table.add(f"{_FILES:,}", *map(gigabytes, (run.own_peak_bytes, run.peak_bytes)))
    return table


def listing(_: Bench) -> Table:
    """The driver's steps for files of 1 MB on a simulated object store, in CPU seconds."""
    steps = {"list": "List", "record": "Fingerprint", "plan": "Plan", "pickle": "Pickle tasks"}
    table = Table(["Files", *steps.values(), "In all", "The driver's Python", "Tasks"])
    for files in (_FILES, 10 * _FILES):
        facts = measure([sys.executable, "-m", "benchmarks.simulated_listing", files]).facts
        seconds = [facts["cpu"][step] for step in steps]
        times = (f"{each:.0f} s" for each in [*seconds, sum(seconds)])
        sizes = map(gigabytes, (facts["peak_bytes"], facts["task_bytes"]))
        table.add(f"{facts['files']:,}", *times, *sizes)
    return table
