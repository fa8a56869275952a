"""Check a folder of shards against its manifest."""

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.readers.stats import LEFT_OUT
from bpe_spark.shards.folder import ShardFolder, with_indexed
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.shard import Shard
from bpe_spark.storage import Location
from bpe_spark.storage.commit import arriving_names
from bpe_spark.storage.manifest import MANIFEST_NAME, REWRITE, StoredManifest, verify_files
from bpe_spark.storage.output import foreign_files

_OUTCOMES = ("written", "empty", "rejected", *LEFT_OUT)


def verify_shards(folder: Location, verified: set[str] | None = None) -> StoredManifest:
    """Read every file, and return the manifest if nothing is wrong.

    An index's sources are read too. Those in `verified` are skipped, and the others added to it.
    """
    shard_folder, verified = ShardFolder.open(folder), set() if verified is None else verified
    manifest, shards = shard_folder.manifest, shard_folder.shards()
    for one in with_indexed([shard_folder]):
        if one.location.real_url not in verified:
            verify_files(one.location, one.files)
            verified.add(one.location.real_url)
    _refuse_strays(shard_folder)
    for shard in shards:
        _verify_structure(shard)
    records = manifest.records
    if (
        manifest.tokens != sum(shard.tokens for shard in shards)
        or records.written != sum(shard.documents for shard in shards)
        or records.read + records.extra_samples
        != sum(getattr(records, outcome) for outcome in _OUTCOMES)
    ):
        raise refusal("The totals in {} do not add up. {}", folder / MANIFEST_NAME, REWRITE)
    return manifest.sealed()


def _refuse_strays(folder: ShardFolder) -> None:
    """Refuse files that the manifest does not list: a trainer's glob would read them too."""
    listed = {record["name"] for record in folder.manifest.files} | arriving_names(folder.location)
    if strays := foreign_files(folder.location.files(), listed):
        more = f" and {len(strays) - 1:,} more" if strays[1:] else ""
        raise BpeSparkError(
            f"{folder.location} holds {strays[0]}{more}, which its manifest does not list and a "
            "trainer may take for shards. Move away what does not belong."
        )


def _verify_structure(shard: Shard) -> None:
    opened, shard_format = OpenShard(shard), FORMATS[shard.layout.format]()
    is_whole = (len(opened.offsets) - 1, opened.offsets[-1]) == (shard.documents, shard.tokens)
    if not (is_whole and shard_format.agrees(shard, opened.fragments(0, shard.stored))):
        raise refusal(
            "{} does not hold the {:,} documents and {:,} tokens that its manifest lists. {}",
            *(shard.folder / shard_format.names(shard)[0], shard.documents, shard.tokens, REWRITE),
        )
