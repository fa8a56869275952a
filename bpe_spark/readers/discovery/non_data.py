"""List the names that are never data, and check such a file's content before it is left unread."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from posixpath import basename
from typing import Any

from bpe_spark.errors import refusal
from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import HEAD_BYTES, UnreadableError, format_of_name
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputFile

HIDDEN_OR_MARKER = re.compile(
    r"\..*|_SUCCESS.*|_(common_)?metadata|_(started|committed)_.*|_temporary|_spark_metadata"
    r"|_delta_log|__MACOSX|.*_\$folder\$|Thumbs\.db|desktop\.ini",
    re.DOTALL,
)
# Only `datasets` gives these names. Its caches hold the text field, and are still not data.
_RESERVED = re.compile(r"(dataset_infos?|dataset_dict)\.json|cache-[0-9a-f]{16}.*\.arrow")
_METADATA = re.compile(
    rf"{_RESERVED.pattern}|(state|_?manifest)\.json|~\$.*"
    r"|(md5|sha\d+)sums(\.txt)?|.*\.(md5|sha1|sha256|sha512|crc|lock)|.*\.tar\.idx",
    re.IGNORECASE,
)
_README = re.compile(
    r"((read[_-]?me|lisez-?moi|liesmich|l[eé][ea]me|leia-?me|leggimi|прочти\w*|自述文件|说明|お読みください)"
    r"([._ (\uff08-][\w()\uff08\uff09 .-]*)?"
    r"|(licen[cs]e|copying)([_.-][\w.-]+)?|notice|changelog|citation|checksums?)"
    r"(\.(md|txt|rst|cff))?",
    re.IGNORECASE,
)
# These would pass for records or texts. `content.py` skips other scripts when it opens them.
_LOG_OR_CONFIG = re.compile(
    r"(.*[._-])?config\.json|(executor|stats)\.json|requirements.*\.txt|.*\.(log(\.\d+)?|out|err|ipynb)(\.gz)?",
    re.IGNORECASE,
)
_BACKUP_ENDS = ("~", "#", ".bak", ".orig", ".rej", ".swp", ".crdownload", ".incomplete", ".aria2")
# `0.part` may be data, but not `0.jsonl.part`.
_BACKUP_AFTER_FORMAT = (".part", ".partial", ".download", ".tmp", ".temp", ".old", ".backup")
# In a folder, only these mark a WebDataset's labels: `day1.py` is no label of `day1.txt`.
LABEL_ENDS = (".cls", ".cls2", ".class", ".label", ".index", ".inx", ".id")
IS_LABEL = "it describes the .txt of the same name"

_SAMPLE_SUFFIXES = re.compile(r"(\.[A-Za-z]\w*)+$")
_KEY_OR_BRACE = re.compile(rb'"((?:[^"\\]++|\\.)*+)"(\s*:)?|[{}]')
_SEARCH_BYTES = 1 << 20


def is_hidden(path: str) -> bool:
    return any(map(HIDDEN_OR_MARKER.fullmatch, path.split("/")))


def may_be_data(path: str) -> bool:
    """Return False for the names of metadata, logs, configs and backups."""
    name = basename(path)
    return not (_METADATA.fullmatch(name) or _LOG_OR_CONFIG.fullmatch(name) or _is_backup(name))


def is_readme(path: str) -> bool:
    """Tell whether the name is that of a README, a licence or the like."""
    name = basename(path)
    return bool(_README.fullmatch(name)) and format_of_name(name) in (None, "text")


def _is_backup(name: str) -> bool:
    if name.endswith(_BACKUP_AFTER_FORMAT):
        return format_of_name(name.rpartition(".")[0]) is not None
    return name.endswith(_BACKUP_ENDS)


def find_non_data(paths: Collection[str], has_records: bool) -> dict[str, str]:
    """Return the paths that are not data by their names, each with the reason.

    Among texts, or alone, a README is one more text. Pass the result to `refuse_misnamed_data`.
    """
    names = {path.rpartition("/")[2] for path in paths}
    backups = set(filter(_is_backup, names))
    names -= backups
    metadata, readmes = set(filter(_METADATA.fullmatch, names)), set(filter(is_readme, names))
    formats = set(map(format_of_name, names - metadata - readmes))
    if not formats:
        descriptions = metadata if readmes else set()
    elif formats - {None} == {"text"} and not has_records:
        descriptions = metadata
    else:
        descriptions = metadata | readmes
    logs = filter(_LOG_OR_CONFIG.fullmatch, names) if has_records else ()
    by_name = dict.fromkeys(descriptions, "it describes the data")
    by_name |= dict.fromkeys(logs, "it is a log, a config or a notebook beside records")
    by_name |= dict.fromkeys(backups, "an editor or a download left it behind")
    if not by_name:
        return {}
    reasons = {
        path: by_name[basename(path)] for path in paths if path.rpartition("/")[2] in by_name
    }
    # datatrove writes a folder `stats` beside its `executor.json`.
    jobs = [path for path in reasons if basename(path) == "executor.json"]
    stats = tuple(path.removesuffix("executor.json") + "stats/" for path in jobs)
    return reasons | {path: "it is a job's statistics" for path in paths if path.startswith(stats)}


def refuse_misnamed_data(
    skipped: Iterable[str],
    files: Mapping[str, InputFile],
    options: ReadOptions,
    map_files: Callable[..., Iterator[Any]] = map,
) -> None:
    """Refuse a skipped file that holds records, and a backup whose original is missing."""
    suspects = []
    for path in sorted(skipped):
        file, name = files[path], basename(path)
        if not file.size or _RESERVED.fullmatch(name):
            continue
        if not _is_backup(name):
            suspects.append(file)
            continue
        stem = name.lstrip("#")[:-1] if name[-1] in "~#" else name.rpartition(".")[0]
        original = path.removesuffix(name) + stem
        if original not in files or not files[original].size:
            raise refusal(
                "{} looks like a backup or an unfinished download, and {} is missing or empty. "
                "Fetch that again, rename this one, or leave it out with {exclude}.",
                file.location,
                original,
            )
    for file in compress(suspects, map_files(partial(_holds_records, options), suspects)):
        raise refusal(
            "{} is named like a log, a note or metadata, but it holds records that may be data. "
            "Leave it out with {exclude}, or to read it, rename it or name it with {input}.",
            file.location,
        )


def _holds_records(options: ReadOptions, file: InputFile) -> bool:
    """Tell whether a file is a table or an archive, or starts with JSON that has the text field."""
    unforced = replace(options, input_format=None, split_on="line")  # JSON is looked for below
    with suppress(UnreadableError), open_content(file, unforced) as content:
        if content.format not in ("text", "json", "jsonl"):
            return True
        head = content.stream.read(_SEARCH_BYTES)
        if content.format == "text" and not head.lstrip().startswith((b"{", b"[{", b"[\n")):
            # A program's output may have a few log lines among the records.
            lines = head.splitlines()
            records = [line for line in lines if line.startswith(b'{"')]
            head = b"".join(records) if 2 * len(records) > len(lines) else b""
        wanted = {options.main_field.encode(), options.main_field.partition(".")[0].encode()}
        depth = 0
        for token in _KEY_OR_BRACE.finditer(head):
            depth += (token[0] == b"{") - (token[0] == b"}")
            if depth == 1 and token[2] and token[1] in wanted:
                return True
    return False


def sample_key_and_suffix(path: str) -> tuple[str, str]:
    """Split the name of a WebDataset's file. A sample's text, labels and picture share a key.

    >>> sample_key_and_suffix("a/0.label.cls")
    ('a/0', '.label.cls')
    """
    suffix = _SAMPLE_SUFFIXES.search(path)
    return (path[: suffix.start()], suffix[0]) if suffix else (path, "")


def sample_labels(files: Mapping[str, InputFile]) -> list[str]:
    """If these files are a WebDataset's samples, return those that are not a sample's text."""
    others = {path: sample_key_and_suffix(path) for path in files if not path.endswith(".txt")}
    if 3 * len(others) < len(files):
        return []
    keys = {sample_key_and_suffix(path)[0] for path in files if path.endswith(".txt")}
    suffixes = [
        suffix
        for path, (key, suffix) in others.items()
        if key in keys
        and (
            not format_of_name(suffix)
            or (suffix.endswith(".json") and files[path].size < HEAD_BYTES)
        )
    ]
    are_samples = len(keys) > 1 or any(key[-1:].isdigit() for key in keys)
    label_suffixes = set(suffixes) if are_samples and 3 * len(suffixes) >= len(files) else set()
    return [path for path, (_, suffix) in others.items() if suffix in label_suffixes]
