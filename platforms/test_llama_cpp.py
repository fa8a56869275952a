"""The names that `inspect` gives for llama.cpp's pre-tokenizers, held to its own llama-tokenize."""

import json
import random
import subprocess
from collections import Counter
from dataclasses import replace

import gguf
import pytest

from bpe_spark import Tokenizer
from bpe_spark.cache import private_folder
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.exports import LLAMA_SPLITS, llama_pre_tokenizer
from tests.support import run, sample_texts
from tests.trainers.support import learn

WORDS = "the zebra 's 'll 1 2024 7777777 / ... ($ _ río река 河水 かな 한글 ماء ٣٤ 🙂 。"
PLAIN = [*WORDS.split(), " ", "  ", "\n", "\r\n", "\t", "\xa0"]
MARKS_AND_CAPITALS = ["e\u0301", "नदी", "แม่น้ำ", "Река", "ΟΔΟΣ", "É", "River", "HTML", "'LL"]


def text_of(parts):
    return "".join(random.Random(0).choices(parts, k=6000))


TEXTS = {"plain": text_of(PLAIN), "all": text_of(PLAIN + MARKS_AND_CAPITALS) + sample_texts()[0]}


@pytest.fixture(scope="module")
def program():
    prefix = private_folder("test-files") / "llama.cpp"
    if not prefix.exists():
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*")
    return prefix / "bin/llama-tokenize"


@pytest.fixture(scope="module")
def spanning():
    """Its merges cross every pattern's cuts, so that another cut gives other IDs."""
    lines = Counter(
        text[at : at + 40].encode() for text in TEXTS.values() for at in range(0, len(text), 40)
    )
    return learn(lines, PreTokenizer("none"), vocab_size=2500)


def llama_ids(program, model, name, text, folder):
    writer = gguf.GGUFWriter(folder / "vocabulary.gguf", "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(model.names)
    writer.add_token_merges(list(map(" ".join, model.named_merges)))
    writer.add_bos_token_id(model.vocab_size - 1)
    writer.add_eos_token_id(model.vocab_size - 1)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    flags = ["--ids", "--no-bos", "--no-escape", "--no-parse-special", "--log-disable", "--stdin"]
    command = [program, "-m", folder / "vocabulary.gguf", *flags]
    return json.loads(
        subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    )


@pytest.mark.parametrize("name", LLAMA_SPLITS)
def test_a_name_splits_as_we_say(program, spanning, tmp_path, name):
    split = LLAMA_SPLITS[name]
    whole = b"zebra"  # no merge makes it, so it shows `ignore_merges`
    merges = [
        pair
        for pair, id_ in zip(spanning.merges, spanning.merged_ids, strict=True)
        if spanning.tokens[id_] != whole
    ]
    rules = PreTokenizer(split.pattern, digits=split.digits)
    model = replace(
        spanning,
        pre_tokenizer=rules,
        merges=tuple(merges),
        counts=(),
        ignore_merges=split.ignore_merges,
    )
    assert whole in model.ids
    is_equal = {
        kind: llama_ids(program, model, name, text, tmp_path)
        == Tokenizer.from_model(model).encode(text)
        for kind, text in TEXTS.items()
    }
    assert is_equal == {"plain": True, "all": not split.differs}
    assert llama_pre_tokenizer(model)[0] == (None if split.differs else name)
