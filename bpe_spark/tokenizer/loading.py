"""Tell a tokenizer's kind from its content, and choose the engine."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.text.patterns import canonical_pattern
from bpe_spark.tokenizer.engine import Engine
from bpe_spark.tokenizer.files.bos import Bos, find_bos
from bpe_spark.tokenizer.files.common import NeedsLibraryError, TokenizerFile
from bpe_spark.tokenizer.files.hugging_face.config_tokens import with_config_tokens
from bpe_spark.tokenizer.files.native import MODEL_FILE
from bpe_spark.tokenizer.files.origin import BOM, Origin
from bpe_spark.tokenizer.files.registry import FILE_FORMATS
from bpe_spark.tokenizer.files.sentencepiece.reading import NeedsSentencePieceError
from bpe_spark.tokenizer.finding import ACCEPTED, find_origin, refuse_edited_export
from bpe_spark.tokenizer.kernel_engine import KernelEngine
from bpe_spark.tokenizer.library_engine import LibraryEngine
from bpe_spark.tokenizer.options import RuleFillers
from bpe_spark.tokenizer.sentencepiece_engine import SentencePieceEngine


def load_engine(
    source: PathLike | Location, given: RuleFillers, options: StorageOptions | None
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
    except NeedsLibraryError as obstacle:
        return LibraryEngine(file.json, str(obstacle))
    except NeedsSentencePieceError as obstacle:
        return SentencePieceEngine(obstacle.model, str(obstacle))
    if file.data.startswith(b"version https://git-lfs"):
        raise BpeSparkError("It is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    raise refusal("It is {}not a tokenizer. Name {}.", "JSON, but " if file.json else "", ACCEPTED)


def _check_fillers(engine: Engine, given: RuleFillers) -> None:
    """A file that has its own rules takes only those that say the same."""
    if given == RuleFillers():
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
