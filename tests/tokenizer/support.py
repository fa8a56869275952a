"""Small tokenizers, trained by the `tokenizers` library so that no test depends on our trainer."""

import functools
import json
import random

import tokenizers
from hypothesis import strategies as st
from tokenizers import pre_tokenizers

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.io.registry import tokenizer_files
from bpe_spark.tokenizer.models.byte_bpe import BpeModel

EOS = "<|endoftext|>"
FRAGMENTS = [
    *["the", "quick", "fox", "isn't", "WE'LL", "camelCase", "internationalization", "aaaa", "abab"],
    *["Привет", "κόσμε", "日本語のテキスト", "한국어", "नमस्ते", "مرحبا"],
    *["👩‍🚀", "naïve", "²", "½", "٣٤", "Ġ"],
    *["e\u0301", "\u1100\u1161", "\u212b", "12345", "7", "3.14", '"', "//", "!?", "\\", "_"],
    *[" ", " ", " ", "  ", "     ", "\n", "\r\n", "\t", "\u00a0", "\u3000", "\x00", "\x04"],
    *[EOS, "<mask>", "<s>", "<0x41>", "[PAD]", "<|endof"],
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text("abc '\né1", max_size=6), max_size=30).map(
    "".join
)


def sample_documents(count=200, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randrange(60))) for _ in range(count)]


def train(pattern, documents, vocab_size, special_tokens=(EOS,)):
    pre_tokenizer = PreTokenizer(pattern)
    library = tokenizers.Tokenizer(tokenizers.models.BPE())
    library.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(pre_tokenizer.regex), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocab_size,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    library.train_from_iterator(documents, trainer)
    trained = json.loads(library.to_str())["model"]
    merges = [
        (trained["vocab"][left], trained["vocab"][right]) for left, right in trained["merges"]
    ]
    counts = range(2**32 + len(merges), 2**32, -1)
    return BpeModel.from_merges(merges, counts, pre_tokenizer, special_tokens, special_tokens[0])


@functools.cache
def small_model(pattern="gpt2"):
    documents = [text.replace(EOS, "").replace("<0x41>", "") for text in sample_documents()]
    return train(pattern, documents, 900, (EOS, "<|päd 1|>"))


def write_folder(model, folder):
    for name, content in tokenizer_files(model).items():
        (folder / name).write_bytes(content)
    return folder


def library_ids(library, documents, allow_special):
    library.encode_special_tokens = not allow_special
    return [row.ids for row in library.encode_batch(documents, add_special_tokens=False)]
