"""What a dry run prints: a line for each file, and then the sums."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from bpe_spark.errors import printable


def preview_lines(preview: dict[str, Any]) -> Iterator[str]:
    files, nbytes = Counter[str](), Counter[str]()
    for each in preview["files"]:
        files[each["format"]] += 1
        nbytes[each["format"]] += each["bytes"]
        yield f"{each['format']:8} {each['bytes']:>15,}  {printable(each['file'])}"
    for each in preview["unread"]:
        yield printable(f"{'not read':24}  {each['file']} ({each['why']})")
    for table, version in preview["tables"].items():
        yield printable(f"The table {table} is read at version {version}.")
    for name, count in sorted(files.items()):
        counted = f"{count:,} {name} file{'s' * (count > 1)}"
        yield f"Would read {counted}, {nbytes[name]:,} bytes as stored."
