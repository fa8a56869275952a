"""The benchmark corpora, built from Debian 12 packages as JSON Lines.

`text` is dictionaries and manuals in some thirty languages, `code` is the Linux kernel's source,
and `all` is both. Each package keeps its own licence; none of it belongs in this repository.
"""

import gzip
import html
import json
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

PACKAGES = {
    "text": {
        "*.dict.dz": "dict-gcide dict-wn dict-freedict-deu-eng dict-freedict-eng-ara "
        "dict-freedict-eng-hin",
        "share/edict/edict": "edict",
        "*.html": "debian-handbook python3.11-doc libreoffice-help-el libreoffice-help-hi "
        "libreoffice-help-ja libreoffice-help-ko libreoffice-help-zh-cn",
        "man/**/*.gz": "manpages-ja manpages-ru manpages-zh",
    },
    "code": {"*.tar.xz": "linux-source-6.1"},
}
SEPARATOR = "<|endoftext|>"
_FILE_BYTES = 32 << 20
_DICTIONARY_LINES = 100


class Corpora:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        for name in PACKAGES:
            if not (folder / name).is_dir():
                _build(name, folder)

    def files(self, name: str) -> list[Path]:
        parts = PACKAGES if name == "all" else [name]
        return [file for part in parts for file in sorted((self._folder / part).glob("*.jsonl"))]

    def copies(self, name: str, times: int, form: str = "jsonl") -> Path:
        """A folder with each file several times, as hard links where they can be."""
        folder = self._scratch / f"{name}-x{times}-{form}"
        folder.mkdir(exist_ok=True)
        for copy in range(times):
            for file in (self._as(form, file) for file in self.files(name)):
                link = folder / f"{copy}-{file.name}"
                if not link.exists():
                    try:
                        link.hardlink_to(file)
                    except OSError:
                        link.write_bytes(file.read_bytes())
        return folder

    def _as(self, form: str, file: Path) -> Path:
        path = file if form == "jsonl" else self._scratch / f"{file.stem}.{form}"
        if not path.exists():
            draft = self._scratch / "draft"
            if form == "parquet":
                texts = pa.table({"text": list(texts_of([file]))})
                pq.write_table(texts, draft, row_group_size=1000)
            else:
                draft.write_bytes(pa.compress(file.read_bytes(), "zstd", asbytes=True))
            draft.rename(path)
        return path

    def plain_text(self, name: str, separator: str) -> Path:
        """The texts alone in one file, for peers that read nothing else."""
        path = self._scratch / f"{name}-{separator.encode().hex()}.txt"
        if not path.exists():
            with path.with_suffix(".part").open("wb") as plain:
                plain.writelines((text + separator).encode() for text in texts_of(self.files(name)))
            path.with_suffix(".part").rename(path)
        return path


def texts_of(files: list[Path]) -> Iterator[str]:
    for file in files:
        with file.open("rb") as lines:
            yield from (json.loads(line)["text"] for line in lines)


def megabytes_in(files: list[Path]) -> float:
    return sum(len(text.encode()) for text in texts_of(files)) / 1e6


def _build(name: str, folder: Path) -> None:
    print(f"Building the {name} corpus with apt-get download.", flush=True)
    unfinished = folder / f"{name}.unfinished"
    unfinished.mkdir(parents=True, exist_ok=True)
    for glob, packages in PACKAGES[name].items():
        for package in packages.split():
            lines = (
                json.dumps({"id": key, "source": package, "text": text}, ensure_ascii=False) + "\n"
                for key, text in _package_documents(package, glob)
                if text
            )
            _write_in_parts((line.encode() for line in lines), unfinished / package)
    unfinished.rename(folder / name)


def _write_in_parts(lines: Iterator[bytes], stem: Path) -> None:
    for part in count():
        content = bytearray()
        while len(content) < _FILE_BYTES and (line := next(lines, None)):
            content += line
        if not content:
            return
        Path(f"{stem}-{part:03d}.jsonl").write_bytes(content)


def _package_documents(package: str, glob: str) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        download = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package]
        subprocess.run(download, cwd=root, check=True)
        subprocess.run(["dpkg-deb", "--extract", next(root.glob("*.deb")), root], check=True)
        for path in sorted(root.rglob(glob)):
            if path.is_file() and not path.is_symlink():
                yield from _file_documents(path, str(path.relative_to(root)))


def _file_documents(path: Path, key: str) -> Iterator[tuple[str, str]]:
    if path.suffix == ".xz":
        yield from _archived_sources(path)
        return
    data = (
        gzip.decompress(path.read_bytes()) if path.suffix in (".gz", ".dz") else path.read_bytes()
    )
    text = data.decode("euc_jp" if path.name == "edict" else "utf-8", "ignore")
    if path.suffix == ".html":
        visible = re.sub(r"<[^>]*>", "", re.sub(r"<(script|style).*?</\1>", "", text, flags=re.S))
        yield key, re.sub(r"\n\s*\n", "\n\n", html.unescape(visible)).strip()
    elif path.suffix == ".gz":
        yield key, text
    else:
        lines = text.splitlines(keepends=True)
        for first in range(0, len(lines), _DICTIONARY_LINES):
            yield f"{path.name}:{first}", "".join(lines[first : first + _DICTIONARY_LINES])


def _archived_sources(path: Path) -> Iterator[tuple[str, str]]:
    with tarfile.open(path, "r|xz") as archive:
        for entry in archive:
            data = file.read() if entry.isfile() and (file := archive.extractfile(entry)) else b""
            text = data.decode(errors="ignore")
            if len(text.encode()) == len(data):  # else it is an image or a binary fixture
                yield entry.name, text
