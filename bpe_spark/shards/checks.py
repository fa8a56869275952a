"""Refuse shards that would not be what the user meant, though nothing has failed."""

from collections import Counter
from collections.abc import Mapping, Sequence, Sized

from bpe_spark.errors import dead_end, refusal
from bpe_spark.readers.accounting import (
    require_documents,
    require_few_sources,
    require_source_field,
)
from bpe_spark.readers.source import Source
from bpe_spark.readers.stats import ReadStats
from bpe_spark.shards.encoding import EncodeCounts
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.manifest import EncodedSource
from bpe_spark.shards.options import EncodeOptions, ShardOptions
from bpe_spark.tokenizer.tokenizer import Tokenizer

# A smaller input is judged with the others, since one source file may well mention a token.
_LEAST_JUDGED_ALONE = 100  # documents


def require_readable(layout: Layout, tokenizer: Tokenizer, options: ShardOptions) -> None:
    """Refuse a layout that its trainer would misread, or could not open."""
    if layout.format == "olmo" and layout.dtype == "uint32" and layout.vocab_size <= 2**16:
        raise refusal(
            "OLMo-core infers 16-bit IDs from a vocabulary of this size, and would misread "
            "{dtype:uint32}. Leave it out."
        )
    if layout.format == "nanotron" and not (options.tokenizer_name or tokenizer.tokenizer_json()):
        raise refusal(
            "No tokenizer.json can express this tokenizer, so nanotron cannot load it. "
            "Give {tokenizer_name} one that it can load."
        )


def require_useful_shards(
    source: Source,
    options: EncodeOptions,
    counts: Sequence[EncodeCounts],
    sources: Mapping[str, EncodedSource],
    shards: Mapping[str, Sized],
    is_append: bool,
) -> None:
    """Make the checks that need the whole input read. An append may lack what the folder has."""
    stats = ReadStats.total(split.stats for split in counts)
    require_documents(source.options, stats, is_append)
    _require_choice_of_special(options, counts)
    if not is_append:
        require_source_field(source.options, sources, stats)
        _require_ids(source.id_field, counts)
        _require_each_split(shards, options)
    require_few_sources(sources)


def _require_choice_of_special(options: EncodeOptions, counts: Sequence[EncodeCounts]) -> None:
    """Make the user choose if most documents spell a special token, as rendered chats do."""
    if options.allow_special is not None:
        return
    total = ReadStats.total(split.stats for split in counts)
    spelling = sum((Counter(split.spelling_special) for split in counts), Counter[str]())
    judged = [("the input", spelling.total(), total.documents)] + [
        (name, spelling[name], source.documents)
        for name, source in total.sources.items()
        if source.documents >= _LEAST_JUDGED_ALONE
    ]
    for name, count, documents in judged:
        if 2 * count > documents:
            raise dead_end(
                "Most documents of {} spell a special token ({:,} of {:,}). To encode it as that "
                "token, add {allow_special:True}. To keep it as text, add {allow_special:False}.",
                *(name, count, documents),
            )


def _require_ids(id_field: str | None, counts: Sequence[EncodeCounts]) -> None:
    """Refuse an `id_field` that no document has, since it is probably mistyped."""
    documents = sum(split.documents for split in counts)
    if id_field and 0 < documents <= sum(split.without_id for split in counts):
        raise dead_end("No document has a value for {id_field}. Check it, dotted if it is nested.")


def _require_each_split(shards: Mapping[str, Sized], options: EncodeOptions) -> None:
    if not any(map(len, shards.values())):
        raise dead_end("The tokenizer gives no token for any document. Check {tokenizer}.")
    for split in (split for split in shards if not len(shards[split])):
        raise dead_end(
            "With a {validation_fraction} of {:g}, no document falls into the {} split. {} it.",
            *(options.validation_fraction, split, "Lower" if split == "train" else "Raise"),
        )
