"""A user's program and commands, written against the release. Add to them; never change them.

Both the release and the working tree run this file, so it imports only public names. Paths are
relative to a folder that holds `corpus/`, `job.toml` and `out/`.
"""

import pickle
import shlex
from pathlib import Path

from pyspark.ml import Pipeline, PipelineModel

import bpe_spark
from bpe_spark import ShardReader, Tokenizer, TokenizerEstimator, TokenizerModel

PROSE, DIRTY = "corpus/prose", "corpus/dirty.jsonl"
MODELS = ("byte-bpe", "char-bpe", "sentencepiece-bpe", "wordpiece", "unigram")
FORMATS = ("megatron", "parquet", "nanotron", "llmc", "olmo", "npy")
TEXTS = ["The river rises in 1887.", "Река поднимается.", "河水上涨。", "<|endoftext|>", ""]


def count(**options):
    return lambda spark, output: bpe_spark.count(spark, PROSE, output, **options)


def train(**options):
    return lambda spark, output: bpe_spark.train(
        spark, output=output, checkpoint_seconds=0, **options
    )


def encode(input=PROSE, **options):
    return lambda spark, output: bpe_spark.encode(spark, input, "out/byte-bpe", output, **options)


def evaluate(spark, output):
    tokenizers, names = ["out/byte-bpe", "out/unigram"], ["bytes", "pieces"]
    return bpe_spark.evaluate(spark, PROSE, tokenizers, output, names=names, group_field="group")


# By the folder in `out/` that each writes, and in an order in which they can run.
CALLS = {
    "words": count(step_bytes=1, partitions=2),
    "byte-bpe": train(words="out/words", vocab_size=320),
    **{model: train(input=PROSE, model=model, vocab_size=640) for model in MODELS[1:]},
    **{format: encode(format=format, shard_tokens=20_000) for format in FORMATS},
    "shuffled": encode(
        [PROSE, DIRTY],
        on_error="skip",
        shuffle=True,
        seed=7,
        validation_fraction=0.25,
        shard_tokens=10_000,
    ),
    "packed": encode(DIRTY, on_error="skip", format="parquet", pack=64, dropout=0.1),
    "evaluation": evaluate,
    "extended": train(words="out/words", extend="out/byte-bpe", vocab_size=400),
}

# Today these would read their regex in another dialect, or know it by name.
QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
REGEX_CALLS = {
    "regex-words": count(pattern=r"\w+$|\p{L}{1,4}|\s+"),
    "regex-table": train(words="out/regex-words", vocab_size=300),
    "regex": train(input=PROSE, pattern=QWEN, vocab_size=320),
    "regex-shards": lambda spark, output: bpe_spark.encode(
        spark, PROSE, "out/regex/tokenizer.json", output, eos="<|endoftext|>"
    ),
}

CONFIG = f"""
input = "{PROSE}"
master = "local[2]"

[train]
model = "unigram"
vocab_size = 640

[encode]
tokenizer = "out/byte-bpe"
format = "npy"
shard-tokens = "20k"

[evaluate]
tokenizer = ["out/run/tokenizer", "out/wordpiece"]
cost-per = "byte"
sample = "The river"

[spark]
"spark.ui.enabled" = false
"""

# Those that name a call's folder spell the same job as that call.
COMMANDS = {
    "run": f"run --input {PROSE} --input {DIRTY} --weight 1 --weight 2.5 --on-error skip "
    "--vocab-size 300 --vocab-size 330 --pattern cl100k --normalize nfc --digits single "
    "--special-token <|endoftext|> --special-token <s> --reserved-tokens 2 --bos <s> "
    "--max-token-length 12 --checkpoint-seconds 0 --shard-tokens 30k --master local[2]",
    "report": "evaluate --config job.toml",
    "words": f"count --input {PROSE} --partitions 2",
    "byte-bpe": "train --words out/words --vocab-size 320",
    "unigram": "train --config job.toml",
    "npy": "encode --config job.toml",
    "shuffled": f"encode --input {PROSE} --input {DIRTY} --tokenizer out/byte-bpe --on-error skip "
    "--shuffle --seed 7 --validation-fraction 0.25 --shard-tokens 10k",
}
# Commands whose output is for programs to read.
QUERIES = (
    "decode out/shuffled",
    "inspect --json out/run",
    "tokenize --tokenizer out/wordpiece --json 'The river'",
)


def arguments(name):
    return [*shlex.split(COMMANDS[name]), "--output", f"out/{name}"]


def frame_of(spark):
    return spark.createDataFrame([(text,) for text in TEXTS], "body string").coalesce(1)


def save_stages(spark):
    estimator = TokenizerEstimator(inputCol="body", outputCol="ids", vocabSize=262, minFrequency=1)
    pipeline = Pipeline(stages=[estimator.setSpecialTokens(["<s>"])])
    pipeline.save(str(Path("out/stages/pipeline").absolute()))
    pipeline.fit(frame_of(spark)).save(str(Path("out/stages/fitted").absolute()))
    model = TokenizerModel("out/byte-bpe", inputCol="body", allowSpecial=True)
    model.save(str(Path("out/stages/model").absolute()))


def use_stages(spark):
    stages, frame = Path("out/stages").absolute(), frame_of(spark)
    (estimator,) = Pipeline.load(str(stages / "pipeline")).getStages()
    frame = PipelineModel.load(str(stages / "fitted")).transform(frame)
    frame = TokenizerModel.load(str(stages / "model")).transform(frame)
    frame = frame.withColumn("pieces", bpe_spark.token_ids("body", "out/unigram"))
    return {
        "params": [estimator.getVocabSize(), estimator.getSpecialTokens(), estimator.getModel()],
        "rows": [row.asDict() for row in frame.collect()],
    }


def open_objects():
    return {
        **{model: Tokenizer.load(f"out/{model}") for model in MODELS},
        **{name: ShardReader(f"out/{name}") for name in (*FORMATS, "packed")},
        "smaller": Tokenizer.load("out/run/tokenizer/vocab-300"),
        "windows": ShardReader("out/shuffled", split="validation", sequence_length=32),
    }


def save_pickles():
    Path("out/pickles").mkdir()
    for name, each in open_objects().items():
        Path("out/pickles", name).write_bytes(pickle.dumps(each))


def use(each):
    """What a Tokenizer or a ShardReader answers, as JSON."""
    if isinstance(each, Tokenizer):
        ids = each.encode_batch(TEXTS, allow_special=True)
        facts = [each.kind, each.vocab_size, each.eos, each.special_tokens, each.sha256]
        return [*facts, ids, each.encode(TEXTS[0]), each.decode(ids[1]), each.token_name(99)]
    last, origin = each[len(each) - 1], each.provenance(1)
    facts = [len(each), each.documents, each.tokens, each.sequence_length]
    return [*facts, {key: last[key].tolist() for key in last}, origin.file, origin.line, origin.id]
