"""Read parallel texts, which have the same lines in each language, on the driver."""

from collections.abc import Sequence

from bpe_spark.arrays import Texts
from bpe_spark.errors import refusal
from bpe_spark.readers.batch import texts_of
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import plan_corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.stats import ReadStats
from bpe_spark.storage import Location

MOST_BYTES = 16 << 20


def read_parallel(files: Sequence[Location], reading: ReadOptions) -> list[Texts]:
    """Return each file's lines or records, and refuse files that have unequal numbers of them."""
    options = ReadOptions(split_on="line", encoding=reading.encoding, text_field=reading.text_field)
    texts = [_read_lines(file, options) for file in files]
    for file, lines in zip(files, texts, strict=True):
        if len(lines) != len(texts[0]):
            raise refusal(
                "The parallel text {} has {:,} lines with text, and {} has {:,}, so the longer "
                "would seem to be the worse served. Give each {parity_texts} the same lines.",
                file,
                len(lines),
                files[0],
                len(texts[0]),
            )
    return texts


def _read_lines(file: Location, options: ReadOptions) -> Texts:
    if not file.exists():
        raise refusal("The parallel text {} does not exist. Check {parity_texts}.", file)
    lines: list[bytes] = []
    nbytes = 0
    for split in plan_corpus(list_files([file], options, {}), options).splits:
        for batch in read_split(split, options, ReadStats()):
            texts = texts_of(batch)
            lines += texts.to_list()
            if (nbytes := nbytes + texts.nbytes) > MOST_BYTES:
                problem = f"The parallel text {file} is over {MOST_BYTES >> 20} MiB, the limit"
                raise refusal("{}. Give {parity_texts} a few thousand lines of it.", problem)
    if not any(map(bytes.strip, lines)):
        raise refusal("The parallel text {} is empty. Give {parity_texts} one with lines.", file)
    return Texts.of(lines)
