"""Log the summaries and the warnings with which `encode`, `mix` and `import` end."""

from collections.abc import Iterator, Mapping

from bpe_spark.errors import Message
from bpe_spark.progress import log, size_text
from bpe_spark.readers.accounting import warn_of_reading
from bpe_spark.shards.manifest import (
    EncodedSource,
    EncodeManifest,
    ImportManifest,
    MixedSource,
    MixManifest,
    ShardManifest,
    SourceShare,
)
from bpe_spark.storage import Location

_SOURCES_SHOWN = 20


def summarize_encoding(
    manifest: EncodeManifest, id_field: str | None, output: Location, seconds: float
) -> None:
    warn_of_reading(manifest.input, output)
    if losses := manifest.tokenizer.losses:
        counts = ", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in losses.items())
        log.warning(f"The tokenizer loses text, which decode cannot give back ({counts}).")
    if count := manifest.records.without_tokens:
        log.warning(f"Documents that gave no token, counted as empty: {count:,}.")
    if count := manifest.documents_spelling_special_tokens:
        problem = f"Documents that contain the text of a special token: {count:,}"
        log.warning(Message("{}. It stays ordinary text without {allow_special:True}.", problem))
    if id_field and (count := manifest.documents_without_id):
        log.warning(
            Message("Documents with no {!r} for {id_field}, so no ID: {:,}.", id_field, count)
        )
    _log_validation(manifest.sources)
    _log_layout(manifest)
    engine = manifest.tokenizer.engine
    library = "" if engine == "kernel" else f" with the {engine} library"
    log.info(
        f"Encoded {manifest.documents:,} documents "
        f"({size_text(manifest.input.text_bytes)} of text){library} in {seconds:.1f} s."
    )
    _log_written(manifest, output)


def summarize_mix(manifest: MixManifest, output: Location, seconds: float) -> None:
    for line in share_lines(manifest.sources):
        log.info(line)
    if count := manifest.records.filtered:
        log.info(Message("Documents that {where} filtered out: {:,}.", count))
    if count := manifest.records.excluded:
        log.info(Message("Documents that {exclude_ids} left out: {:,}.", count))
    if count := manifest.records.duplicate:
        log.info(f"Duplicates left out: {count:,}.")
    _log_validation(manifest.sources)
    _log_layout(manifest)
    log.info(f"Mixed {manifest.documents:,} documents in {seconds:.1f} s.")
    _log_written(manifest, output)


def summarize_import(manifest: ImportManifest, output: Location, seconds: float) -> None:
    if count := manifest.added_separators:
        log.info(f"Separators that documents lacked, and were given: {count:,}.")
    if count := manifest.records.empty:
        log.info(f"Separators with no document, left out: {count:,}.")
    files = ", ".join(f"{count:,} {name}" for name, count in manifest.imported.items())
    log.info(f"Imported {manifest.documents:,} documents (files: {files}) in {seconds:.1f} s.")
    _log_written(manifest, output)


def share_lines(sources: Mapping[str, SourceShare]) -> Iterator[str]:
    """Say what a mix takes from each of its largest sources."""
    for name in _largest(sources):
        source = sources[name]
        if source.repeats == 1:
            used = "all"
        elif source.repeats < 1:
            used = f"{source.repeats:.1%} of"
        else:
            used = f"{source.repeats:.3g} times"
        yield (
            f"{name}: {source.tokens:,} tokens, {source.share:.1%} of the mix. "
            f"That is {used} the {source.available_tokens:,} that it has."
        )
        if source.total_repeats > source.repeats:
            yield f"{name}: with the earlier stages, {source.total_repeats:.3g} times."
        if count := source.held_out_documents:
            yield f"{name}: left out {count:,} documents whose text is in the validation split."
    if len(sources) > _SOURCES_SHOWN:
        yield f"Those are the largest of {len(sources):,} sources."


def _log_validation(all_sources: Mapping[str, EncodedSource | MixedSource]) -> None:
    """Log each source's validation documents, and warn of the sources that have none."""
    sources = {name: source for name, source in all_sources.items() if source.documents}
    if not sources or any(source.validation_documents is None for source in sources.values()):
        return
    shown = ", ".join(
        f"{name}: {sources[name].validation_documents:,}" for name in _largest(sources)
    )
    more = "; the manifest has all sources" if len(sources) > _SOURCES_SHOWN else ""
    log.info(f"Validation documents: {shown}{more}.")
    without = {name: source for name, source in sources.items() if not source.validation_documents}
    if without and len(sources) > 1:
        names = ", ".join(_largest(without))
        log.warning(f"Sources with no validation document: {len(without):,} ({names}).")


def _largest(sources: Mapping[str, EncodedSource | SourceShare]) -> list[str]:
    """Return the names of the sources with the most tokens, in their original order."""
    chosen = set(sorted(sources, key=lambda name: -sources[name].tokens)[:_SOURCES_SHOWN])
    return [name for name in sources if name in chosen]


def _log_layout(manifest: EncodeManifest | MixManifest) -> None:
    """Log what loss masks and packing did to the documents."""
    if count := manifest.records.overlong:
        log.info(f"Conversations left out for being longer than a row: {count:,}.")
    if count := manifest.truncated_documents:
        log.info(f"Conversations of the input that were truncated to a row: {count:,}.")
    if manifest.loss_tokens is not None:
        share = manifest.loss_tokens / max(manifest.tokens, 1)
        log.info(f"Tokens that carry loss: {manifest.loss_tokens:,} ({share:.1%}).")
    if row_tokens := manifest.layout.pack:
        stored = manifest.tokens + manifest.padding_tokens
        rows, share = stored // row_tokens, manifest.padding_tokens / max(stored, 1)
        log.info(
            f"Packed {rows:,} rows of {row_tokens:,} tokens, with {share:.2%} padding. "
            f"Documents that span rows: {manifest.cut_documents:,}."
        )


def _log_written(manifest: ShardManifest, output: Location) -> None:
    layout, count = manifest.layout, len(manifest.shards)
    shards = f"{count:,} {layout.format} {'shard' if count == 1 else 'shards'}"
    tokens = f"{manifest.tokens:,} tokens"
    if held_out := manifest.splits.get("validation"):
        training = manifest.tokens - held_out.tokens
        tokens = f"{training:,} training and {held_out.tokens:,} validation tokens"
    log.info(f"Wrote {tokens} ({layout.dtype}) in {shards}: {output}")
