"""Check the *parent*, a tokenizer to extend or shrink, and pass its settings on to the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import orjson

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.tokenizer.editing import Editable
from bpe_spark.tokenizer.io.hugging_face.settings import Settings
from bpe_spark.tokenizer.io.overrides import NUMBERED_TOKEN, with_special_tokens
from bpe_spark.tokenizer.io.registry import tokenizer_files
from bpe_spark.tokenizer.io.sentencepiece import writing
from bpe_spark.tokenizer.io.sentencepiece.reading import ModelProto, for_the_kernel
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.models.kinds import SENTENCEPIECE_BPE
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.tokenizer import Tokenizer

PARENT_IDS_FILE = "parent_ids.json"


@dataclass(frozen=True)
class Lineage:
    """How a new tokenizer derives from its parent: the tokens and the settings that it keeps."""

    parent: Editable
    settings: Settings
    kept: Sequence[int]  # the parent's ID for each of the first tokens; the rest are new
    chosen_eos: str | None

    def files(self, model: Model) -> dict[str, bytes]:
        """Return the model's files, with the parent's settings and `parent_ids.json`."""
        new_ids = {old: new for new, old in enumerate(self.kept)}
        settings = self.settings.renumbered(lambda id_: new_ids.get(id_, id_))
        eos = settings.end_token(self.chosen_eos, model.eos)
        files = settings.applied_to(tokenizer_files(model), model, eos)
        listed = {str(id_): old for id_, old in self._parent_ids(model).items()}
        return files | {PARENT_IDS_FILE: orjson.dumps(listed)}

    def _parent_ids(self, model: Model) -> dict[int, list[int]]:
        """Map each moved or new ID to the parent's IDs for its text. A new byte has none."""
        ids = {new: [old] for new, old in enumerate(self.kept) if new != old}
        if texts := model.decoded_tokens[len(self.kept) :]:
            from bpe_spark.tokenizer.encoder.piece_encoder import word_encoder

            encoded = word_encoder(self.parent).encode(Texts.of(texts))
            rows = (encoded.ids[start:end].tolist() for start, end in pairwise(encoded.offsets))
            ids |= enumerate(rows, len(self.kept))
        return ids


def parent_model(
    tokenizer: Tokenizer, source: object, special_tokens: Sequence[str] = ()
) -> Editable:
    """Return the tokenizer's model in a form that can be edited, or refuse it.

    Any of `special_tokens` that are written `T=ID` are taken to be the parent's.
    """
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
    is_rank_file = parent.ignore_merges and not any(parent.counts)
    if is_rank_file and not parent.added_tokens:
        raise refusal(
            "{} lists no special tokens, so their IDs, from {} on, would be lost. Give the "
            "model's own with {special_tokens}, each as T=ID, and its highest among them.",
            source,
            parent.vocab_size,
        )
    return parent


def without_ids(special_tokens: Sequence[str]) -> tuple[str, ...]:
    """Strip `=ID` from the special tokens that have it."""
    return tuple(
        match[1] if (match := NUMBERED_TOKEN.fullmatch(entry)) else entry
        for entry in special_tokens
    )


def _editable(tokenizer: Tokenizer, source: object) -> Editable:
    model, problem = tokenizer.model, f"it is a {tokenizer.kind} model"
    if isinstance(model, BpeModel | SpaceBpeModel):
        return model
    if model and model.kind == SENTENCEPIECE_BPE:  # one that we trained
        reason = (
            writing.unsupported_reason(model) if model.byte_fallback else "it has no byte fallback"
        )
        if not reason:
            return for_the_kernel(ModelProto(writing.write(model), ()))
        problem = str(reason)
    elif tokenizer.kind == "bpe":
        problem = f"only the {tokenizer.engine} library can run it"
    raise BpeSparkError(
        f"{source} cannot be extended or shrunk: {problem}. Name a byte-level BPE, or a "
        "SentencePiece-style BPE with byte fallback, or train afresh."
    )
