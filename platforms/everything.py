"""Every function and command that uses Spark, as a user's program. It runs in each environment."""

import json
import sys
from functools import partial
from pathlib import Path

from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import SparkSession

import bpe_spark
from tests.support import SPARK_PROPERTIES, contents, run

NAMED = ("_manifest.json", "report.json")
# Spark's files hold its version. The page, whose checksum is in its manifest, is matplotlib's work.
OTHERS = ("saved/", "report/report.html", "report/_manifest.json")


def comparable(output):
    """Some files hold the output's own path."""
    files = {name: data for name, data in contents(output).items() if not name.startswith(OTHERS)}
    for name in [name for name in files if name.endswith(NAMED)]:
        files[name] = files[name].replace(str(output).encode(), b"")
        if name.endswith("_manifest.json"):
            files[name] = json.loads(files[name]) | {"xxh3_128": None}
    return files


def stages(spark, corpus, out):
    tokenizer = out / "tokenizer"
    bpe_spark.count(spark, corpus, out / "words", partitions=3)
    bpe_spark.train(spark, words=out / "words", output=tokenizer, vocab_size=600, workers=2)
    bpe_spark.train(
        spark, words=out / "words", output=out / "unigram", vocab_size=700, model="unigram"
    )
    bpe_spark.encode(spark, corpus, tokenizer, out / "shards", shuffle=True, shard_tokens=20_000)
    mix = partial(bpe_spark.mix, spark, out / "shards", names="all")  # or its path is stored
    mix(out / "mixed", tokens=30_000, format="mds", pack=64)
    mix(out / "later", tokens="20M", max_repeats=1000, after=out / "mixed", format="index")
    bpe_spark.evaluate(spark, corpus, tokenizer, out / "report", names="ours")


def frames(spark, corpus, out, is_remote):
    texts = [json.loads(line)["text"] for line in (corpus / "0.jsonl").read_bytes().splitlines()]
    frame = spark.createDataFrame([(text,) for text in [*texts, "", None]], "text string").coalesce(
        1
    )
    bpe_spark.encode(spark, frame, out / "tokenizer", out / "frame", input_key="first part")
    ids = bpe_spark.token_ids("text", out / "tokenizer")
    answers = {"token_ids": [row[0] for row in frame.select(ids).collect()]}
    broken = spark.sql("select cast(x'61ff' as string) text")
    answers["broken"] = broken.select(
        bpe_spark.token_ids("text", out / "tokenizer", on_error="skip")
    ).first()[0]
    estimator = bpe_spark.TokenizerEstimator(vocabSize=300, workDir=str(out / "saved/work"))
    model = Pipeline(stages=[estimator]).fit(frame)
    if not is_remote:
        model.save(str(out / "saved/model"))
        model = PipelineModel.load(str(out / "saved/model"))
    answers["pipeline"] = [row.input_ids for row in model.transform(frame).collect()]
    (out / "answers.json").write_text(json.dumps(answers))


def main(corpus, out, remote=None):
    where = ("--remote", remote) if remote else ("--master", "local[2]")
    flags = ("--input", corpus, "--output", out / "run", "--vocab-size", "400", *where)
    run(sys.executable, "-m", "bpe_spark", "run", *flags)
    builder = SparkSession.builder
    spark = (
        builder.remote(remote) if remote else builder.config(map=SPARK_PROPERTIES)
    ).getOrCreate()
    stages(spark, corpus, out)
    frames(spark, corpus, out, bool(remote))
    spark.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
