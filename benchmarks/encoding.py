"""Encoding in one process, from Python strings to NumPy IDs."""

import json
from functools import partial
from itertools import product
from os.path import getsize
from pathlib import Path
from statistics import median

from benchmarks.corpora import megabytes_in
from benchmarks.harness import Bench, ProgramError, Run, require
from benchmarks.report import Table
from benchmarks.vocabularies import llama3_file, vocabularies
from bpe_spark import Tokenizer

_REFERENCE = "tokenizers-1.0"
_PEERS = ("gigatoken", "snaptokens", "fastokens", "tokie", _REFERENCE)
_FILE_STEPS = {"text": 4, "code": 16}
_HAN = {"Chinese": "-zh", "Japanese": "-ja"}
_CALLS = {
    "line": "`encode` a line",
    "decode line": "`decode` a line",
    "decode lists": "`decode` a document from a list",
    "decode arrays": "`decode` a document from an array",
}


def kernel(bench: Bench) -> Table:
    """Every peer runs once, and then the three fastest with the right IDs take turns with us."""
    table = Table(["Vocabulary", "Corpus", "bpe-spark", *_PEERS, "tiktoken"])
    table.columns += ["Ours ÷ fastest", "Two threads ÷ one", "Our loading", "Its loading"]
    for name, tokenizer in vocabularies(bench).items():
        corpora = {name: bench.corpora.files(name)[::step] for name, step in _FILE_STEPS.items()}
        if name == "Llama 3":
            corpora |= {language: _manuals_in(bench, code) for language, code in _HAN.items()}
        for corpus, files in corpora.items():
            run = partial(encode_with, bench, tokenizer=tokenizer, files=files)
            size = megabytes_in(files)
            tried = {peer: _attempt(run, peer) for peer in _PEERS}
            right = {p: r for p, r in tried.items() if r and _agree(r, tried[_REFERENCE])}
            finalists = sorted(right, key=lambda peer: right[peer].seconds)[:3]
            programs = {tool: partial(run, tool) for tool in ("bpe-spark", *finalists)}
            programs["threads"] = partial(run, "bpe-spark", threads=2)
            runs = bench.alternate(f"{name}, {corpus}", programs)
            ours, two = runs.pop("bpe-spark"), runs.pop("threads")
            right, fastest = right | runs, min(runs, key=lambda peer: runs[peer].seconds)
            require(_agree(ours, right[fastest]) and _agree(ours, two), f"{name}, {corpus}")
            cells = [f"{size / ours.seconds:.0f}"]
            for peer, own in (tried | right).items():
                remark = "" if peer in right else ", other IDs"
                cells.append(f"{size / own.seconds:.0f}{remark}" if own else "fails")
            ratio = right[fastest].seconds / ours.seconds
            table.speedups[f"Encode, {name}, {corpus}"] = ratio
            tiktoken = _tiktoken_speed(bench, tokenizer, [min(files, key=getsize)])
            cells += [tiktoken, f"{ratio:.2f}", f"{ours.seconds / two.seconds:.2f}"]
            cells += [f"{own.facts['loading']:.1f} s" for own in (ours, right[fastest])]
            table.add(name, corpus, *cells)
    return table


def calls(bench: Bench) -> Table:
    """Time single calls of `encode` and `decode` with Llama 3."""
    tools = ("bpe-spark", "gigatoken", "snaptokens", "fastokens", _REFERENCE)
    table = Table(["Call", "Corpus", *tools, "Ours ÷ fastest"])
    for corpus, step in _FILE_STEPS.items():
        given = {"tokenizer": llama3_file(), "files": bench.corpora.files(corpus)[1::step]}
        runs: dict[str, list[Run]] = {tool: [] for tool in tools}
        for _, tool in product(range(bench.repeats), tools):
            runs[tool].append(bench.peer(tool, "short_calls", tool=_module_of(tool), **given))
            last = runs[tool][-1]
            require(last.facts["is_right"] and _agree(last, runs["bpe-spark"][0]), tool)
        for key, call in _CALLS.items():
            ours, *peers = (median(run.facts[key] for run in runs[tool]) for tool in tools)
            cells = (f"{seconds * 1e6:.1f}" for seconds in (ours, *peers))
            table.add(call, corpus, *cells, f"{ours / min(peers):.2f}")
    return table


def _manuals_in(bench: Bench, language: str) -> list[Path]:
    return [file for file in bench.corpora.files("text") if language in file.name]


def _module_of(tool: str) -> str:
    return tool.removesuffix("-1.0").replace("-", "_")


def encode_with(bench: Bench, tool: str, tokenizer: Path, files: list[Path], **more: object) -> Run:
    name = _module_of(tool)
    return bench.peer(tool, "encode", tool=name, tokenizer=tokenizer, files=files, **more)


def _attempt(run: partial[Run], peer: str) -> Run | None:
    try:
        return run(peer)
    except ProgramError as error:
        require(peer != _REFERENCE, str(error))
        print(error)
        return None


def _agree(one: Run, other: Run) -> bool:
    return one.facts["digest"] == other.facts["digest"]


def _tiktoken_speed(bench: Bench, tokenizer: Path, files: list[Path]) -> str:
    loaded, ranks = Tokenizer.load(tokenizer), bench.output("ranks.json")
    rules, added = loaded.model.pre_tokenizer, {token.id for token in loaded.model.added_tokens}
    if len(rules.regexes) > 1:
        return "has no chains"
    ranks.write_text(
        json.dumps({t.hex(): n for n, t in enumerate(loaded.tokens) if n not in added})
    )
    regex = None if rules.pattern == "gpt2" else rules.regex
    run = encode_with(bench, "tiktoken", ranks, files, regex=regex, nfc=bool(rules.normalize))
    ours = encode_with(bench, "bpe-spark", tokenizer, files, allow_special=False)
    require(_agree(run, ours), f"tiktoken's IDs with {rules.pattern}")
    return f"{megabytes_in(files) / run.seconds:.0f}"
