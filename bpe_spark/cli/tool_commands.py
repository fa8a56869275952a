"""The commands that need no Spark."""

import json
import re
import sys
from typing import Any

import click

from bpe_spark.cli import config, flags
from bpe_spark.errors import BpeSparkError, printable
from bpe_spark.storage import Location

_CONTROLS_THAT_JSON_ALLOWS = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


@click.command()
@click.argument("text")
@flags.tokenizer
@flags.allow_special
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@flags.storage
@config.flag
def tokenize(
    text: str,
    tokenizer: str,
    pattern: str | None,
    allow_special: bool | None,
    as_json: bool,
    storage_options: dict[str, Any],
) -> None:
    """Show a string's pieces and IDs. With -, read standard input."""
    from bpe_spark.tokenizer.tokenizer import Tokenizer

    try:
        text = sys.stdin.buffer.read().decode() if text == "-" else text.encode().decode()
    except UnicodeError as error:
        raise BpeSparkError("The text is not valid UTF-8. Convert it first.") from error
    loaded = Tokenizer.load(tokenizer, pattern=pattern, storage_options=_storage(storage_options))
    pieces = loaded.pieces(text, allow_special=bool(allow_special))
    ids = [token for _, tokens in pieces for token in tokens]
    if as_json:
        spelled = [{"text": _readable(piece), "ids": tokens} for piece, tokens in pieces]
        click.echo(json.dumps({"ids": ids, "pieces": spelled}))
        return
    for piece, tokens in pieces:
        parts = "  ".join(f"{token} {_quoted(loaded.token_bytes(token))}" for token in tokens)
        click.echo(f"{_quoted(piece):<20}  {parts}")
    click.echo(f"IDs: {ids}")


@click.command()
@click.argument("folder", metavar="DIR")
@flags.storage
@config.flag
def decode(folder: str, storage_options: dict[str, Any]) -> None:
    """Print a shard folder's documents as JSON Lines."""
    import orjson

    from bpe_spark.shards.decode import decode_documents

    on_terminal = sys.stdout.isatty()
    for document in decode_documents(Location.of(folder, _storage(storage_options))):
        line = orjson.dumps({"text": document.decode(errors="replace")})
        if on_terminal:
            line = _CONTROLS_THAT_JSON_ALLOWS.sub(lambda found: b"\\u%04x" % found[0][-1], line)
        sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


@click.command()
@click.argument("folder", metavar="DIR")
@flags.storage
@config.flag
def verify(folder: str, storage_options: dict[str, Any]) -> None:
    """Check a folder that bpe-spark wrote against its manifest."""
    from bpe_spark.outputs.manifest import MANIFEST_NAME, read_manifest, verify_files
    from bpe_spark.shards.folder import FORMAT
    from bpe_spark.shards.verify import verify_shards

    root = Location.of(folder, _storage(storage_options))
    is_run = not (root / MANIFEST_NAME).exists() and (root / "words" / MANIFEST_NAME).exists()
    for location in (
        [root / name for name in ("words", "tokenizer", "shards")] if is_run else [root]
    ):
        manifest = read_manifest(location)
        if manifest["format"] == FORMAT:
            verify_shards(location)
        else:
            verify_files(location, manifest["files"])
        click.echo(printable(f"{location}: all {len(manifest['files']):,} files are intact."))


def _storage(flagged: dict[str, Any]) -> dict[str, Any]:
    return config.storage_options(click.get_current_context()) | flagged


def _readable(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _quoted(data: bytes) -> str:
    return '"' + printable(_readable(data.replace(b"\\", b"\\\\").replace(b'"', b'\\"'))) + '"'


COMMANDS = (tokenize, decode, verify)
