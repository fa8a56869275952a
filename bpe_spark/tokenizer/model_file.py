"""Our own model file, `bpe-spark.json`."""

from dataclasses import fields
from typing import Any, get_args

import orjson

from bpe_spark.errors import BpeSparkError
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.alphabet import spell, unspell
from bpe_spark.tokenizer.model import AddedToken, BpeModel, DigitSplit

MODEL_FILE = "bpe-spark.json"
FORMAT, VERSION, MODEL_KIND = "bpe-spark-tokenizer", 1, "byte-bpe"
_SWITCHES = ("nfc", "add_prefix_space", "ignore_merges")


def write_model(model: BpeModel) -> bytes:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "model": MODEL_KIND,
        "pattern": model.pre_tokenizer.pattern,
        "unicode_version": model.pre_tokenizer.unicode_version,
        **{name: getattr(model, name) for name in _SWITCHES},
        "split_digits": model.split_digits,
        "eos": model.eos,
        "added_tokens": model.added_tokens,
        "tokens": [spell(token) for token in model.tokens],
        "merges": model.merges,
        "counts": model.counts,
    }
    lines = (orjson.dumps(name) + b": " + orjson.dumps(value) for name, value in document.items())
    return b"{\n" + b",\n".join(lines) + b"\n}\n"


def read_model(document: dict[str, Any]) -> BpeModel:
    if document["version"] > VERSION or document["model"] != MODEL_KIND:
        raise BpeSparkError(
            f"It is a {document['model']!r} model of format version {document['version']}. This "
            f"release reads {MODEL_KIND!r} up to version {VERSION}. Upgrade bpe-spark."
        )
    if document["split_digits"] not in (None, *get_args(DigitSplit)):
        raise ValueError("split_digits has an unknown value")
    return BpeModel(
        tokens=tuple(expect(bytes, unspell(token)) for token in document["tokens"]),
        merges=tuple((left, right) for left, right in document["merges"]),
        pre_tokenizer=PreTokenizer(document["pattern"]),
        added_tokens=tuple(map(read_added_token, document["added_tokens"])),
        counts=tuple(document["counts"]),
        eos=document["eos"],
        split_digits=document["split_digits"],
        **{name: expect(bool, document[name]) for name in _SWITCHES},
    )


def read_added_token(entry: dict[str, Any]) -> AddedToken:
    """tokenizer.json uses the same names."""
    return AddedToken(*(expect(field.type, entry[field.name]) for field in fields(AddedToken)))


def expect(kind: Any, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {value!r:.40}")
    return value
