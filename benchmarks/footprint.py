"""bpe-spark against itself: memory as the input grows, and the time to start."""

import os
import sys
from functools import partial

from benchmarks.harness import Bench, measure
from benchmarks.jobs import encode_ours
from benchmarks.report import DOCS, Table, gigabytes
from benchmarks.vocabularies import gpt2_file


def memory(bench: Bench) -> Table:
    table = Table(["Command", "all", "Ten copies of all", "Ratio"])
    corpora = [bench.corpora.copies("all", copies) for copies in (1, 10)]
    stages = {
        "count": lambda corpus: bench.ours(
            "count", "--input", corpus, "--output", bench.output("w")
        ),
        "encode": partial(encode_ours, bench),
    }
    for stage, run in stages.items():
        small, large = (run(corpus).peak_bytes for corpus in corpora)
        table.add(stage, gigabytes(small), gigabytes(large), f"{large / small:.2f}")
    return table


def startup(bench: Bench) -> Table:
    cache = {**os.environ, "NUMBA_CACHE_DIR": str(bench.output("numba-cache"))}
    sample = DOCS.parent / "examples/sample.jsonl"

    def demo() -> float:
        arguments = ["--input", sample, "--output", bench.output("demo"), "--vocab-size", 600]
        return measure([sys.executable, "-m", "bpe_spark", "run", *arguments], cache).seconds

    cold, _, warm = demo(), demo(), demo()  # the second archives the JVM's classes
    programs = {
        "`bpe-spark --help`": partial(bench.ours, "--help"),
        "`bpe-spark tokenize` with GPT-2": partial(
            bench.ours, "tokenize", "--tokenizer", gpt2_file(), "Hello, world"
        ),
    }
    table = Table(["Command", "Time"])
    for name, run in bench.alternate("start", programs).items():
        table.add(name, f"{run.seconds:.2f} s")
    table.add("`bpe-spark run` on the demo's sample", f"{warm:.1f} s")
    table.add("Added to the first such run, mostly to compile the kernels", f"{cold - warm:.1f} s")
    return table
