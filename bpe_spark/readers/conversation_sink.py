"""The sink for records that hold a conversation, or the fields to build one from."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash

from bpe_spark.arrays import I64, Texts
from bpe_spark.chat.errors import ConversationError, UndecidedError, bad_record
from bpe_spark.chat.messages import (
    Conversation,
    Json,
    conversation_of,
    joined,
    text_of,
    texts_in,
)
from bpe_spark.chat.options import ConversationOptions
from bpe_spark.chat.rendering import Rendered, Renderer
from bpe_spark.pretokenize.ranges import Ranges
from bpe_spark.readers.field_sink import FieldSink
from bpe_spark.readers.filter.columns import (
    Absent,
    Column,
    is_lacking,
    not_text,
    python_values,
    spelling,
    taken,
)
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.sink import MoreColumns

_renderer_of = lru_cache(4)(Renderer)
_RECORDS = ""  # the name of the column of whole records, which no field can have


class ConversationSink(FieldSink):
    """Makes documents from conversations: by the chat template, or else by joining their texts."""

    def _columns(self, texts: Texts, values: Sequence[Column]) -> dict[str, Column]:
        records = values[-1] if len(values) > len(self.fields) else [{}] * len(texts)
        return super()._columns(texts, values) | {_RECORDS: records}

    def documents(
        self, columns: Mapping[str, Column], lines: I64, rows: I64
    ) -> tuple[Texts, I64, MoreColumns]:
        options, chat = self.options.conversations, self.options.chat
        assert options is not None
        renderer = _renderer_of(chat) if chat else None
        has_samples = chat is not None and chat.sample_per_answer
        side_fields = [name for name in options.side_fields if name in self.counts.fields]
        names = [*options.chat_fields, *side_fields]
        records = zip(*(python_values(taken(columns[name], rows)) for name in names), strict=True)
        documents, kept, openings = list[Rendered](), list[int](), list[int]()
        for row, values in zip(rows.tolist(), records, strict=True):
            try:
                fields = dict(zip(names, values, strict=True))
                conversation = conversation_in(fields, columns[_RECORDS][row], self.options)
                if not conversation.messages:
                    self.counts.empty += 1
                    continue
                samples = renderer.documents(conversation) if renderer else [_as_text(conversation)]
            except ConversationError as error:
                self.reject(int(lines[row]), error.message)
                continue
            except UndecidedError as error:
                raise self.failure(int(lines[row]), error.message) from None
            documents += samples
            kept += [row] * len(samples)
            self.counts.extra_samples += len(samples) - 1
            self.counts.partly_rendered += any(document.is_partial for document in samples)
            if has_samples:
                openings += [_opening_hash(conversation)] * len(samples)

        more_columns: dict[str, Any] = (
            {"opening": np.array(openings, np.uint64)} if has_samples else {}
        )
        if renderer:
            more_columns["markup"] = Ranges.of([document.markup for document in documents])
            more_columns["loss"] = Ranges.of([document.loss for document in documents])
        texts = Texts.of([self.encode_text(document.text) for document in documents])
        return texts, np.array(kept, np.int64), more_columns


def conversation_in(
    fields: Mapping[str, Any], record: Mapping[str, Any], reading: ReadOptions
) -> Conversation:
    """Return the conversation in a record, or raise an error that says why it has none.

    `fields` has the values of the `chat_fields` and any `side_fields`. `record` has the keys to
    check for marks of what is to be learned.
    """
    options, has_mask = reading.conversations, reading.has_mask
    assert options is not None
    if reading.chat and (problem := options.keys_problem(record)):
        raise UndecidedError(problem)
    side_values = {
        options.side_fields[name]: value
        for name, value in fields.items()
        if name in options.side_fields and not is_lacking(value)
    }
    if options.chat_field is None:
        messages = _messages_from_templates(fields, options, has_mask)
    else:
        messages = _required_field(fields, options.chat_field, "chat_field")
    if options.prompt_field:
        messages = joined(_required_field(fields, options.prompt_field, "prompt_field"), messages)
    conversation = conversation_of(messages, side_values, options.ignore_keys)
    if has_mask and options.chat_field and _lacks_prompt(conversation, "system" in side_values):
        raise bad_record(
            "it has an answer and no question. Name the question's field with {prompt_field}"
        )
    return conversation


def _required_field(fields: Mapping[str, Any], name: str, option: str) -> Any:
    if type(value := fields[name]) is Absent:
        raise ConversationError(value.problem(name, option))
    return value


def _lacks_prompt(conversation: Conversation, has_system_field: bool) -> bool:
    """Return whether the conversation has an answer and nothing that prompts it.

    A system message may be the whole prompt, but not one that came from a separate field.
    """
    prompting = ("user",) if has_system_field else ("user", "system", "developer")
    has_answer = False
    for message in conversation.messages:
        if message["role"] in prompting:
            return False
        has_answer |= message["role"] == "assistant"
    return has_answer


def _messages_from_templates(
    fields: Mapping[str, Any], options: ConversationOptions, has_mask: bool
) -> list[Json]:
    """Build the messages that `messages` describes. One whose fields are all empty is left out."""
    texts = {name: _field_text(name, fields[name]) for name in options.chat_fields}
    if not any(texts.values()):
        return []
    messages, empty_question = list[Json](), ""
    for role, (markup, names) in options.message_templates:
        filled = [texts[name] for name in names]
        if names and not any(filled):
            if role == "user" and not (messages and messages[-1]["role"] == "user"):
                empty_question = names[0]
            continue
        if role == "assistant" and empty_question and has_mask:
            raise bad_record(
                "it has an answer and no question, since the field {!r} is empty or missing. "
                "Check {messages}",
                empty_question,
            )
        messages.append({"role": role, "content": _fill_message(markup, filled)})
        empty_question = "" if role == "user" else empty_question
    return messages


def _fill_message(markup: Sequence[str], texts: Sequence[str]) -> str:
    """Fill a message's template. Whitespace between two fields goes if either side is empty."""
    parts: list[str] = []
    for at, (before, text) in enumerate(zip(markup, texts, strict=False)):
        is_needless = at and before.isspace() and not (text and any(parts))
        parts += ["" if is_needless else before, text]
    return "".join(parts) + markup[-1]


def _field_text(name: str, value: Any) -> str:
    if type(value) in (list, dict, bytes):
        raise ConversationError(not_text(name, value, "messages"))
    return value if type(value) is str else spelling(value) or ""


def _as_text(conversation: Conversation) -> Rendered:
    """Join a conversation's texts, for a command that has no chat template."""
    return Rendered("\n".join(texts_in(conversation)), [], [], is_partial=False)


def _opening_hash(conversation: Conversation) -> int:
    """Hash a conversation up to its first answer, which its samples all share.

    Equal samples of two conversations then get the same hash too.
    """
    opening, has_question = xxhash.xxh3_64(), False
    for message in conversation.messages:
        opening.update(text_of(message).encode(errors="surrogatepass"))
        if has_question and message["role"] == "assistant":
            break
        has_question |= message["role"] == "user"
    return opening.intdigest()
