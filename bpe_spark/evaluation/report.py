"""Build report.json from the sums. The page and the terminal's table are drawn from it alone."""

import re
from collections.abc import Callable, Mapping, Sequence

from bpe_spark.arrays import I64, Texts
from bpe_spark.errors import named, refusal
from bpe_spark.evaluation.candidate import Candidate
from bpe_spark.evaluation.folder import FORMAT, VERSION, Json
from bpe_spark.evaluation.metrics import (
    against_first,
    common_words,
    describe_numbers,
    describe_parity,
    describe_usage,
    describe_word_forms,
    evenly_spaced,
    tokens_by_size,
)
from bpe_spark.evaluation.options import EvaluateOptions
from bpe_spark.evaluation.sums import TEXT_COUNTS, TOKEN_COUNTS, Failure, GroupSums
from bpe_spark.evaluation.tasks import Gathered

_GROUPS_SAMPLED, _FEWEST_SAMPLES, _NAMES_LISTED = 6, 3, 12
# A value such as eng_Latn, or a path that ends in en/ or english.jsonl.
_ENGLISH = re.compile(r"(.*/)?(en|eng|english)([_-](latn|us|gb))?(\.[\w.]+|/)?", re.IGNORECASE)
# Each power of two, and the size halfway to the next.
_SIZES = sorted(base << shift for base in (2, 3) for shift in range(4, 24))


def build_report(
    gathered: Gathered,
    place_of: Callable[[Failure], Json],
    candidates: Sequence[Candidate],
    options: EvaluateOptions,
    reading: Json,
    parallel: Mapping[str, Texts],
) -> Json:
    """Build the content of report.json. `place_of` gives a failure's file and line."""
    kept, rest = gathered.groups.result()
    failure_keys = ("whitespace_only", "before", "text", "decoded")
    baseline = _baseline_index([*kept, None] if rest else [*kept], options)
    rows = [*kept.items(), *([(None, rest)] if rest else [])]
    total = sum((sums.counts for _, sums in rows[1:]), rows[0][1].counts)
    words = common_words(excerpt.text for sums in kept.values() for excerpt in sums.excerpts)

    tokenizers = []
    for index, candidate in enumerate(candidates):
        sums = gathered.tokens[index]
        failures = [
            place_of(f) | {key: getattr(f, key) for key in failure_keys} for f in sums.failures
        ]
        groups = [{"name": name} | _figures(group.counts, index) for name, group in rows]
        _add_costs(groups, None if baseline is None else groups[baseline])
        tokenizers.append(
            _describe_tokenizer(candidate, options)
            | {
                "total": _figures(total, index),
                "groups": groups,
                "parity": describe_parity(candidate, parallel),
                "vocabulary": describe_usage(candidate.vocabulary, sums.uses),
                "numbers": describe_numbers(candidate),
                "word_forms": describe_word_forms(candidate, words),
                "round_trip_examples": failures,
                "sizes": _describe_sizes(candidate, sums.uses, reading["text_bytes"], options),
            }
        )
    for tokenizer, against in zip(
        tokenizers, against_first(tokenizers, options.weight_of), strict=True
    ):
        tokenizer["against_first"] = against
    return {
        "format": FORMAT,
        "version": VERSION,
        "group_field": options.group_field,
        "baseline": None if baseline is None else rows[baseline][0],
        "group_weights": options.weight_of,
        "cost_per": options.cost_per,
        "model_width": options.model_width,
        "corpus": _text_counts(total)
        | {"groups": sum(sums.groups for _, sums in rows)}
        | {"empty_records": reading["empty"], "rejected_records": reading["rejected"]},
        "groups": [
            {"name": name, "other_groups": sums.groups if sums is rest else 0}
            | _text_counts(sums.counts)
            for name, sums in rows
        ],
        "tokenizers": tokenizers,
        "samples": [
            {"group": name, "given": is_given, "text": text}
            | {"pieces": [candidate.pieces(text) for candidate in candidates]}
            for name, is_given, text in [
                *((None, True, text) for text in options.samples),
                *((name, False, text) for name, text in _samples(kept, baseline or 0, candidates)),
            ]
        ],
    }


def check_named_groups(names: Sequence[str | None], options: EvaluateOptions) -> None:
    """Refuse a baseline or a weight that names none of these groups."""
    missing = min(options.named_groups.difference(names), default=None)
    if missing is None:
        return
    known = [repr(name) for name in names if name is not None]
    shown = ", ".join(known[:_NAMES_LISTED]) + (", ..." if known[_NAMES_LISTED:] else "")
    raise refusal(
        "No document is in the group {!r}; the groups are {}. "
        "Name one of them with {}, or leave it out.",
        missing,
        shown,
        named("baseline" if missing == options.baseline else "group_weights"),
    )


