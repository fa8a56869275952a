"""The time and memory of `mix`, and the padding of best-fit rows."""

from functools import partial
from pathlib import Path

from benchmarks.corpora import SEPARATOR
from benchmarks.harness import Bench
from benchmarks.report import Table, gigabytes
from benchmarks.vocabularies import gpt2_file

_BUDGET = 400_000_000


def mix(bench: Bench) -> Table:
    sources = _sources(bench)
    weighted = [
        "--shards",
        sources["text"],
        "--weight",
        1,
        "--shards",
        sources["code"],
        "--weight",
        3,
    ]
    programs = {}
    for times in (1, 10):
        budget = ["--tokens", times * _BUDGET, "--max-repeats", 10]
        programs[f"mix {times}"] = partial(bench.manifested, "mix", *weighted, *budget)
    small, large = bench.alternate("mix", programs, once=tuple(programs)).values()
    table = Table(["Tokens", "Time", "Each added GB of tokens", "Peak memory"])
    added = 2 * (large.facts["tokens"] - small.facts["tokens"]) / 1e9
    table.add(
        " and ".join(f"{run.facts['tokens'] / 1e9:.2f} billion" for run in (small, large)),
        f"{small.seconds:.0f} and {large.seconds:.0f} s",
        f"{(large.seconds - small.seconds) / added:.1f} s",
        f"{gigabytes(small.peak_bytes)} and {gigabytes(large.peak_bytes)}",
    )
    return table


def packing(bench: Bench) -> Table:
    sources = _sources(bench)
    table = Table(["Corpus", "Documents cut by concat", "By best-fit", "Best-fit's padding"])
    for corpus, names in {"text": ["text"], "code": ["code"], "all": ["text", "code"]}.items():
        command = ["mix", *(flag for name in names for flag in ("--shards", sources[name]))]
        command += ["--shuffle", "--format", "npy", "--pack", 2048, "--packing"]
        concat, best = (bench.manifested(*command, how).facts for how in ("concat", "best-fit"))
        cut = (f"{each['cut_documents'] / each['documents']:.0%}" for each in (concat, best))
        padding = best["padding_tokens"] / (best["tokens"] + best["padding_tokens"])
        table.add(corpus, *cut, f"{padding:.2%}")
    return table


def _sources(bench: Bench) -> dict[str, Path]:
    sources = {name: bench.output(f"shards-{name}") for name in ("text", "code")}
    for name, output in sources.items():
        bench.ours(*_encode(bench.corpora.copies(name, 1)), "--output", output)
    return sources


def _encode(corpus: Path) -> list[object]:
    return ["encode", "--input", corpus, "--tokenizer", gpt2_file(), "--eos", SEPARATOR]
