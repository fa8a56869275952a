"""Conversations on a real Spark, from files and from a DataFrame."""

import bpe_spark
from tests.chat.talking import chat, items, make_conversations, small_model, write_chats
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
