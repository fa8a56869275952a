"""Collect the facts that `inspect` reports about a folder.

The folder is one command's output, finished or not, or the several outputs that `run` or `build`
writes. The facts are JSON values, except that words and tokens are bytes.
"""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import chain, count, islice, repeat, takewhile
from typing import Any

from bpe_spark.cli.terminal import label
from bpe_spark.errors import BpeSparkError, as_flag
from bpe_spark.evaluation import folder as evaluation
from bpe_spark.readers.accounting import without_names
from bpe_spark.readers.input_record import AnonymousInput, InputRecord
from bpe_spark.readers.stats import LEFT_OUT
from bpe_spark.shards import manifest as shards
from bpe_spark.shards import stages
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER, arriving_names
from bpe_spark.storage.destination import RUN, read_run
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    Manifest,
    Record,
    read_sealed,
    verify_sizes,
)
from bpe_spark.storage.markers import Markers
from bpe_spark.tokenizer.exports import llama_pre_tokenizer
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.io.registry import left_out
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers import folder as trained
from bpe_spark.trainers.folder import load_checkpoint
from bpe_spark.wordcount import table
from bpe_spark.wordcount.rules import SPLITTING, VOCABULARY

Facts = dict[str, Any]
SHOWN = 10  # words, merges or tokens
_READING = ("files", "documents", "text_bytes", "empty", "rejected", *LEFT_OUT)
_COUNTED_STEP = re.compile(r"(^|/)done/steps/[\d-]+\.json$")  # `train` counts in inner folders
_ENCODE_STEPS = {"parts": "splits_encoded", "groups": "groups_of_shards_written"}


def is_output(folder: Location) -> bool:
    return (folder / MANIFEST_NAME).exists() or (folder / RUN).exists()


def folders_of_run(root: Location) -> list[Location]:
    """List the subfolders of a `run` in order, started or not. Any other folder has none."""
    if is_output(root):
        return []
    weighted = takewhile(is_output, (root / f"words-{number}" for number in count(1)))
    tables = [*filter(is_output, [root / "words"]), *weighted]
    return [*tables, root / "tokenizer", root / "shards"] if tables else []


def inspect_folder(folder: Location) -> Facts:
    if not folder.exists():
        raise BpeSparkError(f"{folder} does not exist. Name a folder that bpe-spark wrote.")
    if subfolders := folders_of_run(folder) or stages.folders_of_recipe(folder):
        parts, kind = (
            list(map(_output, subfolders)),
            stages.FORMAT if stages.is_built(folder) else "run",
        )
        state = "finished" if all(part["state"] == "finished" for part in parts) else "unfinished"
        return _heading(folder, kind, state) | {"stages": parts}
    if is_output(folder):
        return _output(folder)
    if (folder / MODEL_FILE).exists():  # one of several sizes, or the copy beside shards
        return _heading(folder, trained.FORMAT, "finished") | _model(folder)
    raise BpeSparkError(
        f"{folder} has no {MANIFEST_NAME} and no unfinished work of bpe-spark. "
        "Name a folder that was given as --output."
    )


def _heading(folder: Location, kind: str | None, state: str) -> Facts:
    return {"folder": str(folder), "format": kind, "state": state}


def _output(folder: Location) -> Facts:
    if not is_output(folder):
        return _heading(folder, None, "not started")
    if not (folder / MANIFEST_NAME).exists():
        return _unfinished(folder)
    kind = Manifest.read(folder).format
    if kind not in _FORMATS:
        raise BpeSparkError(f"{folder} holds a {kind!r}, from a newer release. Upgrade bpe-spark.")
    read, describe = _FORMATS[kind]
    manifest, arriving = read(folder), arriving_names(folder)
    verify_sizes(folder, [record for record in manifest.files if record["name"] not in arriving])
    facts = _heading(folder, kind, "finished") | describe(folder, manifest)
    reading = getattr(manifest, "input", None)  # a mix has none
    if isinstance(reading, InputRecord):
        if reading.commits:
            facts["commits"] = reading.commits
        reading = without_names(reading)
    if isinstance(reading, AnonymousInput):
        facts["input"] = _pick(reading, *_READING, "unread_files")
    sizes = [record["bytes"] for record in manifest.files]
    return facts | {"stored": {"files": len(sizes), "bytes": sum(sizes)}}


