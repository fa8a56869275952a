"""Loading by name from a Hub on loopback, which fails in the ways that the real one can."""

import pytest

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.tokenizer.io.registry import tokenizer_files
from tests.shards.building import encode
from tests.support import contents, write_jsonl
from tests.tokenizer.fake_hub import fake_hub
from tests.tokenizer.support import EOS, small_model

MODEL = "maker/model"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    exports = tokenizer_files(small_model())
    files = {name: exports[name] for name in ("tokenizer.json", "vocab.json", "merges.txt")}
    with fake_hub(files, tmp_path / "cache", monkeypatch) as hub:
        yield hub


@pytest.mark.parametrize("status", [503, 500, 403])
@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_failure_is_not_taken_for_an_absent_file(hub, name, status):
    hub.files[name] = status
    with pytest.raises(BpeSparkError, match=rf"did not supply its {name} \(HTTP {status}\)"):
        Tokenizer.load(MODEL)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_404_leads_to_the_next_file(hub, is_mirror):
    hub.files["tokenizer.json"], hub.is_mirror = 404, is_mirror
    assert Tokenizer.load(MODEL).origin.file.name == "vocab.json"


@pytest.mark.parametrize("is_mirror", [False, True])
def test_plain_text_is_encoded_offline_as_it_was_online(hub, is_mirror, tmp_path):
    hub.files["chat_template.jinja"], hub.is_mirror = b"{{ messages }}", is_mirror
    corpus = write_jsonl(tmp_path / "corpus.jsonl", ["a fox"])
    encode(corpus, tmp_path / "online", MODEL, eos=EOS)
    hub.files, hub.default_status = {}, 503
    encode(corpus, tmp_path / "offline", MODEL, eos=EOS)
    assert contents(tmp_path / "offline") == contents(tmp_path / "online")
    assert (tmp_path / "offline/_tokenizer/chat_template.jinja").exists()


def test_plain_text_needs_no_template_that_was_never_fetched(hub, tmp_path, caplog):
    Tokenizer.load(MODEL)
    hub.files, hub.default_status = {}, 503
    encode(write_jsonl(tmp_path / "corpus.jsonl", ["a fox"]), tmp_path / "out", MODEL, eos=EOS)
    assert caplog.text.count("gets no chat template") == 1


def test_the_cache_serves_in_an_outage_with_what_it_knows_to_be_absent(hub):
    del hub.files["tokenizer.json"]
    before = Tokenizer.load(MODEL)
    hub.files, hub.default_status = {}, 503
    assert Tokenizer.load(MODEL).sha256 == before.sha256


def test_a_file_that_a_mirror_lacked_is_not_taken_for_absent_in_a_later_revision(hub):
    hub.is_mirror = True
    Tokenizer.load(MODEL)
    hub.commit, hub.files["tokenizer_config.json"] = "b" * 40, 503
    with pytest.raises(BpeSparkError, match=r"did not supply its tokenizer_config\.json"):
        Tokenizer.load(MODEL)


def test_a_mirror_serves_though_its_404s_cannot_be_recorded(hub, tmp_path):
    hub.is_mirror = True
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/assets").touch()
    assert Tokenizer.load(MODEL).vocab_size == small_model().vocab_size
    hub.files, hub.default_status = {}, 503
    with pytest.raises(BpeSparkError, match="did not supply"):
        Tokenizer.load(MODEL)
