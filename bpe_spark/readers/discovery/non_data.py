"""Which files lie beside the data without being data, in a folder or in an archive."""

import re
from collections.abc import Collection, Iterable, Mapping

from bpe_spark.errors import Message, as_flag
from bpe_spark.readers.detection import HEAD_BYTES, format_of_name, is_script_or_config
from bpe_spark.readers.registry import ARCHIVES

HIDDEN_OR_MARKER = re.compile(
    r"\..*|_SUCCESS.*|_(common_)?metadata|_(started|committed)_.*|_temporary|_spark_metadata"
    r"|_delta_log|__MACOSX|.*_\$folder\$|Thumbs\.db|desktop\.ini",
    re.DOTALL,
)
# Names that only `datasets` gives. Its caches hold the text field, and are no data all the same.
_RESERVED = re.compile(r"(dataset_infos?|dataset_dict)\.json|cache-[0-9a-f]{16}.*\.arrow")
_METADATA = re.compile(
    rf"{_RESERVED.pattern}|(state|_?manifest)\.json|~\$.*"
    r"|(md5|sha\d+)sums(\.txt)?|.*\.(md5|sha1|sha256|sha512|crc|lock)|.*\.tar\.idx",
    re.IGNORECASE,
)
_DESCRIPTION = re.compile(
    r"((read[_-]?me|lisez-?moi|liesmich|l[eé][ea]me|leia-?me|leggimi|прочти\w*|自述文件|说明|お読みください)"
    r"([._ (\uff08-][\w()\uff08\uff09 .-]*)?"
    r"|(licen[cs]e|copying)([_.-][\w.-]+)?|notice|changelog|citation|checksums?)"
    r"(\.(md|txt|rst|cff))?",
    re.IGNORECASE,
)
# These may pass for records or for text. Any other script or config is known by its content.
_TOOLING = re.compile(
    r"(.*[._-])?config\.json|(executor|stats)\.json|requirements.*\.txt|.*\.(log(\.\d+)?|out|err|ipynb)(\.gz)?",
    re.IGNORECASE,
)
_LEFTOVER_ENDS = ("~", "#", ".bak", ".orig", ".rej", ".swp", ".crdownload", ".incomplete", ".aria2")
# `0.part` may be data, but not `0.jsonl.part`.
_LEFTOVER_AFTER_FORMAT = (".part", ".partial", ".download", ".tmp", ".temp", ".old", ".backup")
_LABEL_ENDS = (".cls", ".cls2", ".class", ".label", ".index", ".inx", ".id")
_SAMPLE_PARTS = re.compile(r"(\.[A-Za-z]\w*)+$")
BESIDE_SAMPLE = "it describes the .txt of the same name"


def may_be_data(name: str) -> bool:
    base = _base(name)
    return not (_METADATA.fullmatch(base) or _TOOLING.fullmatch(base) or _is_leftover(base))


def _is_leftover(base: str) -> bool:
    if base.endswith(_LEFTOVER_AFTER_FORMAT):
        return format_of_name(base.rpartition(".")[0]) is not None
    return base.endswith(_LEFTOVER_ENDS)


def original_of(name: str) -> str | None:
    """Name the file that a leftover is a version of: `d/a.jsonl` for `d/#a.jsonl#`."""
    if not _is_leftover(base := _base(name)):
        return None
    original = base.lstrip("#")[:-1] if base[-1] in "~#" else base.rpartition(".")[0]
    return name.removesuffix(base) + original


def is_reserved(name: str) -> bool:
    return _RESERVED.fullmatch(_base(name)) is not None


def is_description_or_script(name: str) -> bool:
    base = _base(name)
    is_text = format_of_name(base) in (None, "text")
    return bool(is_text and _DESCRIPTION.fullmatch(base)) or is_script_or_config(base)


def is_hidden(name: str) -> bool:
    return any(map(HIDDEN_OR_MARKER.fullmatch, name.split("/")))


