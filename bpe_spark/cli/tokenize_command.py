"""The `tokenize` command: show how one string is split and encoded."""

import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from bpe_spark.chat.options import ChatOptions
from bpe_spark.cli.flags import flags, json_flag, take
from bpe_spark.cli.help_text import command
from bpe_spark.cli.terminal import label, quoted
from bpe_spark.errors import BpeSparkError, printable, readable
from bpe_spark.storage.options import StoreOptions
from bpe_spark.tokenizer.options import DEFAULT, LoadOptions, Mode, RuleOverrides, SpecialOptions

if TYPE_CHECKING:
    from bpe_spark.tokenizer.engine import Piece
    from bpe_spark.tokenizer.tokenizer import Tokenizer


class _Arguments(LoadOptions, SpecialOptions, Mode, ChatOptions, StoreOptions):
    pass


@command("--tokenizer openai-community/gpt2 'The river rises.'", first="tokenizer explain")
@click.argument("text")
@click.option("--explain", is_flag=True, help="Show each step, and what each token is made of.")
@json_flag
@flags(_Arguments)
def tokenize(text: str, explain: bool, as_json: bool, **given: Any) -> None:
    """Show a string's pieces and IDs. With -, read standard input.

    With --chat-field the string is a record in JSON, and its ⟦learned parts⟧ are marked.
    """
    from bpe_spark.tokenizer.tokenizer import Tokenizer

    try:
        text = sys.stdin.buffer.read().decode() if text == "-" else text.encode().decode()
    except UnicodeError as error:
        raise BpeSparkError("The text is not valid UTF-8. Convert it first.") from error
    options = take(_Arguments, given)
    tokenizer = Tokenizer.load(
        options.tokenizer,
        **vars(options.only(RuleOverrides)),
        storage_options=options.storage_options,
    )
    if options.chat_fields:
        _show_conversation(text, tokenizer, options, as_json)
        return
    if explain:
        _require_explainable(tokenizer, options)
    pieces = tokenizer.pieces(text, allow_special=options.allow_special, **vars(options.only(Mode)))
    ids = [id_ for _, piece_ids in pieces for id_ in piece_ids]
    if not as_json:
        for line in _lines(tokenizer, pieces, explain):
            click.echo(line)
        click.echo(f"IDs: {ids}")
        return
    try:
        click.echo(json.dumps({"ids": ids, "pieces": list(_entries(tokenizer, pieces, explain))}))
    except RecursionError:
        raise BpeSparkError("A token's tree is too deep for JSON. Leave out --json.") from None


def _show_conversation(
    text: str, tokenizer: "Tokenizer", options: _Arguments, as_json: bool
) -> None:
    from bpe_spark.cli.tokenize_text import tokenized_conversation
    from bpe_spark.commands.arguments import read_options, with_loss
    from bpe_spark.tokenizer.chat_templates import chat_settings

    reading = read_options(options)
    limit = reading.max_document_bytes
    settings = chat_settings(tokenizer, options, options, limit, options.allow_special)
    mode = vars(options.only(Mode)) | vars(options.only(SpecialOptions))
    reading = with_loss(reading, options, settings)
    for shown in tokenized_conversation(text, reading, tokenizer, **mode):
        lines = [*map(printable, shown["text"].split("\n")), f"IDs: {shown['ids']}"]
        share = f"{sum(shown['loss_mask']):,} of {len(shown['ids']):,}"
        lines.append(f"{share} tokens carry loss: those in ⟦ ⟧.")
        click.echo(json.dumps(shown) if as_json else "\n".join(lines))


def _require_explainable(tokenizer: "Tokenizer", mode: Mode) -> None:
    if tokenizer.model is None:
        raise BpeSparkError(
            f"This tokenizer runs on the {tokenizer.engine} library, which does not show its "
            "steps. Leave out --explain, or name one that runs on our kernel."
        )
    if mode.dropout or mode.segmentation != DEFAULT:
        raise BpeSparkError(
            "--explain shows the model's own steps. Leave out --dropout and --segmentation."
        )


def _lines(tokenizer: "Tokenizer", pieces: list["Piece"], explain: bool) -> Iterator[str]:
    from bpe_spark.cli.tokenize_text import ExplanationFormatter

    formatter = ExplanationFormatter(tokenizer) if explain else None
    for data, ids in pieces:
        tokens = "  ".join(f"{id_} {quoted(label(tokenizer, id_))}" for id_ in ids)
        yield f"{quoted(data):<20}  {tokens}".rstrip()
        if formatter:
            yield from (f"    {line}" for line in formatter.lines((data, ids)))


def _entries(
    tokenizer: "Tokenizer", pieces: list["Piece"], explain: bool
) -> Iterator[dict[str, Any]]:
    from bpe_spark.cli.tokenize_text import ExplanationFormatter

    formatter = ExplanationFormatter(tokenizer) if explain else None
    for data, ids in pieces:
        entry = {"text": readable(data), "ids": ids, "names": list(map(tokenizer.token_name, ids))}
        yield entry | formatter.json((data, ids)) if formatter else entry
