"""Plan and read a corpus as the commands do, and write small files to read."""

import io
import json
import pickle
from dataclasses import dataclass, field

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_spark.arrays import PADDING
from bpe_spark.errors import BpeSparkError, as_flag
from bpe_spark.readers.batch import texts_of
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import Corpus, plan_corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.stats import ReadStats, line_offsets, reject_lines
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import restored


@dataclass
class Result:
    """Everything that came of reading a corpus."""

    corpus: Corpus
    stats: ReadStats
    rejects: list
    texts: list = field(default_factory=list)
    ids: list = field(default_factory=list)
    lines: list = field(default_factory=list)

    @property
    def rejected_lines(self):
        return [reject["line"] for reject in self.rejects]


def read(*paths, split_bytes=None, find_split_point=None, **options):
    """Read these inputs with these `ReadOptions`, and check that the counts add up."""
    options = ReadOptions(**options)
    locations = [path if isinstance(path, Location) else Location.of(path) for path in paths]
    corpus = plan_corpus(
        list_files(locations, options, {}),
        options,
        split_points=bool(find_split_point),
        split_bytes=split_bytes,
    )
    splits, batches, split_stats = pickle.loads(pickle.dumps(corpus.splits)), [], []
    for split in splits:
        stats = ReadStats()
        batches.append(
            list(
                read_split(split, options, stats, find_split_point=find_split_point, columns=["id"])
            )
        )
        split_stats.append(restored(json.loads(json.dumps(msgspec.to_builtins(stats))), ReadStats))
    rejects = [json.loads(line) for line in reject_lines(splits, split_stats)]
    result = Result(corpus, ReadStats.total(split_stats), rejects)
    for split_batches, offsets in zip(batches, line_offsets(splits, split_stats), strict=True):
        for batch in split_batches:
            texts, file = texts_of(batch), batch["file"][0].as_py()
            assert texts.data.flags.writeable
            assert len(texts.data) >= texts.nbytes + PADDING
            result.texts += [text.decode() for text in texts.to_list()]
            result.ids += batch["id"].to_pylist()
            result.lines += [line + offsets[file] for line in batch["line"].to_pylist()]
    assert all(result.texts)
    assert len(result.texts) == len(result.ids) == len(result.lines)
    assert find_split_point or result.stats.documents == len(result.texts)
    assert result.stats.text_bytes == sum(len(text.encode()) for text in result.texts)
    assert result.stats.rejected == len(rejects)
    return result


def refusal(*paths, **options):
    """Return the message with which reading these inputs is refused."""
    with pytest.raises(BpeSparkError) as caught:
        read(*paths, **options)
    return caught.value.message.render(as_flag)


def unread(result):
    """Return why each file was not read, by its base name."""
    entries = result.corpus.unread + result.stats.unread
    return {entry.file.rpartition("/")[2]: entry.reason for entry in entries}


def parquet(texts, **settings):
    file = io.BytesIO()
    pq.write_table(pa.table({"text": list(texts)}), file, **settings)
    return file.getvalue()


def jsonl(texts, **dump_options):
    return "".join(json.dumps({"text": text}, **dump_options) + "\n" for text in texts).encode()
