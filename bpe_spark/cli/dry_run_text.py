"""What a dry run prints: a line for each file, and then the sums."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from bpe_spark.errors import printable
from bpe_spark.progress import size_text
from bpe_spark.readers.splits import UnreadFile


def preview_lines(preview: dict[str, Any]) -> Iterator[str]:
    files, nbytes = Counter[str](), Counter[str]()
    for each in preview["files"]:
        files[each["format"]] += 1
        nbytes[each["format"]] += each["bytes"]
        yield f"{each['format']:8} {each['bytes']:>15,}  {printable(each['file'])}"
    for unread in (UnreadFile(**entry) for entry in preview["unread"]):
        yield printable(f"{'not read':24}  {unread.file} ({unread.reason})")
    for table, version in preview["tables"].items():
        yield printable(f"The table {table} is read at version {version}.")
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


def _rounded(count: int) -> int:
    """To three figures."""
    return round(count, 3 - len(str(count)))