def _baseline_index(names: list[str | None], options: EvaluateOptions) -> int | None:
    """Find the baseline: the group that the user named, else English, else the only group.

    The largest group is no fallback, since it may be source code.
    """
    check_named_groups(names, options)
    if options.baseline is not None:
        return names.index(options.baseline)
    english = (index for index, name in enumerate(names) if _ENGLISH.fullmatch(name or ""))
    return next(english, None if names[1:] else 0)


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if bottom and top is not None else None


def _text_counts(counts: I64) -> Json:
    return dict(zip(TEXT_COUNTS, counts.tolist(), strict=False))


def _figures(counts: I64, tokenizer: int) -> Json:
    """Name one tokenizer's counts in a group's row, and add their ratios."""
    row = counts[len(TEXT_COUNTS) :].reshape(-1, len(TOKEN_COUNTS))[tokenizer]
    figures = _text_counts(counts) | dict(zip(TOKEN_COUNTS, row.tolist(), strict=True))
    return figures | {
        "bytes_per_token": _ratio(figures["bytes"], figures["tokens"]),
        "fertility": _ratio(figures["tokens"], figures["words"]),
        **{
            f"{trait}_share": _ratio(figures[f"{trait}_tokens"], figures["tokens"])
            for trait in ("unknown", "single_byte", "partial_utf8")
        },
    }


def _add_costs(groups: list[Json], baseline: Json | None) -> None:
    """Give each group its tokens per unit, over the baseline's, for every unit."""
    for group in groups:
        group["cost"] = {
            units.removesuffix("s"): _ratio(
                _ratio(group["tokens"], group[units]),
                _ratio(baseline["tokens"], baseline[units]) if baseline else None,
            )
            for units in TEXT_COUNTS
        }


def _describe_tokenizer(candidate: Candidate, options: EvaluateOptions) -> Json:
    tokenizer = candidate.tokenizer
    return {
        "name": candidate.name,
        "kind": candidate.vocabulary.kind,
        "engine": tokenizer.engine,
        "sha256": tokenizer.sha256,
        "vocab_size": tokenizer.vocab_size,
        "embedding_parameters": tokenizer.vocab_size * options.model_width,
    }


def _describe_sizes(
    candidate: Candidate, uses: I64, nbytes: int, options: EvaluateOptions
) -> Json | None:
    """Give a BPE's tokens and parameters at some smaller vocabulary sizes."""
    if not candidate.vocabulary.merges:
        return None
    sizes, tokens = (column.tolist() for column in tokens_by_size(candidate.vocabulary, uses))
    chosen = [sizes[0], *(size for size in _SIZES if sizes[0] < size < sizes[-1]), sizes[-1]]
    return {
        "exact": candidate.vocabulary.merges_decide,
        "points": [
            {
                "vocab_size": size,
                "tokens": tokens[size - sizes[0]],
                "bytes_per_token": _ratio(nbytes, tokens[size - sizes[0]]),
                "embedding_parameters": size * options.model_width,
            }
            for size in chosen
        ],
    }


def _samples(
    kept: dict[str | None, GroupSums], baseline: int, candidates: Sequence[Candidate]
) -> list[tuple[str | None, str]]:
    """Choose typical excerpts from the baseline, and from groups of low to high cost."""
    groups = list(kept.items())

    def density(sums: GroupSums) -> float:
        tokens = sums.counts[len(TEXT_COUNTS) :: len(TOKEN_COUNTS)].sum()
        return float(tokens / sums.counts[TEXT_COUNTS.index("characters")])

    def most_typical(sums: GroupSums) -> list[str]:
        def distance(text: str) -> float:
            tokens = sum(candidate.lengths([text])[0] for candidate in candidates)
            return abs(tokens / len(text) - density(sums))

        return sorted(dict.fromkeys(excerpt.text for excerpt in sums.excerpts), key=distance)

    others = sorted({*range(len(groups))} - {baseline}, key=lambda i: (density(groups[i][1]), i))
    chosen = [groups[index] for index in (baseline, *evenly_spaced(others, _GROUPS_SAMPLED - 1))]
    per_group = max(_FEWEST_SAMPLES // len(chosen), 1)
    return [(name, text) for name, sums in chosen for text in most_typical(sums)[:per_group]]
