"""A `.model` for the `sentencepiece` library: a ModelProto of its sentencepiece_model.proto.

That library has no pre-tokenizer, and needs none if our pieces end between certain pairs of
characters wherever they stand: no token holds such a pair, so no token can span two pieces.

It sums Unigram scores over the whole text in 32-bit floats, which hold ours exactly down to
-16,384, some 1,500 tokens. Past that it may decide a near tie the other way.
"""

from bpe_spark.arrays import Texts
from bpe_spark.errors import Message
from bpe_spark.tokenizer.io.common import first_unsupported_reason, shared_name
from bpe_spark.tokenizer.io.sentencepiece.proto import (
    BPE,
    BYTE,
    CONTROL,
    NORMAL,
    UNIGRAM,
    UNKNOWN,
    USER_DEFINED,
    message,
)
from bpe_spark.tokenizer.models.kinds import SCORES, SPACE_SIGN
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel
from bpe_spark.tokenizer.models.subword import SCORE_UNIT, SubwordModel

_NO_ID = -1
_PIECE_BYTES_LIMIT = 8000


def unsupported_reason(model: SubwordModel | SpaceBpeModel) -> Message | None:
    if model.stored is not None:
        return first_unsupported_reason({"its merges have no scores": model.proto is None})
    rules = model.pre_tokenizer
    is_one_piece = rules.pattern == "none" and not rules.digits
    return first_unsupported_reason(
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
            "SentencePiece may cut the text around an added token otherwise": any(
                model.traits.method == SCORES or {" ", SPACE_SIGN} & {*token}
                for token in model.not_special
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
    return first_unsupported_reason({reason: pieces > len(model.tokens)})


def write(model: SubwordModel | SpaceBpeModel) -> bytes:
    if model.stored is not None:
        return model.proto or b""
    if model.traits.method == SCORES:
        scores = [score / SCORE_UNIT for score in model.scores]
    else:  # it merges the neighbours that make the highest score
        scores = [0.0] * model.alphabet_size + [-1.0 - rank for rank in range(len(model.merges))]
    entries = [(score, NORMAL) for score in scores] + [(0.0, BYTE)] * 256 * model.byte_fallback
    entries += [(0.0, UNKNOWN)]
    entries += [(0.0, CONTROL if t.special else USER_DEFINED) for t in model.added_tokens[1:]]
    pieces = (
        message(pieces=message(piece=name, score=score, type=type_))
        for name, (score, type_) in zip(model.names, entries, strict=True)
    )
    trainer = message(
        model_type=UNIGRAM if model.traits.method == SCORES else BPE,
        vocab_size=model.vocab_size,
        byte_fallback=model.byte_fallback,
        unk_id=model.unknown_id,
        bos_id=_NO_ID,
        eos_id=model.special_tokens.get(model.eos or "", _NO_ID),
        unk_surface=model.unknown,
        eos_piece=model.eos,
    )
    normalizer = message(name="identity", add_dummy_prefix=False, remove_extra_whitespaces=False)
    return b"".join(pieces) + message(trainer_spec=trainer, normalizer_spec=normalizer)
