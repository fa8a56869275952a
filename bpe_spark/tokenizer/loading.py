"""From a path or a Hub name to the file that holds the tokenizer.

MERGED: Tell a tokenizer's kind from its content, and choose the engine.
"""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
import xxhash

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.pretokenize.patterns import canonical_pattern
from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.storage.manifest import MANIFEST_NAME, unsealed
from bpe_spark.tokenizer.engine import Engine
from bpe_spark.tokenizer.io.bos import Bos, find_bos
from bpe_spark.tokenizer.io.common import NeedsLibraryError, TokenizerFile
from bpe_spark.tokenizer.io.gpt2 import MERGES_FILE, VOCAB_FILE
from bpe_spark.tokenizer.io.hub import download
from bpe_spark.tokenizer.io.hugging_face.config_tokens import with_config_tokens
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.io.origin import BOM, JSON_FILE, Origin
from bpe_spark.tokenizer.io.registry import FILE_FORMATS
from bpe_spark.tokenizer.io.sentencepiece.reading import NeedsSentencePieceError
from bpe_spark.tokenizer.kernel_engine import KernelEngine
from bpe_spark.tokenizer.library_engine import LibraryEngine
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.sentencepiece_engine import SentencePieceEngine

ACCEPTED = (
    "a tokenizer folder, a tokenizer.json, a vocab.json with its merges.txt, a tiktoken file, "
    "a tekken.json or a SentencePiece model"
)
_MAIN_FILES = [name for form in FILE_FORMATS.values() for name in form.names]
_OTHER_NAME = re.compile(r".*\.(tiktoken|spm|model(\.v\w+)?)|.*tekken.*\.json")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def find_origin(source: PathLike | Location, options: StorageOptions | None) -> tuple[Origin, bool]:
    """Also whether the file was our choice from a folder."""
    place = source if isinstance(source, Location) else Location.of(source, options)
    info = place.info()
    if info is None:
        if isinstance(source, str) and _is_hub_name(source):
            return _on_the_hub(source, place.options), False
        raise BpeSparkError(f"The tokenizer {place} does not exist. Name {ACCEPTED}.")
    if info["type"] == "directory":
        return Origin(_main_file(place)), True
    return Origin(place.parent / VOCAB_FILE if place.name == MERGES_FILE else place), False


def _main_file(folder: Location) -> Location:
    for name in _MAIN_FILES:
        if (folder / name).exists():
            return folder / name
    others = sorted(filter(_OTHER_NAME.fullmatch, folder.listing(deep=False)))
    if len(others) == 1:
        return folder / others[0]
    if others:
        raise BpeSparkError(f"The folder {folder} holds {', '.join(others)}. Name one of them.")
    inner = next((folder / n for n in ("tokenizer", "_tokenizer") if (folder / n).exists()), None)
    remedy = f"Did you mean {inner}?" if inner else f"Name {ACCEPTED}."
    raise BpeSparkError(f"The folder {folder} holds none of {', '.join(_MAIN_FILES)}. {remedy}")


def _is_hub_name(source: str) -> bool:
    """A mistyped path is not sent to the Hub when it can be told from a name."""
    return (
        _HUB_NAME.fullmatch(source) is not None
        and not (source.endswith((".json", ".txt")) or _OTHER_NAME.fullmatch(source))
        and not Location.of(source.partition("/")[0]).exists()
    )


def _on_the_hub(model: str, options: StorageOptions) -> Origin:
    for name in _MAIN_FILES[1:]:  # all but our own
        if file := download(model, name, options):
            return Origin(file, model)
    raise BpeSparkError(
        f"The tokenizer {model} does not exist as a path, and the Hugging Face Hub did not supply "
        "it. Check the name, the network and your login."
    )


