"""A suite's results as a Markdown table, and its place in docs/benchmarks.md."""

import re
from dataclasses import dataclass, field
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


@dataclass
class Table:
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    # For the chart: a measure, and the best peer's time over ours.
    speedups: dict[str, float] = field(default_factory=dict)

    def add(self, *cells: object) -> None:
        self.rows.append([str(cell) for cell in cells])

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def publish(suite: str, table: Table) -> None:
    page = DOCS / "benchmarks.md"
    block = re.compile(f"(?<=<!-- {suite} -->\n).*?(?=<!-- end -->)", re.S)
    page.write_text(block.sub(lambda _: table.markdown(), page.read_text(), count=1))


def gigabytes(nbytes: float) -> str:
    return f"{nbytes / 1e9:.2f} GB"
