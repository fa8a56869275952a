"""What a folder of mixed files holds, where names alone do not tell, and which mixtures stop."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

from bpe_spark.errors import Message, refusal
from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import (
    UnreadableError,
    ending_of_name,
    format_of_name,
    is_script_or_config,
)
from bpe_spark.readers.discovery.copies import namesakes, telling_apart
from bpe_spark.readers.discovery.filters import exclusions
from bpe_spark.readers.discovery.non_data import may_be_data, sample_part
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.readers.splits import InputFile
from bpe_spark.storage import Location
from bpe_spark.storage.walk import Entry, Walk

FEW = 20  # files


def locate_in(walk: Walk, name: str) -> Location:
    """A table may list files outside the input, which go by their whole URL."""
    is_whole = name.startswith("/") or "://" in name
    return Location(name, walk.root.options) if is_whole else walk.locate(name)


def starts_with_records(
    walk: Walk, files: dict[str, tuple[str, Entry]], options: ReadOptions
) -> bool:
    """Where names do not tell, the content of the largest such files does."""
    unknown = [name for name in files if _format(name) is None and may_be_data(name)]
    for name in heapq.nlargest(3 * (len(files) > 1), unknown, key=lambda name: files[name][1].size):
        file = InputFile(locate_in(walk, name), 0, "")
        with suppress(UnreadableError), open_content(file, options) as content:
            if content.format not in ("text", *ARCHIVES):
                return True
            if len(unknown) > FEW:
                break  # a tree of source code may hold a little JSON
    return False


def is_mostly_packed(files: dict[str, tuple[str, Entry]]) -> bool:
    """Archives with a few small files beside them, which are then judged as beside records."""
    loose = [entry.size for name, (_, entry) in files.items() if _format(name) not in ARCHIVES]
    packed = sum(entry.size for _, entry in files.values()) - sum(loose)
    return packed > sum(loose) and len(loose) <= max(FEW, len(files) - len(loose))


def _format(name: str) -> str | None:
    return format_of_name(name.rpartition("/")[2])


def is_plain_text(walk: Walk, name: str, options: ReadOptions) -> bool:
    """A `.txt` may hold JSON Lines, or nothing."""
    file = InputFile(locate_in(walk, name), 0, "")
    with suppress(UnreadableError), open_content(file, options) as content:
        return content.format == "text" and bool(content.stream.read(1))
    return False


def refuse_mixture(
    source: object,
    names: Collection[str],
    options: ReadOptions,
    has_records: bool,
    remedy: Message,
    is_text: Callable[[str], bool] = lambda _: True,
) -> None:
    """Stop where some files may be copies, or no data. `remedy` says how to read them all."""
    for one, other in namesakes(names):
        raise refusal(
            "{} holds {} and {}, which may be the same documents twice. "
            "Leave one out with {} or with {}. {}",
            *(source, one, other, exclusions([telling_apart(one, other)])),
            *(exclusions([telling_apart(other, one)]), remedy),
        )
    if options.input_format == "text":
        return
    by_ending = defaultdict(list)
    for name in names:
        by_ending[ending_of_name(name)].append(name)
    texts = [name for end, own in by_ending.items() if _format(end) == "text" for name in own]
    packed = [name for end, own in by_ending.items() if _format(end) in ARCHIVES for name in own]
    formats = set(map(_format, by_ending))
    if packed and (formats - {None, "text", *ARCHIVES} or (texts and not has_records)):
        strays, doubt = packed, "archives beside other data, and they may be copies"
    elif has_records and sum(map(is_script_or_config, names)) > max(FEW, len(names) / 2):
        raise refusal(
            "{} holds mostly source files, and some records. Choose the records with {include}, "
            "or read every file as a document with {input_format:text}.",
            source,
        )
    elif has_records and not options.split_on and len(texts) < len(names):
        strays = texts if len(texts) > FEW else list(filter(is_text, texts))
        doubt = "text files beside records, and they may be notes or lists"
    else:
        return
    if strays:
        patterns = sorted({f"*{ending_of_name(name)}" for name in strays})
        raise refusal(
            "{} holds {} ({:,}, such as {}). Leave them out with {}. {}",
            *(source, doubt, len(strays), min(strays), exclusions(patterns), remedy),
        )


def refuse_rival_texts(archive: Location, names: Collection[str]) -> None:
    """A WebDataset's `0.label.txt` may be a label of `0.txt`, or a second document."""
    parts = [sample_part(name) for name in names if name.endswith(".txt")]
    samples = len(dict(parts))
    counts = Counter(part for _, part in parts)
    usual = sorted(part for part, count in counts.items() if count > max(samples / 2, 1))
    if len(usual) > 1:
        raise refusal(
            "The samples of {} have several texts each ({}), and some may be labels. Leave "
            "those out, as with {}, or read them all with {input_format:text}.",
            *(archive, ", ".join(usual), exclusions([f"*{max(usual, key=len)}"])),
        )
