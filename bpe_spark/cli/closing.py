"""A command's last lines: how to read what it wrote."""

import shlex
from collections.abc import Iterator

from bpe_spark.cli.trainer_lines import in_python, trainer_lines
from bpe_spark.evaluation.folder import PAGE_NAME
from bpe_spark.progress import log
from bpe_spark.shards import folder as shards
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest
from bpe_spark.tokenizer.files.origin import JSON_FILE
from bpe_spark.training import folder as trained
from bpe_spark.words import table


def tell_how_to_read(manifest: Manifest, folder: Location) -> None:
    for line in _lines(manifest, folder):
        log.info(line)


def _lines(manifest: Manifest, folder: Location) -> Iterator[str]:
    match manifest["format"]:
        case shards.FORMAT:
            written = shards.ShardFolder(folder, manifest)
            layout = written.layout
            rows = f", sequence_length={layout.pack}" if layout.pack else ""
            rows += ", boundaries=True" * layout.is_best_fit
            yield f"Read it in Python: bpe_spark.ShardReader({in_python(folder)}{rows})"
            yield from trainer_lines(written)
        case trained.FORMAT:
            yield f"Load it in Python: bpe_spark.Tokenizer.load({in_python(folder)})"
            if folder.is_local and any(file["name"] == JSON_FILE for file in manifest["files"]):
                yield f"Or with transformers: AutoTokenizer.from_pretrained({in_python(folder)})"
        case table.FORMAT:
            words = f"--words {shlex.quote(str(folder))}"
            yield f"Train on it: bpe-spark train {words} --vocab-size 32k --output tokenizer"
        case _:
            yield f"Open the report in a browser: {folder / PAGE_NAME}"
