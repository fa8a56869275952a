import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark
import pytest
import tokenizers
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import SQLTransformer

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer, TokenizerEstimator, TokenizerModel
from tests.shards.building import make_tokenizer
from tests.support import make_texts, write_jsonl

TEXTS = make_texts(100)


@pytest.fixture(scope="module")
def frame(spark):
    return spark.createDataFrame([(text,) for text in [*TEXTS, "", None]], "text string")


@pytest.fixture(scope="module")
def stored(spark, tmp_path_factory):
    """A model's metadata."""
    folder = tmp_path_factory.mktemp("saved") / "model"
    TokenizerModel(make_tokenizer(300)).save(str(folder))
    return metadata_in(folder)


def metadata_in(folder):
    [file] = (path for path in folder.rglob("[!._]*") if path.is_file())
    return json.loads(file.read_text())


def test_a_pipeline_is_saved_fitted_saved_and_used(spark, frame, tmp_path):
    estimator = TokenizerEstimator(inputCol="lower", outputCol="ids", vocabSize=400)
    estimator.setPattern("gpt2").setSpecialTokens(["<s>"]).setWorkDir(tmp_path / "work")
    lower = SQLTransformer(statement="SELECT lower(text) AS lower FROM __THIS__")
    Pipeline(stages=[lower, estimator]).save(str(tmp_path / "pipeline"))
    pipeline = Pipeline.load(str(tmp_path / "pipeline"))
    assert pipeline.getStages()[1].uid == estimator.uid
    assert pipeline.getStages()[1].explainParams() == estimator.explainParams()

    pipeline.fit(frame).save(str(tmp_path / "model"))
    rows = PipelineModel.load(str(tmp_path / "model")).transform(frame).collect()

    texts = [row.lower for row in rows[:-1]]
    judge = tokenizers.ByteLevelBPETokenizer()
    judge.train_from_iterator(texts, 399, 2, show_progress=False)
    assert [row.ids for row in rows] == [*(judge.encode(text).ids for text in texts), None]
    assert list((tmp_path / "work").glob("*")) == []


@pytest.mark.parametrize(
    ("params", "options"),
    [
        (
            {"normalize": ["nfc"], "reservedTokens": 2, "minFrequency": 3, "maxTokenLength": 5},
            {"normalize": ["nfc"], "reserved_tokens": 2, "min_frequency": 3, "max_token_length": 5},
        ),
        (
            {"model": "char-bpe", "minWordCount": 2, "trainOptions": {"end_of_word": "attached"}},
            {"model": "char-bpe", "min_word_count": 2, "end_of_word": "attached"},
        ),
    ],
)
def test_fit_equals_train(spark, frame, tmp_path, monkeypatch, params, options):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", TEXTS)
    bpe_spark.train(spark, input=corpus, output=tmp_path / "out", vocab_size=700, **options)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    estimator = TokenizerEstimator(vocabSize=300, **params)
    model = estimator.fit(frame, {estimator.vocabSize: 700})
    assert model.tokenizer.serialize() == Tokenizer.load(tmp_path / "out").serialize()
    assert estimator.getVocabSize() == 300
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus.jsonl", "out"]


def test_invalid_utf8_stops_a_fit_or_is_skipped(spark, tmp_path, caplog):
    rows = [((b"aa aa",),), ((b"\xff",),)]
    frame = spark.createDataFrame(rows, "page struct<body: binary>").coalesce(1)
    estimator = TokenizerEstimator(inputCol="page.body", vocabSize=258, workDir=tmp_path)
    with pytest.raises(
        BpeSparkError, match=r'^Partition 0 of the DataFrame.*UTF-8.*onError="skip"'
    ):
        estimator.fit(frame)
    assert list(tmp_path.iterdir()) == []
    result = estimator.setOnError("skip").fit(frame).transform(frame)
    assert [row.input_ids for row in result.collect()] == [[256, 220, 256], None]


def test_a_model_of_anyones_tokenizer_is_saved_whole(spark, tmp_path):
    name, path = "google-bert/bert-base-uncased", str(tmp_path / "model")
    model = TokenizerModel(name, inputCol="a.b")
    model.save(path)
    model.setAllowSpecial(True).write().overwrite().save(path)
    loaded = TokenizerModel.load(path)
    assert (loaded.uid, loaded.tokenizer.sha256) == (model.uid, model.tokenizer.sha256)
    frame = spark.createDataFrame([("Café [SEP] 河",)], ["a.b"])
    [row] = loaded.transform(frame, {loaded.outputCol: "ids"}).collect()
    judge = tokenizers.Tokenizer.from_pretrained(name)
    assert row.ids == judge.encode(row[0], add_special_tokens=False).ids


