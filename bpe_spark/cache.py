"""The folders that cache compiled kernels and JVM classes, so that later runs start sooner."""

import functools
import os
import tempfile
from contextlib import suppress
from pathlib import Path

# Precompiled kernels inside the package. Whoever can write here can change its source too.
CARRIED = Path(__file__).parent / "kernels/compiled"


@functools.cache
def private_folder(name: str) -> Path:
    """Return a cache folder that only this user can write, since what it holds gets run."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    roots = [os.environ.get("NUMBA_CACHE_DIR"), user_cache]
    with suppress(OSError):  # it tries to write, which fails on a full disk
        roots.append(tempfile.gettempdir())
    for root in filter(None, roots):
        folder = Path(root, f"bpe-spark-{name}-{os.getuid()}")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.lstat()
        except OSError:
            continue
        if (
            status.st_uid == os.getuid()
            and not status.st_mode & 0o022
            and os.access(folder, os.W_OK)
        ):
            return folder
    return Path(os.devnull)  # nothing below it can be read or written, so runs go without