def refuse_edited_export(ours: Location, engine: Engine) -> None:
    """Whoever changed the tokenizer.json beside our model file may mean either."""
    origin = Origin(ours)
    if (found := origin.read(JSON_FILE)) is None:
        return
    for content in (entry["content"] for entry in origin.listed_tokens):
        if engine.token_id(content) is None:
            raise BpeSparkError(
                f"The config in {ours.parent} adds the token {content!r}, which {ours.name} lacks. "
                f"Which do you mean? Name {ours.parent / JSON_FILE}, or {ours}."
            )
    manifest = unsealed(origin.read(MANIFEST_NAME) or b"") or {}
    recorded = [file["xxh3_128"] for file in manifest.get("files", []) if file["name"] == JSON_FILE]
    if xxhash.xxh3_128_hexdigest(found) in recorded or found == (fresh := engine.tokenizer_json()):
        return
    # A stored export may spell Python's regex otherwise, so only a manifest can tell of a change.
    is_respelt = not recorded and engine.model and engine.model.pre_tokenizer.dialect == PYTHON
    steps = ["normalizer"] if is_respelt else ["normalizer", "pre_tokenizer"]
    if is_respelt and fresh is None:
        return
    if fresh is None or _deciding(found, steps) != _deciding(fresh, steps):
        raise BpeSparkError(
            f"{ours.parent / JSON_FILE} has been edited since {ours.name} was written beside it, "
            f"and they may give different IDs. Which do you mean? Name that file, or {ours}."
        )


def _deciding(content: bytes, steps: list[str]) -> list[Any]:
    """The parts of a tokenizer.json that decide IDs. None of them if it is damaged."""
    try:
        document = orjson.loads(content)
        model, added = document["model"], document["added_tokens"]
        return [
            *(document[step] for step in steps),
            sorted(added, key=lambda token: token["id"]),
            {key: value for key, value in model.items() if value and key != "dropout"},
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def load_engine(
    source: PathLike | Location, given: RuleOverrides, options: StorageOptions | None
) -> tuple[Engine, Origin, Bos]:
    origin, is_chosen = find_origin(source, options)
    assert origin.file is not None
    file = TokenizerFile(origin.file.read_bytes().removeprefix(BOM), origin, given)
    with _explained(str(origin.file)), _uncollected():
        file = with_config_tokens(file)
        engine = _engine_of(file)
        _check_fillers(engine, given)
    if is_chosen and origin.file.name == MODEL_FILE:
        refuse_edited_export(origin.file, engine)
    if engine.model and engine.model.traits.of_bytes:
        engine.model.pre_tokenizer.warn_if_slow()
    return engine, origin, find_bos(file, engine)


def deserialize_engine(data: bytes, origin: Origin) -> tuple[Engine, Origin, Bos]:
    file = TokenizerFile(bytes(data), origin)
    with _explained("that was stored"), _uncollected():
        engine = _engine_of(file)
    return engine, origin, find_bos(file, engine)


def _engine_of(file: TokenizerFile) -> Engine:
    try:
        for form in FILE_FORMATS.values():
            if form.read and (model := form.read(file)):
                return KernelEngine(model)
    except NeedsLibraryError as unsupported_reason:
        return LibraryEngine(file.json, str(unsupported_reason))
    except NeedsSentencePieceError as unsupported_reason:
        return SentencePieceEngine(unsupported_reason.model, str(unsupported_reason))
    if file.data.startswith(b"version https://git-lfs"):
        raise BpeSparkError("It is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    raise refusal("It is {}not a tokenizer. Name {}.", "JSON, but " if file.json else "", ACCEPTED)


def _check_fillers(engine: Engine, given: RuleOverrides) -> None:
    """A file that has its own rules takes only those that say the same."""
    if given == RuleOverrides():
        return
    rules = engine.model.pre_tokenizer if engine.model else None
    if given.pattern and not (
        rules and canonical_pattern(given.pattern) == canonical_pattern(rules.pattern)
    ):
        raise refusal("It has another pattern of its own. Leave out {pattern}.")
    known = {
        text for token, id_ in engine.special_tokens.items() for text in (token, f"{token}={id_}")
    }
    if given.normalize and not (rules and rules.normalize == given.normalize):
        raise refusal("Its file decides how text is normalized. Leave out {normalize}.")
    if unknown := [entry for entry in given.special_tokens if entry not in known]:
        raise refusal(
            "Its file has its own special tokens, and {!r} is not among them. "
            "Leave that out of {special_tokens}.",
            unknown[0],
        )


@contextmanager
def _uncollected() -> Iterator[None]:
    """Searching a large file's merges for cycles would take as long as reading them."""
    was_enabled = gc.isenabled()
    if was_enabled:  # else another thread's load may be about to enable it
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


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
