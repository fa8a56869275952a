"""From a path or a Hub name to the file that holds the tokenizer."""

import re
from typing import Any

import orjson
import xxhash

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.storage.manifest import MANIFEST_NAME, unsealed
from bpe_spark.text.regex.dialects import PYTHON
from bpe_spark.tokenizer.engine import Engine
from bpe_spark.tokenizer.files.gpt2 import MERGES_FILE, VOCAB_FILE
from bpe_spark.tokenizer.files.hub import download
from bpe_spark.tokenizer.files.origin import JSON_FILE, Origin
from bpe_spark.tokenizer.files.registry import FILE_FORMATS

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
