"""What `tokenize` prints of a conversation."""

import json
from typing import Any

import numpy as np

from bpe_spark.arrays import Texts
from bpe_spark.chat.problems import ConversationError, UndecidedError
from bpe_spark.chat.rendering import Rendered, Renderer
from bpe_spark.corpus.conversation_sink import conversation_in
from bpe_spark.corpus.formats.json_records import find_field
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.records.columns import SURROGATE
from bpe_spark.errors import refusal
from bpe_spark.shards.marking import marked_text
from bpe_spark.text.ranges import Ranges, mask_at
from bpe_spark.tokenizer.alignment import token_ranges
from bpe_spark.tokenizer.tokenizer import Tokenizer


def tokenized_conversation(
    text: str, reading: ReadOptions, tokenizer: Tokenizer, **mode: Any
) -> list[dict[str, Any]]:
    """Encode each document of a record in JSON, or of its messages alone, with no separator."""
    assert reading.conversations and reading.chat
    try:
        record = json.loads(text)
    except ValueError as error:
        raise refusal(
            "The text is not JSON ({}). Give one record, or leave out {chat_field}.", error
        ) from None
    record = record if isinstance(record, dict) else {reading.main_field: record}
    fields = {field.name: find_field(record, field.name) for field in reading.document_fields}
    try:
        documents = Renderer(reading.chat).documents(conversation_in(fields, record, reading))
    except ConversationError as error:
        raise refusal("This would be a bad record: {}.", error.message) from None
    except UndecidedError as error:
        raise refusal("This would stop the job: {}.", error.message) from None
    return [_tokenized(document, tokenizer, mode) for document in documents]


def _tokenized(rendered: Rendered, tokenizer: Tokenizer, mode: dict[str, Any]) -> dict[str, Any]:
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
