"""A `.model` for the `sentencepiece` library: a ModelProto of its sentencepiece_model.proto.

That library has no pre-tokenizer, and needs none if our pieces end between certain pairs of
characters wherever they stand: no token holds such a pair, so no token can span two pieces.

It sums Unigram scores over the whole text in 32-bit floats, which hold ours exactly down to
-16,384, some 1,500 tokens. Past that it may decide a near tie the other way.
"""

import struct

from bpe_spark.arrays import Texts
from bpe_spark.errors import Message
from bpe_spark.tokenizer.files.common import first_obstacle, shared_name
from bpe_spark.tokenizer.models.kinds import SCORES
from bpe_spark.tokenizer.models.subword import SCORE_UNIT, SubwordModel

_NORMAL, _UNKNOWN, _CONTROL, _BYTE = 1, 2, 3, 6
_UNIGRAM, _BPE = 1, 2
_NO_ID = -1
_PIECE_BYTES_LIMIT = 8000
_FIELD_NUMBERS = {
    **{"pieces": 1, "trainer_spec": 2, "normalizer_spec": 3},
    **{"piece": 1, "score": 2, "type": 3},
    **{"model_type": 3, "vocab_size": 4, "byte_fallback": 35, "unk_surface": 44, "eos_piece": 47},
    **{"unk_id": 40, "bos_id": 41, "eos_id": 42},
    **{"name": 1, "add_dummy_prefix": 3, "remove_extra_whitespaces": 4},
}


def obstacle(model: SubwordModel) -> Message | None:
    rules = model.pre_tokenizer
    is_one_piece = rules.pattern == "none" and not rules.digits
    return first_obstacle(
        {
            "SentencePiece cannot split by this pattern": not rules.traits.is_adjacent,
            "SentencePiece cannot split digits in triples": rules.digits == "triples",
            "SentencePiece normalizes by rules of its own": rules.normalize,
            "without byte fallback, SentencePiece joins unknown characters across pieces": (
                not model.byte_fallback and not is_one_piece
            ),
            "SentencePiece takes no special token of one character, or with a NUL": any(
                len(token) == 1 or "\0" in token for token in model.specials
            ),
            f"SentencePiece takes no token of {_PIECE_BYTES_LIMIT:,} bytes or more": any(
                len(name.encode()) >= _PIECE_BYTES_LIMIT for name in model.names
            ),
        }
        | shared_name(model)
    ) or _token_across_pieces(model)


def _token_across_pieces(model: SubwordModel) -> Message | None:
    """A word table with no manifest may have been split in some other way."""
    pieces = sum(len(ends) - 1 for ends in model.pre_tokenizer.chunks(Texts.of(model.tokens)))
    reason = "SentencePiece would use tokens that the pattern cuts in two"
    return first_obstacle({reason: pieces > len(model.tokens)})


def write(model: SubwordModel) -> bytes:
    if model.traits.method == SCORES:
        scores = [score / SCORE_UNIT for score in model.scores]
    else:  # it merges the neighbours that make the highest score
        scores = [0.0] * model.alphabet_size + [-1.0 - rank for rank in range(len(model.merges))]
    entries = [(score, _NORMAL) for score in scores] + [(0.0, _BYTE)] * 256 * model.byte_fallback
    entries += [(0.0, _UNKNOWN)] + [(0.0, _CONTROL)] * len(model.specials)
    pieces = (
        _message(pieces=_message(piece=name, score=score, type=type_))
        for name, (score, type_) in zip(model.names, entries, strict=True)
    )
    trainer = _message(
        model_type=_UNIGRAM if model.traits.method == SCORES else _BPE,
        vocab_size=model.vocab_size,
        byte_fallback=model.byte_fallback,
        unk_id=model.unknown_id,
        bos_id=_NO_ID,
        eos_id=model.special_tokens.get(model.eos or "", _NO_ID),
        unk_surface=model.unknown,
        eos_piece=model.eos,
    )
    normalizer = _message(name="identity", add_dummy_prefix=False, remove_extra_whitespaces=False)
    return b"".join(pieces) + _message(trainer_spec=trainer, normalizer_spec=normalizer)


def _message(**fields: int | float | str | bytes | None) -> bytes:
    """Protocol Buffers' wire format: each field is its number and type, then its value."""
    message = b""
    for name, value in fields.items():
        tag = _FIELD_NUMBERS[name] << 3
        if isinstance(value, int):
            message += _varint(tag) + _varint(value % (1 << 64))
        elif isinstance(value, float):
            message += _varint(tag | 5) + struct.pack("<f", value)
        elif value is not None:
            data = value.encode() if isinstance(value, str) else value
            message += _varint(tag | 2) + _varint(len(data)) + data
    return message


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
