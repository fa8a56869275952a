"""A `.model` with fewer pieces, more, or renamed ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bpe_spark.tokenizer.io.sentencepiece.proto import CONTROL, NORMAL, USER_DEFINED, message
from bpe_spark.tokenizer.io.sentencepiece.reading import ModelProto
from bpe_spark.tokenizer.models.byte_bpe import AddedToken

_DEFAULT_IDS = {"unk_id": 0, "bos_id": 1, "eos_id": 2, "pad_id": -1}
_DEFAULT_PIECES = {"bos_piece": b"<s>", "eos_piece": b"</s>", "pad_piece": b"<pad>"}


def edited_proto(
    old: ModelProto,
    kept: Sequence[int],
    pieces: Sequence[str],
    special_tokens: Sequence[str],
    eos: str | None,
) -> ModelProto:
    """The `kept` IDs, then pieces that rank after all of the old ones, then special tokens."""
    new_ids, old_rows = {id_: new for new, id_ in enumerate(kept)}, old.fields.all("pieces")
    rows = [old_rows[id_] for id_ in kept if id_ < len(old_rows)]
    if pieces or special_tokens:  # IDs have no gaps, so what a config adds needs a piece too
        names = {token.id: token.content for token in old.beyond}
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
    beyond = tuple(replace(token, id=new_ids[token.id]) for token in old.beyond)
    return ModelProto(b"".join(message(pieces=row) for row in rows) + specs, beyond)


def proto_with_tokens(old: ModelProto, tokens: Sequence[AddedToken]) -> ModelProto:
    """Put each token at its ID.

    A new one that is not special gets no piece, and is listed in the config, as `transformers` does
    it. As a user-defined piece it would cost most models their tokenizer.json.
    """
    rows, beyond = list(old.fields.all("pieces")), {token.id: token for token in old.beyond}
    trainer = old.fields.get("trainer_spec", b"")
    for token in tokens:
        if token.id < len(old.pieces):
            name = old.pieces[token.id][0].encode()
            roles = (r for r, usual in _DEFAULT_PIECES.items() if old.trainer.get(r, usual) == name)
            trainer += message(**dict.fromkeys(roles, token.content))
            type_ = CONTROL if token.special else USER_DEFINED
            rows[token.id] = message(piece=token.content, score=0.0, type=type_)
            beyond.pop(token.id, None)
        elif token.special and token.id == len(rows) and token.id not in beyond:
            rows.append(_control(token.content))
        else:
            beyond[token.id] = token
    specs = message(
        trainer_spec=trainer + message(vocab_size=len(rows)),
        **{name: old.fields.get(name, None) for name in ("normalizer_spec", "denormalizer_spec")},
    )
    return ModelProto(b"".join(message(pieces=row) for row in rows) + specs, (*beyond.values(),))


def _control(name: str) -> bytes:
    return message(piece=name, score=0.0, type=CONTROL)


def _scores_below(lowest: float) -> Iterator[float]:
    """Each differs from the last in 32 bits, which 1 does not do at Llama's -1e9."""
    score = np.float32(lowest)
    while True:
        score -= max(np.float32(1), np.spacing(abs(score)))
        yield float(score)
