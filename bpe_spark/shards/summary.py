"""What a stage that writes shards says of its work, in the manifest and in its summary."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from bpe_spark.corpus.accounting import reading_record, warn_of_reading
from bpe_spark.corpus.listing.plan import Corpus
from bpe_spark.corpus.tally import Tally
from bpe_spark.errors import Message, refusal
from bpe_spark.progress import log, size_text
from bpe_spark.shards.encoding import EncodeCounts, require_few_sources
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.writing.drafts import Draft
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest
from bpe_spark.tokenizer.tokenizer import Tokenizer

_SPELLING = "documents_spelling_special_tokens"


def describe_shards(
    layout: Layout, drafts: Mapping[str, list[Draft]], names: Mapping[str, list[str]]
) -> dict[str, Any]:
    """The part of a manifest that every folder of shards has. Both mappings are by split."""
    all_drafts = [draft for own in drafts.values() for draft in own]
    stored = sum(draft.size + layout.padding(draft.size) for draft in all_drafts)
    return {
        **(totals := _totals(all_drafts)),
        "padding_tokens": stored - totals["tokens"],
        "layout": asdict(layout),
        "splits": {split: _totals(own) for split, own in drafts.items()},
        "shards": [
            {"name": name, "split": split, **_totals([draft])}
            | ({"padding_tokens": draft.size - draft.tokens} if layout.is_best_fit else {})
            for split in drafts
            for draft, name in zip(drafts[split], names[split], strict=True)
        ],
    }


def describe_encoding(
    shards: dict[str, Any],
    corpus: Corpus,
    counts: list[EncodeCounts],
    tokenizer: Tokenizer,
    options: EncodeOptions,
) -> dict[str, Any]:
    """What `encode` adds to that."""
    total = Tally.total(own.tally for own in counts)
    documents, tokens, losses = Counter[str](), Counter[str](), Counter[str]()
    for own in counts:
        documents.update(own.documents)
        tokens.update(own.tokens)
        losses.update(own.losses)
    require_few_sources(tokens)
    if options.source_field and tokens and tokens.keys() <= total.sources.keys():
        raise refusal(
            "No record has a value for the field {!r}. Check {source_field}, dotted if nested.",
            options.source_field,
        )
    require_all_written(shards, documents.total(), tokens.total())
    spelling = sum(own.spelling_special for own in counts)
    without_tokens = total.documents - shards["documents"]
    return {
        "documents_without_id": sum(own.without_id for own in counts),
        **({_SPELLING: spelling} if spelling else {}),
        "records": {
            "read": total.records,
            "written": shards["documents"],
            "empty": total.empty + without_tokens,
            "rejected": total.rejected,
            "without_tokens": without_tokens,
        },
        "tokenizer": {
            "sha256": tokenizer.sha256,
            "engine": tokenizer.engine,
            "losses": dict(sorted(losses.items())),
        },
        "sources": {
            name: {"documents": documents[name], "tokens": tokens[name]}
            for name in (sorted(tokens) if options.source_field else total.sources)
        },
        "input": reading_record(corpus, total),
    }


def require_all_written(shards: dict[str, Any], documents: int, tokens: int) -> None:
    """The shards must hold all that was read, or there is no manifest."""
    if (shards["documents"], shards["tokens"]) != (documents, tokens):
        raise refusal(
            "The shards do not add up to what was read. Delete the {output}, and run it again."
        )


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


def _totals(drafts: list[Draft]) -> dict[str, int]:
    return {
        "documents": sum(draft.documents for draft in drafts),
        "tokens": sum(draft.tokens for draft in drafts),
    }
