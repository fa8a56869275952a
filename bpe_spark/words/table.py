"""Word tables on disk: ours, with a manifest, and bare Parquet files of words and counts."""

from dataclasses import asdict, dataclass, field
from typing import Any

import xxhash

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import MANIFEST_NAME, read_manifest, verify_sizes
from bpe_spark.storage.swap import WORK_FOLDER
from bpe_spark.storage.walk import Walk
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.words.rules import Rules, vocabulary_rules

FORMAT = "word table"
VERSION = 1
_CHANGE_MARKS = ("size", "mtime", "ETag", "etag", "LastModified", "updated")


@dataclass(frozen=True)
class WordTable:
    location: Location
    files: list[Location]
    fingerprint: str
    rules: Rules = field(default_factory=dict)
    text_bytes: int | None = None

    @property
    def is_bare(self) -> bool:
        """If so, it has no manifest, and may repeat a word."""
        return self.text_bytes is None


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
            asdict(PreTokenizer.from_json(manifest)) | vocabulary_rules(manifest),
            manifest["totals"]["text_bytes"],
        )
    if location.is_folder() and (location / "words" / MANIFEST_NAME).exists():
        raise BpeSparkError(f"{location} is not a word table. Did you mean {location / 'words'}?")
    files = _bare_files(location)
    if not files:
        raise BpeSparkError(
            f"There is no word table at {location}. Name a folder that `count` wrote, or Parquet "
            "files with the columns `word` and `count`."
        )
    infos = [file.info() or {} for file in files]
    marks = [[str(info.get(mark)) for mark in _CHANGE_MARKS] for info in infos]
    return WordTable(location, files, _digest([list(map(str, files)), marks]))


def _bare_files(location: Location) -> list[Location]:
    if location.exists() and not location.is_folder():
        return [location]
    walk = Walk(location, lambda name: name[0] in "._", marks=[WORK_FOLDER])
    for folder, _ in walk.marked:
        if walk.glob.is_match(folder.positions) or walk.files:
            raise BpeSparkError(
                f"The word table in {walk.locate(folder.name)} is unfinished. "
                "Run its `count` command again."
            )
    return [walk.locate(name) for name in sorted(place.name for place, _ in walk.files)]


def _digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(repr(value).encode())
