"""The sink for records that hold a conversation."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from bpe_spark.arrays import I64, Texts
from bpe_spark.chat.messages import SIDE_FIELDS, ConversationError, conversation_of
from bpe_spark.chat.rendering import Renderer
from bpe_spark.corpus.field_sink import FieldSink
from bpe_spark.corpus.records.columns import (
    Absent,
    Column,
    field_names,
    missing_field,
    python_values,
    taken,
)
from bpe_spark.text.ranges import Ranges

_renderer_of = lru_cache(4)(Renderer)


class ConversationSink(FieldSink):
    def documents(
        self, columns: Mapping[str, Column], lines: I64, rows: I64
    ) -> tuple[Texts, I64, dict[str, Ranges]]:
        name, renderer = self.options.main_field, _renderer_of(self.options.chat)
        texts, kept, markup, loss = [], [], [], []
        values = (python_values(taken(columns[own], rows)) for own in (name, *SIDE_FIELDS))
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
