"""Superwords, parity and shrinking, each beside what it is compared with."""

import json
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.corpora import megabytes_in, texts_of
from benchmarks.encoding import encode_with
from benchmarks.harness import Bench, Run, require
from benchmarks.report import Table, gigabytes
from benchmarks.training import merges_in
from benchmarks.vocabularies import llama3_file
from bpe_spark import Tokenizer

_SUPERWORDS = ("--vocab-size", 100_000, "--superwords-from", 80_000)
_HELD_OUT_STEP = 50
_PARALLEL_PAGES = re.compile(r"sect\.(apt-|package-|development|role-)")
# The other packages go with English.
_LANGUAGES = {"deu": "de-DE", "ara": "ar-MA", "el": "el-GR", "ko": "ko-KR", "ru": "ru-RU"}
_LANGUAGES |= {"ja": "ja-JP", "edict": "ja-JP", "zh": "zh-CN"}


def superwords(bench: Bench) -> Table:
    table = Table(["Corpus", "Tokenizer", "Time", "Peak memory", "Bytes per token", "Encoding"])
    for corpus in ("text", "all"):
        source, held_out = _set_aside(bench, corpus)
        flags = {"plain": _SUPERWORDS[:2], "superwords": _SUPERWORDS}
        programs = {n: partial(_train, bench, n, "--input", source, *flags[n]) for n in flags}
        trained = bench.alternate(corpus, programs, once=tuple(flags))
        files = bench.corpora.files(corpus)[:: 1 if corpus == "text" else 4]
        folders = {name: bench.work / "out" / name for name in flags}
        programs = {n: partial(encode_with, bench, "bpe-spark", folders[n], files) for n in flags}
        encoded, size = bench.alternate(f"encode {corpus}", programs), megabytes_in(files)
        for name, run in trained.items():
            tokens = sum(map(len, Tokenizer.load(folders[name]).encode_batch(held_out)))
            table.add(
                corpus,
                name,
                f"{run.seconds:.1f} s, {run.seconds / trained['plain'].seconds:.2f}",
                gigabytes(run.peak_bytes),
                f"{len(''.join(held_out).encode()) / tokens:.2f}",
                f"{size / encoded[name].seconds:.0f} MB/s, "
                f"{encoded['plain'].seconds / encoded[name].seconds:.2f}",
            )
    return table


def parity(bench: Bench) -> Table:
    inputs, parallel = _by_language(bench)
    flags = [part for file in inputs for part in ("--input", file)]
    texts = [part for file in parallel for part in ("--parity-text", file)]
    size, output = ("--vocab-size", 32_768, "--pattern", "gpt2"), bench.work / "out/peer.json"
    given = {"files": inputs, "parallel": parallel, "merges": 32_768 - 257, "output": output}
    programs = {
        "bpe-spark": partial(_train, bench, "parity", *flags, *texts, *size),
        "tokenizers-0.23": partial(bench.peer, "tokenizers-0.23", "train_parity", **given),
    }
    runs = bench.alternate("parity", programs, once=("tokenizers-0.23",))
    ours = merges_in(bench.work / "out/parity/tokenizer.json")
    require(ours == merges_in(output), "the parity-aware merges")
    table = Table(["Task", "Tool", "Time", "Our time ÷ its", "Peak memory", "The driver's"])

    def add(task: str, tool: str, run: Run, ratio: str) -> None:
        peaks = map(gigabytes, (run.peak_bytes, run.own_peak_bytes))
        table.add(task, tool, f"{run.seconds:.1f} s", ratio, *peaks)

    for tool, run in runs.items():
        ratio = f"{runs['bpe-spark'].seconds / run.seconds:.2f}"
        add(f"32,768, {len(inputs)} languages", tool, run, ratio)
    more = [*inputs, *bench.corpora.files("code")][:30]
    flags = [part for file in more for part in ("--input", file, "--parity-ratio", 1)]
    run = _train(bench, "ratios", *flags, "--vocab-size", 131_072)
    add("131,072, 30 inputs, by ratios", "bpe-spark", run, "")
    return table


def fitting(bench: Bench) -> Table:
    given, parent = ("--input", bench.corpora.copies("text", 1)), llama3_file()
    flags = {
        "`--extend`, `--add-tokens 32768`": ("--extend", parent, "--add-tokens", 32_768),
        "`--shrink`": ("--shrink", parent),
        "`--shrink`, `--vocab-size 32768`": ("--shrink", parent, "--vocab-size", 32_768),
    }

    def fit(own: tuple[object, ...]) -> Run:
        run = _train(bench, "fitted", *given, *own)
        run.facts = json.loads((bench.work / "out/fitted/_manifest.json").read_text())
        return run

    runs = bench.alternate("fitting", {name: partial(fit, own) for name, own in flags.items()})
    table = Table(["With", "Tokens", "Tokens in the corpus", "Time", "÷ extending", "Peak memory"])
    extending = next(iter(runs.values()))
    for name, run in runs.items():
        change = run.facts["parent"]["tokens_after"] / run.facts["parent"]["tokens_before"] - 1
        times = f"{run.seconds:.1f} s", f"{run.seconds / extending.seconds:.2f}"
        table.add(
            name,
            f"{run.facts['vocab_size']:,}",
            f"{change:+.1%}",
            *times,
            gigabytes(run.peak_bytes),
        )
    return table


def _train(bench: Bench, name: str, *flags: object) -> Run:
    return bench.ours("train", *flags, "--output", bench.output(name))


def _set_aside(bench: Bench, corpus: str) -> tuple[Path, list[str]]:
    (folder := bench.output("kept")).mkdir()
    held_out = []
    for file in bench.corpora.files(corpus):
        lines = file.read_bytes().splitlines(keepends=True)
        held_out += (json.loads(line)["text"] for line in lines[::_HELD_OUT_STEP])
        del lines[::_HELD_OUT_STEP]
        (folder / file.name).write_bytes(b"".join(lines))
    return folder, held_out


def _by_language(bench: Bench) -> tuple[list[Path], list[Path]]:
    """The handbook has each page in every language, though not every page is translated."""
    documents, pages = defaultdict(list), defaultdict(list)
    for file in bench.corpora.files("text"):
        for line, text in zip(file.read_bytes().splitlines(), texts_of([file]), strict=True):
            found = re.search(r"handbook/html/(.*)/(.*)", json.loads(line)["id"])
            others = (_LANGUAGES[part] for part in file.name.split("-") if part in _LANGUAGES)
            language = found[1] if found else next(others, "en-US")
            is_parallel = found and _PARALLEL_PAGES.match(found[2])
            own = " ".join(text.split()).encode() if is_parallel else line
            (pages if is_parallel else documents)[language].append(own + b"\n")
    (folder := bench.output("languages")).mkdir()
    for language in pages:
        (folder / f"{language}.jsonl").write_bytes(b"".join(documents[language]))
        (folder / f"{language}.txt").write_bytes(b"".join(pages[language]))
    return sorted(folder.glob("*.jsonl")), sorted(folder.glob("*.txt"))
