"""The commands that work on a tokenizer or a folder, and need no Spark."""

import json
import re
import sys
from typing import Any

import click

from bpe_spark.cli.flags import flags, json_flag, take
from bpe_spark.cli.help_text import command
from bpe_spark.commands.arguments import ConvertArguments
from bpe_spark.errors import BpeSparkError, printable, readable
from bpe_spark.shards.options import DecodeOptions
from bpe_spark.storage import Location
from bpe_spark.storage.options import StoreOptions

_CONTROLS_THAT_JSON_ALLOWS = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


@command(
    "shards --documents 0:3 --provenance",
    "shards --containing 'SolidGoldMagikarp'",
    "runs/base --step 4100 --global-batch-size 512 --sequence-length 2048",
)
@click.argument("folder", metavar="DIR")
@flags(DecodeOptions, StoreOptions)
def decode(folder: str, **given: Any) -> None:
    """Print a shard folder's documents as JSON Lines."""
    import orjson

    from bpe_spark.cli.inspect import folders_of_run
    from bpe_spark.shards.decode import decode_range

    root = Location.of(folder, given["storage_options"])
    options, on_terminal = take(DecodeOptions, given), sys.stdout.isatty()
    for text, origin in decode_range(root / "shards" if folders_of_run(root) else root, options):
        shown = origin if options.is_traced else {}
        line = orjson.dumps({"text": text.decode(errors="replace"), **shown})
        if on_terminal:
            line = _CONTROLS_THAT_JSON_ALLOWS.sub(lambda match: b"\\u%04x" % match[0][-1], line)
        sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


@command("shards")
@click.argument("folder", metavar="DIR")
@flags(StoreOptions)
def verify(folder: str, **given: Any) -> None:
    """Check a folder that bpe-spark wrote against its manifest."""
    from bpe_spark.cli.inspect import folders_of_run
    from bpe_spark.shards.manifest import FORMAT, read_shard_manifest
    from bpe_spark.shards.stages import folders_of_recipe
    from bpe_spark.shards.verify import verify_shards
    from bpe_spark.storage.manifest import Manifest, verify_files
    from bpe_spark.tokenizer.tokenizer import Tokenizer

    root = Location.of(folder, given["storage_options"])
    subfolders, verified = folders_of_run(root), set[str]()
    for location in subfolders or folders_of_recipe(root) or [root]:
        manifest = Manifest.read(location)
        if manifest.format == FORMAT:
            verify_shards(location, verified)
        else:
            verify_files(location, manifest.files)
        click.echo(printable(f"{location}: all {len(manifest.files):,} files are intact."))
    if not subfolders:
        return
    encoded_with = read_shard_manifest(root / "shards").tokenizer
    if encoded_with.sha256 != Tokenizer.load(root / "tokenizer").sha256:
        raise BpeSparkError(
            f"{root / 'shards'} was encoded with another tokenizer than {root / 'tokenizer'}. "
            "Encode it again, with --overwrite."
        )


@command("shards")
@click.argument("folder", metavar="DIR")
@json_flag
@flags(StoreOptions)
def inspect(folder: str, as_json: bool, **given: Any) -> None:
    """Summarize a folder that bpe-spark wrote, finished or not."""
    from bpe_spark.cli.inspect import inspect_folder
    from bpe_spark.cli.inspect_text import fact_lines

    facts = inspect_folder(Location.of(folder, given["storage_options"]))
    click.echo(json.dumps(facts, default=readable) if as_json else "\n".join(fact_lines(facts)))


@command("--tokenizer tekken.json --output converted", first="tokenizer output eos overwrite")
@flags(ConvertArguments)
def convert(**given: Any) -> None:
    """Write a tokenizer in every format that gives the same IDs."""
    from bpe_spark.cli.next_steps import tell_how_to_read
    from bpe_spark.commands.convert import convert_command

    arguments = take(ConvertArguments, given)
    convert_command(arguments)
    tell_how_to_read(arguments.folder)


@command("", name="compile")
def compile_kernels() -> None:
    """Compile the kernels ahead of time.

    They are stored in the installed package, so an image or an archive of it includes them.
    """
    from bpe_spark.cache import CARRIED
    from bpe_spark.commands.precompile import carry_kernels

    click.echo(
        printable(f"{CARRIED} holds {carry_kernels()} kernels for processors like this one.")
    )


COMMANDS = (inspect, decode, verify, convert, compile_kernels)
