"""The tokens that `transformers` adds to a tokenizer.json, because its config has them."""

from dataclasses import replace

import orjson

from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.origin import JSON_FILE

_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
_FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)


def with_config_tokens(file: TokenizerFile) -> TokenizerFile:
    """Any other file is returned as it is."""
    document, origin = file.json, file.origin
    if not (origin.file and origin.file.name == JSON_FILE and "model" in document):
        return file
    vocabulary, in_json = document["model"]["vocab"], document.get("added_tokens", [])
    if isinstance(vocabulary, list):  # Unigram's, with scores
        vocabulary = {name: id_ for id_, (name, _) in enumerate(vocabulary)}
    added = {entry["content"]: entry for entry in in_json}
    count, next_id = len(added), max([len(vocabulary), *(entry["id"] + 1 for entry in in_json)])
    for entry in origin.listed_tokens:
        if (content := entry["content"]) in added:
            continue
        if entry["id"] != (id_ := vocabulary.get(content, next_id)):
            raise BpeSparkError(
                f"The config beside it gives {content!r} the ID {entry['id']}, and transformers "
                f"would give it {id_}. Mend the config, or copy {JSON_FILE} to a folder of its own."
            )
        added[content], next_id = entry, max(next_id, id_ + 1)
    for role in dict.fromkeys([*_ROLES, *sorted(origin.roles, key=lambda r: r.endswith("s"))]):
        for content in origin.roles.get(role, ()):
            if content not in added and content not in vocabulary:
                added[content] = {"id": next_id, "content": content, "special": True, **_FLAGS}
                next_id += 1
    if len(added) == count:
        return file
    return replace(file, data=orjson.dumps(document | {"added_tokens": list(added.values())}))
