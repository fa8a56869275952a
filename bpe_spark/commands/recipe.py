"""Read a recipe: the TOML file that names a run's sources and stages, for `build`.

A key is a flag of `encode` in a source's table, and one of `mix` in a stage's. At the top level it
applies to all sources or to all stages, whichever have that flag.
"""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from bpe_spark.commands.arguments import BuildArguments, EncodeArguments, MixArguments
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.options import Option, Options
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.layout import INDEX
from bpe_spark.shards.loss_mask import LOSS
from bpe_spark.shards.manifest import EncodeManifest
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.provenance import carried_schema
from bpe_spark.shards.stages import SOURCES, STAGES
from bpe_spark.storage import Location
from bpe_spark.storage.scopes import scoped
from bpe_spark.weights import by_name, names_text

Table = dict[str, Any]
_SET_BY_BUILD = {
    *("output", "overwrite", "dry_run", "append", "storage_options", "input_key"),
    *("shards", "validation_shards", "names", "select", "after"),
}
# Both commands have these. At the top level, any other that both have goes to the stages.
_FOR_SOURCES, _FOR_BOTH = {"where", "loss_on"}, {"shard_tokens", "dtype"}
_NAME = re.compile(r"[A-Za-z0-9][\w-]*", re.ASCII)


def _keys_of(arguments: type[Options]) -> dict[str, Option]:
    """Map the keys that a table may have to their options: both `weight` and `weights`."""
    options = [one for name, one in arguments.declared.items() if name not in _SET_BY_BUILD]
    return {key: one for one in options for key in (one.name, one.flag or one.name)}


_SOURCE_KEYS, _STAGE_KEYS = _keys_of(EncodeArguments), _keys_of(MixArguments)
_TOP_KEYS = _SOURCE_KEYS | _STAGE_KEYS | {key: _SOURCE_KEYS[key] for key in _FOR_SOURCES}


@dataclass(frozen=True)
class RecipeSource:
    """A folder of shards. `build` writes it if it has `encoding`."""

    folder: Location
    encoding: EncodeArguments | None
    is_validation_only: bool
    where: str | None = None  # for one that is encoded already

    @property
    def has_inner_sources(self) -> bool:
        return self.encoding is None or bool(self.encoding.source_field)

    def may_have(self, inner_source: str) -> bool:
        """Whether its documents may be of this source. Only a finished `encode` lists them all."""
        manifest = None if self.encoding else self._finished.manifest
        return not isinstance(manifest, EncodeManifest) or inner_source in manifest.sources

    @property
    def has_validation(self) -> bool:
        if self.encoding is None:
            return self._finished.has_validation
        return self.encoding.validation_fraction > 0

    @cached_property
    def has_prompts(self) -> bool:
        if self.encoding is None:
            return LOSS in carried_schema(self._finished.tables()[0]).names
        return bool(self.encoding.chat_fields or self.encoding.learned)

    @cached_property
    def _finished(self) -> ShardFolder:
        """The folder of a source that `build` does not write. Opening it lists all its files."""
        return ShardFolder.open(self.folder)


class Selection(NamedTuple):
    """The documents of a source that meet its condition, and those of any that it is from."""

    source: str
    conditions: list[str]


