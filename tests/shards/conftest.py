from dataclasses import asdict

import pyarrow as pa
import pytest

from bpe_spark.corpus.listing.files import list_files
from bpe_spark.corpus.listing.plan import plan_corpus
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import read_split
from bpe_spark.corpus.tally import Tally
from bpe_spark.shards.assembly import plan_shards, write_shard
from bpe_spark.shards.encoding import encode_to_parts
from bpe_spark.shards.folder import FORMAT, TOKENIZER_MODEL, VERSION
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.separators import layout_for
from bpe_spark.shards.summary import describe
from bpe_spark.shards.tasks import EncodeTasks
from bpe_spark.storage import Location
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.manifest import write_recorded
from bpe_spark.storage.output import OutputFolder
from tests.shards.building import make_tokenizer, write_jsonl


@pytest.fixture(scope="session")
def tokenizers_by_width():
    return {"uint16": make_tokenizer(65_536), "uint32": make_tokenizer(65_537)}


@pytest.fixture(scope="session")
def build(tmp_path_factory, tokenizers_by_width):
    """Run the steps of encode in this process, with a file for each third of the texts."""

    def build(texts, width="uint16", tokenizer=None, output=None, **settings):
        root, options = tmp_path_factory.mktemp("build"), EncodeOptions(**settings)
        output = output or Location.of(root / "out")
        tokenizer = tokenizer or tokenizers_by_width[width]
        third = -(-len(texts) // 3)
        for index, name in enumerate("abc"):
            write_jsonl(root / "in" / f"{name}.jsonl", texts[index * third : (index + 1) * third])
        listing = list_files([Location.of(root / "in")], ReadOptions(), {})
        corpus = plan_corpus(listing, ReadOptions(), split_bytes=4096)
        layout = layout_for(options, tokenizer, "some/tokenizer")
        origins = pa.RecordBatch.from_pylist(
            [{"source": "in", "file": file.location.name} for file in corpus.files]
        )
        identity = asdict(options) | {"input": root.name}
        with OutputFolder(Destination(output, overwrite=True), FORMAT, VERSION, identity) as folder:
            encoded = []
            for split in corpus.splits:
                tally = Tally()
                read = read_split(split, ReadOptions(), tally, with_ids=True)
                name = str(split.index)
                encoded.append(encode_to_parts(read, tokenizer, layout, options, folder.work, name))
                encoded[-1].tally = tally
            parts = {side: [each.parts[side] for each in encoded] for side in options.splits}
            plans = plan_shards(folder.location, layout, options, parts, folder.digest)
            files = [file for plan in plans for file in write_shard(plan, folder.work, origins)]
            files.append(write_recorded(folder.location, TOKENIZER_MODEL, tokenizer.serialize()))
            shards, by_name = [plan.shard for plan in plans], {f["name"]: f for f in files}
            if index := FORMATS[layout.format]().folder_files(shards, by_name):
                files += folder.write(index)
            tasks = EncodeTasks(output, options, layout, ReadOptions(), tokenizer.sha256)
            folder.finish(describe(tasks, tokenizer.engine, corpus, encoded, plans), files)
        return output

    return build
