"""What `tokenize` prints of a conversation."""

import json
from typing import Any

import numpy as np

from bpe_spark.arrays import Texts
from bpe_spark.chat.messages import SIDE_FIELDS, ConversationError, conversation_of
from bpe_spark.chat.rendering import Renderer
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.corpus.formats.json_records import find_field
from bpe_spark.corpus.records.columns import SURROGATE, Absent, field_names, missing_field
from bpe_spark.errors import refusal
from bpe_spark.shards.marking import marked_text
from bpe_spark.text.ranges import Ranges, mask_at
from bpe_spark.tokenizer.alignment import token_ranges
from bpe_spark.tokenizer.tokenizer import Tokenizer


def tokenized_conversation(
    text: str, field: str, tokenizer: Tokenizer, settings: ChatSettings, **mode: Any
) -> dict[str, Any]:
    """`text` is a record in JSON, or its messages alone. No separator is added."""
    try:
        record = json.loads(text)
        record = record if isinstance(record, dict) else {field: record}
        if type(messages := find_field(record, field)) is Absent:
            raise refusal(
                "In the record, {}.", missing_field(field, field_names(record), "chat_field")
            )
        conversation = conversation_of(messages, *map(record.get, SIDE_FIELDS))
        rendered = Renderer(settings).render(conversation)
    except ValueError as error:
        raise refusal(
            "The text is not JSON ({}). Give one record, or leave out {chat_field}.", error
        ) from None
    except ConversationError as error:
        raise refusal("This would be a bad record: {}.", error) from None
    texts = Texts.of([SURROGATE.sub("\ufffd", rendered.text).encode()])
    markup = Ranges.of([rendered.markup])
    encoded = tokenizer.encode_texts(texts, markup=markup, **mode)
    ranges = Ranges.of([rendered.loss])
    ranges = token_ranges(
        tokenizer, texts, encoded, ranges, None if mode["allow_special"] else markup
    )
    bounds = np.maximum.accumulate(ranges.bounds).clip(0, len(encoded.ids))
    return {
        "text": marked_text(tokenizer, encoded.ids, bounds).decode(errors="replace"),
        "ids": encoded.ids.tolist(),
        "loss_mask": mask_at(bounds, np.arange(len(encoded.ids))).tolist(),
    }
