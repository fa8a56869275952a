"""Read other libraries' byte-level BPE files into our model."""

import re
from base64 import b64decode
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.files.hugging_face.dialect import (
    DIGIT_TRIPLES,
    NORMALIZER_TYPES,
    reads_alike,
)
from bpe_spark.tokenizer.files.native import expect, read_added_token
from bpe_spark.tokenizer.models.alphabet import BYTE_ORDER, spell, unspell
from bpe_spark.tokenizer.models.byte_bpe import MAX_VOCAB_SIZE, AddedToken, BpeModel

Json = dict[str, Any]
_BYTE_NAMES = frozenset(spell(BYTE_ORDER))
_NORMALIZERS = {type_: name for name, type_ in NORMALIZER_TYPES.items()}


class NeedsLibraryError(Exception):
    """Our kernel would not give this file's exact IDs. The message says what stands in the way."""


def from_tokenizer_json(document: Json) -> BpeModel:
    model = document["model"]
    if model.get("type", "BPE") != "BPE" or "merges" not in model:
        raise NeedsLibraryError("a model other than BPE")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise NeedsLibraryError("word prefixes or suffixes")
    pre_tokenizer, add_space = _splitting(_steps(document.get("pre_tokenizer"), "pretokenizers"))
    normalizers = [step["type"] for step in _steps(document.get("normalizer"), "normalizers")]
    if normalizers - _NORMALIZERS.keys():
        raise NeedsLibraryError("a normalizer other than NFC, NFKC and Lowercase")
    vocabulary = expect(dict, model["vocab"])
    if (model.get("unk_token") or model.get("byte_fallback")) and _BYTE_NAMES - vocabulary.keys():
        raise NeedsLibraryError("a stand-in for missing bytes")
    added = _added_tokens(document.get("added_tokens", []), vocabulary)
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    ignore_merges = bool(model.get("ignore_merges"))
    # An added token decodes to its own text, unless pieces can encode to its ID as well.
    hidden = {token.content for token in added} - _reachable(pairs)
    if ignore_merges:
        hidden = {name for name in hidden if unspell(name) is None}
    if unspell("".join(vocabulary.keys() - hidden)) is None:
        raise NeedsLibraryError("tokens outside the byte alphabet")
    return BpeModel(
        _tokens(vocabulary, hidden),
        _merges(pairs, vocabulary),
        replace(pre_tokenizer, normalize=tuple(_NORMALIZERS[type_] for type_ in normalizers)),
        added,
        add_prefix_space=add_space,
        ignore_merges=ignore_merges,
    )


def from_vocab_and_merges(vocabulary: Json, merges: str, pattern: str) -> BpeModel:
    """These files mark no special tokens, so they are the marker-like ones that no merge makes."""
    lines = merges.removeprefix("\ufeff").splitlines()
    if lines and lines[0].startswith("#version"):
        del lines[0]
    pairs = [line.split(" ") for line in lines if line]
    if len(_BYTE_NAMES & vocabulary.keys()) < 128 or any(
        r.endswith("</w>") for *_, r in pairs[:99]
    ):
        raise BpeSparkError("It is not byte-level BPE. Name the tokenizer's tokenizer.json.")
    made = _reachable(pairs)
    unmade = vocabulary.keys() - made
    special = {name for name in unmade if re.fullmatch(r"<.+>|\[.+\]", name) or not unspell(name)}
    for name in sorted(unmade - special):
        if any(name[:cut] in made and name[cut:] in made for cut in range(1, len(name))):
            raise BpeSparkError(
                f"No merge makes the token {name!r}, so merges.txt may be cut short. "
                "Copy it again, or name the tokenizer's tokenizer.json."
            )
    added = (
        AddedToken(vocabulary[name], name) for name in sorted(special, key=vocabulary.__getitem__)
    )
    return BpeModel(
        _tokens(vocabulary, special),
        _merges(pairs, vocabulary),
        PreTokenizer(pattern),
        tuple(added),
    )


def from_tiktoken(data: bytes, pattern: str) -> BpeModel:
    """tiktoken joins the neighbours that make the lowest ID: every cut of a token is a merge."""
    ids: dict[bytes, int] = {}
    for number, line in enumerate(data.splitlines(), 1):
        if line.strip():
            try:
                token, rank = line.split()
                ids[b64decode(token, validate=True)] = int(rank)
            except ValueError:
                raise ValueError(f"line {number} is not a base64 token and a rank") from None
    if any(bytes([byte]) not in ids for byte in range(256)):
        raise ValueError("some bytes have no token")
    tokens = _by_id(ids.items())
    merges = tuple(
        (left, right)
        for token in tokens
        for cut in range(1, len(token))
        if (left := ids.get(token[:cut])) is not None
        and (right := ids.get(token[cut:])) is not None
    )
    return BpeModel(tokens, merges, PreTokenizer(pattern), ignore_merges=True)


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


def _reachable(pairs: Sequence[Sequence[str]]) -> set[str]:
    """The tokens that a piece's bytes and the merges can give or use."""
    return set(map("".join, pairs)).union(_BYTE_NAMES, *pairs)


def _tokens(vocabulary: Json, hidden: set[str]) -> tuple[bytes, ...]:
    return _by_id(
        (b"" if name in hidden else expect(bytes, unspell(name)), id_)
        for name, id_ in vocabulary.items()
    )


def _by_id(entries: Iterable[tuple[bytes, int]]) -> tuple[bytes, ...]:
    tokens: dict[int, bytes] = {}
    for token, id_ in entries:
        if id_ in tokens or not 0 <= expect(int, id_) < MAX_VOCAB_SIZE:
            raise ValueError(f"the ID {id_} is used twice or is not below {MAX_VOCAB_SIZE:,}")
        tokens[id_] = token
    size = max((id_ + 1 for id_, token in tokens.items() if token), default=0)
    return tuple(tokens.get(id_, b"") for id_ in range(size))


def _merges(pairs: Sequence[Sequence[str]], vocabulary: Json) -> tuple[tuple[int, int], ...]:
    """A merge that is listed twice ranks by its last place, as in `tokenizers`."""
    merges = [(vocabulary.get(left, -1), vocabulary.get(right, -1)) for left, right in pairs]
    return tuple(dict.fromkeys(reversed(merges)))[::-1]
