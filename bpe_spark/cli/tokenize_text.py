"""Format what `tokenize` shows of a conversation, and the steps that `--explain` shows."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from bpe_spark.arrays import Texts
from bpe_spark.chat.errors import ConversationError, UndecidedError
from bpe_spark.chat.rendering import Rendered, Renderer
from bpe_spark.cli.terminal import label, quoted
from bpe_spark.errors import readable, refusal
from bpe_spark.pretokenize.ranges import Ranges, mask_at
from bpe_spark.readers.conversation_sink import conversation_in
from bpe_spark.readers.filter.columns import SURROGATE
from bpe_spark.readers.formats.json_records import find_field
from bpe_spark.readers.options import ReadOptions
from bpe_spark.shards.loss_mask import marked_text
from bpe_spark.tokenizer.alignment import token_ranges
from bpe_spark.tokenizer.engine import Piece
from bpe_spark.tokenizer.explain import Explainer, Match, Path, Tree
from bpe_spark.tokenizer.tokenizer import Tokenizer

_REST_SHOWN = 40  # characters of a word that are still to be matched


def tokenized_conversation(
    text: str, reading: ReadOptions, tokenizer: Tokenizer, **mode: Any
) -> list[dict[str, Any]]:
    """Encode each document of a JSON record, or of a bare list of messages, with no separator."""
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


class ExplanationFormatter:
    """Formats the steps that encoded a piece, as lines or as JSON."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        assert tokenizer.model is not None
        self._tokenizer, self._explainer = tokenizer, Explainer(tokenizer.model)

    def json(self, piece: Piece) -> dict[str, Any]:
        explanation = self._explainer.explain(piece)
        return {
            "method": explanation.method,
            "steps": [_step_json(step) for step in explanation.steps],
            "trees": list(map(self._tree_json, explanation.tokens)),
        }

    def lines(self, piece: Piece) -> Iterator[str]:
        explanation = self._explainer.explain(piece)
        if explanation.method in ("added token", "whole piece"):
            yield f"taken as it is ({explanation.method})"
        for step in explanation.steps:
            yield self._step_line(step)
        if any(tree.parts for tree in explanation.tokens):
            yield from self._tree_lines(explanation.tokens)

    def _tree_json(self, tree: Tree) -> dict[str, Any]:
        token = {"id": tree.id, "token": readable(label(self._tokenizer, tree.id))}
        made = {"rank": tree.rank, "parts": list(map(self._tree_json, tree.parts))}
        return token | made if tree.parts else token

    def _step_line(self, step: Tree | Match | Path) -> str:
        if isinstance(step, Tree):
            parts = self._names((part.id for part in step.parts), " + ")
            return f"rank {step.rank:<7} {parts} -> {self._names([step.id])}"
        if isinstance(step, Match):
            rest = quoted(step.rest[:_REST_SHOWN].encode()) + "..." * (len(step.rest) > _REST_SHOWN)
            taken = self._names(step.ids[:1]) or "no token, so the whole word is unknown"
            shorter = f", not the shorter {self._names(step.ids[1:])}" if step.ids[1:] else ""
            return f"{rest} starts with {taken}{shorter}"
        scored = zip(step.ids, step.scores, strict=True)
        terms = "  ".join(f"{self._names([id_])} {score:.3f}" for id_, score in scored)
        return f"{'best' if step.is_best else 'next'} {sum(step.scores):8.3f} = {terms}"

    def _tree_lines(self, trees: list[Tree]) -> Iterator[str]:
        pending = [("", "", tree) for tree in reversed(trees)]
        while pending:
            branch, indent, tree = pending.pop()
            rank = f"  (rank {tree.rank})" if tree.parts else ""
            yield f"{branch}{tree.id} {self._names([tree.id])}{rank}"
            if tree.parts:
                left, right = tree.parts
                pending.append((f"{indent}└─ ", f"{indent}   ", right))
                pending.append((f"{indent}├─ ", f"{indent}│  ", left))

    def _names(self, ids: Iterable[int], between: str = " ") -> str:
        return between.join(quoted(label(self._tokenizer, id_)) for id_ in ids)


def _step_json(step: Tree | Match | Path) -> dict[str, Any]:
    if isinstance(step, Tree):
        left, right = step.parts
        return {"rank": step.rank, "left": left.id, "right": right.id, "id": step.id}
    return asdict(step)
