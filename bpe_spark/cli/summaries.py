"""Format the result of a dry run, and the short table that `evaluate` prints."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from bpe_spark.cli.terminal import table_lines
from bpe_spark.errors import printable
from bpe_spark.evaluation.folder import Json
from bpe_spark.evaluation.labels import (
    baseline_label,
    dearest,
    fixed,
    parity_rows,
    percent,
    shortened,
    verdicts,
)
from bpe_spark.progress import size_text
from bpe_spark.readers.input_record import UnreadFile

_NAME_COLUMNS = 28
_HEADINGS = ("vocabulary", "tokens", "bytes/token", "tokens/word", "unknown", "1-byte", "altered")


def preview_lines(preview: dict[str, Any]) -> Iterator[str]:
    """Yield a dry run's line for each file, then the totals and any estimate."""
    files, nbytes = Counter[str](), Counter[str]()
    for file in preview["files"]:
        files[file["format"]] += 1
        nbytes[file["format"]] += file["bytes"]
        yield f"{file['format']:8} {file['bytes']:>15,}  {printable(file['file'])}"
    for unread in (UnreadFile(**entry) for entry in preview["unread"]):
        yield printable(f"{'not read':24}  {unread.file} ({unread.reason})")
    for table, version in preview["tables"].items():
        yield printable(f"The table {table} is read at version {version}.")
    for dataset, commit in preview["commits"].items():
        yield printable(f"The dataset {dataset} is read at commit {commit}.")
    for name, count in sorted(files.items()):
        counted = f"{count:,} {name} file{'s' * (count > 1)}"
        yield f"Would read {counted}, {nbytes[name]:,} bytes as stored."
    if "estimate" in preview:
        yield from _estimate_lines(**preview["estimate"])


def _estimate_lines(**estimate: Any) -> Iterator[str]:
    documents, tokens = (_rounded(estimate[name]) for name in ("documents", "tokens"))
    shards, nbytes = estimate["shards"], estimate["bytes"]
    yield (
        f"Would write about {tokens:,} tokens from {documents:,} documents: "
        f"{shards:,} {estimate['format']} shard{'s' * (shards != 1)}, "
        f"{size_text(nbytes)} with their index and tokenizer."
    )
    if estimate["is_upper_bound"]:
        yield "That is before duplicates and listed IDs are left out."
    twice = size_text(2 * nbytes)
    if estimate["is_shuffled"]:
        yield f"While it runs it needs {twice}, and {size_text(nbytes)} on the executors' disks."
    elif shards:
        yield f"While it runs it needs up to {twice}, if Spark has more cores than it has shards."


def recipe_lines(preview: dict[str, Any]) -> Iterator[str]:
    """Yield the dry run of `build`: what it would do, each stage's shares, and the repeats."""
    for name, source in preview["sources"].items():
        yield printable(f"Would {_step(source, f'the source {name}')}.")
    for name, stage in preview["stages"].items():
        yield ""
        yield printable(f"Would {_step(stage, f'the stage {name}')}: {stage['tokens']:,} tokens.")
        rows = [["source", "share", "tokens", "of its", "repeats", "with earlier stages"]]
        for source, part in stage["sources"].items():
            tokens = (f"{part[key]:,}" for key in ("tokens", "available_tokens"))
            repeats = (f"{part[key]:.2f}" for key in ("repeats", "total_repeats"))
            rows.append([printable(source), f"{part['share']:.1%}", *tokens, *repeats])
        yield from (f"  {line}" for line in table_lines(rows, [True, *[False] * 5]))
    repeats_shown = ", ".join(f"{name} {times:.2f}" for name, times in preview["repeats"].items())
    yield from ("", printable(f"Repeats over the whole run: {repeats_shown}."))
    if sampled := [name for name, source in preview["sources"].items() if source["is_estimate"]]:
        yield f"The sizes of {', '.join(sampled)} are estimated from a sample."
    yield "All sizes are before duplicates, listed IDs and held-out texts are left out."


def _step(step: dict[str, Any], folder: str) -> str:
    verb = "append to" if step["action"] == "append" else step["action"]
    return f"{verb} {folder}" + (f" ({step['reason']})" if step["reason"] else "")


def _rounded(count: int) -> int:
    """Round to three significant figures."""
    return round(count, 3 - len(str(count)))


def summary_lines(report: Json) -> list[str]:
    """Format an evaluation's report as a few short tables."""
    tokenizers = report["tokenizers"]
    rows = [["tokenizer", *_HEADINGS], *map(_row, tokenizers)]
    lines = [*_verdict_lines(report), *table_lines(rows, [True, *[False] * len(_HEADINGS)])]
    if parity := parity_rows(report):
        rows = [["language", *(entry["name"] for entry in tokenizers)], *parity]
        lines += ["", "Tokens in the parallel text, and relative to the language with the fewest:"]
        lines += table_lines(
            [[*map(_name, row)] for row in rows], [True, *[False] * len(tokenizers)]
        )
    worst = [(entry["name"], cost) for entry in tokenizers if (cost := dearest(report, entry))]
    if (baseline := baseline_label(report)) is None:
        lines += ["", "To compare each group's tokens with one group's, name it with --baseline."]
    elif worst:
        lines += ["", f"Most tokens per {report['cost_per']}, against {_name(baseline)}:"]
        rows = [[_name(name), fixed(cost, "×"), _name(group)] for name, (cost, group) in worst]
        lines += table_lines(rows, [True, False, True])
    return lines


def _verdict_lines(report: Json) -> list[str]:
    """Compare each tokenizer with the first, in tokens and embedding parameters."""
    if not (rows := [[_name(name), *rest] for name, *rest in verdicts(report)]):
        return []
    basis = "under your weights" if report["group_weights"] else "on this corpus"
    width = report["model_width"]
    heading = (
        f"Against {_name(report['tokenizers'][0]['name'])}, {basis}, at a model width of {width:,}:"
    )
    return [heading, *table_lines(rows, [True, False, False]), ""]


def _row(tokenizer: Json) -> list[str]:
    total = tokenizer["total"]
    return [
        _name(tokenizer["name"]),
        f"{tokenizer['vocab_size']:,}",
        f"{total['tokens']:,}",
        fixed(total["bytes_per_token"]),
        fixed(total["fertility"]),
        percent(total["unknown_share"]),
        percent(total["single_byte_share"]),
        percent(total["round_trip_failures"] / total["documents"]),
    ]


def _name(text: str) -> str:
    return shortened(printable(text), _NAME_COLUMNS)
