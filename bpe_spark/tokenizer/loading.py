"""Find a tokenizer's files, tell their kind from their content, and choose the engine."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson

from bpe_spark.errors import BpeSparkError, printable
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.text.patterns import canonical_pattern
from bpe_spark.tokenizer.engine import Engine
from bpe_spark.tokenizer.files.hugging_face import reading as imports
from bpe_spark.tokenizer.files.native import FORMAT, MODEL_FILE, read_model
from bpe_spark.tokenizer.kernel_engine import KernelEngine
from bpe_spark.tokenizer.library_engine import LibraryEngine

_VOCAB, _MERGES = "vocab.json", "merges.txt"
_MAIN_FILES = (MODEL_FILE, "tokenizer.json", _VOCAB, "tokenizer.tiktoken")  # the best first
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_FILE_SUFFIXES = (".json", ".txt", ".tiktoken", ".model")
_BOM = b"\xef\xbb\xbf"
_KINDS = "a tokenizer folder, a tokenizer.json, a vocab.json with its merges.txt or a tiktoken file"


def load_engine(
    source: PathLike | Location, pattern: str | None, options: StorageOptions | None
) -> Engine:
    file = _main_file(source, options)
    data = file.read_bytes().removeprefix(_BOM)
    with _explained(str(file)):
        if re.match(rb"\s*[\w+/=]+ \d+\s", data):
            pattern = pattern or _pattern_beside(file)
            if pattern is None:
                raise BpeSparkError("A tiktoken file holds no pattern. Name one with --pattern.")
            return KernelEngine(imports.from_tiktoken(data, pattern))
        if not re.match(rb"\s*\{", data):
            raise BpeSparkError(f"It is not a tokenizer. Name {_KINDS}.")
        document = orjson.loads(data)
        if document and all(isinstance(value, int) for value in document.values()):
            merges = (file.parent / _MERGES).read_bytes().decode()
            pattern = pattern or _pattern_beside(file) or "gpt2"
            return KernelEngine(imports.from_vocab_and_merges(document, merges, pattern))
        engine = _engine_of(document)
        own = engine.model.pre_tokenizer.pattern if isinstance(engine, KernelEngine) else None
        if pattern is not None and canonical_pattern(pattern) != own:
            raise BpeSparkError("It has another pattern of its own. Leave out --pattern.")
        return engine


def deserialize_engine(data: bytes) -> Engine:
    with _explained("that was stored"):
        return _engine_of(orjson.loads(data))


def _engine_of(document: dict[str, Any]) -> Engine:
    if document.get("format") == FORMAT:
        return KernelEngine(read_model(document))
    if not isinstance(document.get("model"), dict):
        raise BpeSparkError(f"It is JSON, but not a tokenizer. Name {_KINDS}.")
    try:
        return KernelEngine(imports.from_tokenizer_json(document))
    except imports.NeedsLibraryError as obstacle:
        return LibraryEngine(document, str(obstacle))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """A value of the wrong shape fails wherever it is first used, so all such errors end here."""
    try:
        yield
    except BpeSparkError as error:
        raise BpeSparkError(printable(f"Cannot load the tokenizer {name}. {error}")) from error
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise BpeSparkError(
            printable(f"The tokenizer {name} is damaged: {cause}. Copy or export it again.")
        ) from error


def _pattern_beside(file: Location) -> str | None:
    """Our own exports that hold no pattern lie next to the model file, which does."""
    model = file.parent / MODEL_FILE
    return orjson.loads(model.read_bytes())["pattern"] if model.exists() else None


def _main_file(source: PathLike | Location, options: StorageOptions | None) -> Location:
    place = source if isinstance(source, Location) else Location.of(source, options)
    info = place.info()
    if info is None:
        if isinstance(source, str) and _is_hub_name(source):
            return _download(source)
        raise BpeSparkError(f"The tokenizer {place} does not exist. Name {_KINDS}.")
    if info["type"] != "directory":
        return place.parent / _VOCAB if place.name == _MERGES else place
    for name in _MAIN_FILES:
        if (place / name).exists():
            return place / name
    inner = place / "tokenizer"
    remedy = f"Did you mean {inner}?" if inner.exists() else f"Name {_KINDS}."
    raise BpeSparkError(f"The folder {place} holds none of {', '.join(_MAIN_FILES)}. {remedy}")


def _is_hub_name(source: str) -> bool:
    """A mistyped path is not sent to the Hub when it can be told from a name."""
    return (
        _HUB_NAME.fullmatch(source) is not None
        and not source.endswith(_FILE_SUFFIXES)
        and not Location.of(source.partition("/")[0]).exists()
    )


def _download(name: str) -> Location:
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise BpeSparkError(
            f"The tokenizer {name} does not exist as a path. "
            "To load it from the Hugging Face Hub: pip install 'bpe-spark[hub]'."
        ) from None
    try:
        try:
            return Location.of(hf_hub_download(name, "tokenizer.json"))
        except errors.EntryNotFoundError:
            hf_hub_download(name, _MERGES)
            return Location.of(hf_hub_download(name, _VOCAB))
    except Exception as error:  # the Hub's HTTP client has exceptions of its own
        raise BpeSparkError(
            f"The tokenizer {name} does not exist as a path, and the Hugging Face Hub did not "
            f"supply it ({type(error).__name__}). Check the name, the network and your login."
        ) from error
