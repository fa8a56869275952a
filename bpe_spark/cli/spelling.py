"""Users' words and tokens, spelled so that a terminal shows them and does nothing else."""

from typing import TYPE_CHECKING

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
