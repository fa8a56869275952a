"""Training, whole process, and the exactness checks that need a real corpus."""

import json
from functools import partial
from pathlib import Path

import regex

from benchmarks.corpora import texts_of
from benchmarks.harness import Bench, Run, require
from benchmarks.report import Table, gigabytes
from bpe_spark import Tokenizer
from bpe_spark.pretokenize.patterns import DEFAULT_PATTERN, PATTERNS
from bpe_spark.pretokenize.pretokenizer import PreTokenizer

_SLOW_PEERS = ("ffbpe", "gigatoken", "rustbpe", "tokenizers-0.23")
_DEFAULT = f"bpe-spark with its default pattern, {DEFAULT_PATTERN}"
_LEAST_SHARED_VOCABULARY = 0.9
_PEER_SECONDS = 120


def train(bench: Bench) -> Table:
    table = Table(["Task", "Tool", "Time", "Our time ÷ its", "Peak memory", "Our tokens it has"])
    for corpus, size, slow_peers in (("all", 131_072, ()), ("text", 32_768, _SLOW_PEERS)):
        task, peers = f"{size:,} on {corpus}", ("gigabpe", *slow_peers)
        limits = dict.fromkeys(slow_peers, _PEER_SECONDS)
        programs = {"bpe-spark": partial(train_ours, bench, corpus, size, "gpt2")}
        programs |= {
            peer: partial(_train_peer, bench, peer, corpus, size, "gpt2", limits.get(peer))
            for peer in peers
        }
        programs[_DEFAULT] = partial(train_ours, bench, corpus, size, DEFAULT_PATTERN)
        runs = bench.alternate(f"train {task}", programs, once=slow_peers)
        ours = _vocabulary(tokenizer_file(bench, corpus, "gpt2"))
        default = runs.pop(_DEFAULT)
        for tool, run in runs.items():
            if run.gave_up:
                table.add(task, tool, f"stopped at {run.seconds:.0f} s", "", "", "")
                continue
            theirs = ours if tool == "bpe-spark" else _vocabulary(_peer_file(bench, tool))
            shared = len(ours & theirs) / len(ours)
            require(shared >= _LEAST_SHARED_VOCABULARY, f"{tool} has {shared:.1%} of our tokens")
            ratio = runs["bpe-spark"].seconds / run.seconds
            cells = f"{run.seconds:.1f} s", f"{ratio:.2f}", gigabytes(run.peak_bytes)
            table.add(task, tool, *cells, f"{shared:.2%}")
        table.add(task, _DEFAULT, f"{default.seconds:.1f} s", "", gigabytes(default.peak_bytes), "")
        best = min(runs[peer].seconds for peer in peers)
        table.speedups[f"Train {task}"] = best / runs["bpe-spark"].seconds
    return table


def exactness(bench: Bench) -> Table:
    table = Table(["Pattern", "Merges equal to tokenizers 0.23's", "Pieces equal to the regex's"])
    for pattern, expression in (
        (name, PATTERNS[name].regex) for name in ("gpt2", "cl100k", "o200k")
    ):
        train_ours(bench, "text", 32_768, pattern)
        _train_peer(bench, "tokenizers-0.23", "text", 32_768, pattern)
        merges = merges_in(tokenizer_file(bench, "text", pattern))
        require(merges == merges_in(_peer_file(bench, "tokenizers-0.23")), f"{pattern}'s merges")
        scanner, compiled, pieces = PreTokenizer(pattern), regex.compile(expression), 0
        for text in texts_of(bench.corpora.files("text")):
            expected = compiled.findall(text)
            require(scanner.split(text) == expected, f"{pattern}'s pieces of {text[:80]!r}")
            pieces += len(expected)
        table.add(pattern, f"all {len(merges):,}", f"all {pieces:,}")
    return table


def tokenizer_file(bench: Bench, corpus: str, pattern: str) -> Path:
    return bench.work / f"out/tokenizer-{corpus}-{pattern}/tokenizer.json"


def train_ours(bench: Bench, corpus: str, size: int, pattern: str) -> Run:
    output = bench.output(tokenizer_file(bench, corpus, pattern).parent.name)
    arguments = ["--input", bench.corpora.copies(corpus, 1), "--output", output]
    return bench.ours("train", *arguments, "--vocab-size", size, "--pattern", pattern)


def _train_peer(
    bench: Bench, peer: str, corpus: str, size: int, pattern: str, limit: float | None = None
) -> Run:
    arguments: dict[str, object] = {"vocab_size": size, "output": _peer_file(bench, peer)}
    if peer == "gigabpe":
        arguments["plain"] = bench.corpora.plain_text(corpus, "\n")
    else:
        arguments["files"] = bench.corpora.files(corpus)
    if peer not in ("ffbpe", "gigabpe", "gigatoken"):
        arguments["regex"] = PATTERNS[pattern].regex
    return bench.peer(peer, f"train_{peer.partition('-')[0]}", limit, **arguments)


def _peer_file(bench: Bench, peer: str) -> Path:
    return bench.work / f"out/{peer}.json"


def merges_in(path: Path) -> list[list[str]]:
    return json.loads(path.read_text())["model"]["merges"]


def _vocabulary(path: Path) -> set[bytes]:
    content = json.loads(path.read_text())
    if isinstance(content, list):
        return set(map(bytes.fromhex, content))
    tokenizer = Tokenizer.load(path)
    return set(map(tokenizer.token_bytes, range(tokenizer.vocab_size)))