def test_the_stored_form_is_json_under_the_public_name(stored):
    assert stored["class"] == "bpe_spark.TokenizerModel"
    assert stored["bpeSpark"]["version"] == 1
    assert Tokenizer.deserialize(stored["bpeSpark"]["tokenizer"].encode()).vocab_size == 300


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
        (lambda text: text.replace("endoftext", "endofline"), "does not match its checksum"),
        (lambda text: text.replace("bpeSpark", "other"), "the field 'bpeSpark' is missing"),
        (lambda text: text.replace(".TokenizerModel", ".Other"), r"holds a bpe_spark\.Other"),
        (lambda text: text[:500], "is damaged"),
        (lambda text: "", "is damaged"),
    ],
)
def test_what_cannot_be_loaded(stored, tmp_path, change, message):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/part-0.txt").write_text(change(json.dumps(stored)))
    with pytest.raises(BpeSparkError, match=message):
        TokenizerModel.load(str(tmp_path))


def test_storage_options_are_neither_shown_nor_saved(spark, tmp_path):
    estimator = TokenizerEstimator(storageOptions={"secret": "hunter2"})
    estimator.save(str(tmp_path / "saved"))
    assert "hunter2" not in estimator.explainParams() + str(metadata_in(tmp_path / "saved"))
    assert estimator.copy().storageOptions == {"secret": "hunter2"}


def test_params():
    estimator = TokenizerEstimator(minFrequency=5)
    assert (estimator.getModel(), estimator.getPattern()) == ("byte-bpe", None)
    assert estimator.setMinFrequency(None).getMinFrequency() == 2
    with pytest.raises(TypeError, match="no param 'vocab_size'"):
        TokenizerEstimator(vocab_size=300)
    with pytest.raises(TypeError, match="vocabSize"):
        estimator.setVocabSize("many")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"inputCol": "body"}, "no single column 'body'; it has text, n"),
        ({"inputCol": "n"}, "holds int, not text"),
        ({"outputCol": "TEXT"}, "already has a column 'TEXT'"),
        ({"vocabSize": 10}, "^vocabSize cannot be 10"),
        ({"byteFallback": True}, "^byteFallback is for model sentencepiece-bpe"),
        ({"onError": "ignore"}, "^onError cannot be 'ignore'"),
    ],
)
def test_refusals_name_params(frame, params, message):
    with pytest.raises(BpeSparkError, match=message):
        TokenizerEstimator(**params).fit(frame.selectExpr("text", "1 AS n"))


ON_A_CLUSTER = """
import sys
from pyspark.sql import SparkSession
from bpe_spark import BpeSparkError, TokenizerEstimator

spark = (
    SparkSession.builder.master("local-cluster[1,1,1024]")
    .config("spark.ui.enabled", "false")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.defaultJavaOptions", "-XX:TieredStopAtLevel=1")
    .config("spark.executor.defaultJavaOptions", "-XX:TieredStopAtLevel=1")
    .getOrCreate()
)
frame = spark.sql("SELECT 'aa aa' AS text")
estimator = TokenizerEstimator(vocabSize=258)
try:
    estimator.fit(frame)
except BpeSparkError as error:
    print(error)
print(estimator.setWorkDir(sys.argv[1]).fit(frame).transform(frame).first().input_ids)
spark.stop()
"""


@pytest.mark.spark
def test_a_cluster_needs_a_work_folder(tmp_path):
    for name in ("bin", "jars", "python"):  # a local cluster leaves its logs in Spark's home
        (tmp_path / name).symlink_to(Path(pyspark.__file__).with_name(name))
    command = [sys.executable, "-c", ON_A_CLUSTER, tmp_path / "shared"]
    home = os.environ | {"SPARK_HOME": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=home)
    assert done.returncode == 0, done.stderr
    refusal, ids = done.stdout.splitlines()
    assert "Set workDir" in refusal
    assert ids == "[256, 220, 256]"
