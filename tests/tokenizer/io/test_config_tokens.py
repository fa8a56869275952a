"""Tokens that a tokenizer's own file lacks keep their IDs, in encoding and in extending."""

import pytest
import tokenizers
from transformers import AutoTokenizer

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.commands.arguments import TrainArguments
from bpe_spark.commands.train import spec_of
from bpe_spark.tokenizer.io.registry import tokenizer_files
from bpe_spark.trainers.criteria import Merge
from bpe_spark.trainers.options import TrainOptions
from tests.tokenizer.shipped import write_json
from tests.tokenizer.support import EOS, small_model, write_folder

SIZE = small_model().vocab_size
RANKS = len(small_model().tokens)
THINKING = {str(SIZE): {"content": "<think>"}, str(SIZE + 1): {"content": "</think>"}}


def configured(folder, **config):
    (folder / "tokenizer.json").write_bytes(tokenizer_files(small_model())["tokenizer.json"])
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    write_json(folder / "tokenizer_config.json", config)
    return folder


def spec_for(**options):
    arguments = TrainArguments(input="corpus", output="out", vocab_size=5000, **options)
    return spec_of(arguments.only(TrainOptions), arguments, [])


def extended_by_one_merge(**options):
    spec = spec_for(**options)
    return Tokenizer.from_model(spec.extension.model([Merge(0, 1, 2)], 1, spec.eos))


@pytest.mark.parametrize(
    "config",
    [
        {"added_tokens_decoder": THINKING},
        {"additional_special_tokens": ["<think>"], "pad_token": "</think>", "eos_token": EOS},
    ],
)
def test_the_tokens_of_the_config_have_the_ids_of_transformers(tmp_path, config):
    text = f"<think>the fox</think> isn't{EOS}"
    expected = AutoTokenizer.from_pretrained(configured(tmp_path, **config)).encode(text)
    assert {SIZE, SIZE + 1} < {*expected}
    assert Tokenizer.load(tmp_path).encode(text, allow_special=True) == expected
    extended = extended_by_one_merge(extend=tmp_path)
    assert (extended.encode(text, allow_special=True), extended.vocab_size) == (expected, SIZE + 3)


def test_added_tokens_json_counts_too(tmp_path):
    write_json(configured(tmp_path) / "added_tokens.json", {"<think>": SIZE})
    expected = AutoTokenizer.from_pretrained(tmp_path).encode("<think>")
    assert Tokenizer.load(tmp_path).encode("<think>") == expected == [SIZE]


def test_an_id_that_transformers_would_not_give_is_refused(tmp_path):
    configured(tmp_path, added_tokens_decoder={"3000": {"content": "<think>"}})
    with pytest.raises(BpeSparkError, match=f"'<think>' the ID 3000.*would give it {SIZE}"):
        Tokenizer.load(tmp_path)


def test_a_token_added_to_our_own_config_is_not_passed_over(tmp_path):
    configured(write_folder(small_model(), tmp_path), added_tokens_decoder=THINKING)
    with pytest.raises(BpeSparkError, match=r"adds the token '<think>'.*Which do you mean"):
        Tokenizer.load(tmp_path)
    assert Tokenizer.load(tmp_path / "bpe-spark.json").vocab_size == SIZE


def test_a_rank_file_is_extended_only_past_its_special_tokens(tmp_path):
    file = tmp_path / "ranks.tiktoken"
    file.write_bytes(tokenizer_files(small_model())["tokenizer.tiktoken"])
    options = {"extend": file, "pattern": "gpt2"}
    with pytest.raises(BpeSparkError, match=f"from {RANKS} on.*special_tokens, each as T=ID"):
        spec_for(**options, special_tokens=["<new>"])
    special_tokens = [f"<a>={RANKS}", "<new>", f"<z>={RANKS + 9}"]
    extended = extended_by_one_merge(**options, special_tokens=special_tokens, eos="<a>")
    assert extended.special_tokens == {"<a>": RANKS, "<z>": RANKS + 9, "<new>": RANKS + 11}
    library = tokenizers.Tokenizer.from_buffer(extended.tokenizer_json())
    assert library.encode("<a><z><new>").ids == [RANKS, RANKS + 9, RANKS + 11]


def test_an_id_that_training_cannot_honour_is_refused(tmp_path):
    with pytest.raises(BpeSparkError, match="'<a>=7' cannot have an ID"):
        spec_for(special_tokens=["<a>=7"])
    with pytest.raises(BpeSparkError, match="the ID 900"):
        spec_for(extend=configured(tmp_path), special_tokens=[f"{EOS}=3000"])