@dataclass
class Recipe:
    """A recipe's sources, selections and stages, each by its name and in order."""

    file: Location
    output: Location
    storage_options: Mapping[str, Any]
    sources: dict[str, RecipeSource] = field(default_factory=dict)
    selections: dict[str, Selection] = field(default_factory=dict)
    stages: dict[str, Table] = field(default_factory=dict)  # the keywords of `mix`

    @classmethod
    def read(cls, arguments: BuildArguments) -> Self:
        """Read the file, and refuse a wrong key, value or name."""
        file = Location.of(arguments.recipe, arguments.storage_options)
        try:
            top = tomllib.loads(file.read_bytes().decode("utf-8-sig"))
        except ValueError as error:
            raise refusal("Cannot read {}: {}. Save it as TOML, in UTF-8.", file, error) from error
        options = scoped(arguments.storage_options, [str(file), *_texts_in(top)])
        file = Location.of(str(file), options)
        sources, stages = top.pop("sources", None), top.pop("stages", None)
        with _reported_at(file):
            if not (sources and isinstance(sources, dict) and _are_tables(list(sources.values()))):
                raise BpeSparkError("it has no sources. Write each as a table, [sources.NAME].")
            if not (stages and _are_tables(stages)):
                raise BpeSparkError("it has no stages. Write each as a table, [[stages]].")
            output = _beside(file, _text(top, "output", "the folder to write"))
            top = _values(file, top, _TOP_KEYS)
            if not any("input" in table for table in sources.values()):
                for key in _FOR_SOURCES & top.keys():
                    raise refusal("{} is for sources with an input. Move it into a table.", key)
        recipe = cls(file, Location.of(output, options), options)
        for_stages = {k: v for k, v in top.items() if k in _STAGE_KEYS and k not in _FOR_SOURCES}
        for_sources = {k: v for k, v in top.items() if k not in for_stages or k in _FOR_BOTH}
        for name, table in sources.items():
            with _reported_at(f"{file}, [sources.{name}]"):
                recipe._add_source(name, table, for_sources)
        for number, table in enumerate(stages, 1):
            with recipe.reporting(table.get("name", number)):
                recipe._add_stage(table, for_stages)
        return recipe

    def reporting(self, stage: object) -> AbstractContextManager[None]:
        """Name the recipe and this stage in any refusal."""
        return _reported_at(f"{self.file}, stage {stage}")

    def stage_folder(self, stage: str) -> Location:
        return self.output / STAGES / stage

    def sources_weighed_in(self, stage: str) -> list[str]:
        """List the sources that may give training documents to a stage."""
        weights = by_name("weights", self.stages[stage].get("weights", ()))
        roots = {self._root_of(name) for name, weight in weights.items() if float(weight)}
        return [
            name
            for name, source in self.sources.items()
            if not source.is_validation_only
            if not weights or name in roots or (None in roots and source.has_inner_sources)
        ]

    def mix_arguments(self, stage: str, sources: list[str]) -> MixArguments:
        """Make the arguments that write a stage from these sources. Some may have no weight."""
        options, earlier = dict(self.stages[stage]), list(self.stages)
        given = options.get("weights", ())
        apart = [name for name in sources if self.sources[name].is_validation_only]
        trained = [name for name in sources if name not in apart]
        weights = {name: w for name, w in by_name("weights", given).items() if float(w)}
        if weights:
            # A source inside a folder may have 0, so that the folder's weight is for the rest.
            inner = by_name("weights", given).keys() - {*self.sources, *self.selections}
            zeros = [*trained, *(n for n in inner if self._root_of(n) in (*trained, None))]
            options["weights"] = dict.fromkeys(sorted(zeros), "0") | weights
        exempt = "".join(f"folder = '{name}' OR " for name in apart)
        conditions = [exempt + _all_of([options["where"]])] if "where" in options else []
        for name in sources:
            if where := self.sources[name].where:
                conditions.append(f"folder != '{name}' OR {_all_of([where])}")
        options |= {
            "output": str(self.stage_folder(stage)),
            "shards": [str(self.sources[name].folder) for name in trained],
            "validation_shards": [str(self.sources[name].folder) for name in apart],
            "names": [*trained, *apart],
            "select": {
                n: _all_of(one.conditions) for n, one in self.selections.items() if n in weights
            },
            "where": _all_of(conditions) or None,
            "after": [
                str(self.stage_folder(name)) for name in earlier[: earlier.index(stage)][-1:]
            ],
            "storage_options": self.storage_options,
        }
        defaults: Table = {"format": INDEX, "shuffle": True}
        return MixArguments(**defaults | options)

    def _root_of(self, weighted: str) -> str | None:
        """Return the source that a weight draws from, or None for a name inside any of them."""
        name = self.selections[weighted].source if weighted in self.selections else weighted
        return name.partition(".")[0] if name.partition(".")[0] in self.sources else None

    def _add_source(self, name: str, table: Table, shared: Table) -> None:
        _require_plain_name(name, [*self.sources, *self.selections])
        kinds = [key for key in ("input", "shards", "from") if key in table]
        if len(kinds) != 1:
            raise BpeSparkError("give it exactly one of input, shards and from.")
        if "from" in table:
            self._add_selection(name, table)
            return
        is_apart = table.pop("validation_only", table.pop("validation-only", False))
        if not isinstance(is_apart, bool):
            raise BpeSparkError("validation_only is true or false.")
        if "shards" in table:
            path = _beside(self.file, _text(table, "shards", "a folder of shards"))
            where = _values(self.file, table, {"where": MixOptions.declared["where"]}).get("where")
            folder = Location.of(path, self.storage_options)
            self.sources[name] = RecipeSource(folder, None, is_apart, where)
            return
        options = shared | _values(self.file, table, _SOURCE_KEYS)
        options |= {"validation_fraction": 0.0} if is_apart else {}
        if "tokenizer" not in options:
            raise BpeSparkError("it has no tokenizer. Name one here, or at the top for all.")
        folder = self.output / SOURCES / name
        encoding = EncodeArguments(
            **options, output=str(folder), storage_options=self.storage_options
        )
        self.sources[name] = RecipeSource(folder, encoding, is_apart)

    def _add_selection(self, name: str, table: Table) -> None:
        parent = _text(table, "from", "a source's name")
        where = _values(self.file, table, {"where": MixOptions.declared["where"]}).get("where")
        if where is None:
            raise BpeSparkError("a selection needs a condition. Add one, as where = 'tokens > 99'.")
        if parent not in self.sources and parent not in self.selections:
            known = names_text([*self.sources, *self.selections]) or "none"
            raise refusal("from names {!r}, and the sources above it are {}.", parent, known)
        root, conditions = self.selections.get(parent, (parent, [f"folder = '{parent}'"]))
        # A document belongs to the first that it matches, so this goes before the one it is from.
        ranked = list(self.selections.items())
        place = list(self.selections).index(parent) if parent in self.selections else len(ranked)
        ranked.insert(place, (name, Selection(root, [*conditions, where])))
        self.selections = dict(ranked)

    def _add_stage(self, table: Table, shared: Table) -> None:
        name = _text(table, "name", "its folder's name")
        _require_plain_name(name, list(self.stages))
        self.stages[name] = shared | _values(self.file, table, _STAGE_KEYS)
        given = self.stages[name].get("weights", ())
        if given and not by_name("weights", given):
            raise BpeSparkError("give each weight a name, as in weights = { web = 7, code = 3 }.")
        inner = [source for source in self.sources.values() if source.has_inner_sources]
        for weighted in by_name("weights", given):
            root = self._root_of(weighted)
            if root is None and not any(source.may_have(weighted) for source in inner):
                known = names_text([*self.sources, *self.selections])
                raise refusal("weights names {!r}, and the sources are {}.", weighted, known)
            if root and self.sources[root].is_validation_only:
                raise refusal("{} is for validation only. Take it out of the weights.", root)
        if not self.sources_weighed_in(name):
            raise BpeSparkError("every source is for validation only. Add one to train on.")
        self.mix_arguments(name, self.sources_weighed_in(name))


