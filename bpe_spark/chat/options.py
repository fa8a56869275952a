"""The options for conversations and loss masks, and the settings that they resolve to."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any

from bpe_spark.chat.loss_keys import may_stop_job, record_keys_problem
from bpe_spark.chat.messages import ROLES, SIDE_FIELDS
from bpe_spark.errors import Message, named, refusal
from bpe_spark.options import Options, a_path, option, some_text
from bpe_spark.template import Template

ALL, LAST = "all", "last"
DROPPABLE = ("reasoning", "system", "call-text", "tools", "documents")
_EMPTY: tuple[Any, ...] = (None, "", [], {}, "[]")  # the last as in a CSV
_RESERVED = ("messages", "add_generation_prompt")


def _template_variables(values: Any) -> dict[str, Any]:
    """Check a template's variables. Text that is JSON, or `True` or `False`, becomes that value."""
    if not isinstance(values, Mapping):
        raise TypeError("a dict")
    if any(name in values for name in _RESERVED):
        raise ValueError(f"variables other than {' and '.join(_RESERVED)}")
    variables = dict(values)
    for name, value in values.items():
        with suppress(ValueError, TypeError):
            parsed = json.loads(value.lower() if value in ("True", "False") else value)
            variables[name] = value if isinstance(parsed, str) else parsed
    try:
        return dict(json.loads(json.dumps(variables)))
    except TypeError:
        raise ValueError("values that JSON can hold") from None


def _a_date(value: Any) -> str:
    try:
        return date.fromisoformat(str(value)).isoformat()
    except ValueError:
        raise ValueError("a date such as 2025-01-31") from None


def _a_message(value: str) -> str:
    role, equals, text = value.partition("=")
    if not equals or role not in ROLES:
        raise ValueError(r"a role and its text, such as 'user={instruction}\n\n{input}'")
    Template.parse(text, needs_field=False)
    return value


