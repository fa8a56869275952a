"""What a stage that writes shards says of its work, in the manifest and in its summary."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from bpe_spark.errors import Message, refusal
from bpe_spark.mixing.sampling import SourceSampling
from bpe_spark.mixing.source_shards import Size
from bpe_spark.progress import log, size_text
from bpe_spark.readers.accounting import reading_record, require_few_sources, warn_of_reading
from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.readers.stats import LEFT_OUT, ReadStats
from bpe_spark.shards.encoding import EncodeCounts
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.writing.staged import StagedShard
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest
from bpe_spark.tokenizer.tokenizer import Tokenizer

_SPELLING = "documents_spelling_special_tokens"
_SOURCES_SHOWN = 20
Sizes = Mapping[str, Mapping[str, Size]]  # by split, then by source


def describe_shards(
    layout: Layout, staged_shards: Mapping[str, list[StagedShard]], names: Mapping[str, list[str]]
) -> dict[str, Any]:
    """The part of a manifest that every folder of shards has. Both mappings are by split."""
    all_drafts = [staged_shard for own in staged_shards.values() for staged_shard in own]
    stored = sum(
        staged_shard.size + layout.padding(staged_shard.size) for staged_shard in all_drafts
    )
    return {
        **(totals := _totals(all_drafts, layout)),
        "padding_tokens": stored - totals["tokens"],
        "layout": asdict(layout),
        "splits": {split: _totals(own, layout) for split, own in staged_shards.items()},
        "shards": [
            {"name": name, "split": split, **_totals([staged_shard], layout)}
            | (
                {"padding_tokens": staged_shard.size - staged_shard.tokens}
                if layout.is_best_fit
                else {}
            )
            for split in staged_shards
            for staged_shard, name in zip(staged_shards[split], names[split], strict=True)
        ],
    }


def describe_encoding(
    shards: dict[str, Any],
    corpus: Corpus,
    counts: list[EncodeCounts],
    tokenizer: Tokenizer,
    sizes: Sizes,
) -> dict[str, Any]:
    """What `encode` adds to that."""
    total = ReadStats.total(own.stats for own in counts)
    losses = sum((Counter(own.losses) for own in counts), Counter[str]())
    require_all_written(
        shards, sum(own.documents for own in counts), sum(own.tokens for own in counts)
    )
    spelling = sum(sum(own.spelling_special.values()) for own in counts)
    without_tokens = total.documents - shards["documents"]
    return {
        "truncated_documents": sum(own.truncated for own in counts),
        "documents_without_id": sum(own.without_id for own in counts),
        **({_SPELLING: spelling} if spelling else {}),
        "records": {
            "read": total.records,
            "written": shards["documents"],
            "empty": total.empty + without_tokens,
            "rejected": total.rejected,
            **{fate: getattr(total, fate) for fate in LEFT_OUT},
            "without_tokens": without_tokens,
            **({"extra_samples": total.extra_samples} if total.extra_samples else {}),
        },
        "tokenizer": {
            "sha256": tokenizer.sha256,
            "engine": tokenizer.engine,
            "losses": dict(sorted(losses.items())),
        },
        "sources": _describe_sources(sizes),
        "input": reading_record(corpus, total),
    }


def _describe_sources(sizes: Sizes) -> dict[str, dict[str, int]]:
    sources: dict[str, dict[str, int]] = {}
    for split, own in sizes.items():
        for name, size in own.items():
            facts = sources.setdefault(name, {"documents": 0, "tokens": 0})
            facts["documents"] += size.documents
            facts["tokens"] += size.tokens
            if "validation" in sizes:
                facts["validation_documents"] = size.documents if split == "validation" else 0
    require_few_sources(sources)
    return sources


def describe_mix(
    shards: dict[str, Any],
    sizes: Sizes,
    samplings: Mapping[str, SourceSampling],
    tokenizer: Tokenizer,
) -> dict[str, Any]:
    """What `mix` adds."""
    written = sum(sampling.documents for sampling in samplings.values())
    require_all_written(shards, written, sum(sampling.tokens for sampling in samplings.values()))
    draws = samplings["train"].draws
    sources = describe_shares(sizes["train"], {name: own.tokens for name, own in draws.items()})
    for name, facts in sources.items():
        facts["documents"] = draws[name].documents
        facts["duplicate_documents"] = sum(own[name].duplicate for own in sizes.values())
        if "validation" in samplings:
            facts["validation_documents"] = samplings["validation"].draws[name].documents
    duplicate = sum(facts["duplicate_documents"] for facts in sources.values())
    overlong = sum(size.overlong for own in sizes.values() for size in own.values())
    records = {
        "read": written + duplicate + overlong,
        "written": written,
        "empty": 0,
        "rejected": 0,
    }
    return {
        "records": records
        | dict.fromkeys(LEFT_OUT, 0)
        | {"duplicate": duplicate, "overlong": overlong},
        "truncated_documents": sum(
            size.truncated for own in sizes.values() for size in own.values()
        ),
        "tokenizer": {"sha256": tokenizer.sha256},
        "sources": sources,
    }


def describe_shares(sizes: Mapping[str, Size], drawn: Mapping[str, int]) -> dict[str, Any]:
    total = max(sum(drawn.values()), 1)
    return {
        name: {
            "tokens": drawn[name],
            "share": drawn[name] / total,
            "repeats": drawn[name] / max(size.tokens, 1),
            "available_tokens": size.tokens,
            "held_out_documents": size.held_out,
        }
        for name, size in sizes.items()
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
        problem = f"Documents that contain the text of a special token: {count:,}"
        log.warning(Message("{}. It stays ordinary text without {allow_special:True}.", problem))
    field, count = manifest["identity"].get("id_field"), manifest["documents_without_id"]
    if field and count:
        log.warning(Message("Documents with no {!r} for {id_field}, so no ID: {:,}.", field, count))
    _tell_of_validation(manifest)
    written, engine = summarize_shards(manifest), manifest["tokenizer"]["engine"]
    library = "" if engine == "kernel" else f" with the {engine} library"
    log.info(
        f"Encoded {manifest['documents']:,} documents "
        f"({size_text(manifest['input']['text_bytes'])} of text){library} in {seconds:.1f} s."
    )
    log.info(f"Wrote {written}: {output}")


def summarize_mix(manifest: Manifest, output: Location, seconds: float) -> None:
    for line in share_lines(manifest["sources"]):
        log.info(line)
    if count := manifest["records"]["duplicate"]:
        log.info(f"Duplicates left out: {count:,}.")
    _tell_of_validation(manifest)
    written = summarize_shards(manifest)
    log.info(f"Mixed {manifest['documents']:,} documents in {seconds:.1f} s.")
    log.info(f"Wrote {written}: {output}")


def share_lines(sources: dict[str, Any]) -> Iterator[str]:
    for name in _largest(sources):
        own = sources[name]
        used = f"{own['repeats']:.1%} of" if own["repeats"] < 1 else f"{own['repeats']:.3g} times"
        yield (
            f"{name}: {own['tokens']:,} tokens, {own['share']:.1%} of the mix. That is "
            f"{'all' if own['repeats'] == 1 else used} the {own['available_tokens']:,} that it has."
        )
        if count := own.get("held_out_documents"):
            yield f"{name}: left out {count:,} documents whose text is in the validation split."
    if len(sources) > _SOURCES_SHOWN:
        yield f"Those are the largest of {len(sources):,} sources."


def _tell_of_validation(manifest: Manifest) -> None:
    sources = {name: own for name, own in manifest["sources"].items() if own["documents"]}
    if not all("validation_documents" in own for own in sources.values()) or not sources:
        return
    counts = {name: sources[name]["validation_documents"] for name in _largest(sources)}
    shown = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    more = "; the manifest has all sources" if len(sources) > _SOURCES_SHOWN else ""
    log.info(f"Validation documents: {shown}{more}.")
    without = {name: own for name, own in sources.items() if not own["validation_documents"]}
    if without and len(sources) > 1:
        names = ", ".join(_largest(without))
        log.warning(f"Sources with no validation document: {len(without):,} ({names}).")


def _largest(sources: dict[str, Any]) -> list[str]:
    """Their names, in the order that they have."""
    chosen = set(sorted(sources, key=lambda name: -sources[name]["tokens"])[:_SOURCES_SHOWN])
    return [name for name in sources if name in chosen]


def summarize_shards(manifest: Manifest) -> str:
    """Log what there is to know of the layout, and return what was written, in words."""
    layout, shards = manifest["layout"], len(manifest["shards"])
    if count := manifest["records"]["overlong"]:
        log.info(f"Conversations left out for being longer than a row: {count:,}.")
    if count := manifest["truncated_documents"]:
        log.info(f"Conversations of the input that were truncated to a row: {count:,}.")
    if layout["has_mask"]:
        share = manifest["loss_tokens"] / max(manifest["tokens"], 1)
        log.info(f"Tokens that carry loss: {manifest['loss_tokens']:,} ({share:.1%}).")
    if layout["pack"]:
        padding = manifest["padding_tokens"]
        stored = manifest["tokens"] + padding
        rows, share = stored // layout["pack"], padding / max(stored, 1)
        log.info(
            f"Packed {rows:,} rows of {layout['pack']:,} tokens, with {share:.2%} padding. "
            f"Documents that span rows: {manifest['cut_documents']:,}."
        )
    return (
        f"{manifest['tokens']:,} tokens ({layout['dtype']}) in {shards:,} "
        f"{layout['format']} shard{'s' * (shards != 1)}"
    )


def _totals(staged_shards: list[StagedShard], layout: Layout) -> dict[str, int]:
    loss = (
        {"loss_tokens": sum(staged_shard.loss_tokens for staged_shard in staged_shards)}
        if layout.has_mask
        else {}
    )
    return {
        "documents": sum(staged_shard.documents for staged_shard in staged_shards),
        "tokens": sum(staged_shard.tokens for staged_shard in staged_shards),
        **loss,
    }
