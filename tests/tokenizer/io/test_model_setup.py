"""A first token, padding, added tokens and a template, as `transformers` then finds them."""

import json

import pytest
import sentencepiece
import tokenizers
from tokenizers import processors
from transformers import AutoTokenizer

from bpe_spark import BpeSparkError, ShardReader, Tokenizer
from bpe_spark.commands import arguments
from bpe_spark.commands.convert import convert_command
from bpe_spark.commands.count import count_command
from bpe_spark.commands.mix import mix_command
from bpe_spark.commands.run import run_command
from bpe_spark.commands.train import train_command
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.tokenizer.io.hugging_face.model_setup import ModelSetup
from tests.chat.talking import assistant, user, write_chats
from tests.shards.building import encode
from tests.support import contents, make_texts, write_jsonl
from tests.tokenizer.shipped import write_json

EOS, BOS, PAD, TURN, THINK = "<|endoftext|>", "<s>", "<pad>", "<|turn|>", "<think>"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
CHAT = [user("the river"), assistant(f"{THINK}the town")]
TEXT = f"the {THINK}river{THINK} runs"
KINDS = {
    "byte-bpe": {},
    "sentencepiece-bpe": {},
    "unigram": {},
    "wordpiece": {"min_frequency": 1},
    "char-bpe": {"end_of_word": "attached"},
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = [f"{text} {THINK}user assistant" for text in make_texts(30)]
    write_jsonl(
        tmp_path / "corpus.jsonl", [text.encode("ascii", "ignore").decode() for text in texts]
    )
    write_chats(tmp_path / "chats.jsonl", [CHAT])
    (tmp_path / "chat.jinja").write_text(TEMPLATE)


SETUP = {"bos": BOS, "pad": PAD, "chat_template": "chat.jinja", "added_tokens": THINK}
READY = SETUP | {"special_tokens": [EOS, BOS, PAD, TURN]}


def train(output, **options):
    keywords = {"input": "corpus.jsonl", "vocab_size": 420} | options
    return train_command(InlineRunner(), arguments.TrainArguments(output=output, **keywords))


def convert(source, output, **options):
    convert_command(arguments.ConvertArguments(tokenizer=source, output=output, **options))
    return Tokenizer.load(output)


def mix(*shards):
    mix_command(InlineRunner(), arguments.MixArguments(shards=shards, output="mixed"))
    return "mixed/_tokenizer"


def assert_ready(folder):
    tokenizer, auto = Tokenizer.load(folder), AutoTokenizer.from_pretrained(folder)
    ids, plain = tokenizer.added_tokens, tokenizer.encode(TEXT)
    assert tokenizer.bos_id == ids[BOS] and plain.count(ids[THINK]) == 2
    assert auto([TEXT, ""], padding=True, padding_side="right")["input_ids"] == [
        [ids[BOS], *plain],
        [ids[BOS], *[ids[PAD]] * len(plain)],
    ]
    assert auto.decode(ids[THINK], skip_special_tokens=True) == THINK
    rendered = f"{BOS}{TURN}user\nthe river{EOS}{TURN}assistant\n{THINK}the town{EOS}"
    chat_ids = tokenizer.encode(rendered, allow_special=True)
    assert auto.apply_chat_template(CHAT)["input_ids"] == chat_ids
    return chat_ids


@pytest.mark.parametrize("model", KINDS)
def test_every_kind_is_ready_and_so_are_its_shards(model, tmp_path):
    assert train("out", model=model, **KINDS[model], **READY)["vocab_size"] == 420
    chat_ids, tokenizer = assert_ready("out"), Tokenizer.load("out")
    assert [token for token in tokenizer.tokens if b"think" in token] == [THINK.encode()]
    assert all(str(tmp_path).encode() not in data for data in contents(tmp_path / "out").values())
    assert b"chat.jinja" not in (tmp_path / "out/_manifest.json").read_bytes()

    encode("corpus.jsonl", "text", "out")
    assert ShardReader("text")[0]["input_ids"][0] == tokenizer.bos_id
    assert assert_ready("text/_tokenizer") == chat_ids
    encode("chats.jsonl", "chats", "out", chat_field="messages")
    assert ShardReader("chats")[0]["input_ids"].tolist()[: len(chat_ids)] == chat_ids


def test_a_model_with_no_tokenizer_json_keeps_them_for_our_own_commands():
    train("out", model="char-bpe", **READY)
    encode("corpus.jsonl", "text", "out")
    tokenizer = Tokenizer.load(mix("text"))
    assert tokenizer.bos_id == tokenizer.token_id(BOS)
    assert tokenizer.chat_files.templates == {"default": TEMPLATE}
    assert tokenizer.chat_files.roles["pad_token"] == PAD


def test_sentencepiece_finds_an_added_token():
    train("out", model="sentencepiece-bpe", **READY)
    library = sentencepiece.SentencePieceProcessor("out/tokenizer.model")
    assert library.encode(TEXT) == Tokenizer.load("out").encode(TEXT)


def test_each_size_and_superwords_are_ready():
    train("out", vocab_size=[400, 420], superwords_from=350, **READY)
    assert_ready("out")
    assert_ready("out/vocab-400")
    assert Tokenizer.load("out/vocab-400").token_id(THINK) == 399


@pytest.mark.parametrize("model", ["byte-bpe", "sentencepiece-bpe"])
@pytest.mark.parametrize("how", ["extend", "shrink"])
def test_a_fitted_tokenizer_is_ready(model, how, tmp_path):
    train(
        "parent",
        model=model,
        input=write_jsonl(tmp_path / "other.jsonl", make_texts(30, 1)),
        vocab_size=600,
    )
    manifest = train("out", **{how: "parent"}, add_tokens=20, vocab_size=None, **READY)
    assert manifest["parent"]["added_tokens"] == 20
    assert_ready("out")
    think = Tokenizer.load("out").token_id(THINK)
    parent_ids = json.loads((tmp_path / "out/parent_ids.json").read_text())
    assert parent_ids[str(think)] == Tokenizer.load("parent").encode(THINK)


@pytest.mark.parametrize("rows", [{}, {"pack": 64, "format": "npy"}])
def test_run_gives_them_to_the_tokenizer_and_the_shards(rows):
    keywords = {"input": "corpus.jsonl", "output": "out", "vocab_size": 420, **READY, **rows}
    layout = run_command(InlineRunner(), arguments.RunArguments(**keywords))["layout"]
    assert assert_ready("out/tokenizer") == assert_ready("out/shards/_tokenizer")
    ids = Tokenizer.load("out/tokenizer").special_tokens
    assert (layout["bos_id"], layout["pad_id"]) == (ids[BOS], ids[PAD] if rows else None)


def test_shards_keep_the_tokenizers_padding_and_template_whatever_their_separator():
    train("out", **READY)
    encode("corpus.jsonl", "text", "out", eos=TURN, pack=64, format="npy")
    assert assert_ready("text/_tokenizer") == assert_ready(mix("text")) == assert_ready("out")


def test_a_mix_has_the_template_that_made_its_conversations(tmp_path):
    train("out", **READY)
    (tmp_path / "out/additional_chat_templates").mkdir()
    (tmp_path / "out/additional_chat_templates/tool_use.jinja").write_text("tools")
    (tmp_path / "other.jinja").write_text("!" + TEMPLATE)
    encode("corpus.jsonl", "text", "out")
    encode("chats.jsonl", "chats", "out", chat_field="messages", chat_template="other.jinja")
    assert AutoTokenizer.from_pretrained("text/_tokenizer").chat_template["tool_use"] == "tools"
    for folder in ("chats/_tokenizer", mix("text", "chats")):
        assert AutoTokenizer.from_pretrained(folder).chat_template == "!" + TEMPLATE


def test_a_word_table_records_added_tokens_and_has_no_words_of_them(tmp_path):
    token = "<t:h:i:n:k>"  # a long file may be cut before each colon
    (tmp_path / "long.txt").write_text(f"ab{token}" * 500_000)
    keywords = {"input": "long.txt", "output": "words", "added_tokens": token}
    totals = count_command(InlineRunner(), arguments.CountArguments(**keywords))["totals"]
    assert (totals["distinct_words"], totals["words"]) == (1, 500_000)
    train("out", input=None, words="words")
    assert len(Tokenizer.load("out").encode(f"ab{token}")) == 2


def test_a_checkpoint_outlasts_a_change_of_the_setup(monkeypatch, caplog):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ModelSetup, "applied_to", lambda *_: 1 / 0)
        train(
            "out",
            checkpoint_seconds=0,
            exchange="jobs",
            **READY | dict.fromkeys(["bos", "pad", "chat_template"]),
        )
    with caplog.at_level("INFO", "bpe_spark"):
        train("out", exchange="jobs", **READY)
    assert "Going on from the checkpoint" in caplog.text
    assert_ready("out")


