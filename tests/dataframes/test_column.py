import numpy as np
import pyarrow as pa
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from pyspark.errors import PythonException
from pyspark.sql import functions

from bpe_spark import BpeSparkError, Tokenizer, token_ids
from bpe_spark.dataframes import column
from bpe_spark.dataframes.column import ColumnEncoder, ColumnOptions, id_lists
from bpe_spark.readers.batch import BATCH_BYTES
from bpe_spark.tokenizer.engine import Encoded
from tests.shards.building import EOS, make_tokenizer
from tests.support import make_texts

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer(600)


def judge_of(tokenizer):
    judge = tokenizers.Tokenizer.from_str(tokenizer.tokenizer_json().decode())
    judge.encode_special_tokens = True
    return judge


def expected(judge, texts):
    return [None if t is None else judge.encode(t, add_special_tokens=False).ids for t in texts]


def frame_of(spark, values, kind="string"):
    return spark.createDataFrame([(value,) for value in values], f"text {kind}")


def collected(frame, ids):
    return [row[0] for row in frame.select(ids).collect()]


def test_three_tokenizers_in_one_query_agree_with_the_library(spark, tokenizer, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_bytes(tokenizer.tokenizer_json())
    texts = [None, "", *make_texts(300), None, "\0"]
    result = frame_of(spark, texts).select(
        token_ids("text", path).alias("ours"),
        token_ids(functions.col("text"), GPT2).alias("gpt2"),
        token_ids("text", Tokenizer.load(BERT)).alias("bert"),
    )
    assert {kind for _, kind in result.dtypes} == {"array<int>"}
    judges = [judge_of(tokenizer), *map(tokenizers.Tokenizer.from_pretrained, (GPT2, BERT))]
    for ids, judge in zip(zip(*result.collect(), strict=True), judges, strict=True):
        assert list(ids) == expected(judge, texts)


def test_special_tokens_are_text_unless_allowed(spark, tokenizer):
    both = functions.array(*(token_ids("text", tokenizer, allow_special=a) for a in (False, True)))
    [[plain, special]] = collected(frame_of(spark, [EOS]), both)
    assert [plain] == expected(judge_of(tokenizer), [EOS])
    assert special == [tokenizer.token_id(EOS)] != plain


def test_rows_stay_in_step_when_a_batch_is_answered_in_runs(spark, tokenizer):
    text = functions.repeat(functions.lit("z"), (functions.col("id") * 997).cast("int"))
    rows = spark.range(0, 120, 1, 1).select("id", functions.size(token_ids(text, tokenizer)))
    sizes = dict(rows.collect())
    assert sum(sizes.values()) > 3 * BATCH_BYTES
    assert sizes == {row: 997 * row for row in range(120)}


@pytest.mark.parametrize("kind", ["binary", "string"])
def test_invalid_utf8_stops_the_query_or_gives_null(spark, tokenizer, kind):
    values = [b"the", b"caf\xe9", None, "\ud800".encode(errors="surrogatepass"), b"cat"]
    frame = frame_of(spark, values, "binary").select(functions.col("text").cast(kind)).coalesce(1)
    with pytest.raises(PythonException, match=r"invalid UTF-8 at byte offset 3, in b'caf\\xe9'"):
        collected(frame, token_ids("text", tokenizer))
    skipped = collected(frame, token_ids("text", tokenizer, on_error="skip"))
    assert skipped == expected(judge_of(tokenizer), ["the", None, None, None, "cat"])


def test_spark_mends_text_before_it_is_encoded(spark, tokenizer, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a\\ud800b"}\n')
    frame = (
        frame_of(spark, ["a\ud800b"])
        .union(spark.read.json(str(tmp_path)))
        .union(frame_of(spark, [b"a\xffb"], "binary").selectExpr("make_valid_utf8(string(text))"))
        .coalesce(1)
    )
    texts = list(map(tokenizer.decode, collected(frame, token_ids("text", tokenizer))))
    assert texts == ["a\ufffdb", "a?b", "a\ufffdb"]


def test_no_rows_and_an_untyped_null(spark, tokenizer):
    assert collected(frame_of(spark, []), token_ids("text", tokenizer)) == []
    assert collected(spark.range(0, 1, 1, 1), token_ids(functions.lit(None), tokenizer)) == [None]


def test_what_is_refused_before_any_query(tokenizer, tmp_path):
    with pytest.raises(BpeSparkError, match="on_error cannot be 'ignore'"):
        token_ids("text", tokenizer, on_error="ignore")
    with pytest.raises(BpeSparkError, match="does not exist"):
        token_ids("text", tmp_path / "absent")


def run_task(tokenizer, *batches):
    return list(
        ColumnEncoder(tokenizer.serialize(), ColumnOptions(on_error="skip")).encode(batches)
    )


def as_text(value):
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        return None


@given(
    st.lists(st.none() | st.binary(max_size=4) | st.text().map(str.encode)),
    st.integers(0, 9),
    st.sampled_from([pa.binary(), pa.large_binary()]),
)
def test_a_task_answers_every_row_of_any_slice(tokenizer, values, cut, kind):
    rows = pa.array(values, kind)
    answers = [ids for run in run_task(tokenizer, rows[:cut], rows[cut:]) for ids in run.tolist()]
    assert answers == expected(judge_of(tokenizer), map(as_text, values))


def test_a_large_batch_is_answered_in_short_runs_and_a_long_text_alone(tokenizer):
    third, long = "z" * (BATCH_BYTES // 3), "z" * (BATCH_BYTES + 1)
    runs = run_task(tokenizer, pa.array([third] * 4 + [long, None, third]))
    assert list(map(len, runs)) == [3, 1, 1, 2]


def test_a_text_with_more_ids_than_spark_can_hold_is_refused():
    tokens = 1 << 29  # 2 GiB of IDs, all in the same four bytes
    encoded = Encoded(np.broadcast_to(np.uint32(0), tokens), np.array([0, tokens]))
    with pytest.raises(BpeSparkError, match="536,870,912 tokens"):
        id_lists(encoded, np.array([False]))


def test_a_column_that_is_not_text_is_refused(tokenizer):
    with pytest.raises(BpeSparkError, match="holds int64"):
        run_task(tokenizer, pa.array([1, 2]))


def test_a_worker_loads_a_tokenizer_once(tokenizer):
    column._load.cache_clear()
    for _ in range(3):
        copy = Tokenizer.deserialize(bytearray(tokenizer.serialize()))
        run_task(copy, pa.array(["a"]), pa.array(["b"]))
    assert column._load.cache_info().misses == 1


def test_a_task_reports_what_a_tokenizer_loses(caplog):
    run_task(Tokenizer.load(SMOL), pa.array(["a\x04b"]), pa.array(["\x04"]))
    assert "dropped bytes in this task: 2." in caplog.text


@pytest.mark.parametrize(("chosen", "then"), [(None, "false"), ("true", "true")])
def test_results_skip_the_columnar_copy_unless_the_user_chose_it(spark, tokenizer, chosen, then):
    spark.conf.unset(column.COLUMNAR_INPUT)
    if chosen:
        spark.conf.set(column.COLUMNAR_INPUT, chosen)
    token_ids("text", tokenizer)
    found = spark.conf.get(column.COLUMNAR_INPUT)
    spark.conf.unset(column.COLUMNAR_INPUT)
    assert found == then
