"""Format a report's figures and names as short text, for the page, its charts and the terminal."""

from itertools import accumulate, takewhile

from rich.cells import cell_len

from bpe_spark.errors import printable
from bpe_spark.evaluation.folder import Json

NO_FIGURE = "n/a"


def group_labels(report: Json) -> list[str]:
    """Return a label for each group. Groups that are inputs lose the folder that they share."""
    names = [group["name"] for group in report["groups"] if group["name"] is not None]
    folders = zip(*(name.rstrip("/").split("/")[:-1] for name in names), strict=False)
    shared = takewhile(lambda steps: len(set(steps)) == 1, folders)
    start = 0 if report["group_field"] else sum(len(steps[0]) + 1 for steps in shared)

    def label(group: Json) -> str:
        if count := group["other_groups"]:
            return "(1 other)" if count == 1 else f"({count:,} others)"
        return "(no group)" if group["name"] is None else printable(group["name"][start:])

    return list(map(label, report["groups"]))


def group_index(report: Json, name: str | None) -> int:
    return [group["name"] for group in report["groups"]].index(name)


def dearest(report: Json, tokenizer: Json) -> tuple[float, str] | None:
    """Return the highest cost of any group and that group's label, if two groups have costs."""
    costs = [group["cost"][report["cost_per"]] for group in tokenizer["groups"]]
    known = [pair for pair in zip(costs, group_labels(report), strict=True) if pair[0] is not None]
    return max(known, key=lambda pair: pair[0]) if len(known) > 1 else None


def baseline_label(report: Json) -> str | None:
    """Return the baseline group's label, or None if the report has no costs."""
    has_costs = any(
        group["cost"]["document"]
        for tokenizer in report["tokenizers"]
        for group in tokenizer["groups"]
    )
    return group_labels(report)[group_index(report, report["baseline"])] if has_costs else None


def verdicts(report: Json) -> list[tuple[str, str, str]]:
    """Return each later tokenizer's name, and its tokens and parameters against the first's."""
    rows = []
    for tokenizer in report["tokenizers"][1:]:
        if against := tokenizer.get("against_first"):  # the first release's reports lack it
            tokens, parameters = against["tokens"], against["embedding_parameters"]
            change = NO_FIGURE if tokens is None else f"{tokens:+.1%} tokens"
            size = f"{'-' if parameters < 0 else '+'}{compact(abs(parameters))}"
            rows.append((tokenizer["name"], change, f"{size} embedding parameters"))
    return rows


def parity_rows(report: Json) -> list[list[str]]:
    """Return the parallel text's table: a row for each language, a column for each tokenizer."""
    columns = [tokenizer["parity"] for tokenizer in report["tokenizers"] if tokenizer.get("parity")]
    rows = [
        [cells[0]["name"], *(f"{cell['tokens']:,}  {fixed(cell['cost'], '×')}" for cell in cells)]
        for cells in zip(*(column["languages"] for column in columns), strict=True)
    ]
    if not rows:
        return []
    return [*rows, ["Gini", *(f"{column['gini']:.3f}" for column in columns)]]


def fixed(value: float | None, unit: str = "") -> str:
    """Format a number with two decimals."""
    return NO_FIGURE if value is None else f"{value:,.2f}{unit}"


def percent(share: float | None) -> str:
    if share is None:
        return NO_FIGURE
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def compact(value: float) -> str:
    """Format a number with three digits and a suffix, as in 1.23M."""
    for unit in ("", "k", "M", "B"):
        if value < 999.5:
            return f"{value:.3g}{unit}"
        value /= 1000
    return f"{value:.3g}T"


def shortened(text: str, most: int) -> str:
    """Cut a text to `most` columns. The middle goes, since names often differ only at one end."""
    if cell_len(text) <= most:
        return text
    head = sum(width <= most // 2 for width in accumulate(map(cell_len, text)))
    tail = sum(width <= (most - 1) // 2 for width in accumulate(map(cell_len, reversed(text))))
    return f"{text[:head]}…{text[len(text) - tail :]}"
