"""The flags, in the groups that commands share. Defaults stay with the options' dataclasses."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from bpe_spark.corpus.options import ERROR_POLICIES, INPUT_FORMATS
from bpe_spark.shards.options import DTYPES, FORMATS
from bpe_spark.text.patterns import NORMALIZERS
from bpe_spark.tokenizer.modes import SEGMENTATIONS
from bpe_spark.training.options import CHOICES

Command = TypeVar("Command", bound=Callable[..., Any])


class Amount(click.ParamType):  # type: ignore[type-arg]
    """A whole number such as 50000, 50_000, 100M or 256MiB."""

    name = "amount"

    def convert(self, value: Any, param: Any, ctx: Any) -> int:
        found = re.fullmatch(r"(\d[\d_]*)(?:([kmgt])(i?)b?)?", str(value).lower())
        if not found:
            self.fail(f"{value!r} is not a whole number, such as 50000, 100M or 256MiB.")
        power = "kmgt".index(found[2]) + 1 if found[2] else 0
        return int(int(found[1].replace("_", "")) * (1024 if found[3] else 1000) ** power)


def _pairs(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write it as NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in given)


def _storage_options(
    context: click.Context, flag: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any]:
    def typed(name: str, value: str) -> Any:
        try:
            return json.loads(value) if value in ("true", "false") or value[:1] == "{" else value
        except ValueError as error:
            raise click.BadParameter(f"the value of {name} is not valid JSON.") from error

    return {name: typed(name, value) for name, value in _pairs(context, flag, given).items()}


def _flag(name: str, kind: Any, text: str, *names: str, **settings: Any) -> Any:
    """`kind` is a metavar for text, a tuple of choices, `bool` for a switch, or a click type."""
    if kind is bool:
        settings |= {"is_flag": True, "default": None}
    elif isinstance(kind, str):
        settings["metavar"] = kind
    else:
        settings["type"] = click.Choice(kind) if isinstance(kind, tuple) else kind
    return click.option(name, *names, help=text, **settings)


def _group(*flags: Any) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def documents(*, required: bool = True) -> Callable[[Command], Command]:
    text = "A file, folder or glob of documents. Repeatable."
    return _group(_flag("--input", "PATH", text, multiple=True, required=required))


words = _group(_flag("--words", "PATH", "A word table. Repeatable; counts add.", multiple=True))
output = _group(
    _flag("--output", "DIR", "The folder to write.", required=True),
    _flag("--overwrite", bool, "Replace what another run wrote there."),
)
rules = _group(
    _flag("--model", CHOICES["model"], "Default: byte-bpe. It sets the default pattern."),
    _flag(
        "--pattern",
        "PATTERN",
        "gpt2, cl100k, o200k, whitespace, sentencepiece, bert, none or a regex.",
    ),
    _flag("--normalize", NORMALIZERS, "Repeatable; applied in order.", multiple=True),
    _flag("--digits", ("single", "triples"), "Set digits apart before the pattern runs."),
    _flag(
        "--special-token",
        "T",
        "Repeatable. Default: <|endoftext|>.",
        "special_tokens",
        multiple=True,
    ),
    _flag("--reserved-tokens", int, "Spare special tokens, <|reserved_0|> and on."),
    _flag("--initial-alphabet", "CHARACTERS", "Characters to have, seen or not."),
)
tokenizer = _group(
    _flag("--tokenizer", "T", "A folder, a tokenizer's file or a Hub name.", required=True),
    _flag("--pattern", "PATTERN", "The pattern of a tiktoken file, which holds none."),
)
eos = _group(
    _flag("--eos", "T", "The token that ends documents. Default: the tokenizer's own."),
)
allow_special = _group(
    _flag("--allow-special", bool, "Let text that spells a special token be it.")
)
storage = _group(
    _flag(
        "--storage-option",
        "NAME=VALUE",
        "An fsspec option for remote paths. Repeatable.",
        "storage_options",
        multiple=True,
        callback=_storage_options,
    )
)
reading = _group(
    _flag("--text-field", "NAME", "The field with the text, dotted if nested. Default: text."),
    _flag("--id-field", "NAME", "The field with the ID. Default: id, where there is one."),
    _flag("--encoding", "NAME", "Of text, JSON and CSV files. Default: UTF-8, or by the BOM."),
    _flag("--split-on", "line|blank-line|STRING", "Cut text files into documents."),
    _flag("--on-error", ERROR_POLICIES, "At a bad record. skip lists it. Default: stop."),
    _flag("--input-format", INPUT_FORMATS, "Default: by each file's name and content."),
    _flag("--max-document-bytes", Amount(), "The limit on one document. Default: 256MiB."),
)
counting = _group(
    _flag("--table-bytes", Amount(), "The cap on a task's table of words. Default: 256MiB."),
    _flag("--partitions", int, "Files in the word table. Default: from the input's size."),
    _flag("--step-bytes", Amount(), "Input between resume points. Default: 1GiB a slot or more."),
)
training = _group(
    _flag(
        "--vocab-size",
        Amount(),
        "All tokens, special ones included. Repeatable. Default: until no pair repeats.",
        multiple=True,
    ),
    _flag("--weight", float, "One for each input or table, in order.", "weights", multiple=True),
    _flag("--temperature", float, "Above 1, evens out the shares of the inputs or tables."),
    _flag("--extend", "T", "A byte-level BPE to continue."),
    _flag("--end-of-word", CHOICES["end_of_word"], "char-bpe's </w>. Default: separate."),
    _flag("--ties", CHOICES["ties"], "Which of two equal pairs wins in BPE. Default: ids."),
    _flag("--score", CHOICES["score"], "What wordpiece merges by. Default: likelihood."),
    _flag("--character-coverage", float, "The alphabet's share of the text. Default: by model."),
    _flag("--byte-fallback/--no-byte-fallback", bool, "Spell rare characters. Default: on."),
    _flag("--min-frequency", int, "Stop when no pair is this frequent. Default: 2."),
    _flag("--max-token-length", int, "In bytes, inclusive. Default: no limit."),
    _flag("--min-word-count", int, "Leave out words rarer than this. Default: 1."),
    _flag("--workers", int, "Slices of the word table. Default: up to one a slot."),
    _flag(
        "--exchange", CHOICES["exchange"], "How the driver reaches the slices. Default: resident."
    ),
    _flag("--max-pairs", Amount(), "The cap on the driver's table. Default: 4 a token."),
    _flag("--checkpoint-seconds", float, "Time between checkpoints. Default: 60."),
    _flag("--connect-timeout", float, "Seconds to wait for a slice's slot. Default: 30."),
    _flag("--slice-timeout", float, "Seconds to wait for a slice's answer. Default: 600."),
    _flag("--driver-host", "HOST", "What slices connect to. Default: spark.driver.host."),
    _flag("--bind-address", "HOST", "Where the driver listens. Default: as Spark's driver."),
    _flag("--driver-port", int, "The port that it listens on. Default: any free one."),
)
modes = _group(
    _flag("--dropout", float, "BPE-dropout: the chance of skipping a merge. Default: 0."),
    _flag("--seed", int, "Of the dropout and of a shuffle. Default: 0."),
    _flag("--segmentation", SEGMENTATIONS, "shortest takes the fewest tokens for each piece."),
)
encoding = _group(
    _flag("--format", FORMATS, "Of the shards. Default: megatron."),
    _flag("--no-eos", bool, "Write no separator."),
    _flag("--bos", "T", "A token to write before each document."),
    allow_special,
    modes,
    _flag("--dtype", DTYPES, "Of the IDs. Default: the narrowest that fits."),
    _flag("--shard-tokens", Amount(), "The most tokens in a shard. Default: 256Mi."),
    _flag("--shuffle", bool, "Shuffle the documents globally."),
    _flag("--validation-fraction", float, "The share of documents to hold out, by their hash."),
    _flag("--pack", int, "Write Parquet rows of this many tokens."),
    _flag("--pad", "T", "What fills the last packed row. Default: the separator."),
    _flag("--tokenizer-name", "NAME", "What nanotron will load the tokenizer by."),
)
spark = _group(
    _flag("--master", "URL", "Default: spark-submit's, else all local cores."),
    _flag("--conf", "NAME=VALUE", "A Spark property. Repeatable.", multiple=True, callback=_pairs),
    _flag("--spark-log-level", ("OFF", "ERROR", "WARN", "INFO", "DEBUG"), "Default: OFF."),
    storage,
)
