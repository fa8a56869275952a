"""Superwords (Liu and others, 2025): plain BPE up to a size, then its extension over phrases."""

from collections.abc import Callable
from dataclasses import replace

from bpe_spark.pretokenize.patterns import SUPERWORD
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.trainers.spec import TrainerSpec


def plain_spec(spec: TrainerSpec) -> TrainerSpec | None:
    """Return the spec of the first stage, or None if the parent is that large already."""
    size = spec.options.superwords_from or 0
    if spec.extension and size <= spec.extension.size:
        return None
    plain = replace(
        spec.options, vocab_size=(size,), superwords_from=None, max_words_per_token=None
    )
    return replace(spec, options=plain)


def superword_spec(spec: TrainerSpec, plain: BpeModel) -> TrainerSpec:
    """Return the spec of the second stage, which extends the first stage's model.

    The new special tokens are taken out of that model, so that they come last again.
    """
    options, first_parent = spec.options, spec.parent
    rules = replace(spec.pre_tokenizer, pattern=SUPERWORD, dialect=None, before=())
    parent = replace(
        plain,
        pre_tokenizer=rules,
        added_tokens=first_parent.added_tokens if first_parent else (),
        eos=first_parent.eos if first_parent else None,
    )
    with_specials = replace(
        options, special_tokens=spec.special_tokens, reserved_tokens=None, eos=spec.eos
    )
    return TrainerSpec(
        with_specials, rules, parent, most_words=options.most_words, sources=spec.sources
    )


def within_limits(most_words: int, admits: Callable[[bytes], bool] | None, token: bytes) -> bool:
    """Return whether a superword is allowed, and passes the further test `admits`.

    It may have `most_words` runs of anything but spaces. It may not hold a colon and a space, since
    those often end a prompt.
    """
    words = sum(map(bool, token.split(b" ")))
    return words <= most_words and b": " not in token and (admits is None or admits(token))
