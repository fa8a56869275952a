"""The options that say which tokenizer to use, and how it is to encode."""

import os
import re
from typing import Any

from bpe_spark.errors import named, refusal
from bpe_spark.options import Options, a_path, option, path_check
from bpe_spark.pretokenize.patterns import NORMALIZERS
from bpe_spark.tokenizer.models.kinds import KINDS, MERGES

SEGMENTATIONS = ("default", "shortest")
DEFAULT, SHORTEST = SEGMENTATIONS
_RENAMING = re.compile(r"(<.+?>|.+?)=(.+)", re.DOTALL)  # a name in brackets may hold a `=`


@path_check
def a_tokenizer(value: Any) -> Any:
    """Check an option whose value is a path, a Hub name or a loaded `Tokenizer`."""
    if not (isinstance(value, str | os.PathLike) or hasattr(value, "encode_texts")):
        raise ValueError("a path, a Hub name or a bpe_spark.Tokenizer")
    return value


class RuleOverrides(Options):
    """The rules that a rank file or a vocab.json does not hold, as the user gives them."""

    pattern: str | None = option(
        None, "What cuts its text into words: a name such as llama3, or a regex.", "PATTERN"
    )
    normalize: tuple[str, ...] = option(
        (), "How it normalizes text, in order.", choices=NORMALIZERS
    )
    special_tokens: tuple[str, ...] = option(
        (),
        "One of its special tokens. With no ID it takes the next.",
        "T[=ID]",
        flag="special_token",
    )


class LoadOptions(RuleOverrides):
    tokenizer: Any = option(
        None,
        "A model's name on the Hugging Face Hub, a folder, or a tokenizer's file.",
        "T",
        check=a_tokenizer,
        required=True,
    )


class EosOptions(Options):
    eos: str | None = option(
        None,
        "The token that ends each document, such as '<|endoftext|>'. A tokenizer that bpe-spark "
        "trained knows its own. To encode with most others you must name it.",
        "TOKEN",
    )


class SetupOptions(Options):
    """What a tokenizer's config tells a model, besides its end token."""

    bos: str | None = option(None, "The special token to put before each text.", "TOKEN")
    pad: str | None = option(None, "The special token to pad with.", "TOKEN")
    chat_template: Any = option(
        None, "A Jinja template, to become the tokenizer's own.", "FILE", check=a_path
    )


def _a_renaming(entry: str) -> str:
    if not _RENAMING.fullmatch(entry):
        raise ValueError("a token's old name and its new one, as OLD=NEW")
    return entry


class ConvertOptions(LoadOptions, EosOptions, SetupOptions):
    special_tokens: tuple[str, ...] = option(
        (),
        "A special token to add. With an ID, one that a bare vocabulary's model has.",
        "T[=ID]",
        flag="special_token",
    )
    added_tokens: tuple[str, ...] = option(
        (), "A token to add that is not special, such as <think>.", "T", flag="added_token"
    )
    rename_tokens: tuple[str, ...] = option(
        (),
        "Give a reserved token a new name. It keeps its ID.",
        "OLD=NEW",
        check=_a_renaming,
        flag="rename_token",
    )

    @property
    def renames(self) -> dict[str, str]:
        """Each renamed token's new name, by its old one."""
        renames: dict[str, str] = {}
        for match in filter(None, map(_RENAMING.fullmatch, self.rename_tokens)):
            if renames.setdefault(match[1], match[2]) != match[2]:
                raise refusal("{rename_tokens} gives {!r} two names. Give it one.", match[1])
        return renames


class SpecialOptions(Options):
    allow_special: bool = option(
        False, "Encode text that spells a special token as that token, and not as text."
    )


class Mode(Options):
    """How to cut pieces into tokens: the model's usual way, with dropout, or the shortest way."""

    dropout: float | None = option(None, "BPE-dropout's chance of skipping a merge.", ge=0, le=1)
    seed: int = option(0, "The seed of the dropout and of a shuffle.", ge=0, lt=2**64)
    segmentation: str = option(
        DEFAULT, "shortest takes the fewest tokens for each word.", choices=SEGMENTATIONS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropout and self.segmentation == SHORTEST:
            raise refusal(
                "{dropout} skips merges, and {segmentation:shortest} uses none. Give one of them."
            )

    def check(self, kind: str, engine: str = "kernel") -> None:
        """Refuse a tokenizer that cannot encode this way."""
        if engine != "kernel" and (self.dropout or self.segmentation != DEFAULT):
            raise refusal(
                "This tokenizer runs on the {} library, and {} needs bpe-spark's kernel. "
                "Leave it out.",
                engine,
                named("dropout" if self.dropout else "segmentation"),
            )
        if self.dropout and KINDS[kind].method != MERGES:
            raise refusal(
                "{dropout} skips merges, and a {} model does not encode by merging. "
                "Leave {dropout} out, or use a BPE model.",
                kind,
            )