def test_the_first_or_padding_token_does_not_end_documents_by_default():
    train("out", special_tokens=[PAD, BOS, TURN], bos=BOS, pad=PAD)
    assert Tokenizer.load("out").eos == TURN


@pytest.mark.parametrize(
    ("model", "file"),
    [
        *((model, "") for model in KINDS),
        *((model, "tokenizer.json") for model in ("byte-bpe", "unigram", "wordpiece")),
        ("sentencepiece-bpe", "tokenizer.model"),
    ],
)
def test_convert_adds_and_renames_and_keeps_every_id(model, file):
    train("old", model=model, **KINDS[model], reserved_tokens=2)
    names = {"<|reserved_0|>": BOS, "<|reserved_1|>": THINK}
    options = SETUP | {"special_tokens": [PAD, TURN], "added_tokens": [THINK, "<new>"]}
    old, new = Tokenizer.load("old"), convert(f"old/{file}", "new", rename_tokens=names, **options)
    assert_ready("new")
    expected = {BOS: 418, THINK: 419, PAD: 420, TURN: 421, "<new>": 422}
    auto = AutoTokenizer.from_pretrained("new")
    assert expected.items() <= new.added_tokens.items() & auto.get_vocab().items()
    assert len(auto) == new.vocab_size == 423
    assert new.encode_batch(make_texts(9)) == old.encode_batch(make_texts(9))
    if file == "tokenizer.model":
        assert Tokenizer.load(f"new/{file}").encode("a<new>") == new.encode("a<new>")
        library = sentencepiece.SentencePieceProcessor(f"new/{file}")
        assert (library.encode(TEXT), library.piece_to_id(TURN)) == (new.encode(TEXT), 421)


