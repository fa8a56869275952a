"""Encoding: the kernel on one core, and the job from JSON Lines to shards."""

import base64
import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.corpora import SEPARATOR, texts_of
from benchmarks.harness import Bench, Run, require
from benchmarks.report import Table, gigabytes
from benchmarks.training import tokenizer_file, train_ours
from bpe_spark import Tokenizer
from bpe_spark.text.patterns import PATTERNS
from bpe_spark.text.pretokenizer import PreTokenizer

_FAST_PEERS = ("gigatoken", "tokenizers-1.0")
_COPIES = 5


def kernel(bench: Bench) -> Table:
    table = Table(["Tokenizer", "Corpus", "bpe-spark", *_FAST_PEERS, "tiktoken", "Ours ÷ best"])
    for pattern in ("gpt2", "cl100k", "o200k"):
        tokenizer = gpt2_file() if pattern == "gpt2" else _own_tokenizer(bench, pattern)
        name = "GPT-2" if pattern == "gpt2" else f"our {pattern}"
        for corpus, step in (("text", 1), ("code", 3)):
            files = bench.corpora.files(corpus)[::step]
            programs = {
                tool: partial(encode_with, bench, tool, tokenizer, files)
                for tool in ("bpe-spark", *_FAST_PEERS)
            }
            runs = bench.alternate(f"encode {corpus} with {name}", programs)
            require(len({run.facts["digest"] for run in runs.values()}) == 1, f"{name}, {corpus}")
            megabytes = megabytes_in(files)
            speeds = [megabytes / run.seconds for run in runs.values()]
            speeds.append(_tiktoken_speed(bench, tokenizer, pattern, files[1::8]))
            speedup = table.speedups[f"Encode kernel, {name}, {corpus}"] = speeds[0] / max(
                speeds[1:]
            )
            table.add(name, corpus, *(f"{speed:.0f} MB/s" for speed in speeds), f"{speedup:.2f}")
    return table


def families(bench: Bench) -> Table:
    model = Tokenizer.load("HuggingFaceTB/SmolLM3-3B").model
    names = ["cl100k", "o200k", "qwen", "qwen3.5", "tekken", "kimi", "deepseek"]
    models = {name: bench.output(f"{name}.json") for name in names}
    for name, file in models.items():
        rules = PreTokenizer(name, ["nfc"] * name.startswith("qwen"))
        file.write_bytes(Tokenizer.from_model(replace(model, pre_tokenizer=rules)).serialize())
    table = Table(["Corpus", *names])
    for corpus, step in (("text", 2), ("code", 6)):
        files = bench.corpora.files(corpus)[::step]
        programs = {n: partial(encode_with, bench, "bpe-spark", models[n], files) for n in names}
        megabytes, runs = megabytes_in(files), bench.alternate(f"families on {corpus}", programs)
        seconds = [run.seconds for run in runs.values()]
        table.add(corpus, *(f"{megabytes / s:.0f} MB/s, {seconds[0] / s:.2f}" for s in seconds))
    return table


def job(bench: Bench) -> Table:
    files = bench.corpora.files("all")
    subset = bench.output("subset")
    subset.mkdir()
    for file in files[::16]:
        shutil.copy(file, subset)
    programs = {
        "one": partial(encode_ours, bench, bench.corpora.copies("all", 1)),
        "many": partial(encode_ours, bench, bench.corpora.copies("all", _COPIES)),
        "gigatoken": partial(
            bench.peer, "gigatoken", "job_gigatoken", tokenizer=gpt2_file(), files=files
        ),
        "datatrove": lambda: bench.peer(
            "datatrove",
            "job_datatrove",
            tokenizer=gpt2_file(),
            folder=subset,
            output=bench.output("datatrove"),
        ),
    }
    runs = bench.alternate("encode job", programs, once=("datatrove",))
    one, many, gigatoken, datatrove = runs.values()
    require(one.facts == {"tokens": gigatoken.facts["tokens"]}, "gigatoken's number of tokens")
    require(many.facts["tokens"] == _COPIES * one.facts["tokens"], "the copies' number of tokens")
    require(encode_ours(bench, subset).facts == datatrove.facts, "datatrove's number of tokens")

    table = Table(["Run", "Time", "Speed", "Peak memory"])

    def add(label: str, run: Run, megabytes: float) -> None:
        speed = f"{megabytes / run.seconds:.1f} MB/s"
        table.add(label, f"{run.seconds:.1f} s", speed, gigabytes(run.peak_bytes))

    size, subset_size = megabytes_in(files), megabytes_in(files[::16])
    added = Run((many.seconds - one.seconds) / (_COPIES - 1), many.peak_bytes)
    add("bpe-spark on all, whole process", one, size)
    add(f"datatrove on {subset_size:.0f} MB of it, whole process", datatrove, subset_size)
    add(f"bpe-spark, each added copy of all (from {_COPIES} copies)", added, size)
    add("gigatoken `encode_files` on all, into memory", gigatoken, size)
    table.speedups["Encode job, each added copy"] = gigatoken.seconds / added.seconds
    return table


def gpt2_file() -> Path:
    return Path(hf_hub_download("openai-community/gpt2", "tokenizer.json"))


def encode_ours(bench: Bench, corpus: Path) -> Run:
    output = bench.output("shards")
    tokenizer = ["--tokenizer", gpt2_file(), "--eos", SEPARATOR]
    run = bench.ours("encode", "--input", corpus, *tokenizer, "--output", output)
    run.facts = {"tokens": json.loads((output / "_manifest.json").read_text())["tokens"]}
    shutil.rmtree(output)
    return run


def _own_tokenizer(bench: Bench, pattern: str) -> Path:
    if not tokenizer_file(bench, "all", pattern).exists():
        train_ours(bench, "all", 131_072, pattern)
    return tokenizer_file(bench, "all", pattern)


def encode_with(bench: Bench, tool: str, tokenizer: Path, files: list[Path]) -> Run:
    program = "encode_" + tool.removesuffix("-1.0").replace("-", "_")
    return bench.peer(tool, program, tokenizer=tokenizer, files=files)


def _tiktoken_speed(bench: Bench, tokenizer: Path, pattern: str, files: list[Path]) -> float:
    ranks, loaded = bench.work / "out/ranks.tiktoken", Tokenizer.load(tokenizer)
    tokens = enumerate(map(loaded.token_bytes, range(loaded.vocab_size - 1)))
    ranks.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), rank) for rank, t in tokens))
    arguments = {"ranks": ranks, "regex": PATTERNS[pattern].regex, "files": files}
    run = bench.peer("tiktoken", "encode_tiktoken", **arguments)
    ours = encode_with(bench, "bpe-spark", tokenizer, files)
    require(run.facts["digest"] == ours.facts["digest"], f"tiktoken's IDs with {pattern}")
    return megabytes_in(files) / run.seconds


def megabytes_in(files: list[Path]) -> float:
    return sum(len(text.encode()) for text in texts_of(files)) / 1e6