@contextmanager
def _reported_at(place: object) -> Iterator[None]:
    """Put the place in the recipe before a refusal, and write its options as the recipe does."""
    try:
        yield
    except BpeSparkError as error:
        message = error.message.render(_as_key)
        raise refusal("{}: {}", place, message) from None


def _as_key(name: str, value: str) -> str:
    if name == "overwrite" or not value:
        return name
    return f"{name} = {value.lower()}" if value in ("True", "False") else f'{name} = "{value}"'


def _all_of(conditions: list[str]) -> str:
    """Join conditions. Each ends its line, since it may end in a comment."""
    return " AND ".join(f"({condition}\n)" for condition in conditions)


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []


def _are_tables(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, dict) for value in values)


def _text(table: Table, key: str, meaning: str) -> str:
    """Take a required text out of a table."""
    if not (isinstance(value := table.pop(key, None), str) and value):
        raise BpeSparkError(f'it needs {key} = "...", {meaning}.')
    return value


def _require_plain_name(name: str, taken: list[str]) -> None:
    """Refuse a name that could not be a folder's, on any system."""
    if not _NAME.fullmatch(name):
        raise refusal("{!r} cannot be a name. Use ASCII letters, digits, - and _.", name)
    if name.lower() in map(str.lower, taken):
        raise refusal("the name {!r} is taken. Choose another.", name)


def _values(file: Location, table: Table, keys: Mapping[str, Option]) -> Table:
    """Check a table's values, and return them by keyword, with their paths made whole."""
    values = {}
    for key, value in table.items():
        if (declared := keys.get(key.replace("-", "_"))) is None:
            close = difflib.get_close_matches(key, keys, 1)
            remedy = f"Did you mean {close[0]!r}?" if close else "See the manual on recipes."
            raise refusal("there is no key {!r} here. {}", key, remedy)
        value = declared.accept(dict(_dotted(value)) if isinstance(value, dict) else value)
        if declared.names_files and declared.repeats:
            value = [_beside(file, path) for path in value]
        elif declared.names_files and not _is_hub_name(file, declared, value):
            value = _beside(file, value)
        values[declared.name] = value
    return values


def _dotted(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Undo TOML's reading of `web.el = 2` as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _is_hub_name(file: Location, declared: Option, value: str) -> bool:
    if declared.name != "tokenizer" or value.startswith("."):
        return False
    return not (file.parent / value).exists()


def _beside(file: Location, path: str) -> str:
    return path if path.startswith(("/", "~")) or ":/" in path else str(file.parent / path)
