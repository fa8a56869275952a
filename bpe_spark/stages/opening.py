"""A stage's first steps: from its arguments to a source of documents, and to a tokenizer."""

import os
from collections.abc import Sequence
from typing import Any

from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.source import Source
from bpe_spark.errors import refusal
from bpe_spark.spark.frames import FrameSource
from bpe_spark.spark.runner import Runner
from bpe_spark.stages.arguments import is_frame
from bpe_spark.storage import Location, PathLike
from bpe_spark.storage.options import StoreOptions
from bpe_spark.tokenizer.tokenizer import Tokenizer


def open_source(
    runner: Runner,
    inputs: Sequence[Any],
    store: StoreOptions,
    reading: ReadOptions,
    seams: bool = False,
) -> Source:
    if any(map(is_frame, inputs)):
        return FrameSource(runner, inputs[0], reading)
    return Source(list(map(store.location, inputs)), reading, seams=seams)


def open_tokenizer(
    tokenizer: Tokenizer | PathLike, pattern: str | None, store: StoreOptions, *outputs: Location
) -> Tokenizer:
    """It is refused inside an output, where overwriting would remove it."""
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    for output in outputs:
        if isinstance(tokenizer, str | os.PathLike) and output.contains(store.location(tokenizer)):
            raise refusal(
                "The tokenizer {} lies inside the output {}. Choose another {output}.",
                *(tokenizer, output),
            )
    return Tokenizer.load(tokenizer, pattern=pattern, storage_options=store.storage_options)
