"""What the encode stage says of its work, in the manifest and in its summary."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from bpe_spark.corpus.accounting import reading_record, warn_of_reading
from bpe_spark.corpus.listing.plan import Corpus
from bpe_spark.corpus.tally import Tally
from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.progress import log, size_text
from bpe_spark.shards.assembly import ShardPlan
from bpe_spark.shards.encoding import EncodedSplit
from bpe_spark.shards.tasks import EncodeTasks
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest

_SPELLING = "documents_spelling_special_tokens"


def describe(
    tasks: EncodeTasks,
    engine: str,
    corpus: Corpus,
    encoded: list[EncodedSplit],
    plans: list[ShardPlan],
) -> dict[str, Any]:
    """The manifest's body. The shards must hold all that was read, or there is none."""
    total = Tally.total(each.tally for each in encoded)
    sources = {
        name: {"documents": counts.documents, "tokens": 0} for name, counts in total.sources.items()
    }
    losses: Counter[str] = Counter()
    for split in encoded:
        losses.update(split.losses)
        for file, tokens in split.tokens.items():
            totals = sources[corpus.files[file].source]
            totals["tokens"] += tokens
            totals["documents"] -= split.without_tokens[file]
    written = _totals(plans)
    if any(written[key] != sum(totals[key] for totals in sources.values()) for key in written):
        raise BpeSparkError(
            f"The shards planned for {tasks.output} do not add up to what was read. "
            "Delete the folder and encode again."
        )
    spelling = sum(split.spelling_special for split in encoded)
    without_tokens = total.documents - written["documents"]
    return {
        **written,
        "documents_without_id": sum(split.without_id for split in encoded),
        **({_SPELLING: spelling} if spelling else {}),
        "padding_tokens": sum(tasks.layout.padding(plan.shard.tokens) for plan in plans),
        "records": {
            "read": total.records,
            "written": written["documents"],
            "empty": total.empty + without_tokens,
            "rejected": total.rejected,
            "without_tokens": without_tokens,
        },
        "layout": asdict(tasks.layout),
        "tokenizer": {
            "sha256": tasks.tokenizer_sha256,
            "engine": engine,
            "losses": dict(sorted(losses.items())),
        },
        "splits": {
            split: _totals([plan for plan in plans if plan.split == split])
            for split in tasks.options.splits
        },
        "sources": sources,
        "input": reading_record(corpus, total),
        "shards": [
            {"name": plan.shard.name, "split": plan.split, **_totals([plan])} for plan in plans
        ],
    }


def summarize(manifest: Manifest, output: Location, seconds: float) -> None:
    warn_of_reading(manifest["input"], output)
    if losses := manifest["tokenizer"]["losses"]:
        counts = ", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in losses.items())
        log.warning(f"The tokenizer loses text, which decode cannot give back ({counts}).")
    if count := manifest["records"]["without_tokens"]:
        log.warning(f"Documents that gave no token, counted as empty: {count:,}.")
    if count := manifest.get(_SPELLING):
        problem = (
            f"Documents that spell a special token, which was encoded as plain text: {count:,}"
        )
        log.warning(Message("{}. To make it that token, pass {allow_special:True}.", problem))
    field, count = manifest["identity"].get("id_field"), manifest["documents_without_id"]
    if field and count:
        log.warning(Message("Documents with no {!r} for {id_field}, so no ID: {:,}.", field, count))
    for split, totals in manifest["splits"].items():
        if not totals["documents"]:
            log.warning(f"The {split} split has no documents, and so no shard.")
    layout, shards = manifest["layout"], len(manifest["shards"])
    engine = manifest["tokenizer"]["engine"]
    engine = "bpe-spark's kernel" if engine == "kernel" else f"the {engine} library"
    log.info(
        f"Encoded {manifest['documents']:,} documents "
        f"({size_text(manifest['input']['text_bytes'])}) to {manifest['tokens']:,} "
        f"{layout['dtype']} tokens in {shards:,} {layout['format']} shard{'s' * (shards != 1)}, "
        f"on {engine}, in {seconds:.1f} s."
    )


def _totals(plans: list[ShardPlan]) -> dict[str, int]:
    return {
        "documents": sum(plan.shard.documents for plan in plans),
        "tokens": sum(plan.shard.tokens for plan in plans),
    }
