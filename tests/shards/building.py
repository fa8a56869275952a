"""Small tokenizers and corpora for the tests of shards."""

import json
import random

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import offsets_of
from bpe_spark.commands.arguments import EncodeArguments, MixArguments
from bpe_spark.commands.encode import encode_command
from bpe_spark.commands.mix import mix_command
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.shards.batches import token_column
from bpe_spark.shards.decode import decode_range
from bpe_spark.shards.formats.registry import TOKEN_FORMATS
from bpe_spark.shards.options import DecodeOptions
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location
from bpe_spark.tokenizer.models.byte_bpe import BYTE_ORDER, BpeModel
from bpe_spark.tokenizer.tokenizer import Tokenizer

EOS, BOS = "<|endoftext|>", "<s>"
WORDS = ["the", " cat", " naïve", " 猫が", " 🙂", "\n", "\0", "\u2028", " 1234", f" {EOS}", "~~~"]
_NEEDED = {"megatron-bridge": {"pack": 16, "packing": "best-fit"}}
EVERY_FORMAT = [{"format": name, **_NEEDED.get(name, {})} for name in TOKEN_FORMATS]


def make_tokenizer(vocab_size=9000):
    """Random merges, and last some that the texts use. The separator has the highest ID.

    A regular vocabulary will not do: tokenizers 1.0.0 can fail to build its perfect hash of one.
    """
    chance, ids = random.Random(0), {bytes([byte]): id_ for id_, byte in enumerate(BYTE_ORDER)}
    used = [(b"t", b"h"), (b"th", b"e"), (b" ", b"c"), (b"a", b"t"), (b"~", b"~")]
    tokens, pairs = [bytes([byte]) for byte in range(128, 256)], []

    def merge(left, right):
        if left + right not in ids:
            pairs.append((ids[left], ids[right]))
            ids[left + right] = len(ids)
            tokens.append(left + right)

    while len(ids) < vocab_size - len(used) - 2:
        merge(chance.choice(tokens), chance.choice(tokens[:1000]))
    for pair in used:
        merge(*pair)
    model = BpeModel.from_merges(pairs, [], PreTokenizer("gpt2"), [BOS, EOS], EOS)
    return Tokenizer.from_model(model)


def make_texts(count, seed=0):
    chance = random.Random(seed)
    return ["".join(chance.choices(WORDS, k=chance.randint(1, 12))) for _ in range(count)]


def make_batch(lengths, **columns):
    """Encoded documents of these lengths, whose tokens count up from 0."""
    count, offsets = len(lengths), offsets_of(lengths)
    tokens = token_column(np.arange(offsets[-1]).astype("u2"), offsets)
    origins = {"source": ["s"] * count, "file": ["f"] * count, "line": range(count)}
    ids = pa.nulls(count, pa.string())
    return pa.record_batch(origins | {"id": ids, "input_ids": tokens} | columns)


def write_jsonl(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    records = ({"id": f"{path.stem}-{line}", "text": text} for line, text in enumerate(texts, 1))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def encode(folder, output, tokenizer, runner=None, **options):
    options = {"allow_special": False} | options  # many of the texts spell the separator
    arguments = EncodeArguments(input=folder, output=output, tokenizer=tokenizer, **options)
    return encode_command(runner or InlineRunner(), arguments)


def mix(folders, output, runner=None, **options):
    arguments = MixArguments(shards=folders, output=output, **options)
    return mix_command(runner or InlineRunner(), arguments)


def traced(folder, **options):
    """Each document's text and provenance."""
    documents = decode_range(Location.of(folder), DecodeOptions(provenance=True, **options))
    return [{"text": text.decode(), **origin} for text, origin in documents]


def decode_documents(folder):
    return (text for text, _ in decode_range(folder, DecodeOptions()))
