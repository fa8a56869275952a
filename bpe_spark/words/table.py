"""Word tables on disk: ours, with a manifest, and bare Parquet files of words and counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from bpe_spark.errors import BpeSparkError
from bpe_spark.outputs.folder import WORK_FOLDER
from bpe_spark.outputs.manifest import MANIFEST_NAME, read_manifest, verify_sizes
from bpe_spark.storage import Location
from bpe_spark.text.patterns import canonical_pattern
from bpe_spark.text.pretokenizer import PreTokenizer

FORMAT = "word table"
VERSION = 1
_CHANGE_MARKS = ("size", "mtime", "ETag", "etag", "LastModified", "updated")


@dataclass(frozen=True)
class WordTable:
    location: Location
    files: list[Location]
    fingerprint: str
    pattern: str | None = None  # a bare table has none, and may repeat a word
    unicode_version: str | None = None


def part_name(partition: int) -> str:
    return f"words-{partition:05d}.parquet"


def open_table(location: Location) -> WordTable:
    if location.is_folder() and (location / MANIFEST_NAME).exists():
        manifest = read_manifest(location, FORMAT, VERSION)
        verify_sizes(location, manifest["files"])
        parts = [file for file in manifest["files"] if file["name"].endswith(".parquet")]
        return WordTable(
            location,
            [location / part["name"] for part in parts],
            _digest([part["xxh3_128"] for part in parts]),
            manifest["pattern"],
            manifest["unicode_version"],
        )
    files = _bare_files(location)
    if not files:
        raise BpeSparkError(
            f"There is no word table at {location}. Name a folder that `count` wrote, or Parquet "
            "files with the columns `word` and `count`."
        )
    infos = [file.info() or {} for file in files]
    marks = [[str(info.get(mark)) for mark in _CHANGE_MARKS] for info in infos]
    return WordTable(location, files, _digest([list(map(str, files)), marks]))


def shared_pre_tokenizer(tables: Sequence[WordTable], pattern: str | None) -> PreTokenizer:
    """The pre-tokenizer that made all these tables. `pattern` is the user's word on it."""
    wanted, witness = pattern and canonical_pattern(pattern), "--pattern says"
    for table in tables:
        if table.pattern is None and pattern is None:
            raise BpeSparkError(
                f"{table.location} has no manifest to say how its words were split. "
                "Name the pattern with --pattern."
            )
        if wanted is None:
            wanted, witness = table.pattern, f"{table.location} was counted with"
        elif table.pattern not in (None, wanted):
            raise BpeSparkError(
                f"{table.location} was counted with the pattern {table.pattern!r}, but {witness} "
                f"{wanted!r}. Count again with one pattern."
            )
    return PreTokenizer(wanted or "")


def _bare_files(location: Location) -> list[Location]:
    if location.is_folder():
        names = list(location.files())
        if any(name.startswith(WORK_FOLDER) for name in names):
            raise BpeSparkError(
                f"The word table in {location} is unfinished. Run its `count` command again."
            )
        visible = (name for name in names if "/_" not in f"/{name}" and "/." not in f"/{name}")
        return [location / name for name in visible]
    if location.exists():
        return [location]
    matches = location.attempt("list", lambda: sorted(location.fs.glob(location.path)))
    return [file for path in matches for file in _bare_files(location.at(path))]


def _digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(repr(value).encode())
