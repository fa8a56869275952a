"""Users' words and tokens, spelled so that a terminal shows them and does nothing else.

MERGED: Columns of plain text, as wide as a terminal shows them.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from bpe_spark.errors import printable, readable

if TYPE_CHECKING:
    from bpe_spark.tokenizer.tokenizer import Tokenizer


def quoted(data: bytes) -> str:
    return '"' + printable(readable(data.replace(b"\\", b"\\\\").replace(b'"', b'\\"'))) + '"'


def label(tokenizer: "Tokenizer", id_: int) -> bytes:
    """A token's bytes or, where it says more, its name: `##ing`, `est</w>`, `<0x41>`."""
    if tokenizer.model and tokenizer.model.traits.of_bytes:
        return tokenizer.token_bytes(id_)
    return tokenizer.token_name(id_).encode()


_NO_WRAPPING = 1 << 20


def table_lines(rows: Iterable[Iterable[str]], is_text: Sequence[bool]) -> list[str]:
    """Text is aligned on the left, and figures on the right."""
    columns = (Column(justify="left" if text else "right") for text in is_text)
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    lines = Console(width=_NO_WRAPPING).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
