"""What fields, filters and duplicates cost: time for each GB, and the driver's memory."""

import json
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.corpora import SEPARATOR
from benchmarks.harness import Bench, require
from benchmarks.report import Table, gigabytes
from benchmarks.vocabularies import gpt2_file, llama3_file

_COPIES = 3
_VARIANTS = {
    "plain": (),
    "a template, a filter and a source field": (
        *("--text-template", r"<|im_start|>{repo}<|im_end|>{path}\n{text}"),
        *("--where", "lines >= 10 and suffix not in ('.json', '.svg', '.yaml')"),
        *("--source-field", "folder"),
    ),
    "`--deduplicate`": ("--deduplicate",),
}
_FILE_ROWS = 250_000


def records(bench: Bench) -> Table:
    table = Table(["Files", "With", "Text kept", "Each added GB that is kept", "÷ plain"])
    tokenizer = ("--tokenizer", llama3_file(), "--eos", "<|end_of_text|>")
    for form in ("parquet", "jsonl"):
        folders = {copies: _code_with_columns(bench, copies, form) for copies in (1, _COPIES)}
        programs = {
            f"{name} {copies}": partial(
                bench.manifested, "encode", "--input", folder, *tokenizer, *flags
            )
            for copies, folder in folders.items()
            for name, flags in _VARIANTS.items()
        }
        runs, added, kept = bench.alternate(f"records as {form}", programs), {}, {}
        for name in _VARIANTS:
            one, many = runs[f"{name} 1"], runs[f"{name} {_COPIES}"]
            kept[name] = many.facts["input"]["text_bytes"] - one.facts["input"]["text_bytes"]
            added[name] = (many.seconds - one.seconds) / kept[name] * 1e9
            share, ratio = kept[name] / kept["plain"], added[name] / added["plain"]
            table.add(form, name, f"{share:.1%}", f"{added[name]:.1f} s", f"{ratio:.2f}")
    return table


def driver(bench: Bench) -> Table:
    table = Table(["Documents", "Sources", "`encode`", "`mix`"])
    for documents, sources in (10**6, 10), (10**7, 10), (10**7, 10**4):
        corpus, ids = short_records(bench, documents, sources)
        flags = ("--source-field", "source", "--deduplicate", "--exclude-ids", ids)
        tokenizer, shards = ("--tokenizer", gpt2_file(), "--eos", SEPARATOR), bench.output("source")
        encoded = bench.ours("encode", "--input", corpus, *tokenizer, *flags, "--output", shards)
        fates = json.loads((shards / "_manifest.json").read_text())["records"]
        require(fates["excluded"] == fates["duplicate"] == documents // 10, "what is left out")
        mixed = bench.manifested("mix", "--shards", shards, "--temperature", 2, "--deduplicate")
        peaks = (gigabytes(run.own_peak_bytes) for run in (encoded, mixed))
        table.add(f"{documents:,}", f"{sources:,}", *peaks)
    return table


def _code_with_columns(bench: Bench, copies: int, form: str) -> Path:
    """Each copy's texts end in its number, so that copies are no duplicates."""
    folder, draft = bench.work / f"code-x{copies}-columns-{form}", bench.work / "draft"
    folder.mkdir(exist_ok=True)
    for copy in range(copies):
        for file in bench.corpora.files("code"):
            if (path := folder / f"{copy}-{file.stem}.{form}").exists():
                continue
            rows = [_row(json.loads(line), copy) for line in file.read_bytes().splitlines()]
            if form == "parquet":
                pq.write_table(pa.Table.from_pylist(rows), draft, row_group_size=1000)
            else:
                draft.write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in rows))
            draft.rename(path)
    return folder


def _row(record: dict[str, str], copy: int) -> dict[str, object]:
    repo, _, path = record["id"].partition("/")
    return {
        "repo": repo,
        "path": path,
        "folder": path.rpartition("/")[0].partition("/")[0],
        "suffix": PurePosixPath(path).suffix,
        "lines": record["text"].count("\n"),
        "text": f"{record['text']}{copy}",
    }


def short_records(bench: Bench, documents: int, sources: int) -> tuple[Path, Path]:
    """A tenth repeat the text before them, and the list of IDs names another tenth."""
    corpus, ids = bench.output("short-records"), bench.output("ids.parquet")
    corpus.mkdir()
    for first in range(0, documents, _FILE_ROWS):
        numbers = np.arange(first, first + _FILE_ROWS)
        told = pa.array(numbers - (numbers % 10 == 1)).cast(pa.string())
        texts = pc.binary_join_element_wise("The river rises by", told, "inches.", " ")
        source = np.random.default_rng(first).integers(0, sources, _FILE_ROWS)
        table = pa.table({"id": numbers, "source": source, "text": texts})
        pq.write_table(table, corpus / f"{first}.parquet")
    pq.write_table(pa.table({"id": np.arange(5, documents, 10)}), ids)
    return corpus, ids
