"""Columns of plain text, as wide as a terminal shows them."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_NO_WRAPPING = 1 << 20


def table_lines(rows: Iterable[Iterable[str]], is_text: Sequence[bool]) -> list[str]:
    """Text is aligned on the left, and figures on the right."""
    columns = (Column(justify="left" if text else "right") for text in is_text)
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    lines = Console(width=_NO_WRAPPING).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
