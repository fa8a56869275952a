"""Log the summary and the warnings with which `train` ends."""

from itertools import groupby

from bpe_spark.errors import Message
from bpe_spark.progress import log
from bpe_spark.storage import Location
from bpe_spark.tokenizer.io.listings import COUNTS_FILE
from bpe_spark.tokenizer.io.origin import CONFIG_FILE
from bpe_spark.tokenizer.io.registry import left_out
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.trainers.folder import ParentComparison, TokenizerManifest
from bpe_spark.trainers.parent import PARENT_IDS_FILE
from bpe_spark.trainers.spec import TrainerSpec

_LONG_TOKEN_BYTES = 1 << 10
_MANY_CUT_WORDS = 0.03  # Hindi on Llama 3 has 0.6, but a corpus may be mostly English
# No tool needs the counts, and a SentencePiece model may be given a config in another way.
_FILES_NOT_WARNED_OF = (COUNTS_FILE, CONFIG_FILE)


def summarize_training(
    manifest: TokenizerManifest, model: Model, spec: TrainerSpec, output: Location, seconds: float
) -> None:
    options, totals = spec.options, manifest.totals
    assert totals is not None
    if options.min_word_count > 1 and (pruned := totals.pruned_text_bytes) is not None:
        share = pruned / (pruned + totals.text_bytes)
        log.info(Message("{min_word_count} left out {:.3%} of the text.", share))
    marks_warning = manifest.parent and _warning_of_cut_words(manifest.parent)
    if manifest.pairs_ran_out:
        what = "Pairs" if model.merges else "Candidates"
        problem = f"{what} ran out at {model.vocab_size:,} of {options.largest_size:,} tokens"
        advice = marks_warning or Message("For more, add text or lower {min_frequency}.")
        log.warning(Message("{}. {}", problem, advice))
    elif marks_warning:
        log.warning(marks_warning)
    if sizes := [len(token) for token in model.decoded_tokens if len(token) > _LONG_TOKEN_BYTES]:
        problem = f"Tokens over 1 KiB: {len(sizes):,}, the longest of {max(sizes):,} bytes"
        log.warning(Message("{}. A model will rarely see them; set {max_token_length}.", problem))
    warn_of_left_out(left_out(model))
    if merges := totals.merges_by_language:
        log.info(f"Merges that each language chose: {', '.join(map('{:,}'.format, merges))}.")
    if manifest.parent:
        _log_comparison(manifest.parent, output)
    elif totals.symbols is not None and totals.tokens is not None:
        symbols, tokens = totals.symbols // spec.count_unit, totals.tokens // spec.count_unit
        unit = "bytes" if spec.traits.of_bytes else "symbols"
        log.info(_describe_saving(symbols, tokens, len(model.merges), unit))
    ending = "no end-of-document token" if model.eos is None else f"{model.eos} to end documents"
    log.info(f"Trained {model.vocab_size:,} tokens, with {ending}, in {seconds:.1f} s: {output}")


def warn_of_left_out(reasons: dict[str, Message]) -> None:
    """Warn of the exports that could not be written. `reasons` is by file name."""
    exports = (name for name in reasons if name not in _FILES_NOT_WARNED_OF)
    for _, files in groupby(exports, key=lambda name: str(reasons[name])):
        names = list(files)
        log.warning(Message("Left out {}: {}.", ", ".join(names), reasons[names[0]]))


def _warning_of_cut_words(parent: ParentComparison) -> Message | None:
    """Return a warning if the parent's pattern cuts many words at their combining marks."""
    if (share := parent.words_cut_at_marks) is None or share < _MANY_CUT_WORDS:
        return None
    return Message(
        "The parent's pattern cuts words at their vowel signs or other combining marks: {:.0%} of "
        "the pieces start with one. No new token can span such a cut, however much text there is. "
        "For whole words, add {superwords_from} {}, which changes the pattern, or extend a "
        "tokenizer whose pattern keeps marks, as o200k does.",
        share,
        parent.vocab_size,
    )


def _log_comparison(parent: ParentComparison, output: Location) -> None:
    before, after = parent.tokens_before, parent.tokens_after
    log.info(
        f"{parent.name} had {parent.vocab_size:,} tokens: "
        f"{parent.added_tokens:,} added, {parent.removed_tokens:,} removed."
    )
    log.info(
        f"Bytes per token on the corpus: {parent.text_bytes / max(before, 1):.3f} before, "
        f"{parent.text_bytes / max(after, 1):.3f} after. "
        f"The corpus takes {_describe_change(before, after)}."
    )
    for size, tokens in parent.tokens_at_smaller_sizes.items():
        log.info(f"With a vocabulary of {int(size):,} it takes {_describe_change(before, tokens)}.")
    log.info(f"To fit the model's embeddings to the new IDs, use {output / PARENT_IDS_FILE}.")


def _describe_change(before: int, after: int) -> str:
    if after == before:
        return "as many tokens as it did"
    direction = "more" if after > before else "fewer"
    return f"{abs(after - before):,} {direction} tokens ({after / max(before, 1) - 1:+.2%})"


def _describe_saving(symbols: int, tokens: int, merges: int, unit: str) -> str:
    """Describe BPE as Gage's compressor: the text gets shorter, and a merge costs two symbols."""
    saving = symbols - tokens - 2 * merges
    return (
        f"{symbols:,} {unit} became {tokens:,} tokens and a table of {merges:,} pairs: "
        f"a net saving of {saving:,} symbols ({saving / max(symbols, 1):.1%})."
    )
