"""The other models' trainers, each beside its peer."""

from functools import partial
from pathlib import Path

from benchmarks.corpora import texts_of
from benchmarks.harness import Bench, Run, require
from benchmarks.report import Table, gigabytes
from bpe_spark import Tokenizer

# The peer's environment, and its function in `programs.py`.
PEERS = {
    "char-bpe": ("subword-nmt", "train_subword_nmt"),
    "sentencepiece-bpe": ("sentencepiece", "train_sentencepiece_bpe"),
    "unigram": ("sentencepiece", "train_sentencepiece_unigram"),
    "wordpiece": ("tokenizers-0.23", "train_wordpiece"),
}
_PEER_SECONDS = 120
_SAMPLE_STEP = 16
_MOST_SHORTFALL = {"sentencepiece-bpe": 0.02, "unigram": 0.02, "wordpiece": 0.10}


def models(bench: Bench) -> Table:
    table = Table(["Model", "Our time", "Our memory", "Peer", "Its time", "Its memory"])
    documents, lines = bench.corpora.copies("text", 1), bench.corpora.plain_text("text", "\n")
    for model, (peer, _) in PEERS.items():
        programs = {
            "bpe-spark": partial(_train_ours, bench, model, 32_768, "--input", documents),
            peer: partial(_train_peer, bench, model, 32_768, lines, limit=_PEER_SECONDS),
        }
        ours, theirs = bench.alternate(f"train {model}", programs, once=(peer,)).values()
        its_time = f"{'stopped at ' * theirs.gave_up}{theirs.seconds:.0f} s"
        cells = f"{ours.seconds:.1f} s", gigabytes(ours.peak_bytes), peer, its_time
        table.add(model, *cells, gigabytes(theirs.peak_bytes))
    return table


def compression(bench: Bench) -> Table:
    table = Table(["Model", "Our bytes per token", "Peer", "Its bytes per token", "Ours ÷ its"])
    texts = list(texts_of(bench.corpora.files("text")))
    sample, held_out = bench.work / "sample.txt", bench.work / "held-out.txt"
    for path, first in ((sample, 0), (held_out, _SAMPLE_STEP // 2)):
        lines = (line for text in texts[first::_SAMPLE_STEP] for line in text.split("\n") if line)
        path.write_text("\n".join(line.replace("\r", "") for line in lines))
    lines = held_out.read_text().split("\n")
    size = sum(len(line.encode()) for line in lines)
    for model, shortfall in _MOST_SHORTFALL.items():
        _train_ours(bench, model, 16_000, "--input", sample, "--split-on", "line")
        tokenizer = Tokenizer.load(bench.work / f"out/{model}")
        ours = size / sum(map(len, tokenizer.encode_batch(lines)))
        theirs = size / _train_peer(bench, model, 16_000, sample, held_out=held_out).facts["tokens"]
        require(ours >= theirs * (1 - shortfall), f"{model}: {ours} and {theirs} bytes per token")
        table.add(model, f"{ours:.3f}", PEERS[model][0], f"{theirs:.3f}", f"{ours / theirs:.3f}")
    return table


def _train_ours(bench: Bench, model: str, size: int, *source: object) -> Run:
    output = ["--output", bench.output(model)]
    return bench.ours("train", *source, *output, "--model", model, "--vocab-size", size)


def _train_peer(bench: Bench, model: str, size: int, lines: Path, **more: object) -> Run:
    output = bench.work / f"out/peer-{model}"
    return bench.peer(*PEERS[model], lines=lines, vocab_size=size, output=output, **more)
