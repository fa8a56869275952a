"""Match `include` and `exclude` against paths inside an input, as git matches `.gitignore`."""

import fnmatch
from collections.abc import Collection, Sequence
from dataclasses import replace

from bpe_spark.errors import BpeSparkError, dead_end, named, refusal
from bpe_spark.progress import log
from bpe_spark.readers.archive_members import member_names
from bpe_spark.readers.detection import compression_of_name, format_of_name
from bpe_spark.readers.discovery.non_data import is_hidden
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.readers.splits import InputFile
from bpe_spark.storage.globs import Glob


class Filters:
    """The patterns of `include` and `exclude`. `used` collects those that have matched."""

    def __init__(self, options: ReadOptions) -> None:
        self._include, self._exclude = options.include, options.exclude
        self._globs = {text: Glob(glob_parts(text)) for text in (*self._include, *self._exclude)}
        self.used: set[str] = set()

    def excludes(self, path: str) -> bool:
        return bool(self._exclude) and self._matches(self._exclude, path)

    def includes(self, path: str) -> bool:
        return not self._include or self._matches(self._include, path)

    def by_include(self, included: Collection[str]) -> list[list[str]]:
        """Return the paths that each `include` pattern matches."""
        if len(self._include) < 2:
            return [list(included)]
        return [[path for path in included if self._matches([p], path)] for p in self._include]

    def refuse_near_misses(self, urls: Collection[str]) -> None:
        """Refuse an unused `exclude` that would match at another depth or in another case."""
        for pattern in self._exclude:
            if pattern in self.used:
                continue
            loose = "*/" + pattern.removeprefix("./").strip("/").lower()
            meant = [url for url in urls if fnmatch.fnmatchcase(f"{url.lower()}/", f"{loose}/*")]
            if 0 < len(meant) < len(urls):
                raise refusal(
                    "{exclude} {!r} matches nothing, so {} would be read. A pattern with a slash "
                    "starts inside the input, '**/' stands for any folders, and case matters.",
                    pattern,
                    min(meant),
                )

    def unused(self) -> list[tuple[str, str]]:
        """Return each pattern that has matched nothing, after the name of its option."""
        patterns = [("include", pattern) for pattern in self._include]
        # Hidden files are left out before any pattern sees them.
        patterns += [("exclude", p) for p in self._exclude if not is_hidden(p.removeprefix("./"))]
        return [(option, pattern) for option, pattern in patterns if pattern not in self.used]

    def _matches(self, patterns: Sequence[str], path: str) -> bool:
        matching = {p for p in patterns if self._globs[p].matches(path)}
        self.used |= matching
        return bool(matching)


def glob_parts(pattern: str) -> list[str]:
    """Split a pattern into names. One with no slash inside it matches at any depth.

    >>> glob_parts("*.tmp"), glob_parts("logs/*")
    (['**', '*.tmp'], ['logs', '*'])
    """
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    return parts if "/" in pattern.rstrip("/") else ["**", *parts]


def may_match_in_archives(pattern: str, files: Sequence[InputFile], options: ReadOptions) -> bool:
    """Tell whether an `exclude` pattern matches a member, or may match one of an inner archive."""

    def may_be_archive(name: str) -> bool:
        format_name = format_of_name(name)
        return format_name in ARCHIVES if format_name else compression_of_name(name) is not None

    filters = Filters(replace(options, exclude=(pattern,)))
    is_forced = options.input_format in ARCHIVES
    archives = [file for file in files if is_forced or may_be_archive(file.location.name)]
    if archives:
        log.info(f"Looking for {pattern!r} among the members of {len(archives):,} packed files.")
    names = (name for file in archives for name in member_names(file, options))
    return any(filters.excludes(name) or may_be_archive(name) for name in names)


def unmatched_pattern(option: str, pattern: str) -> BpeSparkError:
    return dead_end(
        "{} {!r} matches no file or folder. A pattern with a slash starts inside the input. "
        "Correct it, or leave it out.",
        named(option),
        pattern,
    )
