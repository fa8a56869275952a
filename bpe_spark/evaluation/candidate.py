import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from bpe_spark.errors import readable
from bpe_spark.evaluation.folder import Json
from bpe_spark.evaluation.vocabulary import Vocabulary
from bpe_spark.tokenizer.tokenizer import Tokenizer

_GENERIC_NAMES = ("tokenizer", "tokenizer.json", "bpe-spark.json", "vocab.json")


@dataclass(frozen=True)
class Candidate:
    """A tokenizer under evaluation, with the name that the report gives it."""

    name: str
    tokenizer: Tokenizer
    allow_special: bool = False

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of(self.tokenizer)

    def lengths(self, texts: Sequence[str]) -> list[int]:
        """Return the number of tokens in each text."""
        return list(map(len, self.tokenizer.encode_batch(texts, allow_special=self.allow_special)))

    def pieces(self, text: str) -> list[Json]:
        """Cut a text into its tokens, for display. Tokens that share a character share a piece."""
        pieces, ids, data = [], [], b""
        for id_ in self.tokenizer.encode(text, allow_special=self.allow_special):
            ids.append(id_)
            data += self.vocabulary.spellings[id_]
            if codecs.utf_8_decode(data, "replace", False)[1] == len(data):
                pieces.append({"text": readable(data), "ids": ids})
                ids, data = [], b""
        return [*pieces, {"text": readable(data), "ids": ids}] if ids else pieces


def short_names(paths: Sequence[str]) -> list[str]:
    """Name each path by its shortest ending that is distinct. Equal paths get a number."""
    split_paths = [path.rstrip("/").split("/") for path in paths]
    names: list[str] = []
    for parts in split_paths:
        others = [other for other in split_paths if other != parts]
        depth = 1
        while depth < len(parts) and (
            parts[-depth] in _GENERIC_NAMES
            or any(other[-depth:] == parts[-depth:] for other in others)
        ):
            depth += 1
        name = base = "/".join(parts[-depth:])
        copy = 1
        while name in names:
            copy += 1
            name = f"{base} ({copy})"
        names.append(name)
    return names
