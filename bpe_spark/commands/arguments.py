"""All that each stage takes: its flags, its config keys and its Python keywords."""

import os
from dataclasses import replace
from typing import Any

from bpe_spark.chat.options import ChatOptions, ConversationOptions
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.evaluation.options import OWN_PATTERN, EvaluateOptions
from bpe_spark.options import Options, a_path, option, path_check, some_text, tuning
from bpe_spark.readers.options import ReadOptions
from bpe_spark.shards.options import EncodeOptions, MixOptions
from bpe_spark.storage.options import OutputOptions, StoreOptions
from bpe_spark.tokenizer.options import ConvertOptions, LoadOptions, a_tokenizer
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.wordcount.options import CountOptions, RuleOptions


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "sparkSession")


@path_check
def _documents(value: Any) -> Any:
    if not (is_frame(value) or isinstance(value, str | os.PathLike)):
        raise TypeError("a path, a list of paths or a Spark DataFrame")
    return value


class InputOptions(Options):
    input: tuple[Any, ...] = option(
        (), "Files, folders or globs of documents.", "PATH", check=_documents, required=True
    )
    input_key: str | None = tuning(
        None, "Names a DataFrame's rows, so that a rerun skips or resumes.", "TEXT", check=some_text
    )
    dry_run: bool = tuning(
        False, "Write nothing. List the files to read and, for `encode`, estimate the output."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.input[1:] and any(map(is_frame, self.input)):
            raise BpeSparkError(
                "A list may hold only paths. Join DataFrames with union, or count each into a word "
                "table of its own."
            )


class PreviewArguments(InputOptions, StoreOptions, ReadOptions, ConversationOptions):
    pass


class EncodingArguments(PreviewArguments, LoadOptions, EncodeOptions, ChatOptions):
    append: bool = tuning(
        False, "Add the files that a finished output has not seen, as new shards."
    )

    def __post_init__(self) -> None:
        if self.format is None and (self.chat_field or self.messages or self.loss_on):
            object.__setattr__(self, "format", "parquet")
        super().__post_init__()


class EncodePreviewArguments(EncodingArguments):
    pass


EncodePreviewArguments.declared["tokenizer"] = replace(
    LoadOptions.declared["tokenizer"], required=False
)


class CountArguments(
    InputOptions, OutputOptions, RuleOptions, ReadOptions, ConversationOptions, CountOptions
):
    pass


class TrainArguments(
    InputOptions, OutputOptions, TrainOptions, ReadOptions, ConversationOptions, CountOptions
):
    words: tuple[Any, ...] = option(
        (), "In place of documents: word tables from `count`, which add up.", "PATH", check=a_path
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.input) == bool(self.words):
            raise refusal("Give either {words} or {input} to train on.")
        if self.superwords_from and self.words:
            raise refusal("{superwords_from} counts the corpus again. Give {input}, not {words}.")


TrainArguments.declared["input"] = replace(InputOptions.declared["input"], required=False)


class EncodeArguments(EncodingArguments, OutputOptions):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.append and self.overwrite:
            raise refusal(
                "{append} keeps the output, and {overwrite} replaces it. Give one of them."
            )
        if self.append and any(map(is_frame, self.input)):
            raise refusal(
                "{append} goes by files, and a DataFrame has none. Write it to files first."
            )


class MixPreviewArguments(MixOptions, StoreOptions):
    dry_run: bool = tuning(False, "Write nothing. Show what each source would give.")


class MixArguments(MixPreviewArguments, OutputOptions):
    pass


class ConvertArguments(ConvertOptions, OutputOptions):
    pass


class RunArguments(
    InputOptions, OutputOptions, TrainOptions, EncodeOptions, ReadOptions, CountOptions
):
    bos: str | None = option(None, "The token before each document, and each text.", "TOKEN")
    pad: str | None = option(
        None, "The tokenizer's padding token, which also fills up rows.", "TOKEN"
    )

    @property
    def has_pad(self) -> bool:
        """Without rows, `pad` is the tokenizer's alone."""
        return super().has_pad and (self.pack is not None or self.pad is None)


class EvaluateArguments(
    InputOptions, OutputOptions, EvaluateOptions, ReadOptions, ConversationOptions
):
    tokenizers: tuple[Any, ...] = option(
        (), "Folders, files or Hub names.", "T", check=a_tokenizer, required=True, flag="tokenizer"
    )
    names: tuple[str, ...] = option(
        (), "What to call each tokenizer, in order. Default: its path's end.", "NAME", flag="name"
    )
    patterns: tuple[str, ...] = option(
        (), f"For each tokenizer, in order: a pattern, or {OWN_PATTERN}.", "PATTERN", flag="pattern"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tokenizers:
            raise BpeSparkError("The list of tokenizers is empty. Name at least one.")
        self.require_one_for_each("names", "tokenizers")
        self.require_one_for_each("patterns", "tokenizers")
        if len(set(self.names)) != len(self.names):
            raise refusal("Two tokenizers have the same name. Give each its own with {names}.")


def preview_class(arguments: type[Options]) -> type[PreviewArguments]:
    """What a dry run takes of these."""
    return EncodePreviewArguments if arguments is EncodeArguments else PreviewArguments
