"""A net for changes that should change nothing: what a spread of commands gives, as hashes.

Other tests say whether an output is right. This one says only that it is what it was. It hashes
what users read, so shards may be cut elsewhere. After a change that is meant to alter an output,
put the hash that the failure shows into `outputs.json`, and say so in the changelog.
"""

import hashlib
import json
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from bpe_spark import ShardReader, Tokenizer
from bpe_spark.commands import arguments
from bpe_spark.commands.count import count_command
from bpe_spark.commands.encode import encode_command
from bpe_spark.commands.evaluate import evaluate_command
from bpe_spark.commands.mix import mix_command
from bpe_spark.commands.train import train_command
from bpe_spark.spark.inline import InlineRunner
from tests.support import make_texts

RECORDED = json.loads(Path(__file__).with_name("outputs.json").read_text())
EOS = "<|endoftext|>"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def words(folder):
    tables = (pq.read_table(part, columns=["word", "count"]) for part in folder.glob("*.parquet"))
    return sorted(tuple(row.values()) for table in tables for row in table.to_pylist())


def vocabulary(folder):
    tokenizer = Tokenizer.load(folder)
    return list(tokenizer.tokens), [list(tokenizer.encode(text)) for text in make_texts(20, 9)]


def tokens(folder):
    manifest = json.loads((folder / "_manifest.json").read_text())
    reader = partial(ShardReader, folder, sequence_length=manifest["layout"]["pack"])
    items = (item for split in manifest["splits"] for item in reader(split=split))
    return [
        [item[key].tolist() for key in ("input_ids", "loss_mask") if key in item] for item in items
    ]


def scores(folder):
    return [row["total"] for row in json.loads((folder / "report.json").read_text())["tokenizers"]]


COUNT = count_command, arguments.CountArguments, words, {"input": "in"}
TRAIN = train_command, arguments.TrainArguments, vocabulary, {"input": "in", "vocab_size": 700}
ENCODING = {"input": "in", "tokenizer": "base", "eos": EOS}
ENCODE = encode_command, arguments.EncodeArguments, tokens, ENCODING
MIX = mix_command, arguments.MixArguments, tokens, {"shards": ["a", "b"]}
EVALUATE = (
    evaluate_command,
    arguments.EvaluateArguments,
    scores,
    {"input": "in", "tokenizers": "base"},
)
APART = {"input": ["in/a.jsonl", "in/b.jsonl"]}
CHAT = {"chat_field": "messages", "chat_template": "chatml.jinja"}
ROWS = {"format": "parquet", "pack": 128, "packing": "best-fit"}
COMMANDS = {
    "count": (COUNT, {}),
    "count with rules": (COUNT, {"pattern": "o200k", "normalize": "nfkc", "where": "score > 0"}),
    "train": (TRAIN, {}),
    "train with weights": (TRAIN, APART | {"weights": [1, 5], "ties": "lexical"}),
    "train characters": (TRAIN, {"model": "char-bpe"}),
    "train sentencepiece": (TRAIN, {"model": "sentencepiece-bpe", "vocab_size": 900}),
    "train wordpiece": (TRAIN, {"model": "wordpiece"}),
    "train superwords": (TRAIN, {"superwords_from": 600}),
    "train parity": (TRAIN, APART | {"parity_ratios": [1, 2]}),
    "extend": (TRAIN, {"extend": "base", "add_tokens": 30, "vocab_size": None}),
    "shrink": (TRAIN, {"shrink": "base", "vocab_size": 400}),
    "encode": (ENCODE, {}),
    "encode shuffled": (ENCODE, {"shuffle": True, "seed": 3, "validation_fraction": 0.2}),
    "encode with dropout": (ENCODE, {"dropout": 0.2, "format": "npy"}),
    "encode filtered": (ENCODE, {"where": "score >= 1", "exclude_ids": "ids.txt", "format": "mds"}),
    "encode deduplicated": (ENCODE, {"deduplicate": True}),
    "encode packed": (ENCODE, ROWS),
    "encode a template": (ENCODE, {"text_template": "{id}: {text}", "loss_on": "text"}),
    "encode conversations": (ENCODE, CHAT),
    "encode packed conversations": (ENCODE, CHAT | ROWS | {"overlong": "truncate"}),
    "mix": (MIX, {"weights": [1, 3], "tokens": 20_000, "seed": 1}),
    "mix in order": (MIX, {"shuffle": False, "deduplicate": True}),
    "evaluate": (EVALUATE, {}),
}


def call(command, output, **options):
    stage, declared, read, usual = command
    stage(InlineRunner(), declared(output=output, **usual | options))
    return read(Path(output))


def record(id_, text, score):
    messages = [{"role": "user", "content": id_}, {"role": "assistant", "content": text}]
    return json.dumps({"id": id_, "text": text, "score": score, "messages": messages})


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    (root / "in").mkdir()
    (root / "ids.txt").write_text("a1\nb2\n")
    (root / "chatml.jinja").write_text(CHATML)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        for seed, name in enumerate("ab"):
            texts = [text for text in make_texts(60, seed) + make_texts(5, 0) if text.strip()]
            lines = (record(f"{name}{n}", text, n % 3) for n, text in enumerate(texts))
            Path(f"in/{name}.jsonl").write_text("\n".join(lines))
        call(TRAIN, "base", vocab_size=500, special_tokens=[EOS, "<|im_start|>", "<|im_end|>"])
        for name in "ab":
            call(ENCODE, name, input=f"in/{name}.jsonl")
    return root


@pytest.mark.parametrize("name", COMMANDS)
def test_the_output_is_what_it_was(inputs, monkeypatch, name):
    monkeypatch.chdir(inputs)
    command, options = COMMANDS[name]
    output = call(command, f"out/{name}", **options)
    assert output
    found = hashlib.sha256(repr(output).encode()).hexdigest()[:16]
    assert found == RECORDED.get(name), f'"{name}": "{found}"'
