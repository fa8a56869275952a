"""Refuse an input that holds more than one dataset, and print the flags that choose each."""

import glob
import re
import shlex
from collections.abc import Callable, Collection, Iterator
from itertools import filterfalse
from posixpath import basename, splitext

from fsspec.utils import glob_translate

from bpe_spark.errors import Message, named, refusal
from bpe_spark.readers.detection import ending_of_name
from bpe_spark.readers.discovery import kinds, subsets
from bpe_spark.readers.discovery.filters import Filters, glob_parts
from bpe_spark.readers.discovery.kinds import OTHER_FILES, Files, Groups
from bpe_spark.readers.discovery.non_data import sample_key_and_suffix
from bpe_spark.readers.options import ReadOptions
from bpe_spark.storage import Location
from bpe_spark.storage.walk import Walk

_GROUPS_SHOWN = 20
_FEW_PATTERNS, _MOST_PATTERNS = 4, 20
_ALL_SPLITS = Message("or to read all, use {include} '*'")
_AS_TEXT = Message("or to read every file as a document, use {input_format:text}")
_EACH_KIND = Message("or to read several, give each its own {include}")
_EACH_INPUT = Message("or to read both, give each its own {input}")
_UNPACK = Message("or to read several, unpack it, and give each its own {include}")


def require_one_dataset(
    source: str,
    files: Files,
    options: ReadOptions,
    has_records: bool,
    *,
    walk: Walk | None = None,
    not_included: Collection[str] = (),
    archive: Location | None = None,
    has_samples: bool = False,
) -> None:
    """Refuse the files of a folder's `walk`, or of an `archive`, if they fall into several groups.

    `not_included` are the files that `include` left out. The printed flags leave them out too.
    """
    # Files that two `include` patterns ask for are meant to be read together.
    for paths in Filters(options).by_include(files) if walk else [list(files)]:
        for what, groups, advice in _groupings(
            files, paths, options, has_records, walk, has_samples
        ):
            groups = {label: group for label, group in groups.items() if group}
            # A config such as `default` may have all the files of the others.
            lists = list(groups.values())
            if lists[1:] and max(map(len, lists)) < len(set().union(*lists)):
                raise refusal(
                    "{} holds {}. To read one, {}:{} {}.",
                    source,
                    what,
                    "add its flags"
                    if archive
                    else Message("give its flags in place of any {include}"),
                    _describe_choices(groups, not_included, files, archive),
                    advice,
                )


def _groupings(
    files: Files,
    paths: list[str],
    options: ReadOptions,
    has_records: bool,
    walk: Walk | None,
    has_samples: bool,
) -> Iterator[tuple[str, Groups, Message]]:
    """Yield each way to group the paths, with what to call the groups and how to read them all."""
    chosen = files if len(paths) == len(files) else {path: files[path] for path in paths}
    each_kind = _EACH_KIND if walk else _UNPACK
    if has_records and (sources := kinds.source_files(paths)):
        groups = {"source files": sources, OTHER_FILES: [*files.keys() - sources]}
        yield "both source files and records", groups, _AS_TEXT
    yield "what may be the same documents twice", kinds.by_copy_mark(chosen), each_kind
    yield "what may be the same documents in several forms", kinds.by_ending(paths), each_kind
    yield "several kinds of files", kinds.by_kind(chosen, options, has_records), each_kind
    if walk:  # whichever patterns ask for them
        groups = kinds.by_extraction(files, options)
        yield "an archive and files extracted from it", groups, _EACH_INPUT
    if has_samples and options.input_format != "text":
        yield "several texts for each sample", kinds.by_sample_text(paths), _AS_TEXT
    if "*" in options.include:
        return
    if walk:
        for groups in subsets.by_revision(paths, walk):
            yield "several revisions", groups, _ALL_SPLITS
    if walk and has_records:
        for groups in subsets.by_card(paths, walk):
            yield "several configs or splits, by its README", groups, _ALL_SPLITS
        for groups in subsets.by_dataset_dict(paths, walk):
            yield "several splits", groups, _ALL_SPLITS
    for groups in subsets.by_split_name(paths, has_records):
        yield "several splits", groups, _ALL_SPLITS


