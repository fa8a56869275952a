"""The files of a tokenizer that was made from another, with what a model needs to follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import orjson

from bpe_spark.arrays import Texts
from bpe_spark.tokenizer.editing import Editable
from bpe_spark.tokenizer.files.hugging_face.settings import Settings
from bpe_spark.tokenizer.files.registry import tokenizer_files
from bpe_spark.tokenizer.models.subword import Model

PARENT_IDS_FILE = "parent_ids.json"


@dataclass(frozen=True)
class Lineage:
    parent: Editable
    settings: Settings
    kept: Sequence[int]  # the parent's ID for each of the first tokens; the rest are new
    chosen_eos: str | None

    def files(self, model: Model) -> dict[str, bytes]:
        new_ids = {old: new for new, old in enumerate(self.kept)}
        settings = self.settings.renumbered(lambda id_: new_ids.get(id_, id_))
        eos = settings.end_token(self.chosen_eos, model.eos)
        files = settings.applied_to(tokenizer_files(model), model, eos)
        listed = {str(id_): old for id_, old in self._parent_ids(model).items()}
        return files | {PARENT_IDS_FILE: orjson.dumps(listed)}

    def _parent_ids(self, model: Model) -> dict[int, list[int]]:
        """For each ID that is moved or new, the parent's for its text. A byte may have none."""
        ids = {new: [old] for new, old in enumerate(self.kept) if new != old}
        if texts := model.decoded_tokens[len(self.kept) :]:
            from bpe_spark.tokenizer.encoder.piece_encoder import word_encoder

            encoded = word_encoder(self.parent).encode(Texts.of(texts))
            rows = (encoded.ids[start:end].tolist() for start, end in pairwise(encoded.offsets))
            ids |= enumerate(rows, len(self.kept))
        return ids
