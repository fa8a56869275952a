"""What a user may ask of conversations and of loss masks."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from bpe_spark.chat.messages import ROLES
from bpe_spark.errors import named, refusal
from bpe_spark.options import Options, a_path, option, some_text

ALL = "all"
_RESERVED = ("messages", "add_generation_prompt")


def _variables(given: Any) -> dict[str, Any]:
    """Text that is JSON, such as `false` or `3`, stands for that value, as does `False`."""
    if not isinstance(given, Mapping):
        raise TypeError("a dict")
    if any(name in given for name in _RESERVED):
        raise ValueError(f"variables other than {' and '.join(_RESERVED)}")
    variables = dict(given)
    for name, value in given.items():
        with suppress(ValueError, TypeError):
            parsed = json.loads(value.lower() if value in ("True", "False") else value)
            variables[name] = value if isinstance(parsed, str) else parsed
    try:
        return dict(json.loads(json.dumps(variables)))
    except TypeError:
        raise ValueError("values that JSON can hold") from None


def _a_date(given: Any) -> str:
    try:
        return date.fromisoformat(str(given)).isoformat()
    except ValueError:
        raise ValueError("a date such as 2025-01-31") from None


class ChatOptions(Options):
    chat_field: str | None = option(
        None, "The field with a conversation's messages.", "NAME", check=some_text
    )
    chat_template: Any = option(
        None, "A Jinja template. Default: the tokenizer's own.", "FILE", check=a_path
    )
    template_variables: Mapping[str, Any] = option(
        {},
        "A variable of the chat template, such as enable_thinking=false.",
        "NAME=VALUE",
        check=_variables,
        flag="template_variable",
    )
    chat_date: Any = option(
        None, "The date that a chat template prints. Default: today.", "YYYY-MM-DD", check=_a_date
    )
    loss_on: tuple[str, ...] = option(
        (),
        "A role to learn from, a template's field, or all. Default: assistant, for conversations.",
        "NAME",
        check=some_text,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("chat_template", "template_variables", "chat_date"):
            if getattr(self, name) and not self.chat_field:
                raise refusal(
                    "{} is for conversations. Name their field with {chat_field}.", named(name)
                )
        for role in set(self.loss_on) - {ALL, *ROLES} if self.chat_field else ():
            raise refusal(
                "{loss_on} cannot be {!r}. Give all, or one of {}.", role, ", ".join(ROLES)
            )

    @property
    def learned(self) -> tuple[str, ...]:
        """In one form, for a run's identity."""
        if ALL in self.loss_on:
            return (ALL,)
        return tuple(sorted(set(self.loss_on))) or (("assistant",) if self.chat_field else ())
