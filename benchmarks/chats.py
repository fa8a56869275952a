"""Conversations to IDs and loss masks on disk, beside `datasets.map` over `apply_chat_template`."""

import json
import shutil
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.corpora import texts_of
from benchmarks.harness import Bench, Run, require
from benchmarks.programs import digest_of_chats
from benchmarks.report import Table, gigabytes
from tests.chat.talking import template
from tests.tokenizer.shipped import SMOL3

_BOS = "<|begin_of_text|>"  # which SmolLM3 has, and does not use
_TURN_CHARACTERS, _TURNS = (150, 700), 6  # of a question and of an answer


def chats(bench: Bench) -> Table:
    table = Table(
        ["Template", "bpe-spark", "Our memory", "`datasets.map`", "Its memory", "Its time ÷ ours"]
    )
    corpus = conversations(bench)
    # `transformers` gives no mask without tags, so it gets the twin that has them.
    templates = {
        "SmolLM3's, with tags": (None, None),
        "Llama 3's, without": (template("llama3"), template("llama3_training")),
    }
    for name, (ours, theirs) in templates.items():
        programs = {
            "bpe-spark": partial(_ours, bench, corpus, ours),
            "datasets": partial(_theirs, bench, corpus, theirs),
        }
        own, peer = bench.alternate(name, programs, once=("datasets",)).values()
        require(own.facts["digest"] == peer.facts["digest"], f"the IDs and masks with {name}")
        cells = [
            cell
            for run in (own, peer)
            for cell in (f"{run.seconds:.1f} s", gigabytes(run.peak_bytes))
        ]
        table.add(name, *cells, f"{peer.seconds / own.seconds:.1f}")
    return table


def _ours(bench: Bench, corpus: Path, file: Path | None) -> Run:
    output = bench.output("chats")
    own = ("--chat-template", file, "--template-variable", f"bos_token={_BOS}") if file else ()
    flags = ("--chat-field", "messages", "--tokenizer", SMOL3, "--no-eos", *own)
    run = bench.ours("encode", "--input", corpus, *flags, "--output", output)
    files = map(pq.ParquetFile, sorted(output.glob("*.parquet")))
    batches = (batch for file in files for batch in file.iter_batches(1000))
    run.facts = {"digest": digest_of_chats(batches, "loss_mask")}
    shutil.rmtree(output)
    return run


def _theirs(bench: Bench, corpus: Path, file: Path | None) -> Run:
    cache, files = bench.output("datasets"), sorted(corpus.iterdir())
    given = {"files": files, "model": SMOL3, "bos": _BOS, "template": file, "cache": cache}
    run = bench.peer("datasets", "map_chats", **given)
    shutil.rmtree(cache)
    return run


def conversations(bench: Bench) -> Path:
    """The documents of *text*, cut into turns. None spells a special token."""
    folder = bench.work / "chats"
    if not folder.exists():
        (draft := bench.output("chats")).mkdir()
        for file in bench.corpora.files("text"):
            text = "\n".join(texts_of([file])).replace("<|", "< |")
            size = sum(_TURN_CHARACTERS) * _TURNS // 2
            records = (
                _conversation(text[at : at + size]) for at in range(0, len(text) - size, size)
            )
            (draft / file.name).write_text(
                "".join(json.dumps(own, ensure_ascii=False) + "\n" for own in records)
            )
        draft.rename(folder)
    return folder


def _conversation(text: str) -> dict[str, object]:
    messages = []
    for turn in range(_TURNS):
        size = _TURN_CHARACTERS[turn % 2]
        messages.append({"role": ("user", "assistant")[turn % 2], "content": text[:size]})
        text = text[size:]
    return {"messages": messages}
