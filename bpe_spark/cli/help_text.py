"""Lay out `--help`: an example, the flags that most runs need, and the rest in named groups."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from bpe_spark.chat.options import ChatOptions
from bpe_spark.evaluation.options import EvaluateOptions
from bpe_spark.readers.options import ReadOptions
from bpe_spark.shards.options import DecodeOptions, EncodeOptions, MixOptions
from bpe_spark.spark.options import SparkOptions
from bpe_spark.tokenizer.options import Mode, RuleOverrides, SetupOptions
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.wordcount.options import CountOptions, RuleOptions

_FIRST, _OTHER = "Most runs need", "Other"
_OVERRIDES = "For a tokenizer file with only a vocabulary (tiktoken's, or a bare vocab.json)"
_MODEL = "For the model that will use it"
_DECODING = "Which documents, and how they are shown"
_LAST = ["on_error", "overlong"]  # shown last in their groups
_TUNING = [name for name, option in TrainOptions.declared.items() if not option.recorded]
_PARITY = [name for name in TrainOptions.declared if name.startswith(("parity_", "global_"))]
# The option names under each title, in the order shown. A flag goes to the first group that has it.
_GROUPS: dict[str, Iterable[str]] = {
    "Reading the documents": ReadOptions.declared,
    "Conversations and loss masks": [*ChatOptions.declared, "overlong"],
    "Tokens around each document": ["eos", "eos_id", "no_eos", "bos", "bos_id", "no_bos"],
    _MODEL: (),
    "The report": EvaluateOptions.declared.keys() - {"allow_special", "parity_texts"},
    _DECODING: DecodeOptions.declared.keys() - {"seed"},
    "Starting from a model's tokenizer": ["extend", "shrink", "add_tokens", "scripts"],
    "Tokens across words (superwords), and fairness between languages (parity)": [
        "superwords_from",
        "max_words_per_token",
        *_PARITY,
    ],
    "Each source's share": ["weights", "temperature", "tokens", "max_repeats"],
    "Words and special tokens": RuleOptions.declared,
    "Learning": TrainOptions.declared.keys() - {*_TUNING},
    "How text is encoded": ["allow_special", *Mode.declared.keys() - {"seed"}],
    "The shards": [*EncodeOptions.declared, *MixOptions.declared, "append"],
    _OVERRIDES: (),
    "Speed and memory (a slice is a task's share of the words, and a slot is a core)": [
        *_TUNING,
        *CountOptions.declared,
    ],
    "Spark and storage": [*SparkOptions.declared, "storage_options"],
}
# For one command, the flags that go to another group than usual.
_EXCEPTIONS = {
    "evaluate": dict.fromkeys(["names", "patterns", "parity_texts"], "The report"),
    "train": dict.fromkeys(SetupOptions.declared, _MODEL),
    "decode": {"seed": _DECODING},
    "run": {"pad": "The shards", "chat_template": _MODEL},
    "convert": dict.fromkeys(
        [*SetupOptions.declared, "special_tokens", "added_tokens", "rename_tokens"], _MODEL
    ),
    "mix": dict.fromkeys(["names", "select", "validation_shards"], "Each source's share"),
    "import": dict.fromkeys(["token_type", "trust_tokenizer"], "Reading the documents"),
    "tokenize": {"seed": "How text is encoded"},
}


class GroupedHelpCommand(click.Command):
    """A command whose help opens with examples. `first` names the flags to list first, in order."""

    def __init__(self, *args: Any, examples: list[str], first: str = "", **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._examples, self._first = examples, first.split()

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_text("Example:")
        for example in self._examples:
            formatter.write(f"  bpe-spark {self.name} {example}".rstrip() + "\n")
        formatter.write_paragraph()
        super().format_help(ctx, formatter)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        place = {name: number for number, name in enumerate([*self._first, *_LAST], 1)}
        groups: dict[str, list[tuple[str, str]]] = {
            title: [] for title in (_FIRST, *_GROUPS, _OTHER)
        }
        for flag in sorted(self.get_params(ctx), key=lambda flag: place.get(flag.name or "", 0)):
            if isinstance(flag, click.Option) and (row := flag.get_help_record(ctx)):
                groups[self._group_of(flag.name or "")].append(row)
        for title, rows in groups.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=26)

    def _group_of(self, name: str) -> str:
        if name in self._first:
            return _FIRST
        usual = next((title for title, names in _GROUPS.items() if name in names), _OTHER)
        if name in RuleOverrides.declared and any(flag.name == "tokenizer" for flag in self.params):
            usual = _OVERRIDES
        return _EXCEPTIONS.get(self.name or "", {}).get(name, usual)


def command(
    *examples: str, first: str = "", name: str | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    return click.command(name, cls=GroupedHelpCommand, examples=examples, first=first)
