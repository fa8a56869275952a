"""The options that say which files, records and fields to read."""

import codecs
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from bpe_spark.chat.options import ALL, ConversationOptions
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.errors import Message, refusal
from bpe_spark.options import Options, a_path, option, some_text, tuning
from bpe_spark.readers.registry import INPUT_FORMATS
from bpe_spark.registry import deferred
from bpe_spark.template import Template, a_template

if TYPE_CHECKING:
    from bpe_spark.readers.filter.condition import Condition

condition_of: Callable[[str], "Condition"] = deferred("readers.filter.condition:condition_of")


def _text_encoding(name: str) -> str:
    try:
        b"text".decode(name, "ignore")  # refuses codecs that are not for text, such as base64
    except (LookupError, ValueError):
        raise ValueError("a text encoding, such as utf-8, cp1252, utf-16-le or shift_jis") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _a_condition(sql: str) -> str:
    condition_of(sql)
    return sql


class ErrorOptions(Options):
    """What to do with a bad record."""

    on_error: str = option(
        "stop", "At a bad record: stop, or skip and list it.", choices=("stop", "skip")
    )


class RecordField(NamedTuple):
    """A field to read from each record."""

    column: str  # of the batch; none if the field only filters the record or makes its text
    name: str
    option: str  # the one that names it, for messages
    is_required: bool = True


class ReadOptions(ErrorOptions):
    """The options of every command that reads a corpus."""

    include: tuple[str, ...] = option(
        (), "Read only files that match, such as '*.jsonl' or 'train/*'.", "GLOB", check=some_text
    )
    exclude: tuple[str, ...] = option(
        (), "Leave out files, folders and archives' members that match.", "GLOB", check=some_text
    )

    text_field: str = option(
        "text",
        "The field with the text, dotted if nested.",
        "NAME",
        check=some_text,
        if_repeated=Message("To join several fields, use {text_template}."),
    )
    text_template: str | None = option(
        None,
        r"Build the text from fields, as in '{title}\n{body}'.",
        "TEXT",
        check=a_template,
        if_repeated=Message("Give one, with all the fields."),
    )
    where: str | None = option(
        None,
        "Keep the records that match, as in 'score >= 3'.",
        "SQL",
        check=_a_condition,
        if_repeated=Message("Join the conditions with AND."),
    )
    exclude_ids: Any = option(
        None,
        "Leave out the documents whose id field has a value in this file.",
        "FILE",
        check=a_path,
        if_repeated=Message("Put the lists in one folder, and name that."),
    )
    allow_unmatched_list: bool = tuning(False, "Go on if that list names none of the documents.")
    allow_missing_ids: bool = tuning(False, "Keep documents with no ID to look up in that list.")
    source_field: str | None = option(
        None,
        "The field that names a record's source. Default: its input.",
        "NAME",
        check=some_text,
        if_repeated=Message("Give one."),
    )
    id_field: str | None = option(
        None,
        "The field that identifies a document. Default: id, if there is one.",
        "NAME",
        check=some_text,
        if_repeated=Message("Give one."),
    )
    encoding: str | None = option(
        None,
        "The files' text encoding. Default: UTF-8, or by the BOM.",
        "NAME",
        check=_text_encoding,
    )
    split_on: str | None = option(
        None, "Where to cut text files into documents.", "line|blank-line|STRING", check=some_text
    )
    input_format: str | None = option(
        None, "The files' format. Default: by each one's name and content.", choices=INPUT_FORMATS
    )
    max_document_bytes: int = option(
        256 << 20, "The size of the longest document allowed.", units=True, ge=1
    )
    other_fields: tuple[RecordField, ...] = ()  # more that a command wants, such as a group
    # A command sets these three. With no `chat`, a conversation is read only for its texts.
    conversations: ConversationOptions | None = None
    chat: ChatSettings | None = None
    loss_on: tuple[str, ...] = ()
    is_id_list: bool = False  # whether the input is that of `exclude_ids`
    # Each `include` and `exclude` that is known to match in other inputs, as (option, pattern).
    trusted_patterns: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text_template and self.text_field != self.declared["text_field"].default:
            raise refusal("{text_template} names its own fields. Leave out {text_field}.")

    @property
    def filters(self) -> tuple[tuple[str, str], ...]:
        """Each `include` and `exclude`, as (option, pattern)."""
        return tuple(
            (name, text) for name in ("include", "exclude") for text in getattr(self, name)
        )

    @property
    def has_mask(self) -> bool:
        """Whether documents get a loss mask."""
        return self.loss_on not in ((), (ALL,))

    @property
    def reads_fields(self) -> bool:
        """Whether a condition, a template or a conversation needs fields: see `FieldSink`."""
        return bool(self.text_template or self.where or self.conversations)

    @property
    def may_stream(self) -> bool:
        """Whether a text file may be read in parts, since nothing judges it as a whole."""
        return not (self.reads_fields or self.exclude_ids)

    @cached_property
    def template(self) -> Template:
        """The text template. Without one, a template of just the text's fields, with no markup."""
        if self.text_template:
            return Template.parse(self.text_template)
        fields = self.conversations.chat_fields if self.conversations else (self.text_field,)
        return Template(("",) * (len(fields) + 1), fields)

    @property
    def messages_field(self) -> str | None:
        """The field that holds a list of messages, if any."""
        return self.conversations.chat_field if self.conversations else None

    def watched(self, names: Collection[str]) -> list[str]:
        """Return those of a schema's dotted names that may say which messages are to be learned."""
        return self.conversations.watched(names) if self.chat and self.conversations else []

    @property
    def condition(self) -> "Condition":
        return condition_of(str(self.where))

    @property
    def text_option(self) -> str:
        """The option that says which fields hold the text."""
        if self.is_id_list:
            return "exclude_ids"
        if self.conversations:
            return "chat_field" if self.messages_field else "messages"
        return "text_template" if self.text_template else "text_field"

    @property
    def main_field(self) -> str:
        """The field likeliest to hold the bulk of the text. Format detection looks for it."""
        fields = self.template.fields
        return self.text_field if self.text_field in fields else fields[-1]

    @property
    def carried_fields(self) -> tuple[RecordField, ...]:
        """The fields that a document keeps beside its text, such as its ID."""
        fields = [RecordField("id", self.id_field or "id", "id_field", bool(self.id_field))]
        if self.source_field:
            fields.append(RecordField("source", self.source_field, "source_field"))
        return *fields, *self.other_fields

    @property
    def document_fields(self) -> tuple[RecordField, ...]:
        """The fields that decide whether a record is kept, and what its text is."""
        option_of = dict.fromkeys(self.condition.fields if self.where else (), "where")
        option_of |= dict.fromkeys(self.template.fields, self.text_option)
        if self.conversations and self.conversations.prompt_field:
            option_of[self.conversations.prompt_field] = "prompt_field"
        fields = [RecordField("", name, option) for name, option in option_of.items()]
        side_fields = self.conversations.side_fields if self.conversations else {}
        optional = [name for name in side_fields if name not in option_of]
        fields += [RecordField("", name, "chat_field", is_required=False) for name in optional]
        return tuple(fields)

    @property
    def fields(self) -> tuple[RecordField, ...]:
        return *self.document_fields, *self.carried_fields
