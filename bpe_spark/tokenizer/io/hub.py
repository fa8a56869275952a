"""A model's files on the Hugging Face Hub."""

from contextlib import suppress
from pathlib import Path

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.storage.scopes import HUB, StorageOptions, options_for


def download(model: str, name: str, options: StorageOptions) -> Location | None:
    """None only if the Hub has said that the model has no such file, now or to the cache."""
    try:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise BpeSparkError(
            f"The tokenizer {model} does not exist as a path. "
            "To load it from the Hugging Face Hub: pip install 'bpe-spark[hub]'."
        ) from None
    given = options_for(f"{HUB}://{model}", options)
    access = {key: given[key] for key in ("token", "endpoint") if key in given}
    try:
        return Location.of(hf_hub_download(model, name, **access), options)
    except Exception as error:  # the Hub's HTTP client has exceptions of its own
        # An outage, a refusal and a mirror's bare 404 all end as "not in the cache".
        is_wrapped = isinstance(error, errors.LocalEntryNotFoundError)
        cause = (error.__cause__ if is_wrapped else None) or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(error, errors.EntryNotFoundError) and (
            # The cache answers with a path, with None, or with a marker for a known absence.
            status == 404 or not isinstance(try_to_load_from_cache(model, name), str | None)
        ):
            _record_absence(model, name)
            return None
        reason = f"HTTP {status}" if is_wrapped and status else type(cause).__name__
        raise BpeSparkError(
            f"The tokenizer {model} does not exist as a path, and the Hugging Face Hub did not "
            f"supply its {name} ({reason}). Check the name, the network and your login, or name a "
            "folder that holds its files."
        ) from error


def _record_absence(model: str, name: str) -> None:
    """Note a 404 in the cache, for offline runs. The library does so only if it names a commit."""
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE, f"models--{model.replace('/', '--')}")
    with suppress(OSError):
        marker = cached / ".no_exist" / (cached / "refs/main").read_text() / name
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
