"""Read a tokenizer.json of byte-level BPE into our model."""

from dataclasses import replace
from typing import Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.files.common import TokenizerFile, expect
from bpe_spark.tokenizer.files.gpt2 import BYTE_NAMES, reachable_names, read_merges, read_tokens
from bpe_spark.tokenizer.files.hugging_face.dialect import (
    DIGIT_TRIPLES,
    NORMALIZER_TYPES,
    reads_alike,
)
from bpe_spark.tokenizer.files.native import read_added_token
from bpe_spark.tokenizer.models.alphabet import unspell
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel

Json = dict[str, Any]
_NORMALIZERS = {type_: name for name, type_ in NORMALIZER_TYPES.items()}


class NeedsLibraryError(Exception):
    """Our kernel would not give this file's exact IDs. The message says what stands in the way."""


def read(file: TokenizerFile) -> BpeModel | None:
    document = file.json
    if not isinstance(model := document.get("model"), dict):
        return None
    if model.get("type", "BPE") != "BPE" or "merges" not in model:
        raise NeedsLibraryError("a model other than BPE")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise NeedsLibraryError("word prefixes or suffixes")
    pre_tokenizer, add_space = _splitting(_steps(document.get("pre_tokenizer"), "pretokenizers"))
    normalizers = [step["type"] for step in _steps(document.get("normalizer"), "normalizers")]
    if normalizers - _NORMALIZERS.keys():
        raise NeedsLibraryError("a normalizer other than NFC, NFKC and Lowercase")
    vocabulary = expect(dict, model["vocab"])
    if (model.get("unk_token") or model.get("byte_fallback")) and BYTE_NAMES - vocabulary.keys():
        raise NeedsLibraryError("a stand-in for missing bytes")
    added = _added_tokens(document.get("added_tokens", []), vocabulary)
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    ignore_merges = bool(model.get("ignore_merges"))
    # An added token decodes to its own text, unless pieces can encode to its ID as well.
    hidden = {token.content for token in added} - reachable_names(pairs)
    if ignore_merges:
        hidden = {name for name in hidden if unspell(name) is None}
    if unspell("".join(vocabulary.keys() - hidden)) is None:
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
    if step is None:
        return []
    if step["type"] == "Sequence":
        return [inner for part in step[field] for inner in _steps(part, field)]
    return [step]


def _splitting(steps: list[Json]) -> tuple[PreTokenizer, bool]:
    """Digits and one regex, if any, then the byte alphabet; and whether a space is put first."""
    if digits := _digits(steps[0]) if steps else None:
        del steps[0]
    kinds = [step["type"] for step in steps]
    if kinds not in (["ByteLevel"], ["Split", "ByteLevel"]):
        raise NeedsLibraryError("another kind of pre-tokenizer")
    use_regex, add_space = steps[-1].get("use_regex", True), bool(steps[-1]["add_prefix_space"])
    if len(steps) == 1:
        pre_tokenizer = PreTokenizer("gpt2" if use_regex else "none")
    elif not use_regex and not add_space:
        pre_tokenizer = _split_pattern(steps[0])
    else:
        raise NeedsLibraryError("several splitting steps")
    return replace(pre_tokenizer, digits=digits), add_space


def _digits(step: Json) -> str | None:
    if step["type"] == "Digits":
        return "single" if step["individual_digits"] else "runs"
    is_triples = step.get("pattern") == {"Regex": DIGIT_TRIPLES} and step["behavior"] == "Isolated"
    return "triples" if is_triples else None


def _split_pattern(step: Json) -> PreTokenizer:
    regex = step["pattern"].get("Regex", "")
    try:
        pre_tokenizer = PreTokenizer(regex)
    except BpeSparkError:
        raise NeedsLibraryError("a pattern that Python cannot read") from None
    # The named patterns match all text, so keeping only their matches loses nothing.
    keeps_matches = (step["behavior"], step["invert"]) == ("Removed", True)
    if step["behavior"] != "Isolated" and not (keeps_matches and pre_tokenizer.is_compiled):
        raise NeedsLibraryError("a split that joins or removes text")
    if pre_tokenizer.regex != regex or not (pre_tokenizer.is_compiled or reads_alike(regex)):
        raise NeedsLibraryError("a pattern in Oniguruma's own dialect")
    return pre_tokenizer


def _added_tokens(entries: list[Json], vocabulary: Json) -> tuple[AddedToken, ...]:
    tokens = tuple(map(read_added_token, entries))
    if any(entry["single_word"] for entry in entries):
        raise NeedsLibraryError("added tokens that match whole words only")
    if any(token.rstrip for token in tokens) and any(t.content[:1].isspace() for t in tokens):
        raise NeedsLibraryError("added tokens that compete for whitespace")
    next_id = len(vocabulary)
    for token in tokens:
        if token.id != vocabulary.get(token.content, next_id) or not token.content:
            raise NeedsLibraryError("added tokens that the library numbers anew")
        next_id = max(next_id, token.id + 1)
    return tokens
