"""Run the suites and print their tables."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from benchmarks import (
    chats,
    encoding,
    footprint,
    index,
    jobs,
    methods,
    mixing,
    models,
    records,
    rounds,
    scale,
    training,
    windows,
)
from benchmarks.chart import draw_speedups
from benchmarks.corpora import Corpora
from benchmarks.harness import Bench
from benchmarks.many_files import listing, many_files
from benchmarks.report import DOCS, Table, publish

SUITES = {
    "startup": footprint.startup,
    "train": training.train,
    "models": models.models,
    "compression": models.compression,
    "superwords": methods.superwords,
    "parity": methods.parity,
    "fitting": methods.fitting,
    "kernel": encoding.kernel,
    "calls": encoding.calls,
    "job": jobs.job,
    "shuffle": jobs.shuffle,
    "estimates": jobs.estimates,
    "records": records.records,
    "driver": records.driver,
    "chats": chats.chats,
    "windows": windows.windows,
    "room": jobs.room,
    "upload": jobs.upload,
    "mix": mixing.mix,
    "index": index.index,
    "index-memory": index.index_memory,
    "packing": mixing.packing,
    "memory": footprint.memory,
    "zipf": scale.zipf,
    "rounds": rounds.rounds,
    "files": many_files,
    "listing": listing,
    "exactness": training.exactness,
}
_CHARTED = ("train", "kernel", "job")
_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--work", type=_FOLDER, default="build/bench", help="For peers, copies and outputs.")
@click.option("--corpus", type=_FOLDER, help="Holds text/ and code/, or gets them built.")
@click.option("--repeats", default=3, help="Runs of each program; the median counts.")
@click.option("--publish", "to_docs", is_flag=True, help="Put the results into docs/.")
def main(suites: list[str], work: Path, corpus: Path | None, repeats: int, to_docs: bool) -> None:
    """Run these suites, or all."""
    work.mkdir(parents=True, exist_ok=True)
    bench = Bench(Corpora(corpus or work / "corpus", work), work, repeats)
    sample = DOCS.parent / "examples/sample.jsonl"
    for _ in range(2):  # the second run archives the JVM's classes
        output = bench.output("warm-up")
        bench.ours("run", "--input", sample, "--output", output, "--vocab-size", 600)
    tables = {}
    for suite in suites or SUITES:
        tables[suite] = SUITES[suite](bench)
        (work / f"{suite}.json").write_text(json.dumps(asdict(tables[suite])))
        if to_docs:
            publish(suite, tables[suite])
    for suite, table in tables.items():
        print(f"\n## {suite}\n\n{table.markdown()}")
    if to_docs:
        _draw_chart(bench)


def _draw_chart(bench: Bench) -> None:
    """Draw the latest results. Keep the old chart if a suite has none, so that it loses no bars."""
    speedups = {}
    for suite in _CHARTED:
        if not (saved := bench.work / f"{suite}.json").exists():
            return
        speedups |= Table(**json.loads(saved.read_text())).speedups
    draw_speedups(speedups, DOCS / "benchmarks.png")


main()
