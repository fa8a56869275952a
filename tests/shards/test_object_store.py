import pytest
from moto.server import ThreadedMotoServer

from bpe_spark.commands.arguments import BuildArguments
from bpe_spark.commands.build import build_command
from bpe_spark.errors import BpeSparkError
from bpe_spark.shards.reader import ShardReader
from bpe_spark.shards.verify import verify_shards
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location
from tests.shards.building import decode_documents, make_texts


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"endpoint_url": endpoint, "key": "dummy-key", "secret": "dummy-secret"}
    location = Location.of("s3://shard-tests", options)
    location.fs.mkdir(location.path)
    yield location
    server.stop()


@pytest.mark.parametrize("form", ["megatron", "olmo", "parquet"])
def test_parts_and_shards_live_on_s3(build, bucket, form):
    texts = make_texts(20)
    folder = build(texts, output=bucket / form, format=form, shard_tokens=200)
    assert len(verify_shards(folder)["shards"]) > 1
    assert [document.decode() for document in decode_documents(folder)] == texts
    assert ShardReader(folder.url, storage_options=folder.options).provenance(-1).id == "c-6"


def test_a_recipe_and_its_index_live_on_s3(build, bucket, tmp_path):
    texts, options = make_texts(20), bucket.options["s3"]
    source = build(texts, output=bucket / "source")
    recipe = f'output = "{bucket}/run"\nsources.a.shards = "{source}"\nstages = [{{name = "all"}}]'
    (tmp_path / "recipe.toml").write_text(recipe)
    arguments = BuildArguments(recipe=tmp_path / "recipe.toml", storage_options=options)
    build_command(InlineRunner(), arguments)
    assert sorted(text.decode() for text in decode_documents(bucket / "run")) == sorted(texts)
    windows = ShardReader(f"{bucket}/run", sequence_length=64, storage_options=options)
    assert sum(window["attention_mask"].sum() for window in windows) == windows.tokens


def test_a_window_takes_one_request(build, bucket, monkeypatch):
    folder, requests = build(make_texts(20), output=bucket / "windows"), []
    reader = ShardReader(folder.url, sequence_length=8, storage_options=folder.options)
    expected, call = reader[3]["input_ids"].tolist(), folder.fs._call_s3
    monkeypatch.setattr(
        folder.fs, "_call_s3", lambda *args, **kw: requests.append(args[0]) or call(*args, **kw)
    )
    assert (reader[3]["input_ids"].tolist(), requests) == (expected, ["get_object"])


def test_a_reader_notices_an_overwrite_on_s3(build, bucket, monkeypatch):
    folder = build(["aaa", "bbb"], output=bucket / "replaced")
    reader = ShardReader(folder.url, storage_options=folder.options)
    with monkeypatch.context() as patch:
        # The entity tags must settle it, with no download.
        patch.delattr("bpe_spark.shards.shard.is_intact")
        assert len(reader[1]["input_ids"]) == 4
    build(["xxx", "yyy"], output=folder)
    with pytest.raises(BpeSparkError, match=r"was replaced after it was opened: shard-00000\.bin"):
        reader[1]
