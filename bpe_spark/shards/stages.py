"""Open the stages of a run that `build` wrote, and tell which folders continue each other."""

from collections.abc import Sequence
from typing import Self

from bpe_spark.errors import BpeSparkError, too_new
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Record, read_sealed, restored, write_sealed

SOURCES, STAGES, RECIPE_NAME = "sources", "stages", "_recipe.json"
FORMAT, VERSION = "recipe's output", 1


class BuiltRecipe(Record):
    """The list of folders in the output of `build`. Each has a manifest of its own."""

    sources: list[str]
    """The names of the folders in `sources/` that the recipe encodes."""
    stages: list[str]
    """The names of the folders in `stages/`, in order."""
    checksums: list[str]
    """The checksum of each stage's manifest, or none until all are finished."""

    @classmethod
    def read(cls, folder: Location) -> Self:
        stored = read_sealed(folder / RECIPE_NAME, "Delete it, and run `bpe-spark build` again.")
        if stored["version"] > VERSION:
            raise too_new(folder, stored["version"], VERSION)
        return restored(stored, cls)

    def write(self, folder: Location) -> None:
        write_sealed(folder / RECIPE_NAME, {"format": FORMAT, "version": VERSION, **self.to_json()})


def is_built(location: Location) -> bool:
    """Whether this is the output of `build`, finished or not."""
    return (location / RECIPE_NAME).exists()


def folders_of_recipe(location: Location) -> list[Location]:
    """List the sources and then the stages in the output of `build`. Other folders have none."""
    if not is_built(location):
        return []
    built = BuiltRecipe.read(location)
    sources = [location / SOURCES / name for name in built.sources]
    return [*sources, *(location / STAGES / name for name in built.stages)]


def open_folders(location: Location, split: str | None = None) -> list[ShardFolder]:
    """Open a folder of shards, or the stages of a recipe's output in order.

    Every stage has the validation split, so only the last is opened for that.
    """
    if not is_built(location):
        return [ShardFolder.open(location)]
    built = BuiltRecipe.read(location)
    if not built.checksums:
        raise BpeSparkError(f"{location} is not finished. Run `bpe-spark build` again.")
    names = built.stages[-1:] if split == "validation" else built.stages
    stages = [ShardFolder.open(location / STAGES / name) for name in names]
    for stage, checksum in zip(stages, built.checksums[-len(names) :], strict=True):
        if stage.manifest.checksum != checksum:
            raise BpeSparkError(
                f"{stage.location} has changed since {location} was built. "
                "Run `bpe-spark build` again, to finish it."
            )
    return stages


def are_stages(folders: Sequence[ShardFolder]) -> bool:
    """Whether these are one mix, or mixes that continue others, and so are to be read in order."""
    return any(f.earlier_stages for f in folders) or (len(folders) == 1 and folders[0].is_stage)


def last_stages(folders: Sequence[ShardFolder]) -> list[ShardFolder]:
    """Return the folders that no other one among them continues, and refuse one that is stale."""
    links = [(folder, link) for folder in folders for link in folder.earlier_stages]
    if not links:
        return list(folders)
    urls, digests = {f.location.real_url for f in folders}, {f.digest for f in folders}
    for folder, link in links:
        if link.digest not in digests and urls & {p.real_url for p in folder.places_of(link)}:
            folder.follow(link)
    continued = {link.digest for _, link in links}
    return [f for f in folders if f.digest not in continued or f is folders[-1]]
