"""Write a `.model` for the `sentencepiece` library, from a trained model or by editing another.

That library has no pre-tokenizer, and needs none if our pieces end between certain pairs of
characters wherever they stand: no token holds such a pair, so no token can span two pieces.

It sums Unigram scores over the whole text in 32-bit floats, which hold ours exactly down to
-16,384, some 1,500 tokens. Past that it may decide a near tie the other way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bpe_spark.arrays import Texts
from bpe_spark.errors import Message
from bpe_spark.tokenizer.io.common import first_unsupported_reason, shared_name_reasons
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
from bpe_spark.tokenizer.io.sentencepiece.reading import ModelProto
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from bpe_spark.tokenizer.models.kinds import SCORES, SPACE_SIGN
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel
from bpe_spark.tokenizer.models.subword import SCORE_UNIT, SubwordModel

_NO_ID = -1
_PIECE_BYTES_LIMIT = 8000

_DEFAULT_IDS = {"unk_id": 0, "bos_id": 1, "eos_id": 2, "pad_id": -1}
_DEFAULT_PIECES = {"bos_piece": b"<s>", "eos_piece": b"</s>", "pad_piece": b"<pad>"}


def unsupported_reason(model: SubwordModel | SpaceBpeModel) -> Message | None:
    """Return why no `.model` would give the model's IDs, or None."""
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
        | shared_name_reasons(model)
    ) or _token_across_pieces(model)


def _token_across_pieces(model: SubwordModel) -> Message | None:
    """Return a reason if the pattern cuts any token in two.

    That can happen after training on a word table with no manifest, which other rules may have
    split.
    """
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
    entries = [(score, NORMAL) for score in scores]
    if model.byte_fallback:
        entries += [(0.0, BYTE)] * 256
    entries += [(0.0, UNKNOWN)]
    entries += [
        (0.0, CONTROL if token.special else USER_DEFINED) for token in model.added_tokens[1:]
    ]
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


def edited_proto(
    old: ModelProto,
    kept: Sequence[int],
    pieces: Sequence[str],
    special_tokens: Sequence[str],
    eos: str | None,
) -> ModelProto:
    """Return a `.model` with the `kept` IDs, then new pieces, then special tokens.

    The new pieces get lower scores than all the old ones, so they merge last.
    """
    new_ids, old_rows = {id_: new for new, id_ in enumerate(kept)}, old.fields.all("pieces")
    rows = [old_rows[id_] for id_ in kept if id_ < len(old_rows)]
    if pieces or special_tokens:  # IDs have no gaps, so what a config adds needs a piece too
        names = {token.id: token.content for token in old.config_tokens}
        rows += (_control(names.get(id_, f"<|unused_{id_}|>")) for id_ in kept[len(rows) :])
    scores = _scores_below(min(score for _, score, _ in old.pieces))
    rows += (message(piece=name, score=next(scores), type=NORMAL) for name in pieces)
    rows += map(_control, special_tokens)

    # Of a field that is written twice, the last value counts.
    ids = {name: new_ids.get(old.trainer.get(name, id_), -1) for name, id_ in _DEFAULT_IDS.items()}
    trainer = old.fields.get("trainer_spec", b"") + message(vocab_size=len(rows), **ids)
    if eos != old.eos and eos in special_tokens:
        eos_id = len(rows) - len(special_tokens) + special_tokens.index(eos)
        trainer += message(eos_piece=eos, eos_id=eos_id)
    elif eos != old.eos and (id_ := old.ids(CONTROL).get(eos or "")) is not None:
        trainer += message(eos_piece=eos, eos_id=new_ids[id_])
    specs = message(trainer_spec=trainer, normalizer_spec=old.fields.get("normalizer_spec", b""))
    config_tokens = tuple(replace(token, id=new_ids[token.id]) for token in old.config_tokens)
    return ModelProto(b"".join(message(pieces=row) for row in rows) + specs, config_tokens)


def proto_with_tokens(old: ModelProto, tokens: Sequence[AddedToken]) -> ModelProto:
    """Return a `.model` with each token at its ID.

    A new token that is not special gets no piece, and is listed in the config, as `transformers`
    does it. As a user-defined piece it would cost most models their tokenizer.json.
    """
    rows, config_tokens = (
        list(old.fields.all("pieces")),
        {token.id: token for token in old.config_tokens},
    )
    trainer = old.fields.get("trainer_spec", b"")
    for token in tokens:
        if token.id < len(old.pieces):
            name = old.pieces[token.id][0].encode()
            roles = (
                role
                for role, usual in _DEFAULT_PIECES.items()
                if old.trainer.get(role, usual) == name
            )
            trainer += message(**dict.fromkeys(roles, token.content))
            type_ = CONTROL if token.special else USER_DEFINED
            rows[token.id] = message(piece=token.content, score=0.0, type=type_)
            config_tokens.pop(token.id, None)
        elif token.special and token.id == len(rows) and token.id not in config_tokens:
            rows.append(_control(token.content))
        else:
            config_tokens[token.id] = token
    specs = message(
        trainer_spec=trainer + message(vocab_size=len(rows)),
        **{name: old.fields.get(name, None) for name in ("normalizer_spec", "denormalizer_spec")},
    )
    return ModelProto(
        b"".join(message(pieces=row) for row in rows) + specs, (*config_tokens.values(),)
    )


def _control(name: str) -> bytes:
    return message(piece=name, score=0.0, type=CONTROL)


def _scores_below(lowest: float) -> Iterator[float]:
    """Yield falling scores that differ as 32-bit floats. Steps of 1 do not, at Llama's -1e9."""
    score = np.float32(lowest)
    while True:
        score -= max(np.float32(1), np.spacing(abs(score)))
        yield float(score)