@pytest.fixture
def foreign(tmp_path):
    """A folder that names its tokens in every place that can."""
    train("ours", special_tokens=[EOS, "<a>", "<b>", "<c>"])
    library, folder = tokenizers.Tokenizer.from_file("ours/tokenizer.json"), tmp_path / "foreign"
    library.post_processor = processors.TemplateProcessing(
        single="<a> $A", pair="<a> $A <a>:1 $B:1", special_tokens=[("<a>", 417)]
    )
    library.enable_padding(pad_id=418, pad_token="<b>")
    folder.mkdir()
    library.save(str(folder / "tokenizer.json"))
    roles = {"bos_token": "<a>", "eos_token": EOS, "pad_token": {"content": "<b>"}}
    roles["additional_special_tokens"] = ["<c>"]
    write_json(folder / "special_tokens_map.json", roles)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<b>"}
    write_json(folder / "tokenizer_config.json", roles | config | {"chat_template": "<a><c>"})
    (folder / "chat_template.jinja").write_text("<b>{{ '<c>' + bos_token }}")
    return folder


def test_a_renamed_token_has_its_new_name_everywhere(foreign, tmp_path):
    names = [f"<a>={BOS}", f"<b>={PAD}", f"<c>={THINK}"]
    tokenizer = convert(foreign, "new", rename_tokens=names, added_tokens=THINK)
    for name, data in contents(tmp_path / "new", without=["_manifest.json"]).items():
        assert not any(old in data for old in (b"<a>", b"<b>", b"<c>")), name
    auto = AutoTokenizer.from_pretrained("new")
    assert (tokenizer.bos_id, auto.encode(""), auto.pad_token_id) == (417, [417], 418)
    assert auto.apply_chat_template(CHAT)["input_ids"] == [418, 419, 417]
    assert auto.decode([418, 419], skip_special_tokens=True) == THINK


