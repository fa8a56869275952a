"""The formats of a tokenizer's files: which we read, and which a trained model is written in.

A format whose reader would encode otherwise than we do is left out, with the reason.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from bpe_spark.errors import Message
from bpe_spark.registry import Registry
from bpe_spark.tokenizer.io import gpt2, listings, native, tekken, tiktoken
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.hugging_face import reading, writing
from bpe_spark.tokenizer.io.origin import CONFIG_FILE, JSON_FILE
from bpe_spark.tokenizer.io.sentencepiece import proto
from bpe_spark.tokenizer.io.sentencepiece import reading as proto_reading
from bpe_spark.tokenizer.io.sentencepiece import writing as proto_writing
from bpe_spark.tokenizer.models.kinds import Kind
from bpe_spark.tokenizer.models.subword import Model


class FileFormat(NamedTuple):
    """Files that are written or left out together."""

    writers: dict[str, Callable[[Any], bytes]]  # by file name
    holds: Callable[[Kind], bool] = lambda _: True
    unsupported_reason: Callable[[Any], Message | None] = lambda _: None
    read: Callable[[TokenizerFile], Model | None] | None = None  # None for another format's file
    names: tuple[str, ...] = ()  # what the file that is read is called in models' folders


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
        "tekken": FileFormat({}, read=tekken.read, names=(tekken.FILE,)),
        "subword-nmt": FileFormat(
            {"codes.txt": listings.write_codes},
            lambda kind: kind.marks_end,
            listings.codes_obstacle,
        ),
        "bert": FileFormat(
            {"vocab.txt": listings.write_vocabulary},
            lambda kind: kind.marks_start,
            listings.vocabulary_obstacle,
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
            listings.counts_obstacle,
        ),
    },
)


def tokenizer_files(model: Model) -> dict[str, bytes]:
    """The content of each file, by name. The same model always gives the same bytes."""
    return {
        name: write(model)
        for form in FILE_FORMATS.values()
        if form.holds(model.traits) and not form.unsupported_reason(model)
        for name, write in form.writers.items()
    }


def left_out(model: Model) -> dict[str, Message]:
    """Each file that this kind of model usually has and this one lacks, and why."""
    return {
        name: reason
        for form in FILE_FORMATS.values()
        if form.holds(model.traits) and (reason := form.unsupported_reason(model))
        for name in form.writers
    }
