"""A mask stays with its tokens through every format, packing, shuffle, append and mix."""

import json
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.shards.verify import verify_shards
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location
from tests.chat.talking import chat, items, make_conversations, write_chats
from tests.shards.building import encode, make_texts, mix, traced, write_jsonl
from tests.support import contents

CONVERSATIONS, ROW, SHORT_ROW = make_conversations(150), 600, 110
BEST_FIT = {"pack": ROW, "packing": "best-fit"}
LAYOUTS = [
    *(
        {"format": name} | packing
        for name in ("parquet", "mds", "olmo")
        for packing in ({}, {"pack": 97, "packing": "concat"}, BEST_FIT)
    ),
    {"format": "megatron-bridge"} | BEST_FIT,
    {"format": "megatron-bridge", "pack": ROW, "pad_multiple": 24},
]


@pytest.fixture(autouse=True)
def many_tasks(monkeypatch):
    monkeypatch.setattr("bpe_spark.readers.discovery.plan._MIN_SPLIT_BYTES", 8192)
    monkeypatch.setattr("bpe_spark.shards.writing.plan._LEAST_GROUP_TOKENS", 1)


@pytest.fixture(scope="module")
def root(tmp_path_factory, model):
    root = tmp_path_factory.mktemp("masks")
    chat(write_chats(root / "chats.jsonl", CONVERSATIONS), root / "chats", model)
    texts = [*make_texts(100), "the " * ROW + "a", "x" * ROW]
    encode(write_jsonl(root / "plain.jsonl", texts), root / "plain", model, eos="<|endoftext|>")
    return root


def counted(documents):
    return Counter((tuple(ids), tuple(mask)) for ids, mask in documents)


def stored_mask(folder, manifest):
    """Read the whole mask, end to end, from the format's files."""
    form, names = manifest["layout"]["format"], [shard["name"] for shard in manifest["shards"]]
    if form == "olmo":
        return np.concatenate(
            [np.fromfile(folder / f"{name}.mask", bool) for name in names]
        ).tolist()
    table = pq.read_table([folder / f"{name}.parquet" for name in names])
    assert table["assistant_masks"] == table["loss_mask"]
    return [bit for row in table["loss_mask"].to_pylist() for bit in row]


def check(folder, manifest, expected):
    layout, documents = manifest["layout"], items(folder)
    verify_shards(Location.of(folder))
    assert counted(documents) == counted(expected)
    assert manifest["loss_tokens"] == sum(sum(mask) for _, mask in expected)
    windows, bits = ShardReader(folder, sequence_length=layout["pack"] or 50), []
    for index, window in enumerate(windows):
        mask = np.zeros(len(window["input_ids"]), int)
        for start, stop, document, offset, *_ in windows.spans(index):
            mask[start:stop] = documents[document][1][offset : offset + stop - start]
        assert window["loss_mask"].tolist() == mask.tolist()
        assert window["labels"].tolist() == np.where(mask, window["input_ids"], -100).tolist()
        bits += mask.tolist()
    if layout["format"] in ("olmo", "parquet"):
        stored = stored_mask(folder, manifest)
        assert sum(stored) == sum(bits)
        if layout["packing"] == "best-fit" or not layout["pack"]:  # else shards end in padding
            assert stored == bits[: len(stored)]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_masks_survive_a_shuffle_an_append_and_a_mix_with_plain_documents(
    root, model, tmp_path, layout
):
    expected, options = items(root / "chats"), layout | {"shard_tokens": 9000}
    for name, part in ("a", CONVERSATIONS[:100]), ("b", CONVERSATIONS[100:]):
        write_chats(tmp_path / f"in/{name}.jsonl", part)
        manifest = chat(
            tmp_path / "in", tmp_path / "out", model, shuffle=True, append=True, **options
        )
    assert len(manifest["shards"]) > 2
    check(tmp_path / "out", manifest, expected)
    plain = [
        (document["input_ids"].tolist(), [1] * len(document["input_ids"]))
        for document in ShardReader(root / "plain")
    ]
    manifest = mix([root / "plain", tmp_path / "out"], tmp_path / "mixed", **options)
    check(tmp_path / "mixed", manifest, expected + plain)
    assert (tmp_path / "mixed/_tokenizer/chat_template.jinja").exists()


def test_conversations_get_best_fit_rows_unless_their_folder_has_others(root, model, tmp_path):
    def packing(manifest):
        return manifest["layout"]["packing"]

    rows, pairs = {"pack": ROW, "format": "parquet"}, {"text_template": "{id}: {text}"}
    assert packing(chat(root / "chats.jsonl", tmp_path / "chats", model, **rows)) == "best-fit"
    assert packing(mix([root / "plain", root / "chats"], tmp_path / "both", **rows)) == "best-fit"
    assert packing(mix(root / "plain", tmp_path / "plain", **rows)) == "concat"
    corpus = write_jsonl(tmp_path / "pairs.jsonl", ["the cat"])
    pairs |= {"loss_on": "text", "eos": "<|endoftext|>"}
    assert packing(encode(corpus, tmp_path / "pairs", model, **pairs, **rows)) == "best-fit"
    for number, options in enumerate([{"packing": "concat"}, {}]):
        write_chats(tmp_path / f"in/{number}.jsonl", [CONVERSATIONS[number]])
        manifest = chat(tmp_path / "in", tmp_path / "out", model, append=True, **rows, **options)
    assert (packing(manifest), manifest["documents"]) == ("concat", 2)


