"""Read, write, list and move files on any fsspec file system. A write is whole or absent."""

import errno
import glob
import io
import os
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.storage.local import local_file
from bpe_spark.storage.pickling import fields_as_arguments
from bpe_spark.storage.remote import AZURE_PROTOCOLS, RemoteFile, RemoteReader, copy_azure_blob
from bpe_spark.storage.retries import retried
from bpe_spark.storage.scopes import StorageOptions, option_example, options_for, scoped

PathLike = str | os.PathLike[str]
ReadRange = Callable[[int, int], bytes]
Result = TypeVar("Result")

TEMPORARY_PREFIX = ".bpe-spark-tmp-"
# On these an object appears when its upload completes, and a rename is a slow copy.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "oss", *AZURE_PROTOCOLS}
_HADOOP_STORES = {"hdfs", "viewfs", "webhdfs"}
# fsspec drops its clients in a forked child, where hdfs-native's would wait for threads for ever.
_HDFS_CLIENTS: dict[int, Any] = {}
_HADOOP_URL = re.compile(r"^([a-z][a-z0-9]+):/(?!/)")  # as Hadoop prints one, and pathlib leaves it
_URL_SECRET = re.compile(r"(?<=://)[^/]*:[^/]*@|\?.*=.*")
_SECRET_NAME = re.compile("key|secret|token|pass|credential|connection_string|auth", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Location:
    """A file or folder. It is sent to executors with its options, and prints without secrets.

    `options` holds all the job's storage options by scope, so a path on any store can reuse them.
    """

    url: str
    options: StorageOptions = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, path: PathLike, options: StorageOptions | None = None) -> Self:
        """Locate a path. A local one becomes absolute, since executors run in another folder."""
        url = _HADOOP_URL.sub(_with_slashes, os.fspath(path)).removeprefix("file://")
        if not url:
            raise BpeSparkError("A path is empty. Name a file or a folder.")
        if "://" in url:
            return cls(url.rstrip("/"), scoped(options, [url]))
        url = os.path.abspath(os.path.expanduser(url))  # noqa: PTH100, PTH111
        return cls(url, scoped(options, []))

    @classmethod
    def all_of(cls, paths: Sequence[PathLike], options: StorageOptions | None) -> list[Self]:
        """Locate paths that were given together, with one set of options."""
        options = scoped(options, paths)
        return [cls.of(path, options) for path in paths]

    def __truediv__(self, name: str) -> Self:
        return self.at(f"{self.url.rstrip('/')}/{name}")

    def at(self, url: str) -> Self:
        """Locate another path of the same store. `replace` is too slow for millions of files."""
        return type(self)(url, self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        return fields_as_arguments(self)

    def __str__(self) -> str:
        may_have_secret = ("@" in self.url or "?" in self.url) and not self.is_local
        return _URL_SECRET.sub("", self.url) if may_have_secret else self.url

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def protocol(self) -> str:
        return "file" if self.url.startswith("/") else self.url.partition("://")[0]

    @property
    def is_local(self) -> bool:
        return self.protocol == "file"

    @property
    def is_object_store(self) -> bool:
        return self.protocol in _OBJECT_STORES

    @property
    def is_pinned(self) -> bool:
        """Whether it is read at a commit, so that it cannot change (`hub.py`)."""
        return False

    @property
    def _hides_failures(self) -> bool:
        """Whether the client reports a failed request as "not found", as Arrow's libhdfs does."""
        return not self.is_local and type(self.fs).__module__ == "fsspec.implementations.arrow"

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return self.at(self.url.rpartition("/")[0] or "/")

    @property
    def fs(self) -> Any:
        return self._resolve()[0]

    @property
    def path(self) -> str:
        """The path as `fs` spells it."""
        return self._resolve()[1]

    @property
    def real_url(self) -> str:
        """The URL with symbolic links resolved."""
        return os.path.realpath(self.url) if self.is_local else str(self)

    def contains(self, other: "Location") -> bool:
        """Say whether `other` is this folder or lies below it."""
        return f"{other.real_url}/".startswith(f"{self.real_url.rstrip('/')}/")

    def info(self) -> dict[str, Any] | None:
        """Return fsspec's details of the file or folder, or None if it does not exist."""

        def request() -> dict[str, Any] | None:
            try:
                return dict(self.fs.info(self.real_url if self.is_local else self.path))
            except (FileNotFoundError, NotADirectoryError) as error:
                # fsspec takes any HTTP error for a missing file.
                status = getattr(error.__cause__, "status", 0)
                if error.__cause__ and (status == 429 or status >= 500):
                    raise error.__cause__ from None
            if self._hides_failures:  # unlike `info`, a listing raises its failure
                return self.parent.listing(deep=False).get(self.name)
            return None

        return self.attempt("read", request)

    def exists(self) -> bool:
        return self.info() is not None

    def is_folder(self) -> bool:
        return (self.info() or {}).get("type") == "directory"

    def listing(self, *, deep: bool) -> dict[str, dict[str, Any]]:
        """Return fsspec's details of the folder's entries or, if `deep`, of all files below it.

        The keys are relative names. fsspec's `walk` and `glob` take a failure for an empty folder,
        and so does its `find` except on an object store, so `ls` does the rest.
        """
        (fs, path), is_flat = self._resolve(), deep and self.is_object_store

        def request() -> list[dict[str, Any]]:
            with suppress(FileNotFoundError, NotADirectoryError):
                return list(fs.find(path, detail=True).values() if is_flat else fs.ls(path, True))
            return []

        prefix, entries = path.rstrip("/") + "/", {}
        for info in self.attempt("list", request):
            is_folder = info["type"] == "directory" and not info.get("islink")
            name = (info["name"].rstrip("/") if is_folder else info["name"]).removeprefix(prefix)
            if is_folder and info["name"] == prefix and self.is_object_store and not deep:
                entries[""] = info  # some keys have two slashes in a row
            elif not info["name"].startswith(prefix) or not name or name.endswith("/"):
                continue  # the folder itself, or an object that stands for one
            elif not (deep and is_folder):
                if is_folder or name not in entries:  # an object may have a folder's name
                    entries[name] = info
            elif not is_flat:
                entries |= {f"{name}/{n}": i for n, i in (self / name).listing(deep=True).items()}
        return entries

    def files(self) -> dict[str, int]:
        """Return the size of every file below this folder, by relative name."""
        return {name: int(info["size"]) for name, info in sorted(self.listing(deep=True).items())}

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        return self.attempt(
            "read", lambda: bytes(self.fs.cat_file(self.path, start=start, end=end))
        )

    def pinned_reader(self) -> ReadRange | None:
        """Return a function that reads a range in one request, which fails if the file has changed.

        Only S3's client sends such a condition. The function does not retry.
        """
        if self.protocol not in ("s3", "s3a"):
            return None
        file = self.attempt("read", lambda: self.fs.open(self.path, cache_type="none"))
        read: ReadRange = file.cache.fetcher
        return read

    @contextmanager
    def open(self, *, is_read_whole: bool = False, size: int | None = None) -> Iterator[IO[bytes]]:
        """Open the file for reading and seeking. `is_read_whole` fetches further ahead.

        `size` is the file's in a listing, which saves a request if the file is pinned.
        """
        if self.is_local:
            with self.attempt("read", lambda: Path(self.url).open("rb")) as file:
                yield file
        else:
            with self._open_remote(size) as remote:
                yield io.BufferedReader(
                    RemoteReader(remote, partial(self.attempt, "read"), is_read_whole)
                )

    @contextmanager
    def _open_remote(self, size: int | None) -> Iterator[RemoteFile]:
        with self.attempt("read", lambda: self.fs.open(self.path, cache_type="none")) as file:
            yield self.attempt("read", lambda: RemoteFile.of(file))

    def write_bytes(self, data: bytes) -> None:
        def write() -> None:
            if self.is_object_store:  # one request, where a stream takes three
                self.fs.pipe_file(self.path, data)
            else:
                with self._create() as file:
                    file.write(data)

        self.attempt("write", write)

    @contextmanager
    def create(self, *, synced: bool = True) -> Iterator[IO[bytes]]:
        """Open the file to write it in order. It appears only if the block ends without an error.

        Unless it is `synced`, a crash of the machine may damage it later.
        """
        try:
            with self._create(synced) as file:
                yield file
        except OSError as error:
            raise self.failure("write", error) from error

    def remove(self) -> None:
        """Remove this file if it is there."""

        def remove() -> None:
            try:
                self.fs.rm_file(self.path)
            except OSError as error:  # libhdfs says EIO of a file that is not there
                if not isinstance(error, FileNotFoundError) and self.exists():
                    raise

        self.attempt("remove", remove)

    def remove_all(self, names: Collection[str]) -> None:
        """Remove these files of the folder. An object store takes a thousand in one request."""
        files = [self / name for name in names]
        if self.is_object_store and files[1:]:
            paths = [f"{self.path.rstrip('/')}/{name}" for name in names]
            if not any(map(glob.has_magic, paths)):  # `rm` would expand those
                with suppress(Exception):  # it can also skip files silently, so list them after
                    self.fs.rm(paths)
                files = [self / name for name in self.files().keys() & {*names}]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(Location.remove, files))

    def move_to(self, target: "Location") -> None:
        """Move this file over `target`, on the same store. A crash leaves one of them whole."""

        def move() -> None:
            if self.protocol in AZURE_PROTOCOLS:
                copy_azure_blob(self.fs, self.path, target.path)
            elif self.is_object_store:
                self.fs.cp_file(self.path, target.path)
            else:
                self.fs.makedirs(target.parent.path, exist_ok=True)
                target._replace_with(self.path)

        target.attempt("write", move)
        self.remove()

    def remove_empty_folders(self) -> None:
        """Remove this folder and the folders below it, except those that hold files."""
        if self.is_local:
            for folder, _, _ in os.walk(self.url, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()
        elif self.protocol.lower() in _HADOOP_STORES:
            with suppress(BpeSparkError, OSError):
                for name, info in self.listing(deep=False).items():
                    if info["type"] == "directory":
                        (self / name).remove_empty_folders()
                if not self.listing(deep=False):
                    self.fs.rmdir(self.path)

    def attempt(self, verb: str, action: Callable[[], Result]) -> Result:
        """Run a request, retry it on a remote store, and turn a failure into a `BpeSparkError`."""
        try:
            return action() if self.is_local else retried(action, self)
        except BpeSparkError:
            raise
        except Exception as error:  # each store's client raises different exceptions
            raise self.failure(verb, error) from error

    def failure(self, verb: str, error: Exception) -> BpeSparkError:
        """Make an error that gives the cause and a remedy, with secrets masked."""
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        remedy: str | Message = "Check the path and its permissions."
        if isinstance(error, FileNotFoundError):
            cause, remedy = "it does not exist", "Check the path, and that executors can see it."
        elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space and run the same command again; it resumes."
        elif type(error).__name__ == "FileExpired":  # s3fs's
            cause, remedy = "it changed during the job", "Once it stays as it is, run it again."
        elif not self.is_local:
            remedy = Message("Check the address and {storage_options}, then run it again.")
            store = self.url.rpartition("::")[2]
            if not (self.is_pinned or options_for(store, self.options)):
                example = option_example(store.partition(":")[0], "token")
                remedy = Message("{} It got no options. Name the store, as in {}.", remedy, example)
        return refusal("Cannot {} {}: {}. {}", verb, self, self._masked(cause).rstrip("."), remedy)

    def _masked(self, text: str) -> str:
        text = text.replace(self.url, str(self))
        for secret in _secrets(self.options):
            text = text.replace(secret, "***")
        return text

    def _resolve(self) -> tuple[Any, str]:
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file"), self.url
        # fsspec hands each link of a chained URL the options under its protocol.
        links = {link.partition("://")[0]: link for link in self.url.split("::")}
        options = {
            protocol: _defaults(protocol) | options_for(link, self.options)
            for protocol, link in links.items()
            if protocol.isidentifier() or "://" in link
        }
        try:
            fs, path = fsspec.core.url_to_fs(self.url, **options)
            if _is_native_hdfs(self.protocol):
                _HDFS_CLIENTS[id(fs)] = fs
        except (ImportError, ValueError) as error:
            raise BpeSparkError(
                f"Cannot open {self}: {self._masked(str(error))}. Check the protocol, and install "
                "its fsspec package."
            ) from error
        return fs, path

    def _replace_with(self, path: str) -> None:
        """Rename the file at `path` to this location, replacing any file here."""
        if not self.is_local:
            if self.protocol.lower() == "webhdfs":  # its rename does nothing if the name is taken
                self.fs.rm(self.path)
            is_native = type(self.fs).__module__.startswith("hdfs_native")
            self.fs.mv(path, self.path, **({"overwrite": True} if is_native else {}))
            return
        Path(path).replace(self.url)
        folder = os.open(self.parent.url, os.O_RDONLY)
        with suppress(OSError):  # not every file system syncs a folder
            os.fsync(folder)
        os.close(folder)

    @contextmanager
    def _create(self, synced: bool = True) -> Iterator[IO[bytes]]:
        fs = self.fs
        if self.is_object_store:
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
            opened = local_file(temporary, synced) if self.is_local else fs.open(temporary, "wb")
            with opened as file:
                yield file
            self._replace_with(temporary)
        except BaseException:
            with suppress(Exception):
                fs.rm_file(temporary)
            raise


def _defaults(protocol: str) -> dict[str, Any]:
    if _is_native_hdfs(protocol):  # it keeps no listings, and takes only Hadoop's own settings
        return {}
    # Cloudflare R2 refuses upload parts of unequal size.
    uploads = {"fixed_upload_size": True} if protocol in ("s3", "s3a") else {}
    return {"use_listings_cache": False} | uploads


def _is_native_hdfs(protocol: str) -> bool:
    return protocol in ("hdfs", "viewfs") and find_spec("hdfs_native") is not None


def _with_slashes(url: re.Match[str]) -> str:
    return f"{url[1]}://" if url[1] in _OBJECT_STORES else f"{url[1]}:///"


def _secrets(options: StorageOptions) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and _SECRET_NAME.search(name):
            yield value
