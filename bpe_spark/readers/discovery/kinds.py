"""Group files by kind: records, texts, archives, and what may be a copy of another file."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from posixpath import basename

from bpe_spark.readers.archive_members import member_names
from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import (
    UnreadableError,
    ending_of_name,
    format_of_name,
    is_script_or_config,
)
from bpe_spark.readers.discovery.non_data import may_be_data, sample_key_and_suffix
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.readers.splits import InputFile

Files = Mapping[str, InputFile]  # by their paths inside a folder or an archive
Groups = dict[str, list[str]]  # paths, by the label that a refusal shows

OTHER_FILES = "the other files"
_FEW_FILES = 20
# What browsers, file managers and wget add to a name that is taken.
_COPY_MARK = re.compile(r"( ?\(\d+\)|( -)? [Cc]opy( \d+| \(\d+\))?)(?=(\.\w+)*$)|\.\d$")


def grouped(paths: Iterable[str], label_of: Callable[[str], str]) -> Groups:
    groups = defaultdict(list)
    for path in paths:
        groups[label_of(path)].append(path)
    return groups


def _kind_of_name(path: str) -> str:
    format_name = format_of_name(path.rpartition("/")[2])
    if format_name is None:
        return "unknown"
    return (
        "archives" if format_name in ARCHIVES else "texts" if format_name == "text" else "records"
    )


def _format_of_content(file: InputFile, options: ReadOptions) -> str | None:
    with suppress(UnreadableError), open_content(file, options) as content:
        return content.format
    return None


def has_record_names(paths: Iterable[str]) -> bool:
    return any(_kind_of_name(path) == "records" and may_be_data(path) for path in paths)


def is_folder_of_records(files: Files, options: ReadOptions) -> bool:
    """Tell whether a folder's data are records or archives, so that its logs and scripts are not.

    Where names do not tell, as with Spark's `part-00000`, the largest files are opened.
    """
    if has_record_names(files):
        return True
    kinds = grouped(files, _kind_of_name)
    loose_count = len(files) - len(kinds["archives"])
    packed_bytes = sum(files[path].size for path in kinds["archives"])
    is_mostly_packed = 2 * packed_bytes > sum(file.size for file in files.values())
    if is_mostly_packed and loose_count <= max(_FEW_FILES, len(kinds["archives"])):
        return True
    unknown = [files[path] for path in kinds["unknown"] if may_be_data(path) and len(files) > 1]
    probes = 3 if len(unknown) <= _FEW_FILES else 1  # a source tree may hold a little JSON
    largest = heapq.nlargest(probes, unknown, key=lambda file: file.size)
    return any(
        _format_of_content(file, options) not in (None, "text", *ARCHIVES) for file in largest
    )


def by_kind(files: Files, options: ReadOptions, has_records: bool) -> Groups:
    """Group files into records, texts and archives. Those that tasks will skip are in no group."""
    kinds = grouped(files, _kind_of_name)
    archives, records = kinds["archives"], kinds["records"]
    texts = [path for path in kinds["texts"] if files[path].size]
    scripts = list(filter(is_script_or_config, kinds["unknown"]))
    unknown = [path for path in kinds["unknown"] if not is_script_or_config(path)]
    if archives and not (records or texts) and len(unknown) <= _FEW_FILES:
        # An archive may come with a picture or a PDF.
        unknown = [
            p for p in unknown if _format_of_content(files[p], options) not in (None, *ARCHIVES)
        ]
    if not has_records:
        return {"archives": archives, "texts": texts + scripts + records + unknown}
    if options.split_on:  # which shows that the texts are meant to be read
        return {"archives": archives, "other files": records + texts + unknown + scripts}
    return {"archives": archives, "records": records + unknown, "texts": texts and texts + scripts}


def by_extraction(files: Files, options: ReadOptions) -> Groups:
    """Set archives apart from the other files, if those include an archive's first members."""
    archives = [path for path in files if _kind_of_name(path) == "archives"]
    others = [*files.keys() - archives] if archives else []
    loose = grouped(others, basename)
    for archive in archives if loose else ():
        for member in islice(member_names(files[archive], options), _FEW_FILES):
            if any(f"/{path}".endswith(f"/{member}") for path in loose.get(basename(member), ())):
                return {"archives": archives, OTHER_FILES: others}
    return {}


def source_files(paths: Collection[str]) -> list[str]:
    """Return the scripts and texts, if the scripts are too many to be skipped beside records."""
    if sum(map(is_script_or_config, paths)) <= max(_FEW_FILES, len(paths) / 2):
        return []
    return [path for path in paths if is_script_or_config(path) or _kind_of_name(path) == "texts"]


def by_copy_mark(files: Files) -> Groups:
    """Set `a (1).jsonl` apart from `a.jsonl`. A text is a copy only if it has the same size."""

    def is_copy(path: str) -> bool:
        may_be_marked = "(" in path or " " in path or path[-2:-1] == "."  # the regex is slow
        original = _COPY_MARK.sub("", path) if may_be_marked else path
        if original == path or original not in files:
            return False
        return _kind_of_name(original) == "records" or files[path].size == files[original].size > 0

    return grouped(files, lambda path: "copies" if is_copy(path) else OTHER_FILES)


def by_ending(paths: Collection[str]) -> Groups:
    """Group files by their endings, if a name occurs with two, as `a.jsonl` and `a.parquet`."""
    suffixes = {path[path.find(".", path.rfind("/") + 1) :] for path in paths}
    if len(set(map(ending_of_name, suffixes))) < 2:
        return {}
    endings = {path: ending_of_name(path) for path in paths}
    rivals = next(_rival_endings(endings), ())
    return grouped(paths, lambda path: (endings[path] in rivals and endings[path]) or OTHER_FILES)


def _rival_endings(endings: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each pair of endings under which one name occurs."""
    plain_folder, kind_of = cache(_without_formats), cache(_kind_of_name)
    of_stem: dict[str, str] = {}
    of_folder: dict[str, str] = {}  # Spark writes a table as a folder
    for path, ending in endings.items():
        if kind_of(ending) == "records":
            folder, _, stem = path.removesuffix(ending).rpartition("/")
            of_folder.setdefault(plain_folder(folder), ending)
            first = of_stem.setdefault(f"{plain_folder(folder)}/{stem}".lstrip("/"), ending)
            if first != ending:
                yield first, ending
        if ending and (uncompressed := path.rpartition(".")[0]) in endings:
            yield endings[uncompressed], ending
    for stem in sorted(of_stem.keys() & of_folder.keys()):
        if of_stem[stem] != of_folder[stem]:
            yield of_stem[stem], of_folder[stem]


def _without_formats(folder: str) -> str:
    """Drop the names of formats from a folder's path.

    >>> _without_formats("web/parquet"), _without_formats("web.jsonl")
    ('web', 'web')
    """
    names = (n for n in folder.split("/") if "." in n or _kind_of_name(f".{n}") != "records")
    return "/".join(name.removesuffix(ending_of_name(name)) for name in names)


def by_sample_text(paths: Collection[str]) -> Groups:
    """Group a WebDataset's texts by suffix if most samples have several: `0.txt`, `0.label.txt`."""
    texts = {path: sample_key_and_suffix(path) for path in paths if path.endswith(".txt")}
    sample_count = len({key for key, _ in texts.values()})
    counts = Counter(suffix for _, suffix in texts.values())
    common = [path for path in texts if counts[texts[path][1]] > max(sample_count / 2, 1)]
    return grouped(common, lambda path: texts[path][1])
