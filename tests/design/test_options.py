"""An option is declared once, and is the same option to every kind of caller."""

import inspect
import pickle

import numpy as np
import pytest

import bpe_spark
from bpe_spark import BpeSparkError, TokenizerEstimator
from bpe_spark.cli.main import cli
from bpe_spark.commands import arguments
from bpe_spark.errors import Message, as_flag
from bpe_spark.options import option
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.storage.identity import identity_of
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import TrainerSpec
from tests.support import SAMPLE

STAGES = ["count", "train", "encode", "mix", "evaluate"]


def test_an_identity_holds_the_resolved_value_of_each_option_that_shapes_the_output():
    class Today(EncodeOptions):
        filling: str = option("concat", "How rows are filled.")

    class Tomorrow(EncodeOptions):
        filling: str = option("best", "How rows are filled.")

    def identity(**given):
        options = TrainOptions(vocab_size=400, superwords_from=300, **given)
        return identity_of(options, **TrainerSpec(options, PreTokenizer()).settled)

    assert identity_of(Today()) != identity_of(Tomorrow()) == identity_of(Today(filling="best"))
    assert identity() == identity(workers=3) == identity(max_words_per_token=4)
    assert identity()["max_words_per_token"] == 4


@pytest.mark.parametrize("stage", STAGES)
def test_flags_keywords_and_their_help_come_from_the_declaration(stage):
    declared = getattr(arguments, f"{stage.title()}Arguments").declared
    function = getattr(bpe_spark, stage)
    flags = {flag.name: flag for flag in cli.commands[stage].params}
    assert inspect.signature(function).parameters.keys() == {"spark", *declared}
    assert flags.keys() - declared.keys() == {
        "master",
        "remote",
        "conf",
        "spark_log_level",
        "config",
    }
    for name, own in declared.items():
        assert f"{name}: {own.description}" in function.__doc__
        assert flags[name].help.startswith(own.description)


def test_ml_params_come_from_it_too():
    estimator = TokenizerEstimator()
    assert estimator.endOfWord.doc == TrainOptions.declared["end_of_word"].help
    assert estimator.getMinFrequency() == TrainOptions().min_frequency


@pytest.mark.parametrize("given", ["100M", "100_000_000", 10**8, 1e8, np.int32(10**8)])
def test_an_amount_may_be_written_in_many_ways(given):
    tokens = EncodeOptions(shard_tokens=given).shard_tokens
    assert (type(tokens), tokens) == (int, 10**8)


def test_one_value_stands_for_a_list_and_none_for_the_default():
    options = TrainOptions(special_tokens="<s>", vocab_size=["1Ki", 300], weights=np.array([1, 2]))
    assert (options.special_tokens, options.vocab_size) == (("<s>",), (300, 1024))
    assert options.weights == (1, 2)
    assert TrainOptions(min_frequency=None).min_frequency == 2


@pytest.mark.parametrize("stage", STAGES)
def test_a_wrong_type_for_any_keyword_is_refused_by_its_name(stage, tmp_path):
    required = {"input": SAMPLE, "output": tmp_path / "out", "tokenizer": "t", "tokenizers": "t"}
    required["shards"] = "s"
    keywords = list(inspect.signature(getattr(bpe_spark, stage)).parameters)[1:]
    given = {name: value for name, value in required.items() if name in keywords}
    for name in keywords:
        with pytest.raises(BpeSparkError, match=f"^{name} cannot be "):
            getattr(bpe_spark, stage)(None, **given | {name: object()})
    with pytest.raises(TypeError, match="shard_size"):
        getattr(bpe_spark, stage)(None, **given, shard_size=1)


@pytest.mark.parametrize(
    "given",
    [{"shuffle": "false"}, {"seed": True}, {"pack": 2.5}, {"shard_tokens": "lots"}, {"eos": 0}],
)
def test_a_value_is_never_bent_into_another_type(given):
    with pytest.raises(BpeSparkError, match=f"^{next(iter(given))} cannot be "):
        EncodeOptions(**given)


def test_a_refusal_does_not_show_storage_options(tmp_path):
    with pytest.raises(BpeSparkError, match=r"^storage_options cannot be a str\. Give a dict\.$"):
        bpe_spark.count(None, SAMPLE, tmp_path, storage_options="secret=hunter2")


def test_users_text_is_never_taken_for_an_option():
    inner = Message("use {on_error:skip} or {byte_fallback:False}")
    error = pickle.loads(
        pickle.dumps(BpeSparkError(Message("{}: {}", "{output} --seed\x1b", inner)))
    )
    assert str(error) == r'{output} --seed\x1b: use on_error="skip" or byte_fallback=False'
    assert (
        error.message.render(as_flag)
        == r"{output} --seed\x1b: use --on-error skip or --no-byte-fallback"
    )
