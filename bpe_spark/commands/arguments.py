"""The arguments of each command, as one class that joins the groups of options it takes.

The command's flags, config keys and Python keywords are all made from that class. The checks here
are those between options of different groups.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bpe_spark.chat.options import ALL, ChatOptions, ConversationOptions
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.evaluation.options import OWN_PATTERN, EvaluateOptions
from bpe_spark.options import Options, a_path, option, path_check, some_text, tuning
from bpe_spark.readers.options import ReadOptions
from bpe_spark.shards.options import EncodeOptions, ImportOptions, MixOptions
from bpe_spark.storage.options import OutputOptions, StoreOptions
from bpe_spark.tokenizer.options import ConvertOptions, LoadOptions, a_tokenizer
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.wordcount.options import CountOptions, RuleOptions


def is_dataframe(value: Any) -> bool:
    """Recognize a classic or a Connect DataFrame, without importing PySpark."""
    return hasattr(type(value), "sparkSession")


@path_check
def _a_path_or_dataframe(value: Any) -> Any:
    if not (is_dataframe(value) or isinstance(value, str | os.PathLike)):
        raise TypeError("a path, a list of paths or a Spark DataFrame")
    return value


class InputOptions(Options):
    """The documents that a command reads."""

    input: tuple[Any, ...] = option(
        (),
        "Files, folders or globs of documents.",
        "PATH",
        check=_a_path_or_dataframe,
        required=True,
    )
    input_key: str | None = tuning(
        None,
        "A name for a DataFrame's content, so that a rerun can skip or resume.",
        "TEXT",
        check=some_text,
    )
    dry_run: bool = tuning(
        False, "Write nothing. List the files to read and, for `encode`, estimate the output."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.input) > 1 and any(map(is_dataframe, self.input)):
            raise BpeSparkError(
                "A list may hold only paths. Join DataFrames with union, or count each into a word "
                "table of its own."
            )


class PreviewArguments(InputOptions, StoreOptions, ReadOptions, ConversationOptions):
    """What a dry run takes. It needs no output."""


class EncodingArguments(PreviewArguments, LoadOptions, EncodeOptions, ChatOptions):
    """What `encode` and its dry run share."""

    append: bool = tuning(
        False, "Add the files that a finished output has not seen, as new shards."
    )

    def __post_init__(self) -> None:
        if self.format is None and (self.chat_field or self.messages or self.loss_on):
            object.__setattr__(self, "format", "parquet")
        super().__post_init__()


class EncodePreviewArguments(EncodingArguments):
    """What a dry run of `encode` takes. Without a tokenizer it only lists the files."""


EncodePreviewArguments.declared["tokenizer"] = replace(
    LoadOptions.declared["tokenizer"], required=False
)


class CountArguments(
    InputOptions, OutputOptions, RuleOptions, ReadOptions, ConversationOptions, CountOptions
):
    """What `count` takes."""


class TrainArguments(
    InputOptions, OutputOptions, TrainOptions, ReadOptions, ConversationOptions, CountOptions
):
    """What `train` takes: documents or word tables, but not both."""

    words: tuple[Any, ...] = option(
        (), "Word tables from `count`, in place of documents. Counts add up.", "PATH", check=a_path
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.input) == bool(self.words):
            raise refusal("Give either {words} or {input} to train on.")
        if self.superwords_from and self.words:
            raise refusal("{superwords_from} counts the corpus again. Give {input}, not {words}.")


TrainArguments.declared["input"] = replace(InputOptions.declared["input"], required=False)


class EncodeArguments(EncodingArguments, OutputOptions):
    """What `encode` takes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.append and self.overwrite:
            raise refusal(
                "{append} keeps the output, and {overwrite} replaces it. Give one of them."
            )
        if self.append and any(map(is_dataframe, self.input)):
            raise refusal(
                "{append} tracks files, and a DataFrame has none. Write it to files first."
            )


class MixPreviewArguments(MixOptions, StoreOptions):
    """What a dry run of `mix` takes. It needs no output."""

    dry_run: bool = tuning(False, "Write nothing. Show the tokens that each source would give.")


class MixArguments(MixPreviewArguments, OutputOptions):
    """What `mix` takes."""


class BuildArguments(Options):
    """What `build` takes. All else is in the recipe."""

    recipe: Any = tuning(None, "The TOML file.", "RECIPE.toml", check=a_path, required=True)
    dry_run: bool = tuning(
        False, "Write nothing. Show each stage's shares, and each source's repeats in all stages."
    )
    overwrite: bool = tuning(False, "Replace the sources and stages that have changed.")
    # They are scoped once the recipe's paths are known.
    storage_options: Mapping[str, Any] = StoreOptions.shared("storage_options")


class ImportArguments(ImportOptions, LoadOptions, OutputOptions):
    """What `import` takes."""


class ConvertArguments(ConvertOptions, OutputOptions):
    """What `convert` takes."""


class RunArguments(
    InputOptions, OutputOptions, TrainOptions, EncodeOptions, ReadOptions, CountOptions
):
    """What `run` takes. `bos` and `pad` apply to both the tokenizer and the shards."""

    bos: str | None = option(
        None,
        "The token that starts each document, and each text that the tokenizer encodes.",
        "TOKEN",
    )
    pad: str | None = option(
        None, "The tokenizer's padding token, which also fills up rows.", "TOKEN"
    )

    @property
    def has_pad(self) -> bool:
        """Whether a token to fill rows is given. Without `pack`, `pad` is only the tokenizer's."""
        return super().has_pad and (self.pack is not None or self.pad is None)


class EvaluateArguments(
    InputOptions, OutputOptions, EvaluateOptions, ReadOptions, ConversationOptions
):
    """What `evaluate` takes."""

    tokenizers: tuple[Any, ...] = option(
        (), "Folders, files or Hub names.", "T", check=a_tokenizer, required=True, flag="tokenizer"
    )
    names: tuple[str, ...] = option(
        (),
        "What to call each tokenizer, in order. Default: the end of its path.",
        "NAME",
        flag="name",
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
            raise refusal("Two tokenizers have the same name. Give distinct ones with {names}.")


def preview_class(arguments: type[Options]) -> type[PreviewArguments]:
    """Return the class of the arguments that a command's dry run takes."""
    return EncodePreviewArguments if arguments is EncodeArguments else PreviewArguments


def read_options(arguments: Options) -> ReadOptions:
    """Return a command's options for reading, with those that say where conversations are."""
    reading, conversations = arguments.only(ReadOptions), arguments.only(ConversationOptions)
    if not conversations.chat_fields:
        return reading
    if reading.text_template or reading.text_field != "text":
        raise refusal("A conversation makes the text. Leave out {text_template} and {text_field}.")
    return replace(reading, conversations=conversations)


def with_loss(
    reading: ReadOptions, options: ChatOptions, chat: ChatSettings | None = None
) -> ReadOptions:
    """Return the reading options, with the roles or template fields that carry loss added."""
    if reading.conversations:
        return replace(reading, chat=chat, loss_on=options.learned)
    if options.learned in ((), (ALL,)):
        return reading
    if not reading.text_template:
        raise refusal("{loss_on} needs roles or fields. Add {chat_field} or {text_template}.")
    for name in set(options.learned) - set(reading.template.fields):
        raise refusal(
            "{loss_on} cannot be {!r}. Give all, or one of the template's fields: {}.",
            name,
            ", ".join(dict.fromkeys(reading.template.fields)),
        )
    return replace(reading, loss_on=options.learned)
