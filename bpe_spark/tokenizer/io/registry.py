"""The formats of a tokenizer's files: which we read, and which a trained model is written in.

A format whose reader would encode otherwise than we do is left out, with the reason.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from bpe_spark.errors import Message
from bpe_spark.registry import Registry
from bpe_spark.tokenizer.io import gpt2, listings, native, tiktoken
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.hugging_face import reading, writing
from bpe_spark.tokenizer.io.origin import CONFIG_FILE, JSON_FILE
from bpe_spark.tokenizer.io.sentencepiece import proto
from bpe_spark.tokenizer.io.sentencepiece import reading as proto_reading
from bpe_spark.tokenizer.io.sentencepiece import writing as proto_writing
from bpe_spark.tokenizer.models.kinds import Kind
from bpe_spark.tokenizer.models.subword import Model


class FileFormat(NamedTuple):
    """One format: how to read it, and the files that are written or left out together."""

    writers: dict[str, Callable[[Any], bytes]]  # by file name
    holds: Callable[[Kind], bool] = lambda _: True  # whether it is meant for this kind of model
    unsupported_reason: Callable[[Any], Message | None] = lambda _: None
    read: Callable[[TokenizerFile], Model | None] | None = None  # gives None for other files
    names: tuple[str, ...] = ()  # the usual names of the file to read, in a model's folder


# In a folder, the first format that is there is read.
FILE_FORMATS = Registry(
    "tokenizer file format",
    {
        "bpe-spark": FileFormat(
            {native.MODEL_FILE: native.write_model}, read=native.read, names=(native.MODEL_FILE,)
        ),
        "tokenizers": FileFormat(
            {JSON_FILE: writing.write, CONFIG_FILE: writing.write_config},
            unsupported_reason=writing.unsupported_reason,
            read=reading.read,
            names=(JSON_FILE,),
        ),
        "gpt2": FileFormat(
            {gpt2.VOCAB_FILE: gpt2.write_vocabulary, gpt2.MERGES_FILE: gpt2.write_merges},
            lambda kind: kind.of_bytes,
            gpt2.unsupported_reason,
            gpt2.read,
            (gpt2.VOCAB_FILE,),
        ),
        "tiktoken": FileFormat(
            {"tokenizer.tiktoken": tiktoken.write},
            lambda kind: kind.of_bytes,
            tiktoken.unsupported_reason,
            tiktoken.read,
            ("tokenizer.tiktoken", "tiktoken.model"),
        ),
        "tekken": FileFormat({}, read=tiktoken.read_tekken, names=(tiktoken.TEKKEN_FILE,)),
        "subword-nmt": FileFormat(
            {"codes.txt": listings.write_codes},
            lambda kind: kind.marks_end,
            listings.codes_unsupported_reason,
        ),
        "bert": FileFormat(
            {"vocab.txt": listings.write_vocabulary},
            lambda kind: kind.marks_start,
            listings.vocabulary_unsupported_reason,
        ),
        "sentencepiece": FileFormat(
            {proto.MODEL_FILE: proto_writing.write},
            lambda kind: kind.has_space_sign,
            proto_writing.unsupported_reason,
            proto_reading.read,
            (proto.MODEL_FILE, "spiece.model", "sentencepiece.bpe.model"),
        ),
        "merge counts": FileFormat(
            {listings.COUNTS_FILE: listings.write_merge_counts},
            lambda kind: kind.learner == "merging",
            listings.counts_unsupported_reason,
        ),
    },
)


def tokenizer_files(model: Model) -> dict[str, bytes]:
    """Return every file that the model can be written as, by name. The bytes are reproducible."""
    return {
        name: write(model)
        for file_format in FILE_FORMATS.values()
        if file_format.holds(model.traits) and not file_format.unsupported_reason(model)
        for name, write in file_format.writers.items()
    }


def left_out(model: Model) -> dict[str, Message]:
    """Return the files that this kind of model usually has and this one lacks, each with why."""
    return {
        name: reason
        for file_format in FILE_FORMATS.values()
        if file_format.holds(model.traits) and (reason := file_format.unsupported_reason(model))
        for name in file_format.writers
    }
