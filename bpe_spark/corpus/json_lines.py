"""Read JSON Lines."""

from collections.abc import Iterator

from bpe_spark.corpus.batch import DocumentBatch
from bpe_spark.corpus.blocks import after_newline, narrow
from bpe_spark.corpus.content import Content
from bpe_spark.corpus.json_records import line_records
from bpe_spark.corpus.ledger import Ledger, Record


def read_json_lines(content: Content, ledger: Ledger) -> Iterator[DocumentBatch]:
    content = narrow(content, ledger, after_newline)

    def records() -> Iterator[Record]:
        line, offset = 0, content.offset
        for line, data in enumerate(content.stream, 1):
            yield from line_records(data, line, offset, ledger)
            offset += len(data)
        ledger.note_lines(line)

    return ledger.accept_each(records())
