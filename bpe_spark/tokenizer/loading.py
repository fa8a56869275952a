"""Find a tokenizer's file from a path or a Hub name, read it, and choose its engine.

The format is told from the file's content, never from its name. `load_engine` is the way in.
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
from bpe_spark.tokenizer.io.hugging_face.reading import with_config_tokens
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.io.origin import BOM, JSON_FILE, Origin
from bpe_spark.tokenizer.io.registry import FILE_FORMATS
from bpe_spark.tokenizer.io.sentencepiece.reading import NeedsSentencePieceError
from bpe_spark.tokenizer.kernel_engine import KernelEngine
from bpe_spark.tokenizer.library_engines import LibraryEngine, SentencePieceEngine
from bpe_spark.tokenizer.options import RuleOverrides

ACCEPTED = (
    "a tokenizer folder, a tokenizer.json, a vocab.json with its merges.txt, a tiktoken file, "
    "a tekken.json or a SentencePiece model"
)
_MAIN_FILES = [name for form in FILE_FORMATS.values() for name in form.names]
_OTHER_NAME = re.compile(r".*\.(tiktoken|spm|model(\.v\w+)?)|.*tekken.*\.json")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def find_origin(source: PathLike | Location, options: StorageOptions | None) -> tuple[Origin, bool]:
    """Return the file that `source` stands for, and whether we chose it from a folder."""
    place = source if isinstance(source, Location) else Location.of(source, options)
    info = place.info()
    if info is None:
        if isinstance(source, str) and _is_hub_name(source):
            return _hub_origin(source, place.options), False
        raise BpeSparkError(f"The tokenizer {place} does not exist. Name {ACCEPTED}.")
    if info["type"] == "directory":
        return Origin(_main_file(place)), True
    return Origin(place.parent / VOCAB_FILE if place.name == MERGES_FILE else place), False


def _main_file(folder: Location) -> Location:
    """Choose the file to load from a folder: a usual name, or else its only tokenizer file."""
    for name in _MAIN_FILES:
        if (folder / name).exists():
            return folder / name
    candidates = sorted(filter(_OTHER_NAME.fullmatch, folder.listing(deep=False)))
    if len(candidates) == 1:
        return folder / candidates[0]
    if candidates:
        raise BpeSparkError(f"The folder {folder} holds {', '.join(candidates)}. Name one of them.")
    inner = next(
        (folder / name for name in ("tokenizer", "_tokenizer") if (folder / name).exists()), None
    )
    remedy = f"Did you mean {inner}?" if inner else f"Name {ACCEPTED}."
    raise BpeSparkError(f"The folder {folder} holds none of {', '.join(_MAIN_FILES)}. {remedy}")


def _is_hub_name(source: str) -> bool:
    """Whether to look for `source` on the Hub. What looks like a mistyped path is not sent."""
    return (
        _HUB_NAME.fullmatch(source) is not None
        and not (source.endswith((".json", ".txt")) or _OTHER_NAME.fullmatch(source))
        and not Location.of(source.partition("/")[0]).exists()
    )


def _hub_origin(model: str, options: StorageOptions) -> Origin:
    for name in _MAIN_FILES[1:]:  # all but our own
        if file := download(model, name, options):
            return Origin(file, model)
    raise BpeSparkError(
        f"The tokenizer {model} does not exist as a path, and the Hugging Face Hub did not supply "
        "it. Check the name, the network and your login."
    )


def refuse_edited_export(model_file: Location, engine: Engine) -> None:
    """Refuse a folder whose tokenizer.json or config has come to differ from our model file.

    The two may then give different IDs, and we cannot know which the user means.
    """
    origin = Origin(model_file)
    if (exported := origin.read(JSON_FILE)) is None:
        return
    for content in (entry["content"] for entry in origin.listed_tokens):
        if engine.token_id(content) is None:
            raise BpeSparkError(
                f"The config in {model_file.parent} adds the token {content!r}, which "
                f"{model_file.name} lacks. Which do you mean? "
                f"Name {model_file.parent / JSON_FILE}, or {model_file}."
            )
    manifest = unsealed(origin.read(MANIFEST_NAME) or b"") or {}
    recorded = [file["xxh3_128"] for file in manifest.get("files", []) if file["name"] == JSON_FILE]
    if xxhash.xxh3_128_hexdigest(exported) in recorded:
        return
    fresh = engine.tokenizer_json()
    if exported == fresh:
        return
    # An older export may spell a Python regex differently. With no manifest, skip the pattern.
    is_respelt = not recorded and engine.model and engine.model.pre_tokenizer.dialect == PYTHON
    steps = ["normalizer"] if is_respelt else ["normalizer", "pre_tokenizer"]
    if is_respelt and fresh is None:
        return
    if fresh is None or _parts_deciding_ids(exported, steps) != _parts_deciding_ids(fresh, steps):
        raise BpeSparkError(
            f"{model_file.parent / JSON_FILE} has been edited since {model_file.name} was "
            "written beside it, and they may give different IDs. Which do you mean? "
            f"Name that file, or {model_file}."
        )


def _parts_deciding_ids(content: bytes, steps: list[str]) -> list[Any]:
    """Return the parts of a tokenizer.json that decide IDs, or nothing if it is damaged."""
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
    source: PathLike | Location, overrides: RuleOverrides, options: StorageOptions | None
) -> tuple[Engine, Origin, Bos]:
    """Load a tokenizer. Return its engine, where it came from, and what starts each text."""
    origin, is_chosen = find_origin(source, options)
    assert origin.file is not None
    file = TokenizerFile(origin.file.read_bytes().removeprefix(BOM), origin, overrides)
    with _errors_explained(str(origin.file)), _gc_paused():
        file = with_config_tokens(file)
        engine = _engine_of(file)
        _check_overrides(engine, overrides)
    if is_chosen and origin.file.name == MODEL_FILE:
        refuse_edited_export(origin.file, engine)
    if engine.model and engine.model.traits.of_bytes:
        engine.model.pre_tokenizer.warn_if_slow()
    return engine, origin, find_bos(file, engine)


def deserialize_engine(data: bytes, origin: Origin) -> tuple[Engine, Origin, Bos]:
    """Do as `load_engine` does, for the bytes of `Tokenizer.serialize`."""
    file = TokenizerFile(bytes(data), origin)
    with _errors_explained("that was stored"), _gc_paused():
        engine = _engine_of(file)
    return engine, origin, find_bos(file, engine)


def _engine_of(file: TokenizerFile) -> Engine:
    """Try each format's reader. Fall back to a library if the reader asks for one."""
    try:
        for file_format in FILE_FORMATS.values():
            if file_format.read and (model := file_format.read(file)):
                return KernelEngine(model)
    except NeedsLibraryError as error:
        return LibraryEngine(file.json, str(error))
    except NeedsSentencePieceError as error:
        return SentencePieceEngine(error.model, str(error))
    if file.data.startswith(b"version https://git-lfs"):
        raise BpeSparkError("It is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    raise refusal("It is {}not a tokenizer. Name {}.", "JSON, but " if file.json else "", ACCEPTED)


def _check_overrides(engine: Engine, overrides: RuleOverrides) -> None:
    """Refuse overrides that disagree with the rules in the tokenizer's file."""
    if overrides == RuleOverrides():
        return
    rules = engine.model.pre_tokenizer if engine.model else None
    if overrides.pattern and not (
        rules and canonical_pattern(overrides.pattern) == canonical_pattern(rules.pattern)
    ):
        raise refusal("It has another pattern of its own. Leave out {pattern}.")
    known = {
        text for token, id_ in engine.special_tokens.items() for text in (token, f"{token}={id_}")
    }
    if overrides.normalize and not (rules and rules.normalize == overrides.normalize):
        raise refusal("Its file decides how text is normalized. Leave out {normalize}.")
    if unknown := [entry for entry in overrides.special_tokens if entry not in known]:
        raise refusal(
            "Its file has its own special tokens, and {!r} is not among them. "
            "Leave that out of {special_tokens}.",
            unknown[0],
        )


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the cycle collector, which would double the time to read a large file's merges."""
    was_enabled = gc.isenabled()
    if was_enabled:  # else another thread's load may be about to enable it
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _errors_explained(name: str) -> Iterator[None]:
    """Turn any error from reading a file into a message that names the tokenizer.

    A value of the wrong shape fails wherever it is first used, so this catches many types of error.
    """
    try:
        yield
    except BpeSparkError as error:
        raise refusal("Cannot load the tokenizer {}. {}", name, error.message) from error
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise refusal(
            "The tokenizer {} is damaged: {}. Copy or export it again.", name, cause
        ) from error
