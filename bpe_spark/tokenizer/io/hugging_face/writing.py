"""Write a tokenizer.json for `tokenizers`, and the config with which `transformers` loads it."""

import re
from collections.abc import Callable
from dataclasses import asdict
from itertools import groupby
from typing import Any

import orjson

from bpe_spark.errors import Message
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import ONIGURUMA
from bpe_spark.tokenizer.io import gpt2
from bpe_spark.tokenizer.io.common import (
    first_unsupported_reason,
    pattern_reasons,
    shared_name_reasons,
)
from bpe_spark.tokenizer.io.hugging_face import space_bpe
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.models.kinds import (
    ALWAYS,
    BYTE_BPE,
    CHAR_BPE,
    LONGEST_MATCHES,
    SENTENCEPIECE_BPE,
    SPACE_SIGN,
    UNIGRAM,
    WORDPIECE,
)
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel
from bpe_spark.tokenizer.models.subword import SCORE_UNIT, WORD_START, Model, SubwordModel

Json = dict[str, Any]
Parts = tuple[list[Json], Json, Json]  # the pre-tokenizer's steps, the model and the decoder

PLAIN_CLASS = "PreTrainedTokenizerFast"
READABLE = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
NORMALIZER_TYPES = {"nfc": "NFC", "nfkc": "NFKC", "lowercase": "Lowercase"}
DIGIT_TRIPLES = r"\p{N}{1,3}"
_SIGNED = {" ": SPACE_SIGN, r"\s": rf"[\s{SPACE_SIGN}]", r"\S": rf"[^\s{SPACE_SIGN}]"}
_NO_WORD_LIMIT = (1 << 31) - 1


def unsupported_reason(model: Model) -> Message | None:
    """Return why no tokenizer.json would give the model's IDs, or None."""
    if model.stored is not None:
        return space_bpe.unsupported_reason(model) if model.proto else None
    rules = model.pre_tokenizer
    reason = first_unsupported_reason(pattern_reasons(rules, ONIGURUMA))
    if reason or model.traits.of_bytes:
        return reason
    return first_unsupported_reason(
        {
            "tokenizers has no such model": model.kind not in _PARTS,
            "tokenizers has no </w> as a symbol of its own": model.end_of_word == "separate",
            f"with this pattern, tokenizers would find {model.traits.unknown} in ordinary text": (
                model.traits.method == LONGEST_MATCHES and not rules.traits.cuts_markers
            ),
        }
        | shared_name_reasons(model)
    )


def write(model: Model) -> bytes:
    if model.stored is not None:
        return _space_bpe(model) if model.proto else model.stored
    steps, model_json, decoder = _PARTS[model.kind](model)
    normalizers = [{"type": NORMALIZER_TYPES[name]} for name in model.pre_tokenizer.normalize]
    if _signs_come_first(model):
        normalizers.append(space_bpe.REPLACE)
    return _document(model, normalizers, steps, model_json, decoder)


def _document(
    model: Model, normalizers: list[Json], steps: list[Json], model_json: Json, decoder: Json
) -> bytes:
    document = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [asdict(token) | {"single_word": False} for token in model.added_tokens],
        "normalizer": _sequence("normalizers", normalizers),
        "pre_tokenizer": _sequence("pretokenizers", steps),
        "post_processor": None,
        "decoder": decoder,
        "model": model_json,
    }
    return orjson.dumps(document)


def write_config(model: Model) -> bytes:
    unknown = {} if model.unknown_id is None else {"unk_token": model.names[model.unknown_id]}
    return config_with({"eos_token": model.eos, **unknown})


