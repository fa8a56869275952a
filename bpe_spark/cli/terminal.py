"""Format text for a terminal: quote tokens with control characters escaped, and align tables."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from bpe_spark.errors import printable, readable

if TYPE_CHECKING:
    from bpe_spark.tokenizer.tokenizer import Tokenizer

_NO_WRAPPING = 1 << 20  # a console width


def quoted(data: bytes) -> str:
    return '"' + printable(readable(data.replace(b"\\", b"\\\\").replace(b'"', b'\\"'))) + '"'


def label(tokenizer: "Tokenizer", id_: int) -> bytes:
    """Return a token's bytes, or its name where that says more: `##ing`, `est</w>`, `<0x41>`."""
    if tokenizer.model and tokenizer.model.traits.of_bytes:
        return tokenizer.token_bytes(id_)
    return tokenizer.token_name(id_).encode()


def table_lines(rows: Iterable[Iterable[str]], is_text: Sequence[bool]) -> list[str]:
    """Align rows in columns, with text on the left and figures on the right."""
    columns = (Column(justify="left" if text else "right") for text in is_text)
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    lines = Console(width=_NO_WRAPPING).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
