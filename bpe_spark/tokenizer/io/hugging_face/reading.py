"""Read a tokenizer.json of BPE into our model, with the added tokens that its config lists."""

import re
from dataclasses import replace
from typing import Any

import orjson

from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.patterns import NEWER_DIGITS, PATTERNS
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import ONIGURUMA
from bpe_spark.tokenizer.io.common import NeedsLibraryError, TokenizerFile
from bpe_spark.tokenizer.io.gpt2 import BYTE_NAMES, reachable_names, read_merges, read_tokens
from bpe_spark.tokenizer.io.hugging_face import space_bpe
from bpe_spark.tokenizer.io.hugging_face.writing import DIGIT_TRIPLES, NORMALIZER_TYPES
from bpe_spark.tokenizer.io.origin import JSON_FILE, expect, read_added_token
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel, unspell
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel

Json = dict[str, Any]
_NORMALIZERS = {type_: name for name, type_ in NORMALIZER_TYPES.items()}

_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
_FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)


def read(file: TokenizerFile) -> BpeModel | SpaceBpeModel | None:
    """Read a tokenizer.json of BPE. Raise NeedsLibraryError if our kernel cannot match it."""
    document = file.json
    if not isinstance(model := document.get("model"), dict):
        return None
    if model.get("type", "BPE") != "BPE" or "merges" not in model:
        raise NeedsLibraryError("a model other than BPE")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise NeedsLibraryError("word prefixes or suffixes")
    splits = _steps(document.get("pre_tokenizer"), "pretokenizers")
    normalizer_steps = _steps(document.get("normalizer"), "normalizers")
    vocabulary = expect(dict, model["vocab"])
    added = _added_tokens(document.get("added_tokens", []), vocabulary)
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    if model.get("byte_fallback") and all(step["type"] != "ByteLevel" for step in splits):
        return space_bpe.read(document, normalizer_steps, splits, pairs, added)
    pre_tokenizer, add_space = _read_pre_tokenizer(splits)
    normalizers = [step["type"] for step in normalizer_steps]
    if normalizers - _NORMALIZERS.keys():
        raise NeedsLibraryError("a normalizer other than NFC, NFKC and Lowercase")
    if (model.get("unk_token") or model.get("byte_fallback")) and BYTE_NAMES - vocabulary.keys():
        raise NeedsLibraryError("a stand-in for missing bytes")
    ignore_merges = bool(model.get("ignore_merges"))
    # An added token decodes to its own text, unless pieces can encode to its ID as well.
    if hidden := {token.content for token in added if token.content in vocabulary}:
        hidden -= reachable_names(pairs)
    if ignore_merges:
        hidden = {name for name in hidden if unspell(name) is None}
    if unspell("".join(name for name in vocabulary if name not in hidden)) is None:
        raise NeedsLibraryError("tokens outside the byte alphabet")
    return BpeModel(
        read_tokens(vocabulary, hidden),
        read_merges(pairs, vocabulary),
        replace(pre_tokenizer, normalize=tuple(_NORMALIZERS[type_] for type_ in normalizers)),
        added,
        add_prefix_space=add_space,
        ignore_merges=ignore_merges,
    )


def _steps(step: Json | None, field: str) -> list[Json]:
    """Flatten a normalizer or a pre-tokenizer into a list of its steps."""
    if step is None:
        return []
    if step["type"] == "Sequence":
        return [inner for part in step[field] for inner in _steps(part, field)]
    return [step]


def _read_pre_tokenizer(steps: list[Json]) -> tuple[PreTokenizer, bool]:
    """Read a byte-level pre-tokenizer. Return our rules, and whether a space is put first.

    The steps must be any number of splits, and then `ByteLevel`.
    """
    if not steps or steps[-1]["type"] != "ByteLevel":
        raise NeedsLibraryError("another kind of pre-tokenizer")
    *splits, last = steps
    regexes, add_space = list(map(_regex_of, splits)), bool(last["add_prefix_space"])
    digits = _digits(splits[0]) if splits else None
    digit_steps = 1 if digits else 0
    if add_space and len(splits) > digit_steps:
        raise NeedsLibraryError("a space before each piece")
    if expect(bool, last.get("use_regex", True)):
        regexes.append(PATTERNS["gpt2"].regex)
    if len(regexes) > 2:  # a chain is needed anyway, and it can split the digits too
        return replace(_chain(regexes), digits=None), add_space
    return replace(_chain(regexes[digit_steps:]), digits=digits), add_space


def _chain(regexes: list[str]) -> PreTokenizer:
    """Return the pre-tokenizer that applies these regexes one after another."""
    if not regexes:
        return PreTokenizer("none")
    *before, last = regexes
    if re.fullmatch(r"[\w.-]*", last):  # it would pass for a name
        last = f"(?:{last})"
    try:
        return PreTokenizer(last, dialect=ONIGURUMA, before=tuple(before))
    except BpeSparkError:
        raise NeedsLibraryError("a pattern that only Oniguruma reads right") from None


def _digits(step: Json) -> str | None:
    """Return our `digits` setting for a step that only splits digits, and else None."""
    if step["type"] == "Digits":
        return "single" if step["individual_digits"] else "runs"
    return "triples" if step["pattern"] == {"Regex": DIGIT_TRIPLES} else None


def _regex_of(step: Json) -> str:
    """Return a regex whose matches are the pieces that this step isolates."""
    if step["type"] == "Digits":
        return rf"[\p{{N}}{NEWER_DIGITS}]" + ("" if step["individual_digits"] else "+")
    if step["type"] != "Split":
        raise NeedsLibraryError("another kind of pre-tokenizer")
    pattern = step["pattern"]
    regex = pattern["Regex"] if "Regex" in pattern else re.escape(pattern["String"])
    keeps_matches = (step["behavior"], step["invert"]) == ("Removed", True)
    if step["behavior"] != "Isolated" and (not keeps_matches or _chain([regex]).may_leave_gaps):
        raise NeedsLibraryError("a split that joins or removes text")
    return str(regex)


def _added_tokens(entries: list[Json], vocabulary: Json) -> tuple[AddedToken, ...]:
    """Read the added tokens, unless the library would treat them otherwise than we do."""
    tokens = tuple(map(read_added_token, entries))
    if any(entry["single_word"] for entry in entries):
        raise NeedsLibraryError("added tokens that match whole words only")
    if any(token.rstrip for token in tokens) and any(
        token.content[:1].isspace() for token in tokens
    ):
        raise NeedsLibraryError("added tokens that compete for whitespace")
    next_id = len(vocabulary)
    for token in tokens:
        if token.id != vocabulary.get(token.content, next_id) or not token.content:
            raise NeedsLibraryError("added tokens that the library numbers anew")
        next_id = max(next_id, token.id + 1)
    return tokens


def with_config_tokens(file: TokenizerFile) -> TokenizerFile:
    """Add to a tokenizer.json the tokens that only its config has, as `transformers` does.

    Any other file is returned as it is.
    """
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
    # As in `transformers`: the usual roles, then other single tokens, then lists of tokens.
    for role in dict.fromkeys(
        [*_ROLES, *sorted(origin.roles, key=lambda name: name.endswith("s"))]
    ):
        for content in origin.roles.get(role, ()):
            if content not in added and content not in vocabulary:
                added[content] = {"id": next_id, "content": content, "special": True, **_FLAGS}
                next_id += 1
    if len(added) == count:
        return file
    return replace(file, data=orjson.dumps(document | {"added_tokens": list(added.values())}))
