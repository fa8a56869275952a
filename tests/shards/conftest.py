import pytest

from bpe_spark.corpus.listing import plan
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.source import Source
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.writing import grouping
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.stages import publishing
from bpe_spark.stages.encode import encode_source
from bpe_spark.storage import Location
from bpe_spark.storage.destination import Destination
from tests.shards.building import make_tokenizer, write_jsonl


@pytest.fixture(scope="session")
def tokenizers_by_width():
    return {"uint16": make_tokenizer(65_536), "uint32": make_tokenizer(65_537)}


def without_exports(tokenizer, **_):
    """Those of a large vocabulary would take most of a test's time."""
    return {"bpe-spark.json": tokenizer.serialize()}


@pytest.fixture(scope="session")
def build(tmp_path_factory, tokenizers_by_width):
    """Run encode in this process, with a file for each third of the texts."""

    def build(texts, width="uint16", tokenizer=None, output=None, **settings):
        root, options = tmp_path_factory.mktemp("build"), EncodeOptions(**settings)
        output = output or Location.of(root / "out")
        tokenizer = tokenizer or tokenizers_by_width[width]
        third = -(-len(texts) // 3)
        for index, name in enumerate("abc"):
            write_jsonl(root / "in" / f"{name}.jsonl", texts[index * third : (index + 1) * third])
        if options.format == "llmc":
            options = EncodeOptions(**settings | {"dtype": width})
        source = Source([Location.of(root / "in")], ReadOptions())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(plan, "_MIN_SPLIT_BYTES", 4096)
            patch.setattr(grouping, "_LEAST_GROUP_TOKENS", 1)
            patch.setattr(publishing, "portable_files", without_exports)
            encode_source(InlineRunner(), source, tokenizer, Destination(output, True), options)
        return output

    return build