def holds_records(names: Iterable[str]) -> bool:
    """Whether the names say that some of these files are tables or records."""
    formats = {format_of_name(_base(name)) for name in names if may_be_data(name)}
    return bool(formats - {None, "text", *ARCHIVES})


def find_non_data(names: Collection[str], beside_records: bool) -> dict[str, str]:
    """Find the paths whose names say that they are no data, and why: see `refuse_misnamed_data`.

    Among texts, or alone, a README is one more text.
    """
    bases = set(map(_base, names))
    leftovers = set(filter(_is_leftover, bases))
    bases -= leftovers
    metadata = set(filter(_METADATA.fullmatch, bases))
    texts = (name for name in bases if format_of_name(name) in (None, "text"))
    descriptions = set(filter(_DESCRIPTION.fullmatch, texts))
    formats = set(map(format_of_name, bases - metadata - descriptions))
    if not formats:
        described = metadata if descriptions else set()
    else:
        among_texts = formats - {None} == {"text"} and not beside_records
        described = metadata if among_texts else metadata | descriptions
    tooling = set(filter(_TOOLING.fullmatch, bases)) if beside_records else set()
    whys = dict.fromkeys(described, "it describes the data")
    whys |= dict.fromkeys(tooling, "it is a log, a config or a notebook beside records")
    whys |= dict.fromkeys(leftovers, "an editor or a download left it behind")
    non_data = {name: whys[_base(name)] for name in names if _base(name) in whys}
    jobs = tuple(
        n.removesuffix("executor.json") + "stats/" for n in non_data if _base(n) == "executor.json"
    )
    non_data |= {name: "it is a job's statistics" for name in names if name.startswith(jobs)}
    remedy = Message("name it with {input} to read it").render(as_flag)
    return {name: f"{why}; {remedy}" for name, why in non_data.items()}


def sample_part(name: str) -> tuple[str, str]:
    """WebDataset keeps a sample's text, labels and picture under one key.

    >>> sample_part("a/0.label.cls")
    ('a/0', '.label.cls')
    """
    found = _SAMPLE_PARTS.search(name)
    return (name[: found.start()], found[0]) if found else (name, "")


def beside_samples(sizes: Mapping[str, int]) -> list[str]:
    """The parts other than texts, if these files are samples. A sample may lack its text."""
    others = {name: sample_part(name) for name in sizes if not name.endswith(".txt")}
    if 3 * len(others) < len(sizes):
        return []
    keys = {sample_part(name)[0] for name in sizes if name.endswith(".txt")}
    labels = [
        part
        for name, (key, part) in others.items()
        if key in keys
        and (format_of_name(part) is None or (part.endswith(".json") and sizes[name] < HEAD_BYTES))
    ]
    are_samples = len(keys) > 1 or any(key[-1:].isdigit() for key in keys)
    parts = set(labels) if are_samples and 3 * len(labels) >= len(sizes) else set()
    return [name for name, (_, part) in others.items() if part in parts]


def unpacked_labels(sizes: Mapping[str, int]) -> list[str]:
    """In a folder, only WebDataset's own suffixes tell: `day1.py` is no label of `day1.txt`."""
    labels = {name for name in sizes if name.endswith(_LABEL_ENDS)}
    return [name for name in beside_samples(sizes) if name in labels] if labels else []


def summarized(why: str, count: int) -> str:
    """For one entry that stands for them all, since they may be millions."""
    return why + f"; the same goes for {count - 1:,} more" * (count > 1)


def count_unread(entries: Iterable[Mapping[str, str]]) -> int:
    """The files that a manifest's entries stand for."""
    others = (re.search(r"; \D+([\d,]+) more$", entry["why"]) for entry in entries)
    return sum(1 + int(found[1].replace(",", "")) if found else 1 for found in others)


def _base(name: str) -> str:
    return name.rpartition("/")[2]
