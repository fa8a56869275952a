"""Open the folders that a mix reads, and work out what the mix inherits from them."""

from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from bpe_spark.errors import refusal
from bpe_spark.mixing.source_shards import Size, Sizes, SourceShards, source_shards_of, source_stats
from bpe_spark.shards.checks import require_readable
from bpe_spark.shards.folder import TOKENIZER_FOLDER, TOKENIZER_MODEL, ShardFolder
from bpe_spark.shards.holdout import Holdouts
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import LOSS
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.provenance import MASK_HASH, TEXT_HASH, carried_schema
from bpe_spark.shards.separators import layout_around
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.inputs import INPUTS_NAME, Inputs
from bpe_spark.storage.manifest import FileRecord, verify_sizes
from bpe_spark.storage.migrations import recorded_option
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.io.hugging_face.model_setup import ChatFiles
from bpe_spark.tokenizer.io.origin import Origin
from bpe_spark.tokenizer.tokenizer import Tokenizer


class MixInputs:
    """Opens the folders of a mix, and refuses those that cannot be mixed."""

    def __init__(self, locations: list[Location], options: MixOptions) -> None:
        self.folders, self._options = list(map(ShardFolder.open, locations)), options
        self.holdouts = Holdouts(self.folders)
        urls = [folder.location.real_url for folder in self.folders]
        for folder, url in zip(self.folders, urls, strict=True):
            if urls.count(url) > 1:
                raise refusal(
                    "{} is given twice. Give it once, with a larger {weights}.", folder.location
                )
            if not folder.shards("train"):
                raise refusal(
                    "{} has no training tokens. Leave it out of {shards}.", folder.location
                )
            verify_sizes(folder.location, folder.files)
            self.folders[0].require_same_tokens(folder)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return self.folders[0].tokenizer()

    @cached_property
    def source_shards(self) -> SourceShards:
        """Every shard. Its source is its folder, unless shares go by the documents' sources."""
        source_shards: SourceShards = {}
        for number, folder in enumerate(self.folders):
            source = None if self._options.weighs_inner_sources else str(folder.location)
            for split in folder.manifest.splits:
                shards = source_shards_of(folder.shards(split), number, source)
                source_shards.setdefault(split, []).extend(shards)
        return source_shards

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
        """The folders' provenance columns, without the hashes that only an append needs."""
        columns = pa.unify_schemas(self._schemas)
        return pa.schema(column for column in columns if column.name not in (TEXT_HASH, MASK_HASH))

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


def measure_sources(runner: Runner, source_shards: SourceShards) -> Sizes:
    """Return every source's size in every split. Folders keep their order; other names sort."""
    sizes = source_stats(runner, source_shards)
    folders = [shard.source for shard in source_shards["train"] if shard.source]
    names = dict.fromkeys(folders or sorted(set().union(*sizes.values())))
    return {split: {name: sizes[split].get(name, Size()) for name in names} for split in sizes}
