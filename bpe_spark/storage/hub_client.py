"""Ask the Hugging Face Hub for a dataset's commit, its tree and ranges of its files.

The Hub limits API requests and downloads, each in a count of its own. `HfFileSystem` makes API
requests in every process and a download for every range. Here a commit's tree is listed once, and
a file costs a process one download, whose redirect gives the address that serves all its ranges.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlsplit

from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.storage.retries import retried

Tree = dict[str, dict[str, dict[str, Any]]]  # each folder's entries, with fsspec's details

_TIMEOUT_SECONDS = 60
_LOG_IN = Message("run `hf auth login`, set HF_TOKEN, or give {storage_options} an hf.token")


class _StatusError(OSError):
    """An answer with an error's status. Unlike the client's own, it names no signed address."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"HTTP {response.status_code}")
        self.response = response


@dataclass(frozen=True)
class Dataset:
    """A dataset's repository at one revision, and the means to reach it from any machine."""

    endpoint: str
    name: str
    revision: str
    token: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"hf://datasets/{self.name}"

    def commit(self) -> str:
        """Ask which commit the revision stands for now."""
        return str(self.get(f"{self._api('revision')}?expand=sha").json()["sha"])

    @lru_cache(maxsize=32)  # noqa: B019 (a commit never changes)
    def tree(self) -> Tree:
        """List all files and folders of the commit."""
        tree: Tree = defaultdict(dict)
        query = "recursive=true"
        while query:
            page = retried(lambda: self.get(f"{self._api('tree')}?{query}"), self)  # noqa: B023
            for entry in page.json():
                folder, _, name = entry["path"].rpartition("/")
                size = entry.get("size", 0)
                tree[folder][name] = {"type": entry["type"], "size": size, "blob_id": entry["oid"]}
            # Only the link's cursor is used, since a mirror's links may name another host.
            query = urlsplit(page.links.get("next", {}).get("url", "")).query
        return dict(tree)

    @lru_cache(maxsize=1 << 14)  # noqa: B019
    def file(self, path: str) -> "HubFile":
        return HubFile(self, path)

    def download_url(self, path: str) -> str:
        return f"{self.endpoint}/datasets/{self.name}/resolve/{self.revision}/{quote(path)}"

    def get(self, url: str, method: str = "GET", **headers: str) -> Any:
        """Make one request. The client drops the token when a redirect leaves the host."""
        from huggingface_hub import get_session

        if method == "HEAD" or "Range" in headers:
            headers["Accept-Encoding"] = "identity"  # so that sizes and ranges are the file's
        if self.token and self._is_own(url):
            headers["Authorization"] = f"Bearer {self.token}"
        response = get_session().request(method, url, headers=headers, timeout=_TIMEOUT_SECONDS)
        if response.status_code >= HTTPStatus.BAD_REQUEST:
            is_from_hub = self._is_own(str(response.url))
            raise (self._refusal(response) if is_from_hub else None) or _StatusError(response)
        return response

    def _is_own(self, url: str) -> bool:
        return urlsplit(url.lower())[:2] == urlsplit(self.endpoint.lower())[:2]

    def _api(self, action: str) -> str:
        return f"{self.endpoint}/api/datasets/{self.name}/{action}/{quote(self.revision, safe='')}"

    def _refusal(self, response: Any) -> Exception | None:
        """Explain an answer that a retry would not change."""
        code, status = response.headers.get("X-Error-Code"), response.status_code
        if code == "EntryNotFound":
            return FileNotFoundError()
        if code == "RevisionNotFound" and re.fullmatch("[0-9a-f]{40}", self.revision):
            problem = f"{self} has no commit {self.revision}"
            return BpeSparkError(f"{problem}. If a stopped run chose it, choose another output.")
        if code == "RevisionNotFound":
            problem = f"{self} has no branch, tag or commit {self.revision!r}"
            return BpeSparkError(f"{problem}. Check what follows the @, and write a / as %2F.")
        if code == "GatedRepo":
            page = re.sub("//[^/]*@", "//", f"{self.endpoint}/datasets/{self.name}")  # a password
            remedy = "let your token read gated datasets" if self.token else _LOG_IN
            return refusal("{} is gated. Ask for access at {}, and {}.", self, page, remedy)
        if status not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            return None
        if not self.token:
            problem = f"{self} does not exist, or is private"
            return refusal("{}. Check the name, or {}.", problem, _LOG_IN)
        problem = f"{self} does not exist, or your token may not read it (HTTP {status})"
        return refusal("{}. Check the name. For another token, {}.", problem, _LOG_IN)


@dataclass
class HubFile:
    """A file of a commit, with the address that its download was last redirected to."""

    dataset: Dataset
    path: str
    _address: tuple[str, int] | None = None  # and the file's size

    def size(self) -> int:
        return self._resolve()[1]

    def read(self, start: int, end: int, size: int | None = None) -> bytes:
        """Read a range. If it is all of the file's `size`, no other will need the address."""
        if start >= end:
            return b""
        is_whole = (start, end) == (0, size) and not self._address
        url = self.dataset.download_url(self.path) if is_whole else self._resolve()[0]
        try:
            data: bytes = self.dataset.get(url, Range=f"bytes={start}-{end - 1}").content
        except _StatusError:
            self._address = None  # its signature may have expired
            raise
        if len(data) != end - start:
            raise OSError(f"the server sent {len(data):,} bytes for a range of {end - start:,}")
        return data

    def _resolve(self) -> tuple[str, int]:
        if (address := self._address) is None:
            head = self.dataset.get(self.dataset.download_url(self.path), "HEAD")
            address = self._address = str(head.url), int(head.headers["Content-Length"])
        return address
