"""The memory of a plan of very many files."""

import shutil

from benchmarks.corpora import SEPARATOR
from benchmarks.harness import Bench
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