def _pick(record: Record | Facts, *names: str) -> Facts:
    """Return these fields as they are stored, so without those that the record leaves out."""
    fields = record.to_json() if isinstance(record, Record) else record
    return {name: fields[name] for name in names if name in fields}


def _word_table(folder: Location, manifest: table.WordTableManifest) -> Facts:
    from bpe_spark.wordcount.parquet import read_words

    def most_frequent(file: Location) -> list[tuple[bytes, int]]:
        """Return a file's first rows, since it is sorted by count."""
        rows = (row for batch in read_words(file) for row in batch.to_dict().items())
        return list(islice(rows, SHOWN))

    sources = manifest.sources
    with ThreadPoolExecutor(8) as pool:  # a table by source has no such order
        files = [] if sources else table.open_table(folder).files
        candidates = chain.from_iterable(pool.map(most_frequent, files))
    top = heapq.nsmallest(SHOWN, candidates, key=lambda row: (-row[1], row[0]))
    return {
        **_pick(manifest, *SPLITTING, "unicode_version", *VOCABULARY),
        **_pick(manifest.totals, "words", "distinct_words", "text_bytes"),
        "top_words": [{"word": word, "count": count} for word, count in top],
        "sources": [{"source": name, **size.to_json()} for name, size in sources.items()],
    }


def _tokenizer(folder: Location, manifest: trained.TokenizerManifest) -> Facts:
    names = [record["name"] for record in manifest.files]
    sizes = (name.partition("/")[0] for name in names if "/" in name)
    return _model(folder, manifest.parent) | {
        **_pick(manifest, "pairs_ran_out", "weights"),
        "count_unit": manifest.count_unit if manifest.weights else None,
        "files": [name for name in names if "/" not in name],
        "smaller_sizes": list(dict.fromkeys(sizes)),
    }


def _parent(parent: trained.ParentComparison) -> Facts:
    return {
        "parent": parent.name,
        "added_tokens": parent.added_tokens,
        "removed_tokens": parent.removed_tokens,
        "bytes_per_token": {
            "before": parent.text_bytes / max(parent.tokens_before, 1),
            "after": parent.text_bytes / max(parent.tokens_after, 1),
        },
    }


def _model(folder: Location, parent: trained.ParentComparison | None = None) -> Facts:
    tokenizer = Tokenizer.load(folder / MODEL_FILE)
    facts: Facts = {
        "vocab_size": tokenizer.vocab_size,
        "eos": tokenizer.eos,
        "special_tokens": [{"id": n, "token": t} for t, n in tokenizer.special_tokens.items()],
    }
    if (model := tokenizer.model) is None:
        return facts

    def name(id_: int) -> bytes:
        return label(tokenizer, id_)

    rules = {} if model.stored else model.pre_tokenizer.to_json()
    facts = {"model": model.kind, **rules, **facts}
    if not (model.traits.of_bytes or model.stored):
        setting = "byte_fallback" if model.traits.keeps_spaces else "end_of_word"
        facts[setting] = getattr(model, setting)
        likeliest = heapq.nlargest(SHOWN, enumerate(model.scores), key=lambda entry: entry[1])
        facts["likeliest_tokens"] = [{"id": id_, "token": name(id_)} for id_, _ in likeliest]
    if isinstance(model, BpeModel):
        facts["llama_cpp_pre_tokenizer"], facts["llama_cpp_note"] = llama_pre_tokenizer(model)
    facts["merges"] = len(model.merges)
    if parent:
        added = range(model.vocab_size - parent.added_tokens, model.vocab_size)[:SHOWN]
        facts |= _parent(parent) | {"first_added": [{"id": n, "token": name(n)} for n in added]}
    else:  # a merge that was inherited from another library has a count of 0
        merges = zip(model.merges, model.counts or repeat(None), strict=False)
        counted = islice((merge for merge in merges if merge[1] != 0), SHOWN)
        facts["first_merges"] = [
            {"left": name(left), "right": name(right), "count": n} for (left, right), n in counted
        ]
    return facts | {
        "left_out": [
            {"file": file, "reason": why.render(as_flag)} for file, why in left_out(model).items()
        ],
    }


