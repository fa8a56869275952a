"""Open word tables: those that `count` wrote, and bare Parquet files of words and counts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import xxhash

from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.readers.input_record import InputRecord
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.manifest import MANIFEST_NAME, Manifest, Record, verify_sizes
from bpe_spark.storage.walk import Walk
from bpe_spark.wordcount.rules import VOCABULARY, Rules

FORMAT = "word table"
VERSION = 2  # of a table that keeps sources apart; others are written as version 1
_CHANGE_MARKS = ("size", "mtime", "ETag", "etag", "LastModified", "updated")


class WordTotals(Record):
    """The size of a word table."""

    normalized_texts: int
    """Texts that a normalizer changed."""
    distinct_words: int
    """The rows of the table."""
    word_bytes: int
    """The size of those words, each counted once."""
    words: int
    """The sum of the counts."""
    text_bytes: int
    """The size of the words, each as often as it occurs."""


class SourceSize(Record):
    """The part of a word table that came from one source."""

    text_bytes: int
    """The size of the source's text."""


class WordTableManifest(Manifest, kw_only=True):
    """The manifest of a folder that `count` wrote."""

    FORMAT = FORMAT
    VERSION = VERSION

    pattern: str
    """The name or the regex of the pattern that cut the text into words."""
    normalize: tuple[str, ...]
    """The normalizers that ran first, in order."""
    digits: str | None
    """How digits were set apart before the pattern ran, if they were."""
    dialect: str = PYTHON
    """The dialect that a regex was read in. A named pattern needs none."""
    before: tuple[str, ...] = ()
    """Regexes that split the text ahead of the pattern."""
    unicode_version: str
    """The version of the Unicode tables that the pattern used."""
    special_tokens: tuple[str, ...] | None = None
    """The special tokens that a tokenizer of this table must have, if `count` was given any."""
    added_tokens: tuple[str, ...] | None = None
    """The added tokens that it must have, likewise."""
    reserved_tokens: int | None = None
    """The number of spare special tokens that it must have, likewise."""
    initial_alphabet: str | None = None
    """The characters that it must have, likewise."""
    totals: WordTotals
    """The size of the table."""
    input: InputRecord
    """What was read."""
    sources: dict[str, SourceSize] = {}
    """Each source's size, if the table keeps its sources apart."""

    @property
    def rules(self) -> Rules:
        """The rules that a tokenizer which is trained on this table must follow."""
        splitting = PreTokenizer(
            self.pattern, self.normalize, self.digits, self.dialect, self.before
        )
        vocabulary = {name: getattr(self, name) for name in VOCABULARY}
        return asdict(splitting) | {
            name: value for name, value in vocabulary.items() if value is not None
        }


class TablePart(NamedTuple):
    """One source's rows in a file, or all its rows if `source` is None."""

    file: Location
    source: str | None = None


@dataclass(frozen=True)
class WordTable:
    location: Location
    parts: list[TablePart]
    fingerprint: str
    rules: Rules = field(default_factory=dict)
    text_bytes: int | None = None
    sources: dict[str, int] = field(default_factory=dict)  # the bytes of text in each source
    repeats_words: bool = True  # whether a word may have several rows

    @property
    def files(self) -> list[Location]:
        return [part.file for part in self.parts]

    @property
    def is_bare(self) -> bool:
        """Whether the table is plain Parquet files, with no manifest."""
        return self.text_bytes is None


def part_name(partition: int) -> str:
    return f"words-{partition:05d}.parquet"


def open_table(location: Location) -> WordTable:
    if location.is_folder() and (location / MANIFEST_NAME).exists():
        manifest = WordTableManifest.read(location)
        verify_sizes(location, manifest.files)
        parts = [file for file in manifest.files if file["name"].endswith(".parquet")]
        sources = {name: source.text_bytes for name, source in manifest.sources.items()}
        return WordTable(
            location,
            [TablePart(location / part["name"]) for part in parts],
            _digest([part["xxh3_128"] for part in parts]),
            manifest.rules,
            manifest.totals.text_bytes,
            sources,
            repeats_words=len(sources) > 1,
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
    return WordTable(location, list(map(TablePart, files)), _digest([list(map(str, files)), marks]))


def tables_by_source(tables: Sequence[WordTable]) -> dict[str, WordTable]:
    """Regroup tables into one for each source. A table without sources counts as one source."""
    by_source: dict[str, WordTable] = {}
    for table in tables:
        if not table.sources:
            by_source[str(table.location)] = table
        for name, nbytes in table.sources.items():
            parts, before = [TablePart(file, name) for file in table.files], by_source.get(name)
            if before:
                parts, nbytes = before.parts + parts, nbytes + (before.text_bytes or 0)
            by_source[name] = replace(
                table, parts=parts, text_bytes=nbytes, sources={}, repeats_words=bool(before)
            )
    return by_source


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
    return [walk.locate(name) for name in sorted(walk.files)]


def _digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(repr(value).encode())