def _describe_choices(
    groups: Groups, not_included: Collection[str], files: Files, archive: Location | None
) -> Message:
    """List each group with its size and the flags that read it. Training splits come first."""
    labels = sorted(groups, key=lambda label: ("train" not in label, -len(groups[label]), label))
    in_groups = set().union(*groups.values())
    everything = in_groups.union(not_included, (path for path in files if files[path].size))
    choices = Message()
    for label in labels[:_GROUPS_SHOWN]:
        group = sorted(groups[label])
        unwanted = sorted((in_groups if archive else everything).difference(group))
        if archive:  # `include` does not reach its members, and `exclude` must spare the archive
            spared = [*group, archive.name, archive.url.lstrip("/")]
            flags = _flags("exclude", _patterns(unwanted, spared, labels))
        else:
            includes = _patterns(group, unwanted, [label])
            excludes = (
                [] if 0 < len(includes) <= _FEW_PATTERNS else _patterns(unwanted, group, labels)
            )
            is_shorter = excludes and (not includes or len(excludes) < len(includes))
            flags = _flags("exclude", excludes) if is_shorter else _flags("include", includes)
        size = f"{len(group):,} files, such as {group[0]}" if len(group) > 1 else group[0]
        choices = Message("{} {} ({}):{};", choices, label, size, flags)
    if len(labels) > _GROUPS_SHOWN:
        choices = Message("{} and {:,} more;", choices, len(labels) - _GROUPS_SHOWN)
    return choices


def _flags(option: str, patterns: list[str]) -> Message:
    if not patterns:
        return Message(" no short pattern picks these out, so move them to another folder")
    flags = Message()
    for pattern in patterns:
        flags = Message("{} {} {}", flags, named(option), shlex.quote(pattern))
    return flags


def _patterns(wanted: list[str], unwanted: list[str], labels: list[str]) -> list[str]:
    """Find patterns that match all wanted paths and no unwanted one, or none if it takes too many.

    >>> _patterns(["en/0.jsonl", "en/1.jsonl", "a.csv"], ["de/0.jsonl"], [])
    ['./en', '*.csv']
    """
    patterns: list[str] = []
    while wanted and len(patterns) < _MOST_PATTERNS:
        for pattern in _candidates(wanted[0], labels):
            matches = _matcher(pattern)
            if matches(wanted[0]) and not any(map(matches, unwanted)):
                patterns.append(pattern)
                wanted = list(filterfalse(matches, wanted))
                break
        else:
            return []
    return [] if wanted else patterns


def _candidates(path: str, labels: list[str]) -> Iterator[str]:
    """Yield patterns that may match the path, from the widest to the path itself."""
    yield from (f"*{label}*" for label in labels if label.isalpha())
    escaped = glob.escape(path)
    names = escaped.split("/")
    if ending := ending_of_name(escaped) or splitext(escaped)[1]:
        yield f"*{ending}"
    yield from ("./" + "/".join(names[:depth]) for depth in range(1, len(names)))
    yield from (f"{name}/" for name in names[1:-1])
    stem = basename(escaped).removesuffix(ending)
    if suffixes := sample_key_and_suffix(names[-1])[1]:
        yield f"*{suffixes}"
    if "*" not in stem:  # an escaped star would run into ours
        yield re.sub(r"\d.*", "*", stem) + ending
        yield re.sub(r"\d+", "*", stem) + ending
    yield f"*[0-9]{ending}"
    yield f"*{stem[-3:]}{ending}"
    yield f"./{escaped}"


def _matcher(pattern: str) -> Callable[[str], object]:
    """Match as `Filters` does, but by one regex, since each candidate meets every path."""
    whole = "/".join(glob_parts(pattern))
    return re.compile(f"{glob_translate(whole)}|{glob_translate(whole + '/**')}").match
