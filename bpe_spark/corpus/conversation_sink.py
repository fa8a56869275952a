"""The sink for records that hold a conversation."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Texts
from bpe_spark.chat.messages import SIDE_FIELDS, ConversationError, conversation_of
from bpe_spark.chat.rendering import Renderer
from bpe_spark.corpus.field_sink import FieldSink
from bpe_spark.corpus.records.columns import Absent, Column, field_names, missing_field, taken
from bpe_spark.text.ranges import Ranges

_renderer_of = lru_cache(4)(Renderer)


class ConversationSink(FieldSink):
    def documents(
        self, columns: Mapping[str, Column], lines: I64, rows: I64
    ) -> tuple[Texts, I64, dict[str, Ranges]]:
        name, renderer = self.options.main_field, _renderer_of(self.options.chat)
        texts, kept, markup, loss = [], [], [], []
        values = (_values(taken(columns[own], rows)) for own in (name, *SIDE_FIELDS))
        for row, messages, *beside in zip(rows.tolist(), *values, strict=True):
            if type(messages) is Absent:
                self.reject(
                    int(lines[row]), missing_field(name, field_names(messages.record), "chat_field")
                )
                continue
            try:
                given = (None if type(own) is Absent else own for own in beside)
                conversation = conversation_of(messages, *given)
                if not conversation.messages:
                    self.counts.empty += 1
                    continue
                rendered = renderer.render(conversation)
            except ConversationError as error:
                self.reject(int(lines[row]), str(error))
                continue
            texts.append(self.encode_text(rendered.text))
            kept.append(row)
            markup.append(rendered.markup)
            loss.append(rendered.loss)
            self.counts.partly_rendered += rendered.drops_text
        ranges = {"markup": Ranges.of(markup), "loss": Ranges.of(loss)}
        return Texts.of(texts), np.array(kept, np.int64), ranges


def _values(column: Column) -> list[Any]:
    return (
        column if isinstance(column, list) else _json_of(pa.list_(column.type))(column.to_pylist())
    )


def _json_of(kind: pa.DataType) -> Callable[[Any], Any]:
    """A table gives each object the keys of all, with nulls, and gives a map as pairs."""
    if pa.types.is_struct(kind):
        fields = {field.name: _json_of(field.type) for field in kind}
        return lambda row: {key: fields[key](own) for key, own in row.items() if own is not None}
    if pa.types.is_map(kind):
        item = _json_of(kind.item_type)
        return lambda pairs: {key: item(own) for key, own in pairs if own is not None}
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        item = _json_of(kind.value_type)
        return lambda values: [None if own is None else item(own) for own in values]
    if pa.types.is_large_binary(kind):  # as a column of strings comes
        return lambda data: data.decode(errors="surrogateescape")
    return lambda value: value
