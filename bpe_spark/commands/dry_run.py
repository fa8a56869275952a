"""A dry run: list what a command would read, and estimate what `encode` would write.

It needs no Spark. `mix.py` has the dry run of a mix.
"""

from dataclasses import replace
from typing import Any

from bpe_spark.commands.arguments import (
    EncodingArguments,
    PreviewArguments,
    is_dataframe,
    read_options,
    with_loss,
)
from bpe_spark.commands.encode import open_encoding
from bpe_spark.commands.inputs import open_blocklist
from bpe_spark.errors import refusal
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import plan_corpus
from bpe_spark.readers.preview import preview
from bpe_spark.shards.estimate import estimate_output
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.separators import layout_for


def dry_run(arguments: PreviewArguments) -> dict[str, Any]:
    if any(map(is_dataframe, arguments.input)):
        raise refusal("{dry_run} lists files, and a DataFrame has none. Leave it out.")
    open_blocklist(arguments, arguments)  # refuses a bad one
    tokenizer, reading = None, read_options(arguments)
    if isinstance(arguments, EncodingArguments) and arguments.tokenizer is not None:
        tokenizer, reading = open_encoding(arguments, output=None)
    elif isinstance(arguments, EncodingArguments):
        reading = with_loss(reading, arguments)

    listing = list_files(list(map(arguments.location, arguments.input)), reading, {})
    result = preview(listing, replace(reading, chat=None))

    # An append gets no estimate, since its output decides the layout and which files are new.
    if tokenizer and isinstance(arguments, EncodingArguments) and not arguments.append:
        options = arguments.only(EncodeOptions)
        layout = layout_for(options, tokenizer, "tokenizer", reading)
        corpus = plan_corpus(listing, reading, most_split_bytes=options.most_split_bytes)
        result["estimate"] = estimate_output(corpus, reading, tokenizer, options, layout)
    return result
