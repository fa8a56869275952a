"""The tokenizer that is extended or shrunk."""

from collections.abc import Sequence

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.tokenizer.editing import Editable
from bpe_spark.tokenizer.files.fillers import NUMBERED_TOKEN, with_special_tokens
from bpe_spark.tokenizer.files.sentencepiece import writing
from bpe_spark.tokenizer.files.sentencepiece.reading import ModelProto, for_the_kernel
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.models.kinds import SENTENCEPIECE_BPE
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel
from bpe_spark.tokenizer.tokenizer import Tokenizer


def parent_model(
    tokenizer: Tokenizer, source: object, special_tokens: Sequence[str] = ()
) -> Editable:
    """Those of `special_tokens` that come with an ID, as `T=ID`, are the parent's own."""
    model = _editable(tokenizer, source)
    numbered = list(filter(NUMBERED_TOKEN.fullmatch, special_tokens))
    if isinstance(model, SpaceBpeModel):
        if unknown := {*numbered} - {f"{t.content}={t.id}" for t in model.added_tokens}:
            problem = f"{source} has its own special tokens, and {min(unknown)!r} is none of them"
            raise refusal("{}. Give a new one to {special_tokens} without an ID.", problem)
        return model
    parent = with_special_tokens(model, model.added_tokens, numbered) if numbered else model
    ids = {token.content: token.id for token in parent.added_tokens}
    for token in model.added_tokens:
        if ids[token.content] != token.id:
            problem = f"{source} gives {token.content!r} the ID {token.id}"
            raise refusal("{}. Mend {special_tokens}.", problem)
    is_of_ranks = parent.ignore_merges and not any(parent.counts)
    if is_of_ranks and not parent.added_tokens:
        raise refusal(
            "{} lists no special tokens, so their IDs, from {} on, would be lost. Give the "
            "model's own with {special_tokens}, each as T=ID, and its highest among them.",
            *(source, parent.vocab_size),
        )
    return parent


def without_ids(special_tokens: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        found[1] if (found := NUMBERED_TOKEN.fullmatch(entry)) else entry
        for entry in special_tokens
    )


def _editable(tokenizer: Tokenizer, source: object) -> Editable:
    model, problem = tokenizer.model, f"it is a {tokenizer.kind} model"
    if isinstance(model, BpeModel | SpaceBpeModel):
        return model
    if model and model.kind == SENTENCEPIECE_BPE:  # one that we trained
        obstacle = writing.obstacle(model) if model.byte_fallback else "it has no byte fallback"
        if not obstacle:
            return for_the_kernel(ModelProto(writing.write(model), ()))
        problem = str(obstacle)
    elif tokenizer.kind == "bpe":
        problem = f"only the {tokenizer.engine} library can run it"
    raise BpeSparkError(
        f"{source} cannot be extended or shrunk: {problem}. Name a byte-level BPE, or a "
        "SentencePiece-style BPE with byte fallback, or train afresh."
    )
