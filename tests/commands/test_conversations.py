"""Conversations on a real Spark, from files and from a DataFrame."""

import pytest

import bpe_spark
from tests.chat.talking import chat, items, make_conversations, small_model, write_chats
from tests.shards.building import traced
from tests.support import contents


def test_spark_and_a_dataframe_give_what_one_process_does(spark, runner, tmp_path):
    model, conversations = small_model(tmp_path / "model", "qwen2_5"), make_conversations(60)
    corpus = write_chats(tmp_path / "a.jsonl", conversations)
    options = {"shuffle": True, "pack": 600, "packing": "best-fit", "eos": "<|endoftext|>"}
    chat(corpus, tmp_path / "inline", model, **options)
    chat(corpus, tmp_path / "files", model, runner=runner, **options)
    assert contents(tmp_path / "files") == contents(tmp_path / "inline")
    schema = "messages array<struct<role: string, content: string, name: string>>"
    frame = spark.createDataFrame([(own,) for own in conversations], schema)
    bpe_spark.encode(spark, frame, model, tmp_path / "frame", chat_field="messages", **options)
    assert items(tmp_path / "frame") == items(tmp_path / "inline")


def test_a_dataframe_gives_its_system_text_and_variables(spark, tmp_path):
    model, template = small_model(tmp_path / "model"), tmp_path / "a.jinja"
    template.write_text("{{ title }}{% for m in messages %} {{ m.content }}{% endfor %}")
    schema = "messages string, system string, chat_template_kwargs struct<title: string>"
    row = '[{"from": "gpt", "value": "c"}]', "b", ("a",)
    options = {"chat_field": "messages", "chat_template": template, "loss_on": "all"}
    frame = spark.createDataFrame([row], schema)
    bpe_spark.encode(spark, frame, model, tmp_path / "out", eos="<|endoftext|>", **options)
    assert traced(tmp_path / "out")[0]["text"].startswith("a b c")


def test_a_dataframes_key_stops_the_job_only_in_a_row_that_is_kept(spark, tmp_path):
    model, pair = small_model(tmp_path / "model"), [("user", "q"), ("assistant", "a")]
    inner = "messages: array<struct<role: string, content: string>>, system: string, weight: int"
    frame = spark.createDataFrame([((pair, "Rules", w),) for w in (None, 0)], f"d struct<{inner}>")
    options = {"chat_field": "d.messages", "eos": "<|endoftext|>"}
    with pytest.raises(bpe_spark.BpeSparkError, match="ignore_keys weight"):
        bpe_spark.encode(spark, frame, model, tmp_path / "no", **options)
    bpe_spark.encode(spark, frame, model, tmp_path / "out", where="d.weight IS NULL", **options)
    assert ["Rules" in own["text"] for own in traced(tmp_path / "out")] == [True]