@pytest.mark.parametrize("form", ["olmo", "nanotron"])
def test_a_separator_that_ends_turns_is_refused_where_it_ends_documents(model, tmp_path, form):
    corpus = write_chats(tmp_path / "in.jsonl", CONVERSATIONS[:2])
    options, problem = {"format": form, "loss_on": "all"}, r"inside a conversation of .*in\.jsonl"
    with pytest.raises(BpeSparkError, match=problem):
        chat(corpus, tmp_path / "out", model, eos="<|im_end|>", shuffle=True, **options)
    assert chat(corpus, tmp_path / "out", model, **options)["documents"] == 2
    chat(corpus, tmp_path / "parquet", model, eos="<|im_end|>")
    with pytest.raises(BpeSparkError, match=problem):
        mix(tmp_path / "parquet", tmp_path / "mixed", **options)


def test_nanotrons_tokenizer_ends_with_the_separator_and_keeps_its_template(root, model, tmp_path):
    (file := tmp_path / "chat.jinja").write_text(
        "\n{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content + eos_token }}{% endfor %}"
    )
    corpus, options = write_chats(tmp_path / "in.jsonl", CONVERSATIONS[:1]), {"format": "nanotron"}
    chat(corpus, tmp_path / "chats", model, chat_template=file)
    encode(root / "plain.jsonl", tmp_path / "plain", model, eos="<|endoftext|>", **options)
    mix([tmp_path / "chats", root / "plain"], tmp_path / "mixed", loss_on="all", **options)
    for name in "plain", "mixed":
        named = (tmp_path / name / "shard-00000.ds.metadata").read_text().partition("|")[0]
        tokenizer = AutoTokenizer.from_pretrained(named)
        assert tokenizer.eos_token == "<|endoftext|>"
    ids = tokenizer.apply_chat_template(CONVERSATIONS[0])["input_ids"]
    assert [*ids, tokenizer.eos_token_id] == items(tmp_path / "chats")[0][0]
    same_end = encode(root / "plain.jsonl", tmp_path / "same", model, eos="<|im_end|>", **options)
    assert same_end["layout"]["tokenizer_name"] == str(model)


def test_the_bytes_do_not_depend_on_the_slots(root, model, tmp_path):
    class ManySlots(InlineRunner):
        slots = 8

    chat(root / "chats.jsonl", tmp_path / "one", model, format="olmo")
    chat(root / "chats.jsonl", tmp_path / "many", model, format="olmo", runner=ManySlots())
    assert contents(tmp_path / "one") == contents(tmp_path / "many")


def test_a_format_without_masks_needs_loss_on_all(root, model, tmp_path):
    folders = [root / "plain", root / "chats"]
    assert mix(folders, tmp_path / "default")["layout"]["format"] == "parquet"
    with pytest.raises(BpeSparkError, match="would train on the prompts"):
        mix(folders, tmp_path / "no", format="npy")
    mix(root / "chats", tmp_path / "dropped", format="npy", loss_on="all")
    chat(root / "chats.jsonl", tmp_path / "all", model, format="llmc", loss_on="all")
    for name in "dropped", "all":
        assert "loss_mask" not in ShardReader(tmp_path / name)[0]
        again = mix([tmp_path / name, root / "chats"], tmp_path / f"{name}-mixed", shuffle=False)
        assert again["loss_tokens"] == again["tokens"] // 2 + sum(
            sum(m) for _, m in items(root / "chats")
        )
    assert ShardReader(folders)[0]["loss_mask"].all()


@pytest.mark.parametrize("command", ["encode", "mix"])
def test_an_overlong_conversation_is_refused_dropped_or_truncated(root, model, tmp_path, command):
    def write(name, **options):
        options |= BEST_FIT | {"pack": SHORT_ROW}
        if command == "mix":
            return mix(root / "chats", tmp_path / name, **options)
        return chat(
            root / "chats.jsonl",
            tmp_path / name,
            model,
            on_error="skip" if name == "cut" else None,
            **options,
        )

    whole = items(root / "chats")
    short = [document for document in whole if len(document[0]) <= SHORT_ROW]
    with pytest.raises(BpeSparkError, match=r'overlong="truncate" or overlong="drop"'):
        write("no")
    dropped = write("dropped", overlong="drop")
    check(tmp_path / "dropped", dropped, short)
    assert dropped["records"]["overlong"] == len(whole) - len(short) > 0
    cut = [
        ([*ids[: SHORT_ROW - 1], ids[-1]], [*mask[: SHORT_ROW - 1], 0])
        for ids, mask in whole
        if len(ids) > SHORT_ROW and any(mask[: SHORT_ROW - 1])
    ]
    manifest = write("cut", overlong="truncate")
    check(tmp_path / "cut", manifest, short + cut)
    assert (manifest["truncated_documents"], manifest["cuts"]) == (len(cut), 0)
    assert manifest["records"]["read"] == len(whole) > len(short + cut)


def test_an_overlong_conversation_is_listed_with_its_line(root, model, tmp_path):
    chat(root / "chats.jsonl", tmp_path, model, on_error="skip", **BEST_FIT | {"pack": SHORT_ROW})
    lines = [
        json.loads(line)["line"] for line in (tmp_path / "_rejects.jsonl").read_text().splitlines()
    ]
    assert lines == [
        n for n, (ids, _) in enumerate(items(root / "chats"), 1) if len(ids) > SHORT_ROW
    ]


def test_decode_marks_a_range_of_tokens(root):
    (whole,), (_, mask) = traced(root / "chats", documents="0", mask=True), items(root / "chats")[0]
    (part,) = traced(root / "chats", token_range=f"{mask.index(1)}:{len(mask)}", mask=True)
    assert part["text"] == whole["text"][whole["text"].index("⟦") :]
