"""What a cluster adds: DataFrames as input, and plans of very many files."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

from benchmarks.corpora import SEPARATOR
from benchmarks.harness import Bench, measure
from benchmarks.report import Table, gigabytes
from benchmarks.vocabularies import gpt2_file

_FILES = 1_000_000


def frames(bench: Bench) -> Table:
    seconds = _probe(
        "frames", bench.corpora.copies("code", 1, "parquet"), bench.output("frames")
    ).facts
    table = Table(["Parquet files", "The same as a DataFrame", "Ratio"])
    files, frame = seconds["files"], seconds["frame"]
    table.add(f"{files:.1f} s", f"{frame:.1f} s", f"{frame / files:.2f}")
    return table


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


def _probe(name: str, *arguments: Path):
    return measure([sys.executable, "-m", "benchmarks.clusters", name, *arguments])


def _probe_frames(folder: str, output: str) -> dict[str, float]:
    """The best of three turns each, in one session."""
    from pyspark.sql import SparkSession

    import bpe_spark

    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    tokenizer, best = bpe_spark.Tokenizer.load(gpt2_file()), {"files": 1e9, "frame": 1e9}
    for name in [*best] * 3:
        documents, started = (
            folder if name == "files" else spark.read.parquet(folder),
            time.perf_counter(),
        )
        bpe_spark.encode(spark, documents, tokenizer, output, eos=SEPARATOR)
        best[name] = min(best[name], time.perf_counter() - started)
        shutil.rmtree(output)
    return best


if __name__ == "__main__":
    print(json.dumps(globals()[f"_probe_{sys.argv[1]}"](*sys.argv[2:])))
