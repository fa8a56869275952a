"""Find where a file may be cut into about `count` even segments. This runs on the driver.

Each function maps the `start` of every segment, a byte or a row group, to the number of the file's
bytes before it.
"""

import math

from bpe_spark.readers.content import Content
from bpe_spark.readers.options import ReadOptions

Starts = dict[int, int]


def at_lines(content: Content, size: int, count: int, *_: object) -> Starts:
    """Cut at any byte, since the reader moves on to the next line."""
    return {start: start for start in range(0, size, math.ceil(size / count))}


def inside_text(
    content: Content, size: int, count: int, options: ReadOptions, split_points: bool
) -> Starts | None:
    """Cut a text file at lines or at safe split points, or return None if neither is allowed."""
    # Skipping a bad document needs one task to see all of it.
    at_split_points = split_points and options.on_error == "stop"
    can_cut = at_split_points if options.split_on is None else options.split_on == "line"
    return at_lines(content, size, count) if can_cut else None


def at_row_groups(content: Content, size: int, count: int, *_: object) -> Starts:
    """Cut a Parquet or Arrow file between its groups of rows."""
    from bpe_spark.readers.formats.table_files import open_table

    with open_table(content) as table:
        weights = table.group_weights()
    starts, weight_before, segment_start, total = {0: 0}, 0, 0, sum(weights)
    for group, weight in enumerate(weights):
        if (
            weight_before > segment_start
            and (weight_before - segment_start + weight / 2) * count > total
        ):
            starts[group], segment_start = size * weight_before // total, weight_before
        weight_before += weight
    return starts
