"""The files of a tokenizer folder: our model file, and what other libraries load.

A file whose reader would encode otherwise than we do is left out, with the reason.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from bpe_spark.tokenizer.files import gpt2 as byte_level
from bpe_spark.tokenizer.files import listings, sentencepiece
from bpe_spark.tokenizer.files.hugging_face import writing as hugging_face
from bpe_spark.tokenizer.files.native import MODEL_FILE, write_model
from bpe_spark.tokenizer.models.kinds import (
    BYTE_BPE,
    CHAR_BPE,
    KINDS,
    SENTENCEPIECE_BPE,
    UNIGRAM,
    WORDPIECE,
)
from bpe_spark.tokenizer.models.subword import Model

__all__ = ["left_out", "tokenizer_files", "tokenizer_json"]


class _Export(NamedTuple):
    """Files that are written or left out together. Its functions take a model of those kinds."""

    kinds: tuple[str, ...]
    writers: dict[str, Callable[[Any], bytes]]
    obstacle: Callable[[Any], str | None] = lambda _: None


_EXPORTS = (
    _Export(KINDS, {MODEL_FILE: write_model}),
    _Export(
        KINDS,
        {"tokenizer.json": hugging_face.write, "tokenizer_config.json": hugging_face.write_config},
        hugging_face.obstacle,
    ),
    _Export(
        (BYTE_BPE,),
        {"vocab.json": byte_level.write_vocabulary, "merges.txt": byte_level.write_merges},
        byte_level.merges_obstacle,
    ),
    _Export((BYTE_BPE,), {"tokenizer.tiktoken": byte_level.write_ranks}, byte_level.ranks_obstacle),
    _Export((CHAR_BPE,), {"codes.txt": listings.write_codes}, listings.codes_obstacle),
    _Export((WORDPIECE,), {"vocab.txt": listings.write_vocabulary}, listings.vocabulary_obstacle),
    _Export(
        (SENTENCEPIECE_BPE, UNIGRAM),
        {"tokenizer.model": sentencepiece.write},
        sentencepiece.obstacle,
    ),
    _Export(
        (BYTE_BPE, CHAR_BPE, SENTENCEPIECE_BPE, WORDPIECE),
        {"merge_counts.tsv": listings.write_merge_counts},
    ),
)


def tokenizer_files(model: Model) -> dict[str, bytes]:
    """The content of each file, by name. The same model always gives the same bytes."""
    return {
        name: write(model)
        for export in _EXPORTS
        if model.kind in export.kinds and not export.obstacle(model)
        for name, write in export.writers.items()
    }


def left_out(model: Model) -> dict[str, str]:
    """Each file that this kind of model usually has and this one lacks, and why."""
    return {
        name: reason
        for export in _EXPORTS
        if model.kind in export.kinds and (reason := export.obstacle(model))
        for name in export.writers
    }


def tokenizer_json(model: Model) -> bytes | None:
    return None if hugging_face.obstacle(model) else hugging_face.write(model)
