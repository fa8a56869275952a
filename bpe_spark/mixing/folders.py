"""Open the folders that a mix reads, and work out what the mix inherits from them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from bpe_spark.errors import dead_end, refusal
from bpe_spark.mixing.naming import SourceNames
from bpe_spark.mixing.source_shards import Size, Sizes, SourceShards, source_shards_of, source_stats
from bpe_spark.shards.checks import require_readable
from bpe_spark.shards.folder import (
    TOKENIZER_FOLDER,
    TOKENIZER_MODEL,
    ShardFolder,
    widest,
    with_indexed,
)
from bpe_spark.shards.holdout import Holdouts
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import LOSS
from bpe_spark.shards.manifest import MixManifest
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.provenance import (
    ADDRESS,
    DOCUMENT_HASH,
    FOLDER,
    MASK_HASH,
    TEXT_HASH,
    carried_schema,
)
from bpe_spark.shards.separators import layout_around
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.stages import is_built, open_folders
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.inputs import INPUTS_NAME, Inputs
from bpe_spark.storage.manifest import FileRecord, verify_files, verify_sizes
from bpe_spark.storage.migrations import recorded_option
from bpe_spark.storage.options import StoreOptions
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.io.hugging_face.model_setup import ChatFiles
from bpe_spark.tokenizer.io.origin import Origin
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.weights import by_name


class MixInputs:
    """Opens the folders of a mix and its earlier stages, and refuses those that cannot be mixed."""

    def __init__(self, options: MixOptions, store: StoreOptions) -> None:
        paths, self._options = (*options.shards, *options.validation_shards), options
        for built in filter(is_built, map(store.location, paths)):
            raise refusal("{} is a recipe's output. Name a folder in its stages or sources.", built)
        self.folders = [ShardFolder.open(store.location(path)) for path in paths]
        self.names = list(options.names or (str(folder.location) for folder in self.folders))
        self._validation_only = range(len(options.shards), len(paths))
        self.holdouts = Holdouts(self.folders, self._validation_only)
        urls = [folder.location.real_url for folder in self.folders]
        for number, (folder, url) in enumerate(zip(self.folders, urls, strict=True)):
            if urls.count(url) > 1:
                raise refusal(
                    "{} is given twice. Give it once, with a larger {weights}.", folder.location
                )
            if not folder.shards(None if number in self._validation_only else "train"):
                raise refusal(
                    "{} has no training tokens. Leave it out of {shards}.", folder.location
                )
            verify_sizes(folder.location, folder.files)
        self._widest = widest(self.folders)
        named = [stage for path in options.after for stage in open_folders(store.location(path))]
        self.earlier = _with_earlier_stages(named)
        for stage in self.earlier:
            self._widest.require_same_tokens(stage)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return self._widest.tokenizer()

    @cached_property
    def source_shards(self) -> SourceShards:
        """Every shard. Its source is its folder, unless shares go by the documents' sources."""
        source_shards: SourceShards = {"train": []}
        options, address = self._options, 0
        naming = source_names_of(options)
        for number, (folder, name) in enumerate(zip(self.folders, self.names, strict=True)):
            is_apart = number in self._validation_only
            is_whole = is_apart or not options.weighs_inner_sources or naming.is_whole(name)
            keeps_folders = FOLDER in self._schemas[number].names and not options.names
            copies = {} if options.deduplicate else _most_copies(folder)
            for split in folder.manifest.splits:
                shards = source_shards.setdefault("validation" if is_apart else split, [])
                for shard in source_shards_of(folder.shards(split)):
                    shards.append(
                        shard._replace(
                            source=name if is_whole else naming,
                            folder=number,
                            folder_name=None if keeps_folders else name,
                            address=address,
                            copies=copies,
                            where=options.where,
                        )
                    )
                    address += shard.shard.tokens
        return source_shards

    @property
    def depended_on(self) -> list[ShardFolder]:
        """The folders that the mix must not replace, with those that an index among them reads."""
        return [*with_indexed(self.folders), *self.earlier]

    @property
    def earlier_shards(self) -> list[Shard]:
        """The provenance of all that the earlier stages train on."""
        return [shard for stage in self.earlier for shard in stage.tables("train")]

    @property
    def stages_that_may_leak(self) -> list[ShardFolder]:
        """The earlier stages that were not kept apart from this mix's validation split."""
        ours, all_folders = self.validation_folders, [*self.folders, *self.earlier]
        others = [
            stage
            for stage in self.earlier
            if not isinstance(stage.manifest, MixManifest)
            or stage.manifest.validation_folders != ours
        ]
        return others if others and Holdouts(all_folders, self._validation_only).may_leak else []

    @property
    def validation_folders(self) -> list[str]:
        return sorted(
            folder.manifest.checksum
            for number, folder in enumerate(self.folders)
            if folder.has_validation or number in self._validation_only
        )

    @property
    def sources_left_out(self) -> list[str]:
        weights = by_name("weights", self._options.weights)
        pairs = weights.items() or zip(self.names, self._options.weights, strict=False)
        return [name for name, weight in pairs if not float(weight)]

    def verify(self, runner: Runner, layout: Layout) -> None:
        """Check the files that the mix reads. An index reads only the provenance tables."""
        for folder in with_indexed(self.folders):
            files = folder.table_files if layout.is_index else folder.files
            verify_files(folder.location, files, runner.map)
        for stage in self.earlier:
            verify_files(stage.location, stage.table_files, runner.map)

    def measure(self, runner: Runner, source_shards: SourceShards) -> Sizes:
        """Return every source's size in every split. Folders keep their order; other names sort."""
        sizes, options = source_stats(runner, source_shards), self._options
        names = [*options.names] if options.weighs_inner_sources else self.names
        names = [*names, *sorted({*options.selections, *set().union(*sizes.values())})]
        sizes = {split: {name: sizes[split].get(name, Size()) for name in names} for split in sizes}
        if not options.overlong:
            self._refuse_overlong(sizes)
        return sizes

    def _refuse_overlong(self, sizes: Sizes) -> None:
        left_out = self.sources_left_out
        for name in sizes["train"]:
            splits = sizes.keys() - ({"train"} if name in left_out else set())
            if count := sum(sizes[split][name].overlong for split in splits):
                raise dead_end(
                    "{} has conversations that are longer than a row: {:,}. "
                    "Raise {pack}, or use {overlong:truncate} or {overlong:drop}.",
                    *(name, count),
                )

    @property
    def keeps_masks(self) -> bool:
        """Whether the mix has loss masks: some folder has them, and `loss_on` leaves them."""
        return not self._options.loss_on and any(folder.layout.has_mask for folder in self.folders)

    @property
    def default_format(self) -> str:
        """The format of the first folder with a loss mask to keep, or else of the first folder."""
        layouts = (folder.layout for folder in self.folders)
        return next(layout.format for layout in layouts if layout.has_mask or not self.keeps_masks)

    def choose_layout(self, options: MixOptions, output: Location) -> Layout:
        """Return the mix's layout, which has the first folder's separators."""
        first = self.folders[0].layout
        layout = layout_around(
            first.bos_id,
            first.eos_id,
            options,
            self.tokenizer,
            saved_as=first.tokenizer_name or str(output / TOKENIZER_FOLDER),
            has_mask=self.keeps_masks,
            has_prompts=any(self._has_prompts),
        )
        require_readable(layout, self.tokenizer, options)
        return layout

    def fitted_to_rows(self, source_shards: SourceShards, layout: Layout) -> SourceShards:
        """Limit conversations to the length of a best-fit row."""
        if not layout.is_best_fit:
            return source_shards
        rows = replace(layout, has_mask=not self._options.loss_on)
        truncates = self._options.overlong == "truncate"
        return {
            split: [
                shard._replace(rows=rows, truncates=truncates)
                if self._has_prompts[shard.folder]
                else shard
                for shard in shards
            ]
            for split, shards in source_shards.items()
        }

    @property
    def carried_columns(self) -> pa.Schema:
        """The folders' provenance columns, without those that hold only for their own folder."""
        added = {DOCUMENT_HASH: pa.uint64(), FOLDER: pa.large_string()}
        dropped = (TEXT_HASH, MASK_HASH, ADDRESS, *added)
        columns = (c for c in pa.unify_schemas(self._schemas) if c.name not in dropped)
        return pa.schema([*columns, *added.items()])

    def chat_files(self) -> ChatFiles | None:
        """Return the first chat template. Folders with conversations or masks come first."""

        def rank(folder: ShardFolder) -> tuple[bool, bool]:
            has_conversations = recorded_option(folder.manifest.identity, "chat_field")
            return not has_conversations, not folder.layout.has_mask

        for folder in sorted(self.folders, key=rank):
            files = ChatFiles.of(Origin(folder.location / TOKENIZER_MODEL))
            if files.templates:
                return files
        return None

    def write_input_list(self, output: OutputFolder) -> list[FileRecord]:
        """List the files that the folders were encoded from, so that a later mix knows them."""
        if not all(folder.inputs for folder in self.folders):
            return []
        files = list(dict.fromkeys(facts for folder in self.folders for facts in folder.inputs))
        return output.write({INPUTS_NAME: Inputs(files=files).stored}, "_sources/")

    @cached_property
    def _schemas(self) -> list[pa.Schema]:
        return [carried_schema(folder.shards()[0]) for folder in self.folders]

    @cached_property
    def _has_prompts(self) -> list[bool]:
        return [LOSS in schema.names for schema in self._schemas]


def source_names_of(options: MixOptions) -> SourceNames:
    weights = by_name("weights", options.weights)
    weighted = {n: sql for n, sql in options.selections.items() if float(weights.get(n, 0))}
    names = frozenset(weights.keys() - (options.selections.keys() - weighted.keys()))
    return SourceNames(names, frozenset(options.names), weighted)


def _most_copies(folder: ShardFolder) -> dict[str, int]:
    """For a mix, count the most times that it holds one document of each of its sources."""
    if not isinstance(folder.manifest, MixManifest):
        return {}
    return {name: max(source.most_copies, 1) for name, source in folder.manifest.sources.items()}


def _with_earlier_stages(stages: list[ShardFolder]) -> list[ShardFolder]:
    """Add the stages that these continue, and list each once."""

    def chain() -> Iterator[ShardFolder]:
        for stage in stages:
            yield from map(stage.follow, stage.earlier_stages)
            yield stage

    return list({stage.location.real_url: stage for stage in chain()}.values())
