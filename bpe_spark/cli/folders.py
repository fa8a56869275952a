"""Tell what a folder is: one stage's output, finished or not, or the several that `run` writes."""

from itertools import count, takewhile

from bpe_spark.storage import Location
from bpe_spark.storage.manifest import MANIFEST_NAME
from bpe_spark.storage.swap import WORK_FOLDER

RUN_FILE = f"{WORK_FOLDER}/run.json"


def is_output(folder: Location) -> bool:
    return (folder / MANIFEST_NAME).exists() or (folder / RUN_FILE).exists()


def stages_of_run(root: Location) -> list[Location]:
    """In order, with those that it has yet to start. None if `run` did not write this folder."""
    if is_output(root):
        return []
    weighted = takewhile(is_output, (root / f"words-{number}" for number in count(1)))
    tables = [*filter(is_output, [root / "words"]), *weighted]
    return [*tables, root / "tokenizer", root / "shards"] if tables else []
