"""Small tokenizers and corpora for the tests of shards."""

import json
import random
from itertools import islice, product

from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.model import BpeModel
from bpe_spark.tokenizer.tokenizer import Tokenizer

EOS, BOS = "<|endoftext|>", "<s>"
WORDS = ["the", " cat", " naïve", " 猫が", " 🙂", "\n", "\0", "\u2028", " 1234", f" {EOS}", "~~~"]


def make_tokenizer(vocab_size=9000):
    """Its merges are pairs of bytes. The separator has the highest ID."""
    pairs = list(islice(product(range(256), repeat=2), vocab_size - 258))
    model = BpeModel.from_merges(pairs, [], PreTokenizer("gpt2"), [BOS, EOS], EOS)
    return Tokenizer.from_model(model)


def make_texts(count, seed=0):
    chance = random.Random(seed)
    return ["".join(chance.choices(WORDS, k=chance.randint(1, 12))) for _ in range(count)]


def write_jsonl(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    records = ({"id": f"{path.stem}-{line}", "text": text} for line, text in enumerate(texts, 1))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
