"""Fetch a model's files from the Hugging Face Hub, and tell an absent file from a failed request.

The difference matters: a tokenizer that is loaded without its config may give other IDs.
"""

from contextlib import suppress
from pathlib import Path

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.storage.scopes import HUB, StorageOptions, options_for


def download(model: str, name: str, options: StorageOptions) -> Location | None:
    """Return a local copy of one of a model's files.

    Return None only if the Hub has said that there is no such file, in this run or an earlier one.
    """
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise BpeSparkError(
            f"The tokenizer {model} does not exist as a path. "
            "To load it from the Hugging Face Hub: pip install 'bpe-spark[hub]'."
        ) from None
    hub_options = options_for(f"{HUB}://{model}", options)
    access = {key: hub_options[key] for key in ("token", "endpoint") if key in hub_options}
    try:
        return Location.of(hf_hub_download(model, name, **access), options)
    except Exception as error:  # the Hub's HTTP client has exceptions of its own
        # An outage, a refusal and a mirror's bare 404 all end as "not in the cache".
        is_wrapped = isinstance(error, errors.LocalEntryNotFoundError)
        cause = (error.__cause__ if is_wrapped else None) or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(error, errors.EntryNotFoundError):
            if _is_known_absent(model, name):
                return None
            if status == 404:
                _record_absence(model, name)
                return None
        reason = f"HTTP {status}" if is_wrapped and status else type(cause).__name__
        raise BpeSparkError(
            f"The tokenizer {model} does not exist as a path, and the Hugging Face Hub did not "
            f"supply its {name} ({reason}). Check the name, the network and your login, or name a "
            "folder that holds its files."
        ) from error


def _is_known_absent(model: str, name: str) -> bool:
    """Whether the library or `_record_absence` has recorded a 404 for this file."""
    from huggingface_hub import try_to_load_from_cache

    # It returns a path, None if it knows nothing, or a third value for a file that is absent.
    if not isinstance(try_to_load_from_cache(model, name), str | None):
        return True
    try:
        return _absence_marker(model, name).exists()
    except (OSError, ValueError):
        return False


def _record_absence(model: str, name: str) -> None:
    """Record a 404 for offline runs. The library does not, if a mirror's answer names no commit."""
    with suppress(OSError, ValueError):  # an offline run then stops with the message of `download`
        marker = _absence_marker(model, name)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def _absence_marker(model: str, name: str) -> Path:
    """Return the path of the marker that says that the cached revision has no such file.

    It is in the folder that the library sets aside for other packages' files. Raise OSError or
    ValueError if no revision is cached, or if that folder cannot be made.
    """
    from huggingface_hub import cached_assets_path, snapshot_download

    snapshot = Path(snapshot_download(model, allow_patterns=name, local_files_only=True))
    return cached_assets_path("bpe-spark", model, "absent") / snapshot.name / name