class ConversationOptions(Options):
    """The options that say where a record has its conversation."""

    chat_field: str | None = option(
        None,
        "The field with a conversation's messages.",
        "NAME",
        check=some_text,
        if_repeated=Message(
            "Give one. Preference pairs are for the trainers' own DPO, "
            "and {prompt_field} adds a prompt."
        ),
    )
    prompt_field: str | None = option(
        None,
        "The field with the messages or the question that come before those.",
        "NAME",
        check=some_text,
        if_repeated=Message("Give one."),
    )
    messages: tuple[str, ...] = option(
        (),
        "Build a conversation from fields, as in 'user={question}'.",
        "ROLE=TEXT",
        check=_a_message,
        flag="message",
    )
    ignore_keys: tuple[str, ...] = option(
        (),
        "A key of records, messages or parts to ignore, such as one that is about loss.",
        "NAME",
        check=some_text,
        flag="ignore_key",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chat_field and self.messages:
            raise refusal("{chat_field} and {messages} each give the conversation. Give one.")
        if self.prompt_field and not self.chat_field:
            raise refusal("{prompt_field} needs the answers' field. Name it with {chat_field}.")
        if self.messages and not self.chat_fields:
            raise refusal("No {messages} has a field. Name one in braces, as in user={{question}}.")
        self._require_conversations("ignore_keys")

    def _require_conversations(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) and not self.chat_fields:
                raise refusal(
                    "{} is for conversations. Name their field with {chat_field}, "
                    "or give {messages}.",
                    named(name),
                )

    @cached_property
    def message_templates(self) -> list[tuple[str, Template]]:
        """The role and the parsed text of each of `messages`."""
        parts = (message.partition("=") for message in self.messages)
        return [(role, Template.parse(text, needs_field=False)) for role, _, text in parts]

    @cached_property
    def chat_fields(self) -> tuple[str, ...]:
        """The fields that the messages come from. There are none if records hold plain text."""
        names = [name for _, template in self.message_templates for name in template.fields]
        return tuple(dict.fromkeys(filter(None, [self.prompt_field, self.chat_field, *names])))

    @cached_property
    def prefixes(self) -> tuple[str, ...]:
        """The dotted prefixes of the objects that hold those fields, the outermost first.

        For the field `a.b.messages` they are "", "a." and "a.b.".
        """
        starts = (
            name[: dot.end()] for name in self.chat_fields for dot in re.finditer(r"\.", name)
        )
        return tuple(sorted({"", *starts}))

    @cached_property
    def side_fields(self) -> dict[str, str]:
        """Maps each dotted name at which one of SIDE_FIELDS may stand to that key."""
        names = {prefix + key: key for prefix in self.prefixes for key in SIDE_FIELDS}
        return {name: key for name, key in names.items() if not self._holds_messages(name)}

    def _holds_messages(self, name: str) -> bool:
        return name in self.chat_fields or f"{name}." in self.prefixes

    def keys_problem(self, record: Mapping[str, Any]) -> Message | None:
        """Return why the record's keys stop a job that writes a loss mask, or None."""
        return record_keys_problem(tuple(self._filled_keys(record, "")), self._named_keys)

    def watched(self, names: Collection[str]) -> list[str]:
        """Return those of a schema's dotted names whose values `keys_problem` needs."""

        def is_watched(name: str) -> bool:
            if f"{name}." in self.prefixes:  # a map or JSON has keys that no schema shows
                return not any(other.startswith(f"{name}.") for other in names)
            is_deeper = "." in (key := self._key(name)) and name.partition(".")[0] in names
            return not is_deeper and may_stop_job(key, self._named_keys)

        return list(filter(is_watched, names))

    def _filled_keys(self, holder: Mapping[str, Any], prefix: str) -> Iterator[str]:
        """Yield the keys that have a value, in the record and in the objects at `prefixes`."""
        for name, value in holder.items():
            if type(value) is dict and (inner := f"{prefix}{name}.") in self.prefixes:
                yield from self._filled_keys(value, inner)
            elif value not in _EMPTY:
                yield self._key(name) if "." in name else name

    def _key(self, name: str) -> str:
        """Strip the longest of `prefixes` from a dotted name."""
        return min(map(name.removeprefix, self.prefixes), key=len)

    @cached_property
    def _named_keys(self) -> frozenset[str]:
        """The keys that the user has named, to read as messages or to ignore."""
        read = (key for name in self.chat_fields for key in (name, *name.split(".")))
        return frozenset([*read, *self.ignore_keys])


class ChatOptions(ConversationOptions):
    """The options that say how a conversation is rendered, and what is learned from it."""

    chat_template: Any = option(
        None, "A Jinja template. Default: the tokenizer's own.", "FILE", check=a_path
    )
    template_variables: Mapping[str, Any] = option(
        {},
        "A variable of the chat template, such as enable_thinking=false.",
        "NAME=VALUE",
        check=_template_variables,
        flag="template_variable",
    )
    chat_date: Any = option(
        None, "The date that a chat template prints. Default: today.", "YYYY-MM-DD", check=_a_date
    )
    loss_on: tuple[str, ...] = option(
        (),
        "A role to learn from, the last answer, a template's field, or all. "
        "Default: assistant, for conversations.",
        "ROLE|last|FIELD|all",
        check=some_text,
    )
    sample_per_answer: bool = option(
        False, "Make a document for each answer, with the history that the template shows then."
    )
    may_drop: tuple[str, ...] = option(
        (), "What the chat template may leave out of a conversation.", choices=DROPPABLE
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_conversations(
            "chat_template", "template_variables", "chat_date", "sample_per_answer", "may_drop"
        )
        unknown = [role for role in self.loss_on if role not in (ALL, LAST, *ROLES)]
        if unknown and self.chat_fields:
            raise refusal(
                "{loss_on} cannot be {!r}. Give all, last, or one of {}.",
                unknown[0],
                ", ".join(ROLES),
            )
        if self.sample_per_answer and self.learned != ("assistant",):
            raise refusal("{sample_per_answer} learns each sample's answer. Leave out {loss_on}.")

    @property
    def learned(self) -> tuple[str, ...]:
        """`loss_on` with its default, sorted and without repeats, for a run's identity."""
        if ALL in self.loss_on:
            return (ALL,)
        return tuple(sorted(set(self.loss_on))) or (("assistant",) if self.chat_fields else ())