def _shards(folder: Location, manifest: shards.ShardManifest) -> Facts:
    opened = ShardFolder(folder, manifest)
    layout, counts = asdict(manifest.layout), Counter(shard.split for shard in manifest.shards)
    return {
        "shard_format": layout["format"],
        **_pick(layout, "dtype", "vocab_size", "bos_id", "eos_id", "pack", "packing", "pad_id"),
        **_pick(
            manifest,
            "documents",
            "tokens",
            "loss_tokens",
            "truncated_documents",
            "padding_tokens",
            "cut_documents",
            "cuts",
            "appends",
            "imported",
            "added_separators",
        ),
        "splits": [
            {"split": split, "shards": counts[split], **totals.to_json()}
            for split, totals in manifest.splits.items()
        ],
        "sources": [
            {"source": name, **totals.to_json()} for name, totals in manifest.sources.items()
        ],
        **(
            {"after": [link.path for link in opened.earlier_stages]}
            if opened.earlier_stages
            else {}
        ),
        **(
            {"tokens_in": [str(f.location) for f, _ in opened.indexed_links]}
            if opened.layout.is_index
            else {}
        ),
        "tokenizer_sha256": manifest.tokenizer.sha256,
        **_pick(manifest.tokenizer, "engine", "losses"),
    }


def _evaluation(folder: Location, manifest: evaluation.EvaluationManifest) -> Facts:
    return {
        **_pick(manifest, "documents", "text_bytes", "groups"),
        "tokenizers": [
            {name: value for name, value in tokenizer.to_json().items() if name != "sha256"}
            for tokenizer in manifest.tokenizers
        ],
        "page": str(folder / evaluation.PAGE_NAME),
    }


def _unfinished(folder: Location) -> Facts:
    run = read_run(folder)
    done = dict(_work_done(folder / WORK_FOLDER))
    return _heading(folder, run.format, "unfinished") | {
        "release": run.release,
        **_pick(run.identity or {}, "model", "vocab_size"),
        "saved": {name: count for name, count in done.items() if count},
    }


def _work_done(work: Location) -> Iterator[tuple[str, int]]:
    """Count the saved work that a rerun would skip, by kind."""
    names, markers = list(work.files()), Markers(work)
    steps = (read_sealed(work / name)["result"] for name in names if _COUNTED_STEP.search(name))
    yield "splits_counted", sum(len(split_stats) for _, split_stats, _ in steps)
    yield "word_tables", sum(name.endswith(f"/{MANIFEST_NAME}") for name in names)
    checkpoint = load_checkpoint(work) or {}
    yield "merges", len(checkpoint.get("merges", ()))
    yield "rounds", checkpoint.get("round", 0)
    for kind, meaning in _ENCODE_STEPS.items():
        yield meaning, len(markers.tasks(f"{kind}/"))


# How to read each kind of folder's manifest, and how to describe it.
_FORMATS: dict[str, tuple[Callable[[Location], Manifest], Callable[[Location, Any], Facts]]] = {
    table.FORMAT: (table.WordTableManifest.read, _word_table),
    trained.FORMAT: (trained.TokenizerManifest.read, _tokenizer),
    shards.FORMAT: (shards.read_shard_manifest, _shards),
    evaluation.FORMAT: (evaluation.EvaluationManifest.read, _evaluation),
}
