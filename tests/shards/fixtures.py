import pytest

from bpe_spark.readers.discovery import plan
from bpe_spark.shards import publish
from bpe_spark.storage import Location
from tests.shards.building import encode, make_tokenizer, write_jsonl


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
        root = tmp_path_factory.mktemp("build")
        output = output or Location.of(root / "out")
        tokenizer = tokenizer or tokenizers_by_width[width]
        third = -(-len(texts) // 3)
        for index, name in enumerate("abc"):
            write_jsonl(root / "in" / f"{name}.jsonl", texts[index * third : (index + 1) * third])
        if settings.get("format") == "llmc":
            settings["dtype"] = width
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(plan, "_MIN_SPLIT_BYTES", 4096)
            patch.setattr("bpe_spark.shards.writing.plan._LEAST_GROUP_TOKENS", 1)
            patch.setattr(publish, "portable_files", without_exports)
            store = {"overwrite": True, "storage_options": output.options}
            encode(root / "in", output.url, tokenizer, **store, **settings)
        return output

    return build
