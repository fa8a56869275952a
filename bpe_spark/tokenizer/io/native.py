"""Read and write our model file, `bpe-spark.json`."""

from typing import Any

import orjson

from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.origin import expect, read_added_token
from bpe_spark.tokenizer.models.byte_bpe import BpeModel, spell, unspell
from bpe_spark.tokenizer.models.kinds import KINDS
from bpe_spark.tokenizer.models.subword import Model, SubwordModel

MODEL_FILE = "bpe-spark.json"
FORMAT, VERSION = "bpe-spark-tokenizer", 3
SENTENCEPIECE = "sentencepiece"  # the kind of a model file that wraps a SentencePiece `.model`
_VERSION_1_PATTERNS = ("gpt2", "cl100k", "o200k", "whitespace", "sentencepiece", "bert", "none")
_SWITCHES = ("add_prefix_space", "ignore_merges")
_BYTE_FIELDS = (*_SWITCHES, "added_tokens")
_SUBWORD_FIELDS = ("end_of_word", "byte_fallback", "specials", "scores")


def write_model(model: Model) -> bytes:
    """Serialize a model in the lowest format version that holds it, so its hash stays the same."""
    if model.stored is not None:
        return model.stored
    rules = model.pre_tokenizer
    fields: tuple[str, ...] = _BYTE_FIELDS if model.traits.of_bytes else _SUBWORD_FIELDS
    version = 1 if rules.pattern in _VERSION_1_PATTERNS or rules.dialect == PYTHON else 2
    if isinstance(model, SubwordModel) and model.not_special:
        version, fields = 3, (*fields, "not_special")
    document = {
        "format": FORMAT,
        "version": version,
        "model": model.kind,
        **model.pre_tokenizer.to_json(),
        "eos": model.eos,
        **{name: getattr(model, name) for name in fields},
        "tokens": [spell(token) for token in model.tokens],
        "merges": model.merges,
        "counts": model.counts,
    }
    lines = (orjson.dumps(name) + b": " + orjson.dumps(value) for name, value in document.items())
    return b"{\n" + b",\n".join(lines) + b"\n}\n"


def kind_of(file: TokenizerFile) -> str | None:
    """Return the kind of model in our file, or None for any other file. Refuse a newer version."""
    if (document := file.json).get("format") != FORMAT:
        return None
    if document["version"] > VERSION or document["model"] not in (*KINDS, SENTENCEPIECE):
        raise BpeSparkError(
            f"It is a {document['model']!r} model of format version {document['version']}. This "
            f"release reads {', '.join(KINDS)} up to version {VERSION}. Upgrade bpe-spark."
        )
    return str(document["model"])


def read(file: TokenizerFile) -> Model | None:
    if kind_of(file) not in KINDS:
        return None
    document = file.json
    shared: dict[str, Any] = {
        "tokens": tuple(expect(bytes, unspell(token)) for token in document["tokens"]),
        "merges": tuple((left, right) for left, right in document["merges"]),
        "pre_tokenizer": PreTokenizer.from_json(document),
        "counts": tuple(document["counts"]),
        "eos": document["eos"],
    }
    if KINDS[document["model"]].of_bytes:
        return BpeModel(
            added_tokens=tuple(map(read_added_token, document["added_tokens"])),
            **{name: expect(bool, document[name]) for name in _SWITCHES},
            **shared,
        )
    return SubwordModel(
        document["model"],
        specials=tuple(expect(str, token) for token in document["specials"]),
        not_special=tuple(expect(str, token) for token in document.get("not_special", ())),
        scores=tuple(expect(int, score) for score in document["scores"]),
        end_of_word=document["end_of_word"],
        byte_fallback=expect(bool, document["byte_fallback"]),
        **shared,
    )
