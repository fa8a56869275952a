"""What a stage that writes shards says of its work, in the manifest and in its summary."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from bpe_spark.corpus.accounting import reading_record, warn_of_reading
from bpe_spark.corpus.listing.plan import Corpus
from bpe_spark.corpus.tally import Tally
from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.progress import log, size_text
from bpe_spark.shards.assembly import ShardPlan
from bpe_spark.shards.encoding import EncodedSplit, require_few_sources
from bpe_spark.shards.tasks import EncodeTasks, ShardTasks
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest

_SPELLING = "documents_spelling_special_tokens"
Totals = dict[str, Any]  # `documents` and `tokens`, at least


def describe(
    tasks: EncodeTasks,
    engine: str,
    corpus: Corpus,
    encoded: list[EncodedSplit],
    plans: list[ShardPlan],
) -> dict[str, Any]:
    """The body of the manifest of `encode`."""
    total, losses = Tally.total(each.tally for each in encoded), Counter[str]()
    sources = {
        name: {"documents": counts.documents, "tokens": 0} for name, counts in total.sources.items()
    }
    named: dict[str, Counter[str]] = {}
    for split in encoded:
        losses.update(split.losses)
        for file, tokens in split.tokens.items():
            totals = sources[corpus.files[file].source]
            totals["tokens"] += tokens
            totals["documents"] -= split.without_tokens[file]
        for name, totals in split.sources.items():
            named.setdefault(name, Counter()).update(totals)
    require_few_sources(named)
    body = describe_shards(tasks, tasks.options.splits, plans, sources.values())
    spelling = sum(split.spelling_special for split in encoded)
    without_tokens = total.documents - body["documents"]
    return body | {
        "documents_without_id": sum(split.without_id for split in encoded),
        **({_SPELLING: spelling} if spelling else {}),
        "records": {
            "read": total.records,
            "written": body["documents"],
            "empty": total.empty + without_tokens,
            "rejected": total.rejected,
            "without_tokens": without_tokens,
        },
        "tokenizer": {
            "sha256": tasks.tokenizer_sha256,
            "engine": engine,
            "losses": dict(sorted(losses.items())),
        },
        "sources": dict(sorted(named.items())) or sources,
        "input": reading_record(corpus, total),
    }


def describe_shards(
    tasks: ShardTasks, splits: Iterable[str], plans: list[ShardPlan], read: Iterable[Totals]
) -> dict[str, Any]:
    """The shards must hold all that was read, or there is no manifest."""
    written, listed = _totals(plans), list(read)
    if any(written[key] != sum(totals[key] for totals in listed) for key in written):
        raise BpeSparkError(
            f"The shards planned for {tasks.output} do not add up to what was read. "
            "Delete the folder and run the command again."
        )
    return {
        **written,
        "padding_tokens": sum(plan.shard.stored - plan.shard.tokens for plan in plans),
        "layout": asdict(tasks.layout),
        "splits": {
            split: _totals([plan for plan in plans if plan.split == split]) for split in splits
        },
        "shards": [
            {"name": plan.shard.name, "split": plan.split, **_totals([plan])}
            | ({"padding_tokens": plan.shard.padding} if tasks.layout.is_best_fit else {})
            for plan in plans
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
    written, engine = summarize_shards(manifest), manifest["tokenizer"]["engine"]
    engine = "bpe-spark's kernel" if engine == "kernel" else f"the {engine} library"
    log.info(
        f"Encoded {manifest['documents']:,} documents "
        f"({size_text(manifest['input']['text_bytes'])}) to {written}, "
        f"on {engine}, in {seconds:.1f} s."
    )


def summarize_shards(manifest: Manifest) -> str:
    """Log what there is to know of the layout, and return what was written, in words."""
    layout, shards = manifest["layout"], len(manifest["shards"])
    for split, totals in manifest["splits"].items():
        if not totals["documents"]:
            log.warning(f"The {split} split has no documents, and so no shard.")
    if layout["dtype"] == "uint32" and layout["format"] == "olmo" and layout["vocab_size"] <= 2**16:
        problem = (
            "OLMo-core infers 16-bit IDs from a vocabulary of this size, and would misread these"
        )
        log.warning(Message("{}. Set its dtype to uint32, or leave out {dtype}.", problem))
    if layout["pack"]:
        padding = manifest["padding_tokens"]
        stored = manifest["tokens"] + padding
        rows, share = stored // layout["pack"], padding / max(stored, 1)
        log.info(
            f"Packed {rows:,} rows. Documents cut: {manifest['cut_documents']:,}, "
            f"in {manifest['cuts']:,} places. Padding: {padding:,} tokens ({share:.2%})."
        )
    return (
        f"{manifest['tokens']:,} {layout['dtype']} tokens in {shards:,} "
        f"{layout['format']} shard{'s' * (shards != 1)}"
    )


def _totals(plans: list[ShardPlan]) -> Totals:
    return {
        "documents": sum(plan.shard.documents for plan in plans),
        "tokens": sum(plan.shard.tokens for plan in plans),
    }
