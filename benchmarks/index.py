"""What an index costs against a copy: its time and size, its windows, and memory as it grows."""

import json
import shutil
from functools import partial
from pathlib import Path

from benchmarks.corpora import SEPARATOR
from benchmarks.harness import Bench, Run, require
from benchmarks.records import short_records
from benchmarks.report import Table, gigabytes
from benchmarks.vocabularies import gpt2_file
from benchmarks.windows import seconds_for_one
from bpe_spark import ShardReader

_FORMATS, _COPIES = ("index", "megatron"), (1, 6)
_LENGTH, _WINDOWS = 2048, 50_000


def index(bench: Bench) -> Table:
    sources = {times: _encode(bench, bench.corpora.copies("all", times)) for times in _COPIES}
    programs = {
        f"{format} {times}": partial(_mix, bench, sources[times], format)
        for format in _FORMATS
        for times in _COPIES
    }
    runs, added, sizes, speeds = bench.alternate("index", programs), [], [], []
    shutil.rmtree(sources[_COPIES[1]])
    for format in _FORMATS:
        small, large = (runs[f"{format} {times}"] for times in _COPIES)
        tokens = large.facts["tokens"] - small.facts["tokens"]
        added.append((large.seconds - small.seconds) / tokens * 1e9)
        sizes.append(sum(file["bytes"] for file in small.facts["files"]))
    readers = [_reader_of_mix(bench, sources[1], format) for format in _FORMATS]
    require(readers[0][9]["input_ids"].tolist() == readers[1][9]["input_ids"].tolist(), "a window")
    for reader in readers:
        seconds = min(seconds_for_one(reader, _WINDOWS, seed) for seed in range(bench.repeats + 1))
        speeds.append(1 / seconds)
    table = Table(["", "Index", "Copy", "Index ÷ copy"])
    table.add("Each added billion tokens", *(f"{s:.2f} s" for s in added), _ratio(added))
    table.add("Size", *(f"{size / 1e6:,.1f} MB" for size in sizes), _ratio(sizes))
    table.add("Random windows a second", *(f"{speed:,.0f}" for speed in speeds), _ratio(speeds))
    return table


def index_memory(bench: Bench) -> Table:
    table = Table(["Documents", "The driver", "A reader, in order", "A reader, at random"])
    for documents in (10**6, 10**7):
        corpus, _ = short_records(bench, documents, 10)
        # A shard has about as many of these short documents as it has of real ones by default.
        small = ("--shard-tokens", "2M")
        source, stages = _encode(bench, corpus, *small), [bench.output(name) for name in "12"]
        flags = ("mix", "--shards", source, "--format", "index", *small)
        half = json.loads((source / "_manifest.json").read_text())["tokens"] // 2
        bench.ours(*flags, "--tokens", half, "--output", stages[0])
        second = bench.ours(*flags, "--after", stages[0], "--output", stages[1])
        readers = (
            bench.peer("bpe-spark", "read_windows", folders=stages, in_order=in_order)
            for in_order in (True, False)
        )
        peaks = [second.own_peak_bytes, *(reader.facts["bytes"] for reader in readers)]
        table.add(f"{documents:,}", *map(gigabytes, peaks))
    return table


def _encode(bench: Bench, corpus: Path, *flags: object) -> Path:
    output = bench.output(f"source-{corpus.name}")
    tokenizer = ("--tokenizer", gpt2_file(), "--eos", SEPARATOR)
    bench.ours("encode", "--input", corpus, *tokenizer, *flags, "--output", output)
    return output


def _mix(bench: Bench, source: Path, format: str) -> Run:
    return bench.manifested("mix", "--shards", source, "--shuffle", "--format", format)


def _reader_of_mix(bench: Bench, source: Path, format: str) -> ShardReader:
    output = bench.output(f"mixed-{format}")
    bench.ours("mix", "--shards", source, "--shuffle", "--format", format, "--output", output)
    return ShardReader(output, sequence_length=_LENGTH)


def _ratio(pair: list[float]) -> str:
    return f"{pair[0] / pair[1]:.2g}"
