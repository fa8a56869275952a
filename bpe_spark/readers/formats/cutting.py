"""Where a file may be cut into about `count` even segments. This runs on the driver.

Each function maps the `start` of every segment to the number of the file's bytes before it.
"""

import math

from bpe_spark.readers.content import Content
from bpe_spark.readers.options import ReadOptions

Starts = dict[int, int]


def at_lines(content: Content, size: int, count: int, *_: object) -> Starts:
    """Anywhere, since the reader moves on to the next line."""
    return {start: start for start in range(0, size, math.ceil(size / count))}


def inside_text(
    content: Content, size: int, count: int, options: ReadOptions, split_points: bool
) -> Starts | None:
    at_split_points = (
        split_points and options.on_error == "stop"
    )  # only one task can skip a whole document
    can_cut = at_split_points if options.split_on is None else options.split_on == "line"
    return at_lines(content, size, count) if can_cut else None


def at_row_groups(content: Content, size: int, count: int, *_: object) -> Starts:
    from bpe_spark.readers.formats.table_files import open_table

    with open_table(content) as table:
        weights = table.group_weights()
    starts, passed, last, total = {0: 0}, 0, 0, sum(weights)
    for group, weight in enumerate(weights):
        if passed > last and (passed - last + weight / 2) * count > total:
            starts[group], last = size * passed // total, passed
        passed += weight
    return starts
