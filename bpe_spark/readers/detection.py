"""Decide a file's format from its first bytes, with its name to settle doubts."""

import codecs
import csv
import io
import re
from contextlib import suppress
from itertools import islice

from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.registry import ARCHIVES, INPUT_FORMATS

HEAD_BYTES = 1 << 16
DELIMITERS = ",\t;|"
LIGHT_COMPRESSIONS = ("snappy", "lz4", "deflate")
COMPRESSION_SUFFIXES = {
    **{name: name for name in LIGHT_COMPRESSIONS},
    "sz": "snappy",
    **dict.fromkeys(("gz", "gzip", "bgz"), "gzip"),
    **dict.fromkeys(("zst", "zstd"), "zstd"),
    **dict.fromkeys(("bz2", "bzip2"), "bz2"),
    "xz": "xz",
}
_FORMAT_SUFFIXES = {end: name for name, form in INPUT_FORMATS.items() for end in form.suffixes}
_ENDING = re.compile(
    rf"(\.({'|'.join([*_FORMAT_SUFFIXES, *COMPRESSION_SUFFIXES])}))+$", re.IGNORECASE
)
_MAGIC = {name: re.compile(form.magic, re.S) for name, form in INPUT_FORMATS.items() if form.magic}
_OTHER_ARCHIVE = re.compile(rb"7z\xbc\xaf|Rar!\x1a")
_OTHER_BINARY = re.compile(
    rb"PK\x03\x04|%PDF-\d|\x89PNG|\xff\xd8\xff|\x7fELF|\x93NUMPY|SQLite format 3\0"
)
_CONTROL_BYTES = bytes([*range(8), *range(14, 27), *range(28, 32)])
_OPENS_RECORD = re.compile(r'(\[\s*)?\{\s*"')
_OPENS_INDENTED = re.compile(r'^[\[{]\r?\n[ \t]+["{]', re.MULTILINE)
_SCRIPT_OR_CONFIG = re.compile(
    r".*\.(py|pyi|r|jl|m|js|ts|java|scala|go|rs|c|cpp|h|rb|sh|bash|bat|ps1|slurm|sbatch|sql"
    r"|ya?ml|toml|ini|cfg|conf|properties|env|jinja2?|j2|dvc|idx|bib|cff|css|svg|torrent|asc|sig)"
    r"|(make|docker|snake|pip)file|wget-log(\.\d+)?|index\.html"
    r"|notes|version|authors|todo|manifest(\.in)?",
    re.IGNORECASE,
)
_COLUMN_NAME = re.compile(r"([\w.:-]+( [\w.:-]+){0,2})?")


class UnreadableError(BpeSparkError):
    """The file is in no format that we read. The message says why."""


def compression_of_name(name: str) -> str | None:
    return COMPRESSION_SUFFIXES.get(name.rpartition(".")[2].lower())


def format_of_name(name: str) -> str | None:
    stem, dot, suffix = name.lower().rpartition(".")
    while dot and suffix in COMPRESSION_SUFFIXES:
        stem, dot, suffix = stem.rpartition(".")
    return _FORMAT_SUFFIXES.get(suffix) if dot else None


def is_script_or_config(name: str) -> bool:
    return _SCRIPT_OR_CONFIG.fullmatch(name.rpartition("/")[2]) is not None


def ending_of_name(name: str) -> str:
    """Return the suffixes that name a file's format and compression, such as `.jsonl.gz`."""
    ending = _ENDING.search(name)
    return ending[0] if ending else ""


def binary_format(head: bytes, name: str, options: ReadOptions) -> str | None:
    """Return the binary format that the magic bytes or `input_format` name, if any.

    An archive stays an archive, since `input_format` then applies to its members.
    """
    detected = next((form for form, magic in _MAGIC.items() if magic.match(head)), None)
    if detected == "zip" and "." in name and format_of_name(name) is None:
        detected = None  # a .docx, an .npz and a .jar are zip files too
    is_forced = options.input_format in _MAGIC and detected not in ARCHIVES
    return options.input_format if is_forced else detected


def refuse_binary(head: bytes) -> None:
    """Raise `UnreadableError` for a well-known binary format that is not read, such as PDF."""
    if _OTHER_ARCHIVE.match(head):
        raise UnreadableError("it is an archive; unpack it first")
    if _OTHER_BINARY.match(head):
        raise UnreadableError("it is not text; extract its text first")


def text_format(head: bytes, name: str, options: ReadOptions) -> str:
    """Decide the format of a file that has no magic bytes. `head` is its start, as UTF-8."""
    suffix = format_of_name(name)
    if options.input_format not in (None, "json"):
        return str(options.input_format)
    text = head.decode(errors="replace").lstrip("\ufeff \t\r\n")
    if options.input_format == "json":
        return "json"
    if suffix == "json":
        return _json_layout(text)
    is_split = options.split_on and not options.is_id_list  # a list of IDs may be records
    if suffix in (None, "text") and is_split and not _is_binary(head):
        return "text"
    if _OPENS_RECORD.match(text):
        field = re.escape(options.main_field.rpartition(".")[2])
        is_one_long_line = len(head) >= HEAD_BYTES - len(codecs.BOM_UTF8) and "\n" not in text
        is_prose_unlikely = suffix != "text" or options.is_id_list or is_one_long_line
        if is_prose_unlikely or re.search(rf'"{field}"\s*:', text):
            return _json_layout(text)
    if suffix is not None and suffix not in ("text", *_MAGIC):
        return suffix
    if _is_table(text, options.main_field):
        return "csv"
    if suffix in _MAGIC and head:
        return suffix  # damaged, as its reader will say
    if suffix is None and _is_binary(head):
        raise UnreadableError(Message("it is not text; if it is, use {input_format:text}"))
    return "text"


def _json_layout(text: str) -> str:
    """Return `jsonl` if each record keeps to one line, and `json` otherwise."""
    first, newline, rest = text.partition("\n")
    if not newline:
        return "json" if text[:1] == "[" or re.search(r'\}\s*\{\s*"', text) else "jsonl"
    if _OPENS_INDENTED.search(rest):
        return "json"
    if text[0] == "[":
        return "jsonl" if first.rstrip().endswith("]") and rest[:1] in ("{", "[") else "json"
    is_open = text[0] == "{" and not first.rstrip().endswith("}")
    return "json" if is_open and rest.lstrip()[:1] == '"' else "jsonl"


def _is_table(text: str, field: str) -> bool:
    """Tell whether a header names the text field, above rows that are as wide as itself."""
    if field not in text.partition("\n")[0]:
        return False
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            rows = list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), 5))
            widths = {len(row) for row in rows[: max(2, len(rows) - 1)] if row}
            is_header = field in rows[0] and all(map(_COLUMN_NAME.fullmatch, rows[0]))
            if is_header and len(rows) > 1 and len(rows[0]) > 1 and len(widths) == 1:
                return True
    return False


def _is_binary(head: bytes) -> bool:
    """Tell binary data from text, which may have a few control characters or another encoding."""
    controls = len(head) - len(head.translate(None, _CONTROL_BYTES))
    if controls == 0:
        return False
    undecodable = head[:-3].decode(errors="replace").count("\ufffd")
    return controls > max(4, len(head) // 16) or (undecodable > 0 and controls > len(head) // 50)
