"""Files on any fsspec file system: where they are, and writes that appear whole or not at all."""

import errno
import io
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from bpe_spark.errors import BpeSparkError, Message, refusal

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any]
Result = TypeVar("Result")

TEMPORARY_PREFIX = ".bpe-spark-tmp-"
# On these an object appears when its upload completes, and a rename is a slow copy.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss"}
_SECRET_NAME = re.compile("key|secret|token|pass|credential|connection_string|auth", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A file or folder. It travels to executors with its options, and prints without secrets."""

    url: str
    options: StorageOptions = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, path: PathLike, options: StorageOptions | None = None) -> Self:
        """A local path becomes absolute, since executors have another working folder."""
        url = os.fspath(path).removeprefix("file://")
        if not url:
            raise BpeSparkError("A path is empty. Name a file or a folder.")
        if "://" in url:
            return cls(url.rstrip("/"), dict(options or {}))
        return cls(os.path.abspath(os.path.expanduser(url)))  # noqa: PTH100, PTH111

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=f"{self.url.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.url if self.is_local else re.sub(r"(?<=://)[^/]*:[^/]*@|\?.*=.*", "", self.url)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def protocol(self) -> str:
        return "file" if self.url.startswith("/") else self.url.partition("://")[0]

    @property
    def is_local(self) -> bool:
        return self.protocol == "file"

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, url=self.url.rpartition("/")[0] or "/")

    @property
    def fs(self) -> Any:
        return self._resolve()[0]

    @property
    def path(self) -> str:
        """The path as `fs` spells it."""
        return self._resolve()[1]

    def at(self, path: str) -> Self:
        """The location of a path that `fs` listed."""
        if path == self.path:
            return self
        if self.is_local or "://" in path:
            return replace(self, url=path)
        return replace(self, url=self.url.removesuffix(self.path) + path)

    def contains(self, other: "Location") -> bool:
        """Whether `other` is this folder or lies below it."""
        outer, inner = (
            os.path.realpath(place.url) if place.is_local else str(place) for place in (self, other)
        )
        return f"{inner}/".startswith(f"{outer.rstrip('/')}/")

    def info(self) -> dict[str, Any] | None:
        """What fsspec knows of it, or None if nothing is there."""

        def look() -> dict[str, Any] | None:
            with suppress(FileNotFoundError, NotADirectoryError):
                return dict(
                    self.fs.info(os.path.realpath(self.url) if self.is_local else self.path)
                )
            return None

        return self.attempt("read", look)

    def exists(self) -> bool:
        return self.info() is not None

    def is_folder(self) -> bool:
        return (self.info() or {}).get("type") == "directory"

    def files(self) -> dict[str, int]:
        """The size of every file below this folder, by relative name."""
        found = self.attempt("list", lambda: self.fs.find(self.path, detail=True))
        prefix = self.path.rstrip("/") + "/"
        return {
            name.removeprefix(prefix): int(info["size"])
            for name, info in sorted(found.items())
            if name.startswith(prefix) and not name.endswith("/")
        }

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        return self.attempt(
            "read", lambda: bytes(self.fs.cat_file(self.path, start=start, end=end))
        )

    @contextmanager
    def open(self, **remote_settings: Any) -> Iterator[IO[bytes]]:
        """Read the file; it can seek."""
        if self.is_local:
            with self.attempt("read", lambda: Path(self.url).open("rb")) as file:
                yield file
        else:
            with self.attempt("read", lambda: self.fs.open(self.path, **remote_settings)) as remote:
                yield io.BufferedReader(_RemoteReader(self, remote))

    def write_bytes(self, data: bytes) -> None:
        def write() -> None:
            if self.protocol in _OBJECT_STORES:  # one request, where a stream takes three
                self.fs.pipe_file(self.path, data)
            else:
                with self._create() as file:
                    file.write(data)

        self.attempt("write", write)

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """Write the file front to back. It appears when the block ends well, and not before."""
        try:
            with self._create() as file:
                yield file
        except OSError as error:
            raise self.failure("write", error) from error

    def remove(self) -> None:
        """Remove this file if it is there."""

        def remove() -> None:
            with suppress(FileNotFoundError):
                self.fs.rm_file(self.path)

        self.attempt("remove", remove)

    def remove_empty_folders(self) -> None:
        """Remove this folder and those below it, as far as they hold no files."""
        if self.is_local:
            for folder, _, _ in os.walk(self.url, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()

    def attempt(self, verb: str, action: Callable[[], Result]) -> Result:
        """Run a request, again if a remote store fails it, and explain a lasting failure."""
        try:
            return action() if self.is_local else _retrying()(action)
        except BpeSparkError:
            raise
        except Exception as error:  # each store's client has exceptions of its own
            raise self.failure(verb, error) from error

    def failure(self, verb: str, error: Exception) -> BpeSparkError:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        remedy: str | Message = "Check the path and its permissions."
        if isinstance(error, FileNotFoundError):
            cause, remedy = "it does not exist", "Check the path, and that executors can see it."
        elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space and run the same command again; it resumes."
        elif not self.is_local:
            remedy = Message("Check the address and {storage_options}, then run it again.")
        cause = cause.replace(self.url, str(self))
        for secret in _secrets(self.options):
            cause = cause.replace(secret, "***")
        return refusal("Cannot {} {}: {}. {}", verb, self, cause.rstrip("."), remedy)

    def _resolve(self) -> tuple[Any, str]:
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file"), self.url
        # A table named after a protocol holds options for that protocol alone.
        protocols = fsspec.available_protocols()
        options = {name: value for name, value in self.options.items() if name not in protocols}
        options |= self.options.get(self.protocol, {})
        try:
            fs, path = fsspec.core.url_to_fs(self.url, use_listings_cache=False, **options)
        except (ImportError, ValueError) as error:
            raise BpeSparkError(
                f"Cannot open {self}: {error}. Check the protocol, and install its fsspec package."
            ) from error
        return fs, path

    @contextmanager
    def _create(self) -> Iterator[IO[bytes]]:
        fs = self.fs
        if self.protocol in _OBJECT_STORES:
            upload = fs.open(self.path, "wb", autocommit=False)
            try:
                yield upload
                upload.close()
                upload.commit()
            except BaseException:
                with suppress(Exception):
                    upload.discard()
                upload.closed = True
                raise
            return
        temporary = (self.parent / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}").path
        fs.makedirs(self.parent.path, exist_ok=True)
        try:
            with Path(temporary).open("wb") if self.is_local else fs.open(temporary, "wb") as file:
                yield file
            (os.replace if self.is_local else fs.mv)(temporary, self.path)
        except BaseException:
            with suppress(Exception):
                fs.rm_file(temporary)
            raise


class _RemoteReader(io.RawIOBase):
    """Retries and explains each read, so that no parser takes a store's failure for damage."""

    def __init__(self, location: Location, file: Any) -> None:
        self._location, self._file = location, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        data = self._location.attempt("read", lambda: self._file.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)


def _retrying() -> Any:
    import tenacity

    final = (BpeSparkError, FileNotFoundError, PermissionError, KeyboardInterrupt, SystemExit)
    return tenacity.Retrying(
        stop=tenacity.stop_after_attempt(4),
        wait=tenacity.wait_exponential(0.2, exp_base=4),
        retry=tenacity.retry_if_not_exception_type(final),
        reraise=True,
    )


def _secrets(options: StorageOptions) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and _SECRET_NAME.search(name):
            yield value
