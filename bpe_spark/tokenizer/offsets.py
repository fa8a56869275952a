"""Find the characters of a text that each token came from.

The pieces spell the text as the model saw it: normalized, with spaces put before it, and without
the whitespace that added tokens strip. So each token is first found among the pieces, and then each
character of the pieces in the text. A token that has only some bytes of a character gets all of it.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from bpe_spark.arrays import I64
from bpe_spark.tokenizer.engine import Piece, Spans
from bpe_spark.tokenizer.models.kinds import SPACE_SIGN
from bpe_spark.tokenizer.models.subword import Model

_MOST_COMBINED = 64  # characters that a normalizer may join or reorder


def spans_if_spelled(model: Model, text: str, ids: list[int]) -> Spans | None:
    """Return each token's start and end in the text, if the tokens spell it as it is."""
    tokens = list(map(model.decoded_tokens.__getitem__, ids))
    if (spelled := b"".join(tokens)) != text.encode():
        return None
    edges = list(accumulate(map(len, tokens), initial=0))
    if text.isascii():
        return list(pairwise(edges))
    return _character_spans(model, text, spelled, np.array([edges[:-1], edges[1:]]).T)


def spans_of(model: Model, text: str, pieces: list[Piece]) -> Spans:
    """Return each token's start and end in the text, whatever was done to it."""
    in_bytes = np.array(list(_byte_spans(model, pieces)), np.int64).reshape(-1, 2)
    spelled = b"".join(piece for piece, _ in pieces)
    return _character_spans(model, text, spelled, in_bytes) if len(in_bytes) else []


def _character_spans(model: Model, text: str, spelled: bytes, in_bytes: I64) -> Spans:
    """Turn ranges of the bytes that the model saw into ranges of the text's characters."""
    character_at = np.cumsum(np.frombuffer(spelled, np.uint8) & 0xC0 != 0x80) - 1
    is_empty = in_bytes[:, 0] == in_bytes[:, 1]  # as a bare `</w>` is
    lasts = character_at[in_bytes[:, 1] - 1]
    starts, ends = character_at[in_bytes[:, 0] - is_empty], lasts + 1
    if (seen := spelled.decode(errors="replace")) != text:
        origins = np.array(_origins(model, text, seen))
        starts, ends = origins[starts, 0], origins[lasts, 1]
    return list(zip(np.where(is_empty, ends, starts).tolist(), ends.tolist(), strict=True))


def _byte_spans(model: Model, pieces: list[Piece]) -> Iterator[tuple[int, int]]:
    """Yield each token's bytes among the pieces. An unknown token has those that no other has."""
    tokens, before = model.decoded_tokens, 0
    for piece, ids in pieces:
        end = 0
        for index, id_ in enumerate(ids):
            if id_ != model.unknown_id or piece == tokens[id_]:
                start = max(piece.find(tokens[id_], end), end)
                end = min(start + len(tokens[id_]), len(piece))
            elif index + 1 == len(ids):
                start, end = end, len(piece)
            else:
                first_character = piece[end : end + 4].decode(errors="ignore")[:1].encode()
                start, end = end, end + len(first_character)
                end = max(piece.find(tokens[ids[index + 1]], end), end)
            yield before + start, before + end
        before += len(piece)


def _origins(model: Model, text: str, seen: str) -> Spans:
    """Return, for each character that the model saw, the characters of the text that gave it."""
    origins: Spans = []
    position = 0
    while (done := len(origins)) < len(seen):
        if match := _next_match(model, text, position, seen, done):
            origins += [(position, match[0])] * match[1]
            position = match[0]
        elif seen[done] != " " and position < len(text):  # stripped by an added token
            position += 1
        else:  # a space that was put before this character
            origins.append((position, min(position + 1, len(text))))
    return origins


def _next_match(
    model: Model, text: str, position: int, seen: str, done: int
) -> tuple[int, int] | None:
    """Find the fewest characters that give the next ones seen. Return their end, and how many."""
    character = text[position : position + 1]
    if character == seen[done] or (character == SPACE_SIGN and seen[done] == " "):
        return position + 1, 1
    if model.pre_tokenizer.normalize:
        for end in range(position + 1, min(position + _MOST_COMBINED, len(text)) + 1):
            normalized = model.pre_tokenizer.normalize_string(text[position:end])
            if seen.startswith(normalized, done):
                return end, len(normalized)
    return None
