"""Find a tokenizer's files, tell their kind from their content, and choose the engine."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.text.patterns import canonical_pattern
from bpe_spark.tokenizer.engine import Engine
from bpe_spark.tokenizer.files.common import TokenizerFile
from bpe_spark.tokenizer.files.gpt2 import MERGES_FILE, VOCAB_FILE
from bpe_spark.tokenizer.files.hugging_face.reading import NeedsLibraryError
from bpe_spark.tokenizer.files.registry import FILE_FORMATS
from bpe_spark.tokenizer.kernel_engine import KernelEngine
from bpe_spark.tokenizer.library_engine import LibraryEngine

_MAIN_FILES = [next(iter(form.writers)) for form in FILE_FORMATS.values() if form.read]
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_FILE_SUFFIXES = (".json", ".txt", ".tiktoken", ".model")
_BOM = b"\xef\xbb\xbf"
_KINDS = "a tokenizer folder, a tokenizer.json, a vocab.json with its merges.txt or a tiktoken file"


def load_engine(
    source: PathLike | Location, pattern: str | None, options: StorageOptions | None
) -> Engine:
    place = _main_file(source, options)
    file = TokenizerFile(place.read_bytes().removeprefix(_BOM), place, pattern)
    with _explained(str(place)):
        engine = _engine_of(file)
        own = engine.model and engine.model.pre_tokenizer.pattern
        if pattern and canonical_pattern(pattern) != own:
            raise refusal("It has another pattern of its own. Leave out {pattern}.")
        return engine


def deserialize_engine(data: bytes) -> Engine:
    with _explained("that was stored"):
        return _engine_of(TokenizerFile(bytes(data)))


def _engine_of(file: TokenizerFile) -> Engine:
    try:
        for form in FILE_FORMATS.values():
            if form.read and (model := form.read(file)):
                return KernelEngine(model)
    except NeedsLibraryError as obstacle:
        return LibraryEngine(file.json, str(obstacle))
    raise refusal("It is {}not a tokenizer. Name {}.", "JSON, but " * bool(file.json), _KINDS)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """A value of the wrong shape fails wherever it is first used, so all such errors end here."""
    try:
        yield
    except BpeSparkError as error:
        raise refusal("Cannot load the tokenizer {}. {}", name, error.message) from error
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise refusal(
            "The tokenizer {} is damaged: {}. Copy or export it again.", name, cause
        ) from error


def _main_file(source: PathLike | Location, options: StorageOptions | None) -> Location:
    place = source if isinstance(source, Location) else Location.of(source, options)
    info = place.info()
    if info is None:
        if isinstance(source, str) and _is_hub_name(source):
            return _download(source)
        raise BpeSparkError(f"The tokenizer {place} does not exist. Name {_KINDS}.")
    if info["type"] != "directory":
        return place.parent / VOCAB_FILE if place.name == MERGES_FILE else place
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
            hf_hub_download(name, MERGES_FILE)
            return Location.of(hf_hub_download(name, VOCAB_FILE))
    except Exception as error:  # the Hub's HTTP client has exceptions of its own
        raise BpeSparkError(
            f"The tokenizer {name} does not exist as a path, and the Hugging Face Hub did not "
            f"supply it ({type(error).__name__}). Check the name, the network and your login."
        ) from error