def test_a_role_that_only_the_class_names_follows_a_renamed_token(tmp_path):
    train("old", pattern="gpt2")
    write_json(tmp_path / "old/tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer"})
    convert("old/tokenizer.json", "new", rename_tokens=f"{EOS}=<end>")
    auto = AutoTokenizer.from_pretrained("new")
    assert (auto.eos_token, auto.eos_token_id, len(auto)) == ("<end>", 419, 420)


def test_a_new_setup_replaces_the_old_one(foreign):
    convert(foreign, "new", **READY)
    assert_ready("new")
    library = tokenizers.Tokenizer.from_file("new/tokenizer.json")
    assert library.encode("", "").tokens == [BOS, BOS]
    assert library.padding["pad_token"] == PAD


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename_tokens": "<a>"}, "as OLD=NEW"),
        ({"rename_tokens": "<z>=<y>"}, "no special or added token '<z>'"),
        ({"rename_tokens": "<a>=<b>"}, "already has '<b>', with the ID 418"),
        ({"rename_tokens": ["<a>=<y>", "<a>=<z>"]}, "two names"),
        ({"rename_tokens": ["<a>=<y>", "<b>=<y>"]}, "given twice"),
        ({"rename_tokens": "<c>=<it's>"}, "template spells '<c>'.*chat_template"),
        ({"special_tokens": "an"}, "already has 'an'"),
        ({"added_tokens": "<a>"}, "bos_token, so it must stay special"),
        ({"pad": "<z>"}, "no special token '<z>'. Give pad"),
        ({"chat_template": "chat.jinja"}, r"chat.jinja spells <\|turn\|>.*special_tokens"),
        ({"chat_template": "corpus.jsonl"}, "corpus.jsonl never reads `messages`"),
        ({"chat_template": "bad.jinja"}, "bad.jinja is not valid on line 2"),
        ({"chat_template": "none.jinja"}, "none.jinja"),
    ],
)
def test_convert_refuses(foreign, tmp_path, options, message):
    (tmp_path / "bad.jinja").write_text("{{ messages }}\n{% if %}")
    with pytest.raises(BpeSparkError, match=message):
        convert(foreign, "new", **options)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bos": BOS}, "no token '<s>' for bos"),
        ({"pad": THINK, "added_tokens": THINK}, "no token '<think>' for pad"),
        ({"added_tokens": EOS}, "is a special token"),
        ({"chat_template": "chat.jinja"}, r"spells <\|turn\|>"),
    ],
)
def test_train_refuses_before_it_counts(tmp_path, options, message):
    with pytest.raises(BpeSparkError, match=message):
        train("out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("pattern", "text", "is_cut"),
    [
        ("llama3", "किताब में पानी है ", True),
        ("llama3", "كَتَبَ الوَلَدُ ", True),
        ("o200k", "किताब में पानी है ", False),
        ("llama3", "βιβλίο και νερό ", False),
    ],
)
def test_an_extension_says_why_its_pairs_ran_out(tmp_path, caplog, pattern, text, is_cut):
    train("parent", pattern=pattern)
    corpus = write_jsonl(tmp_path / "new.jsonl", [text * 9])
    train("out", input=corpus, extend="parent", vocab_size=900)
    assert ("vowel signs" in caplog.text, "add text" in caplog.text) == (is_cut, not is_cut)
