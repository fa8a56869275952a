"""The sink for records that hold a conversation, or the fields to build one from."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash

from bpe_spark.arrays import I64, Texts
from bpe_spark.chat.messages import (
    SIDE_FIELDS,
    Conversation,
    Json,
    conversation_of,
    text_of,
    texts_in,
)
from bpe_spark.chat.options import ConversationOptions
from bpe_spark.chat.problems import ConversationError, UndecidedError
from bpe_spark.chat.rendering import Rendered, Renderer
from bpe_spark.corpus.field_sink import FieldSink
from bpe_spark.corpus.records.columns import (
    Absent,
    Column,
    field_names,
    is_lacking,
    missing_field,
    not_text,
    python_values,
    spelling,
    taken,
)
from bpe_spark.corpus.sink import MoreColumns
from bpe_spark.text.ranges import Ranges

_renderer_of = lru_cache(4)(Renderer)


class ConversationSink(FieldSink):
    def documents(
        self, columns: Mapping[str, Column], lines: I64, rows: I64
    ) -> tuple[Texts, I64, MoreColumns]:
        options, chat = self.options.conversations, self.options.chat
        assert options is not None
        renderer, has_samples = chat and _renderer_of(chat), chat and chat.sample_per_answer
        names = [*options.chat_fields, *(n for n in SIDE_FIELDS if n in self.counts.fields)]
        records = zip(*(python_values(taken(columns[name], rows)) for name in names), strict=True)
        documents, kept, openings = list[Rendered](), list[int](), list[int]()
        for row, values in zip(rows.tolist(), records, strict=True):
            try:
                conversation = conversation_in(dict(zip(names, values, strict=True)), options)
                if not conversation.messages:
                    self.counts.empty += 1
                    continue
                made = renderer.documents(conversation) if renderer else [_as_text(conversation)]
            except ConversationError as error:
                self.reject(int(lines[row]), error.message)
                continue
            except UndecidedError as error:
                raise self.failure(int(lines[row]), error.message) from None
            documents += made
            kept += [row] * len(made)
            self.counts.extra_samples += len(made) - 1
            self.counts.partly_rendered += any(document.is_partial for document in made)
            if has_samples:
                openings += [_opening_hash(conversation)] * len(made)

        more: dict[str, Any] = {"opening": np.array(openings, np.uint64)} if has_samples else {}
        if renderer:
            more["markup"] = Ranges.of([document.markup for document in documents])
            more["loss"] = Ranges.of([document.loss for document in documents])
        texts = Texts.of([self.encode_text(document.text) for document in documents])
        return texts, np.array(kept, np.int64), more


def conversation_in(record: Mapping[str, Any], options: ConversationOptions) -> Conversation:
    """`record` has the value of each of the `chat_fields`, and of any `SIDE_FIELDS`."""
    beside = {
        name: value
        for name, value in record.items()
        if name not in options.chat_fields and type(value) is not Absent
    }
    if options.chat_field is None:
        messages = _built_messages(record, options)
    elif type(messages := record[options.chat_field]) is Absent:
        names = field_names(messages.record)
        raise ConversationError(missing_field(options.chat_field, names, "chat_field"))
    return conversation_of(messages, beside, options.ignore_keys)


def _built_messages(record: Mapping[str, Any], options: ConversationOptions) -> Any:
    """A message whose fields are all empty is left out."""
    texts = {name: _field_text(name, record[name]) for name in options.chat_fields}
    if not any(texts.values()):
        return []
    messages: list[Json] = []
    for role, (markup, fields) in options.message_templates:
        filled = [texts[name] for name in fields]
        if any(filled) or not fields:
            pairs = zip(markup, [*filled, ""], strict=True)
            messages.append({"role": role, "content": "".join(a + b for a, b in pairs)})
    return messages


def _field_text(name: str, value: Any) -> str:
    if type(value) in (list, dict, bytes):
        raise ConversationError(not_text(name, value, "messages"))
    return value if type(value) is str else "" if is_lacking(value) else spelling(value) or ""


def _as_text(conversation: Conversation) -> Rendered:
    return Rendered("\n".join(texts_in(conversation)), [], [], is_partial=False)


def _opening_hash(conversation: Conversation) -> int:
    """Hash it up to its first reply, so that equal samples of two conversations agree too."""
    opening, has_question = xxhash.xxh3_64(), False
    for message in conversation.messages:
        opening.update(text_of(message).encode(errors="surrogatepass"))
        if has_question and message["role"] == "assistant":
            break
        has_question |= message["role"] == "user"
    return opening.intdigest()
