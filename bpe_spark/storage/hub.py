"""Read `hf://datasets/…` at one commit, whatever becomes of the branch meanwhile.

`pin` makes a `HubLocation`, which takes the commit and the driver's token to the tasks. Its URL
stays as the user wrote it, and a file's version is its Git ID. So a commit that changes no file
that is read leaves an output up to date, and one that adds files can be appended.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self
from urllib.parse import unquote

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.storage.hub_client import Dataset, HubFile
from bpe_spark.storage.location import Location
from bpe_spark.storage.remote import RemoteFile
from bpe_spark.storage.scopes import StorageOptions, options_for

Commits = dict[str, str]  # by a dataset's URL with its revision, as `hf://datasets/a/b@main`

_DATASETS = "hf://datasets"
_ROOT = re.compile(
    r"hf://datasets/(?P<name>[\w.-]+/[\w.-]+)"
    r"(@(?P<revision>refs/(convert|pr)/[\w.-]+|[^/]+))?(?=/|$)"
)


@dataclass(frozen=True, repr=False)
class HubLocation(Location):
    """A file or folder in one commit of a dataset. Only `info` and `listing` need the Hub's API."""

    options: StorageOptions = field(compare=False)
    root: str = field(compare=False)  # the start of `url` that names the dataset and the revision
    dataset: Dataset = field(compare=False)

    def at(self, url: str) -> Self:
        return type(self)(url, self.options, self.root, self.dataset)

    @property
    def is_pinned(self) -> bool:
        return True

    @property
    def path(self) -> str:
        return self.url[len(self.root) + 1 :]

    @property
    def real_url(self) -> str:
        if not self._is_inside:
            return self.url
        return f"{self.dataset}@{self.dataset.revision}/{self.path}".rstrip("/")

    def info(self) -> dict[str, Any] | None:
        if self.url == self.root:
            return {"type": "directory"}
        return self.parent.listing(deep=False).get(self.url.rpartition("/")[2])

    def listing(self, *, deep: bool) -> dict[str, dict[str, Any]]:
        if not self._is_inside:
            return {}
        try:
            entries = self.dataset.tree().get(self.path, {})
        except BpeSparkError:
            raise
        except Exception as error:  # each page has been retried
            raise self.failure("list", error) from error
        if not deep:
            return entries
        files = {name: info for name, info in entries.items() if info["type"] == "file"}
        for name in entries.keys() - files.keys():
            files |= {f"{name}/{n}": i for n, i in (self / name).listing(deep=True).items()}
        return files

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        def read() -> bytes:
            first, last, _ = slice(start, end).indices(self._file.size())
            return self._file.read(first, last)

        return self.attempt("read", read)

    @contextmanager
    def _open_remote(self, size: int | None) -> Iterator[RemoteFile]:
        size = self.attempt("read", self._file.size) if size is None else size
        yield RemoteFile(size, partial(self._file.read, size=size))

    @property
    def _file(self) -> HubFile:
        return self.dataset.file(self.path)

    @property
    def _is_inside(self) -> bool:
        return f"{self.url}/".startswith(f"{self.root}/")

    def _masked(self, text: str) -> str:
        token = self.dataset.token
        return super()._masked(text.replace(token, "***") if token else text)


def pin(location: Location, commits: Commits) -> Location:
    """Pin a path in a dataset to its commit in `commits`, or else to the latest, which is added."""
    if location.is_pinned or not f"{location.url}/".startswith(f"{_DATASETS}/"):
        return location
    if not (root := _ROOT.match(location.url)):
        form = f"{_DATASETS}/OWNER/NAME[@REVISION][/PATH]"
        raise BpeSparkError(f"{location} names no dataset. Write {form}, with a glob only in PATH.")
    dataset = _dataset_of(location, root["name"], unquote(root["revision"] or "main"))
    pinned = HubLocation(location.url, location.options, root[0], dataset)
    if (key := _key(root)) not in commits:
        commits[key] = pinned.attempt("read", dataset.commit)
    return replace(pinned, dataset=replace(dataset, revision=commits[key]))


def commit_of(location: Location) -> Commits:
    """Return the entry that `pin` used for this path, if it is in a dataset."""
    if isinstance(location, HubLocation) and (root := _ROOT.match(location.root)):
        return {_key(root): location.dataset.revision}
    return {}


def _key(root: re.Match[str]) -> str:
    return f"{_DATASETS}/{root['name']}@{unquote(root['revision'] or 'main')}"


def _dataset_of(location: Location, name: str, revision: str) -> Dataset:
    """Settle the endpoint and the token here, since executors lack the driver's login."""
    try:
        from huggingface_hub import constants, get_token
    except ImportError:
        raise BpeSparkError(
            f"{location} is on the Hugging Face Hub. To read it: pip install 'bpe-spark[hub]'."
        ) from None
    options = options_for(location.url, location.options)
    token = options.get("token", not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN)
    token = (get_token() or "" if token is True else str(token or "")).strip()
    if not re.fullmatch(r"[!-~]*", token):  # the client's own error would show it
        raise refusal(
            "The token for {} has a space or a character outside ASCII. Copy it again.", location
        )
    endpoint = str(options.get("endpoint") or constants.ENDPOINT).rstrip("/")
    return Dataset(endpoint, name, revision, token or None)
