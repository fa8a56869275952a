"""Tell whether the shards of two tokenizers can be read together."""

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bpe_spark.tokenizer.tokenizer import Tokenizer


def difference_of(first: "Tokenizer", second: "Tokenizer") -> str:
    """Say how two tokenizers differ, or return "" if the larger has only added some tokens.

    One tokenizer may be loaded from two kinds of file, so their exports are compared.
    """
    exports = [tokenizer.tokenizer_json() for tokenizer in (first, second)]
    files = [json.loads(export) for export in exports if export]
    added = {token["id"] for file in files for token in file["added_tokens"]}
    if len(files) < 2 or _without(added, files[0]) != _without(added, files[1]):
        return "they differ by more than added tokens"
    smaller, larger = sorted((first.tokens, second.tokens), key=len)
    for id_ in sorted(added):
        if id_ < len(smaller) and smaller[id_] not in (b"", larger[id_]):
            names = (repr(tokens[id_].decode(errors="replace")) for tokens in (smaller, larger))
            return "the ID {} is {} in one and {} in the other".format(id_, *names)
    return ""


def _without(ids: set[int], file: dict[str, Any]) -> list[Any]:
    """Return the parts of a tokenizer.json that decide a text's IDs, less these tokens."""
    vocabulary = file["model"]["vocab"]
    is_list = isinstance(vocabulary, list)  # Unigram's is, with a score for each token
    by_id = dict(enumerate(vocabulary)) if is_list else {n: t for t, n in vocabulary.items()}
    model = file["model"] | {"vocab": {id_: by_id[id_] for id_ in by_id.keys() - ids}}
    return [file["normalizer"], file["pre_tokenizer"], model]
