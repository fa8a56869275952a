"""The encode job, from files as corpora ship to tokens on disk."""

import json
import os
import shutil
import threading
from contextlib import closing, suppress
from functools import partial
from itertools import product
from pathlib import Path

import xxhash

import bpe_spark
from benchmarks.corpora import SEPARATOR, megabytes_in
from benchmarks.harness import Bench, Run, require
from benchmarks.report import Table, gigabytes
from benchmarks.vocabularies import gpt2_file, llama3_file
from tests.cluster.store import BUCKET, KEY, SECRET, Store

_COPIES = {"text": 6, "code": 3}
_SMALL_SHARDS = ("--shard-tokens", "32M")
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


def shuffle(bench: Bench) -> Table:
    table = Table(["Corpus", "Each added GB", "With `--shuffle`", "Ratio"])
    for corpus, copies in _COPIES.items():
        added_gigabytes = (copies - 1) * megabytes_in(bench.corpora.files(corpus)) / 1000
        added = []
        for flags in ((), ("--shuffle",)):
            one, many = (
                _job_ours(bench, bench.corpora.copies(corpus, times, "jsonl.zst"), *flags).seconds
                for times in (1, copies)
            )
            added.append((many - one) / added_gigabytes)
        table.add(corpus, *(f"{seconds:.1f} s" for seconds in added), f"{added[1] / added[0]:.2f}")
    return table


def estimates(bench: Bench) -> Table:
    table = Table(["Corpus", "Files", "Tokens ÷ true", "Bytes ÷ true", "Shards", "True shards"])
    options = {"eos": "<|end_of_text|>"}
    flags = ("--tokenizer", llama3_file(), "--eos", options["eos"])
    for corpus, form in product(_COPIES, ("jsonl", "jsonl.zst", "parquet")):
        files, output = bench.corpora.copies(corpus, 1, form), bench.output("shards")
        found = bpe_spark.encode(None, files, llama3_file(), output, dry_run=True, **options)[
            "estimate"
        ]
        bench.ours("encode", "--input", files, *flags, "--output", output)
        true = json.loads((output / "_manifest.json").read_text())
        true["bytes"] = sum(file["bytes"] for file in true["files"])
        ratios = (f"{found[name] / true[name]:.3f}" for name in ("tokens", "bytes"))
        table.add(corpus, form, *ratios, str(found["shards"]), str(len(true["shards"])))
    return table


def room(bench: Bench) -> Table:
    table, source = (
        Table(["Command", "Shards", "Most room at once", "Ratio"]),
        bench.output("source"),
    )
    encode = (*_encode_small_shards(), "--input", bench.corpora.copies("all", 1))
    commands = {
        "`encode`": (source, encode),
        "`encode --shuffle`": (bench.output("shuffled"), (*encode, "--shuffle")),
        "`mix`": (bench.output("mixed"), ("mix", "--shards", source, "--shuffle", *_SMALL_SHARDS)),
    }
    for name, (output, command) in commands.items():
        ended, sizes = threading.Event(), [0]
        threading.Thread(target=_watch_size, args=(output, ended, sizes), daemon=True).start()
        bench.ours(*command, "--output", output)
        ended.set()
        final = _size_of(output)
        most = max(*sizes, final)
        table.add(name, *map(gigabytes, (final, most)), f"{most / final:.2f}")
    for output, _ in commands.values():
        shutil.rmtree(output)
    return table


def upload(bench: Bench) -> Table:
    """To the tests' S3 server, on loopback."""
    table = Table(["Shards", "Bytes that the server received", "Ratio"])
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with closing(Store()) as store:
        options = {"endpoint_url": store.endpoint, "key": KEY, "secret": SECRET}
        flags = [f"--storage-option={name}={value}" for name, value in options.items()]
        output, corpus = f"s3://{BUCKET}/shards", bench.corpora.copies("text", 1)
        bench.ours(*_encode_small_shards(), "--input", corpus, "--output", output, *flags)
        received, final = store.received, sum(map(len, store.read(output).values()))
    table.add(*map(gigabytes, (final, received)), f"{received / final:.3f}")
    return table


def _encode_small_shards() -> tuple[object, ...]:
    return "encode", "--tokenizer", gpt2_file(), "--eos", SEPARATOR, *_SMALL_SHARDS


def encode_ours(bench: Bench, corpus: Path) -> Run:
    tokenizer = ["--tokenizer", gpt2_file(), "--eos", SEPARATOR]
    return bench.manifested("encode", "--input", corpus, *tokenizer)


def _job_ours(bench: Bench, corpus: Path, *flags: str) -> Run:
    output = bench.output("shards")
    given = ("--tokenizer", llama3_file(), "--allow-special", "--no-eos", "--no-bos", *flags)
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
