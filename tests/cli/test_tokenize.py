import json

import pytest
from click.testing import CliRunner

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.cli.main import cli
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.models.kinds import KINDS
from tests.tokenizer.export_support import model_of
from tests.tokenizer.support import write_folder
from tests.trainers.support import learn


def tokenize(tokenizer, *arguments):
    command = ["tokenize", "--tokenizer", str(tokenizer), *arguments]
    return CliRunner().invoke(cli, command, catch_exceptions=False, color=True).stdout


@pytest.fixture
def classic(tmp_path):
    words = {b"low": 5, b"lower": 2, b"newest": 6, b"widest": 3}
    options = {"model": "char-bpe", "ties": "lexical", "vocab_size": 17}
    return write_folder(learn(words, PreTokenizer("whitespace"), **options), tmp_path)


def test_merges_come_in_order_and_then_the_trees(classic):
    assert tokenize(classic, "--explain", "lowest").splitlines() == [
        '"lowest"              14 "lo"  9 "w"  13 "est</w>"',
        '    rank 0       "e" + "s" -> "es"',
        '    rank 1       "es" + "t" -> "est"',
        '    rank 2       "est" + "</w>" -> "est</w>"',
        '    rank 3       "l" + "o" -> "lo"',
        '    14 "lo"  (rank 3)',
        '    ├─ 3 "l"',
        '    └─ 5 "o"',
        '    9 "w"',
        '    13 "est</w>"  (rank 2)',
        '    ├─ 12 "est"  (rank 1)',
        '    │  ├─ 11 "es"  (rank 0)',
        '    │  │  ├─ 1 "e"',
        '    │  │  └─ 7 "s"',
        '    │  └─ 8 "t"',
        '    └─ 10 "</w>"',
        "IDs: [14, 9, 13]",
    ]


def test_json_has_names_steps_and_trees(classic):
    (piece,) = json.loads(tokenize(classic, "--explain", "--json", "lo"))["pieces"]
    assert piece["names"] == ["lo", "</w>"]
    assert piece["steps"] == [{"rank": 3, "left": 3, "right": 5, "id": 14}]
    parts = [{"id": 3, "token": "l"}, {"id": 5, "token": "o"}]
    assert piece["trees"][0] == {"id": 14, "token": "lo", "rank": 3, "parts": parts}


@pytest.mark.parametrize(
    ("kind", "phrase"),
    [
        ("byte-bpe", '"\\xe6"'),
        ("char-bpe", '"</w>"'),
        ("sentencepiece-bpe", '"<0x1B>"'),
        ("wordpiece", 'starts with "##'),
        ("unigram", "best "),
    ],
)
def test_every_kind_is_explained_in_harmless_text(kind, phrase, tmp_path):
    folder = write_folder(model_of(kind, KINDS[kind].pattern), tmp_path)
    text = "the foxing\x1b[2J\x9b\u202e 日本語<|endoftext|>"
    ids = Tokenizer.load(folder).encode(text, allow_special=True)
    shown = tokenize(folder, "--explain", "--allow-special", text)
    assert phrase in shown
    assert shown.endswith(f"(added token)\nIDs: {ids}\n")
    assert shown.replace("\n", "").isprintable()
    pieces = json.loads(tokenize(folder, "--explain", "--allow-special", "--json", text))["pieces"]
    assert [tree["id"] for piece in pieces for tree in piece["trees"]] == ids


@pytest.mark.parametrize("mode", [{"dropout": 0.5, "seed": 3}, {"segmentation": "shortest"}])
def test_other_modes_encode_but_are_not_explained(classic, mode):
    flags, text = [f"--{name}={value}" for name, value in mode.items()], "lowest " * 9
    ids = json.loads(tokenize(classic, "--json", *flags, text))["ids"]
    assert ids == Tokenizer.load(classic).encode(text, **mode)
    with pytest.raises(BpeSparkError, match="Leave out --dropout and --segmentation"):
        tokenize(classic, "--explain", *flags, text)


def test_the_library_cannot_explain(tmp_path):
    file = write_folder(model_of("wordpiece", "bert"), tmp_path) / "tokenizer.json"
    assert '"##' in tokenize(file, "foxing")
    with pytest.raises(BpeSparkError, match="tokenizers library"):
        tokenize(file, "--explain", "foxing")