def config_with(roles: dict[str, str | None]) -> bytes:
    """Write a tokenizer_config.json for the plain class, with these tokens by role."""
    config = {
        "tokenizer_class": PLAIN_CLASS,
        **roles,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    return orjson.dumps(config, option=READABLE)


def _space_bpe(model: SpaceBpeModel) -> bytes:
    """Write the tokenizer.json of a model that was read from a SentencePiece `.model`."""
    names = model.names
    model_json = _bpe(model, {name: id_ for id_, name in enumerate(names) if name}) | {
        "unk_token": names[model.unknown_id or 0],
        "byte_fallback": True,
        "merges": [(names[left], names[right]) for left, right in space_bpe.merges_in_order(model)],
    }
    decoders = [_replace(SPACE_SIGN, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    normalizers = [space_bpe.REPLACE]
    if model.prefix == ALWAYS:
        normalizers.insert(0, space_bpe.PREPEND)
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return _document(model, normalizers, [], model_json, {"type": "Sequence", "decoders": decoders})


def _byte_bpe(model: BpeModel) -> Parts:
    is_built_in = model.pre_tokenizer.pattern == "gpt2"
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    last = step | {"add_prefix_space": model.add_prefix_space, "use_regex": is_built_in}
    model_json = _bpe(model, gpt2.vocabulary(model)) | {"ignore_merges": model.ignore_merges}
    return [*_splits(model.pre_tokenizer, implied="gpt2"), last], model_json, step


def _char_bpe(model: SubwordModel) -> Parts:
    model_json = _bpe(model, _vocabulary(model)) | {"unk_token": model.unknown}
    if model.end_of_word == "none":
        return _words(model), model_json, {"type": "Fuse"}
    decoder = {"type": "BPEDecoder", "suffix": "</w>"}
    return _words(model), model_json | {"end_of_word_suffix": "</w>"}, decoder


def _wordpiece(model: SubwordModel) -> Parts:
    """Return WordPiece's parts.

    Outside BERT's pattern a word can start with `##`, and would pass for a continuation. There the
    prefix is `## `, since no word holds a space.
    """
    prefix = "##" if model.pre_tokenizer.pattern == "bert" else "## "
    names = [
        token[1:].decode() if token.startswith(WORD_START) else prefix + token.decode()
        for token in model.tokens
    ]
    model_json = {
        "type": "WordPiece",
        "unk_token": model.unknown,
        "continuing_subword_prefix": prefix,
        "max_input_chars_per_word": _NO_WORD_LIMIT,
        "vocab": {name: id_ for id_, name in enumerate([*names, model.unknown])},
    }
    return _words(model), model_json, {"type": "WordPiece", "prefix": prefix, "cleanup": False}


def _sentencepiece_bpe(model: SubwordModel) -> Parts:
    unknowns = {"unk_token": model.unknown, "fuse_unk": True, "byte_fallback": model.byte_fallback}
    return _with_space_signs(model, [], _bpe(model, _vocabulary(model)) | unknowns)


def _unigram(model: SubwordModel) -> Parts:
    """Return Unigram's parts.

    The library looks for markers like `<unk>` and `<0x41>` in the text too, so they get a score
    below that of any other way to spell them.
    """
    markers = model.names[len(model.tokens) : model.unknown_id + 1]
    losing = min([0, *model.scores]) * len("<0x41>") - SCORE_UNIT
    scores = [*model.scores, *[losing] * len(markers)]
    model_json = {
        "type": "Unigram",
        "unk_id": model.unknown_id,
        "vocab": [
            (name, score / SCORE_UNIT) for name, score in zip(model.names, scores, strict=False)
        ],
        "byte_fallback": model.byte_fallback,
    }
    return _with_space_signs(model, _marker_cuts(model, markers), model_json)


def _marker_cuts(model: SubwordModel, markers: list[str]) -> list[Json]:
    """Return splits that keep the library from finding a marker in the text.

    A low score does not stop a marker with unknown characters, which has no other spelling. A cut
    beside those characters does, and changes no ID.
    """
    unknown = sorted(
        character for character in set("".join(markers)) if character.encode() not in model.ids
    )
    if not unknown or model.pre_tokenizer.traits.cuts_markers:
        return []
    if model.byte_fallback:
        return [_split(f"[{''.join(unknown)}]")]
    start = "".join(next(groupby(model.unknown, unknown.__contains__))[1])
    rest = model.unknown.removeprefix(start)
    return [_split(f"{start}(?={re.escape(rest)})", "MergedWithPrevious")] if rest else []


_PARTS: dict[str, Callable[[Any], Parts]] = {
    BYTE_BPE: _byte_bpe,
    CHAR_BPE: _char_bpe,
    WORDPIECE: _wordpiece,
    SENTENCEPIECE_BPE: _sentencepiece_bpe,
    UNIGRAM: _unigram,
}


def _vocabulary(model: SubwordModel) -> dict[str, int]:
    """Return each name's ID. Special tokens are left out, so that no text can reach them."""
    return {name: id_ for id_, name in enumerate(model.names[: model.unknown_id + 1])}


def _bpe(model: Model, vocabulary: dict[str, int]) -> Json:
    return {
        "type": "BPE",
        "dropout": None,
        "unk_token": None,
        "continuing_subword_prefix": None,
        "end_of_word_suffix": None,
        "fuse_unk": False,
        "byte_fallback": False,
        "ignore_merges": False,
        "vocab": vocabulary,
        "merges": model.named_merges,
    }


def _words(model: SubwordModel) -> list[Json]:
    return [*_splits(model.pre_tokenizer, implied="whitespace"), {"type": "WhitespaceSplit"}]


def _signs_come_first(model: Model) -> bool:
    """Whether to replace spaces with `▁` in the normalizer, before the text is split.

    `tokenizers` 1.0 cannot do it after a split. But the pattern must then be rewritten to match
    `▁`, which we can do only for our plain named patterns.
    """
    return model.traits.has_space_sign and model.pre_tokenizer.traits.is_plain


def _with_space_signs(model: SubwordModel, cuts: list[Json], model_json: Json) -> Parts:
    """Return the parts of a model that spells a space as `▁`."""
    steps = [*_splits(model.pre_tokenizer), *cuts]
    if _signs_come_first(model):
        for pattern in (step["pattern"] for step in steps if step["type"] == "Split"):
            pattern["Regex"] = re.sub(
                r" |\\[sS]", lambda match: _SIGNED[match[0]], pattern["Regex"]
            )
    else:
        sign = {"replacement": SPACE_SIGN, "prepend_scheme": "never", "split": False}
        steps.append({"type": "Metaspace", **sign})
    fallback = [{"type": "ByteFallback"}] if model.byte_fallback else []
    decoders = [_replace(SPACE_SIGN, " "), *fallback, {"type": "Fuse"}]
    return steps, model_json, {"type": "Sequence", "decoders": decoders}


def _replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def _splits(rules: PreTokenizer, implied: str = "none") -> list[Json]:
    """Return the steps that split digits and apply the pattern.

    The pattern is left out if it is the one `implied` by the step that follows.
    """
    steps: list[Json] = []
    if rules.digits == "triples":
        steps.append(_split(DIGIT_TRIPLES))
    elif rules.digits:
        steps.append({"type": "Digits", "individual_digits": rules.digits == "single"})
    if rules.pattern not in (implied, "none"):
        steps += map(_split, rules.regexes_in(ONIGURUMA))
    return steps


def _split(regex: str, behavior: str = "Isolated") -> Json:
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": False}


def _sequence(field: str, steps: list[Json]) -> Json | None:
    """Return the steps as one: None, the only step, or a `Sequence`."""
    return {"type": "Sequence", field: steps} if len(steps) > 1 else next(iter(steps), None)
