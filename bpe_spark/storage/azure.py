"""Azure copies a blob in the background, and adlfs returns as soon as the copy has begun.

Until it ends, the target is there but empty, and the copy fails if the source is deleted.
"""

import time
from contextlib import suppress
from typing import Any

PROTOCOLS = {"abfs", "abfss", "az"}
_POLL_SECONDS = 0.5


def copy_blob(fs: Any, source: str, target: str) -> None:
    """Return when the target is whole."""
    from azure.core.exceptions import ResourceNotFoundError

    with suppress(ResourceNotFoundError):  # a stopped run's copy would block this one
        _wait_for_copy(fs, target)
    fs.cp_file(source, target)
    copy = _wait_for_copy(fs, target)
    if copy.status != "success":
        raise OSError(f"Azure's copy ended as {copy.status}: {copy.status_description}")


def _wait_for_copy(fs: Any, path: str) -> Any:
    """The properties of the latest copy to this blob, which fsspec's `info` leaves out."""
    from fsspec.asyn import sync

    container, name, _ = fs.split_path(path)
    blob = fs.service_client.get_blob_client(container, name)
    while (copy := sync(fs.loop, blob.get_blob_properties).copy).status == "pending":
        time.sleep(_POLL_SECONDS)
    return copy
