"""The encode job, from files as corpora ship to tokens on disk."""

import json
import shutil
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import xxhash

from benchmarks.corpora import SEPARATOR, megabytes_in
from benchmarks.harness import Bench, Run, require
from benchmarks.report import Table, gigabytes
from benchmarks.vocabularies import gpt2_file, llama3_file

_COPIES = {"text": 6, "code": 3}
_LOOK_SECONDS = 0.02


def job(bench: Bench) -> Table:
    table = Table(
        ["Corpus", "Files", "Tool", "One copy", "Each added GB", "Ours ÷ its", "Peak memory"]
    )
    for corpus, copies in _COPIES.items():
        added_gigabytes = (copies - 1) * megabytes_in(bench.corpora.files(corpus)) / 1000
        for form in ("jsonl.zst", "parquet"):
            tools = {"bpe-spark": _job_ours, "gigatoken": _job_gigatoken}
            programs = {
                f"{tool} {times}": partial(
                    program, bench, bench.corpora.copies(corpus, times, form)
                )
                for times in (1, copies)
                for tool, program in tools.items()
            }
            runs, added = bench.alternate(f"{corpus} as {form}", programs), {}
            for tool in tools:
                one, many = runs[f"{tool} 1"], runs[f"{tool} {copies}"]
                require(many.facts == runs[f"bpe-spark {copies}"].facts, f"the IDs of {corpus}")
                added[tool] = (many.seconds - one.seconds) / added_gigabytes
                times = f"{one.seconds:.1f} s", f"{added[tool]:.1f} s"
                ratio = f"{added['bpe-spark'] / added[tool]:.2f}"
                table.add(corpus, form, tool, *times, ratio, gigabytes(many.peak_bytes))
            table.speedups[f"Job, each added GB, {corpus}, {form}"] = (
                added["gigatoken"] / added["bpe-spark"]
            )
    return table


def room(bench: Bench) -> Table:
    table = Table(["Command", "Shards", "Most room at once", "Ratio"])
    for flags in ((), ("--shuffle",)):
        output, ended, sizes = bench.output("shards"), threading.Event(), [0]
        watcher = threading.Thread(target=_watch_size, args=(output, ended, sizes), daemon=True)
        watcher.start()
        given = ("--tokenizer", gpt2_file(), "--eos", SEPARATOR, "--shard-tokens", "32M", *flags)
        bench.ours("encode", "--input", bench.corpora.copies("all", 2), *given, "--output", output)
        ended.set()
        final, most = _size_of(output), max(sizes)
        table.add(
            f"`{' '.join(['encode', *flags])}`",
            *map(gigabytes, (final, most)),
            f"{most / final:.2f}",
        )
    return table


def encode_ours(bench: Bench, corpus: Path) -> Run:
    output = bench.output("shards")
    tokenizer = ["--tokenizer", gpt2_file(), "--eos", SEPARATOR]
    run = bench.ours("encode", "--input", corpus, *tokenizer, "--output", output)
    run.facts = {"tokens": json.loads((output / "_manifest.json").read_text())["tokens"]}
    shutil.rmtree(output)
    return run


def _job_ours(bench: Bench, corpus: Path) -> Run:
    output = bench.output("shards")
    given = ("--tokenizer", llama3_file(), "--allow-special", "--no-eos")
    return _digested(bench.ours("encode", "--input", corpus, *given, "--output", output), output)


def _job_gigatoken(bench: Bench, corpus: Path) -> Run:
    output = bench.output("shards")
    given = {"tokenizer": llama3_file(), "files": sorted(corpus.iterdir())}
    return _digested(bench.peer("gigatoken", "job_gigatoken", output=output, **given), output)


def _digested(run: Run, output: Path) -> Run:
    digest = xxhash.xxh3_64()
    for file in sorted(output.glob("*.bin")):
        digest.update(file.read_bytes())
    shutil.rmtree(output)
    run.facts = {"digest": digest.hexdigest()}
    return run


def _watch_size(folder: Path, ended: threading.Event, sizes: list[int]) -> None:
    while not ended.wait(_LOOK_SECONDS):
        with suppress(FileNotFoundError):
            sizes.append(_size_of(folder))


def _size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*"))
