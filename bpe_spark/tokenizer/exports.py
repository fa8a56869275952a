"""The files of a tokenizer folder: our model file, and what other libraries load."""

from binascii import b2a_base64
from dataclasses import asdict
from typing import Any

import orjson

from bpe_spark.tokenizer.alphabet import spell
from bpe_spark.tokenizer.dialect import for_oniguruma
from bpe_spark.tokenizer.model import BpeModel
from bpe_spark.tokenizer.model_file import MODEL_FILE, write_model
from bpe_spark.tokenizer.subword_model import Model


def tokenizer_files(model: Model) -> dict[str, bytes]:
    """The content of each file, by name. The same model always gives the same bytes."""
    if not isinstance(model, BpeModel):
        return {MODEL_FILE: write_model(model)}
    names = [spell(token) for token in model.tokens]
    vocabulary = _vocabulary(model, names)
    merges = [f"{names[left]} {names[right]}" for left, right in model.merges]
    counts = (
        f"{id_}\t{names[left]}\t{names[right]}\t{count}"
        for id_, (left, right), count in zip(
            model.merged_ids, model.merges, model.counts, strict=False
        )
    )
    return {
        MODEL_FILE: write_model(model),
        "tokenizer.json": _tokenizer_json(model, names, vocabulary),
        "tokenizer_config.json": _tokenizer_config(model),
        "vocab.json": orjson.dumps(vocabulary),
        "merges.txt": _lines("#version: 0.2", *merges),
        "tokenizer.tiktoken": b"".join(
            b"%s %d\n" % (b2a_base64(token, newline=False), id_) for token, id_ in model.ids.items()
        ),
        "merge_counts.tsv": _lines("id\tleft\tright\tcount", *map(_quote_fields, counts)),
    }


def tokenizer_json(model: BpeModel) -> bytes:
    names = [spell(token) for token in model.tokens]
    return _tokenizer_json(model, names, _vocabulary(model, names))


def _lines(*lines: str) -> bytes:
    return ("\n".join(lines) + "\n").encode()


def _quote_fields(row: str) -> str:
    """CSV readers take a bare quotation mark for the start of a quoted field."""
    if '"' not in row:
        return row
    fields = row.replace('"', '""').split("\t")
    return "\t".join(f'"{field}"' if '"' in field else field for field in fields)


def _vocabulary(model: BpeModel, names: list[str]) -> dict[str, int]:
    """With the added tokens, or `tokenizers` would number them anew."""
    vocabulary = {name: id_ for id_, name in enumerate(names) if name}
    return vocabulary | {token.content: token.id for token in model.added_tokens}


def _tokenizer_json(model: BpeModel, names: list[str], vocabulary: dict[str, int]) -> bytes:
    document = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [asdict(token) | {"single_word": False} for token in model.added_tokens],
        "normalizer": {"type": "NFC"} if model.pre_tokenizer.normalize else None,
        "pre_tokenizer": _pre_tokenizer(model),
        "post_processor": None,
        "decoder": _byte_level(),
        "model": {
            "type": "BPE",
            "dropout": None,
            "unk_token": None,
            "continuing_subword_prefix": None,
            "end_of_word_suffix": None,
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": model.ignore_merges,
            "vocab": vocabulary,
            "merges": [(names[left], names[right]) for left, right in model.merges],
        },
    }
    return orjson.dumps(document)


def _byte_level(*, add_prefix_space: bool = False, use_regex: bool = True) -> dict[str, Any]:
    return {
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": True,
        "use_regex": use_regex,
    }


def _pre_tokenizer(model: BpeModel) -> dict[str, Any]:
    steps: list[dict[str, Any]] = []
    if digits := model.pre_tokenizer.digits:
        steps.append({"type": "Digits", "individual_digits": digits == "single"})
    is_built_in = model.pre_tokenizer.pattern == "gpt2"
    if not is_built_in:
        pattern = {"Regex": for_oniguruma(model.pre_tokenizer.regex)}
        steps.append({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False})
    steps.append(_byte_level(add_prefix_space=model.add_prefix_space, use_regex=is_built_in))
    return steps[0] if len(steps) == 1 else {"type": "Sequence", "pretokenizers": steps}


def _tokenizer_config(model: BpeModel) -> bytes:
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": model.eos,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    return orjson.dumps(config, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
