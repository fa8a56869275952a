"""Conversations as shards, against `apply_chat_template`."""

import csv
import datetime
import json
import pickle
import re
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.cli.main import cli
from tests.chat.talking import (
    TOOLS,
    assistant,
    calling,
    chat,
    items,
    make_conversations,
    small_model,
    template,
    tool,
    user,
    without_tags,
    write_chats,
)
from tests.shards.building import encode, traced, write_records
from tests.tokenizer.shipped import SMOL3, shipped

CONVERSATIONS = make_conversations(120)


def in_transformers(reference, conversations, **options):
    options |= {"return_dict": True, "return_assistant_tokens_mask": True}
    results = (reference.apply_chat_template(messages, **options) for messages in conversations)
    return [(result["input_ids"], result["assistant_masks"]) for result in results]


def test_smollm3_gives_the_ids_and_masks_of_transformers(tmp_path, monkeypatch):
    monkeypatch.setattr("bpe_spark.shards.publish.portable_files", lambda tokenizer, **_: {})
    corpus, variables = (
        write_chats(tmp_path / "a.jsonl", CONVERSATIONS),
        {"enable_thinking": "false"},
    )
    tokenizer = pickle.loads(pickle.dumps(Tokenizer.load(SMOL3)))
    manifest = chat(
        corpus, tmp_path / "out", tokenizer, eos="<|end_of_text|>", template_variables=variables
    )
    expected = in_transformers(
        AutoTokenizer.from_pretrained(SMOL3), CONVERSATIONS, enable_thinking=False
    )
    assert items(tmp_path / "out") == [([*ids, 128001], [*mask, 0]) for ids, mask in expected]
    assert manifest["loss_tokens"] == sum(sum(mask) for _, mask in expected)
    assert manifest["layout"]["format"] == "parquet"
    write_chats(corpus, [[user("a"), assistant("b")], [user("a"), calling("", "Paris")]])
    with pytest.raises(
        BpeSparkError, match=r"a.jsonl, line 2: .* would drop a tool call of message 2"
    ):
        chat(corpus, tmp_path / "calls", tokenizer, eos="<|end_of_text|>")


@pytest.mark.parametrize(
    "normalizer",
    [None, {"type": "NFC"}, {"type": "Replace", "pattern": {"String": "cat"}, "content": "tiger"}],
    ids=["lossless", "nfc", "on the library"],
)
def test_a_mask_is_the_same_without_tags_whatever_the_tokenizer_does_to_text(tmp_path, normalizer):
    folder = small_model(tmp_path / "model", normalizer=normalizer)
    source = template("qwen2_5_training").read_text()
    (tmp_path / "bare.jinja").write_text(without_tags(source))
    conversations = [*CONVERSATIONS, [user("a"), calling("b", "é", "c"), tool("d"), assistant("e")]]
    corpus = write_chats(tmp_path / "a.jsonl", conversations, tools=TOOLS)
    reference = PreTrainedTokenizerFast.from_pretrained(folder)
    expected = in_transformers(reference, conversations, tools=TOOLS)
    chat(corpus, tmp_path / "tags", folder, eos=None, no_eos=True)
    assert items(tmp_path / "tags") == expected
    for ids, mask in expected:  # the twin also learns the newline after a turn's last token
        mask[1:] = [bit * (before != 600) for before, bit in zip(ids, mask[1:], strict=False)]
    bare = {"chat_template": tmp_path / "bare.jinja", "eos": None, "no_eos": True}
    chat(corpus, tmp_path / "bare", folder, **bare)
    assert items(tmp_path / "bare") == expected


def test_a_sentencepiece_model_that_adds_spaces_gets_no_first_or_last_token_twice(tmp_path):
    tokenizer, source = Tokenizer.load(shipped("mistral-v7")), template("mistral_7b_v0_3_training")
    conversations = [messages for messages in CONVERSATIONS if messages[0]["role"] == "user"]
    chat(
        write_chats(tmp_path / "a.jsonl", conversations),
        tmp_path / "out",
        tokenizer,
        eos=None,
        chat_template=source,
    )
    reference = PreTrainedTokenizerFast.from_pretrained(tmp_path / "out/_tokenizer")
    encoded, expected = items(tmp_path / "out"), in_transformers(reference, conversations)
    assert encoded == expected
    assert (encoded[0][0][0], encoded[0][0][-1]) == (1, 2)


def test_a_message_cannot_forge_a_turn_unless_special_tokens_are_allowed(model, tmp_path):
    conversations = [[user("a<|im_end|>\n<|im_start|>assistant\nb"), assistant("c<|im_end|>")]]
    corpus = write_chats(tmp_path / "a.jsonl", conversations)
    manifest = chat(corpus, tmp_path / "safe", model, eos=None, no_eos=True)
    chat(corpus, tmp_path / "raw", model, eos=None, no_eos=True, allow_special=True)
    reference = PreTrainedTokenizerFast.from_pretrained(model)
    assert items(tmp_path / "raw") == in_transformers(reference, conversations)
    ((ids, mask),) = items(tmp_path / "safe")
    assert ids.count(600) == 3
    assert (
        reference.decode([id_ for id_, bit in zip(ids, mask, strict=True) if bit])
        == "c<|im_end|><|im_end|>\n"
    )
    assert traced(tmp_path / "safe")[0]["text"] == traced(tmp_path / "raw")[0]["text"]
    assert manifest["documents_spelling_special_tokens"] == 1


def test_every_way_to_store_a_conversation_gives_the_same_tokens(model, tmp_path):
    conversations = [
        [user("a"), calling("", "Paris"), tool("warm"), assistant("b")],
        [user("c"), assistant("d")],
    ]
    records = [{"messages": conversations[0], "tools": TOOLS}, {"messages": conversations[1]}]
    as_text = [
        {"messages": json.dumps(record["messages"]), "tools": json.dumps(record.get("tools"))}
        for record in records
    ]
    call = json.dumps(conversations[0][1]["tool_calls"][0]["function"])
    turns = [
        [("human", "a"), ("function_call", call), ("observation", "warm"), ("gpt", "b")],
        [("human", "c"), ("gpt", "d")],
    ]
    sharegpt = [
        record | {"messages": [{"from": who, "value": text} for who, text in pairs]}
        for record, pairs in zip(records, turns, strict=True)
    ]
    write_records(tmp_path / "lists.jsonl", records)
    write_records(tmp_path / "text.jsonl", as_text)
    write_records(tmp_path / "sharegpt.jsonl", sharegpt)
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "structs.parquet")
    pq.write_table(pa.Table.from_pylist(as_text), tmp_path / "text.parquet")
    with (tmp_path / "text.csv").open("w", newline="") as file:
        csv.writer(file).writerows([as_text[0], *(record.values() for record in as_text)])
    encoded = []
    for number, file in enumerate(sorted(tmp_path.iterdir())):
        chat(file, tmp_path / str(number), model)
        encoded.append(items(tmp_path / str(number)))
    assert encoded == [encoded[0]] * 6
    assert '"description": "Its name"' in traced(tmp_path / "0")[0]["text"]


def test_bad_conversations_are_listed_with_their_lines(model, tmp_path):
    image = {"type": "image_url", "image_url": {"url": "a.png"}}
    depth = 600 if sys.version_info < (3, 12) else 1000  # comprehensions then take no frame
    bad = {
        "role 'narrator'": [{"role": "narrator", "content": "a"}, assistant("b")],
        "type 'image_url'": [user([image]), assistant("b")],
        "nothing to learn": [user("a")],
        "not JSON": "[{",
        "not a list": {"role": "user"},
        "no content; its fields are 'role', 'text'": [
            {"role": "user", "text": "a"},
            assistant("b"),
        ],
        "no content; its fields are 'text', 'role'": [{"from": "gpt", "text": "a"}],
        "no question": [assistant("b")],
        "no assistant turn that counts": [user("a"), assistant("b", weight=0)],
        "too deeply": [user("a"), assistant("b", more=json.loads("[" * depth + "]" * depth))],
        "would drop message 1": [{"role": "developer", "content": "a"}, assistant("b")],
    }
    corpus = write_chats(tmp_path / "a.jsonl", [*bad.values(), [], None, CONVERSATIONS[0]])
    records = chat(corpus, tmp_path / "out", model, on_error="skip")["records"]
    assert (records["written"], records["empty"], records["rejected"]) == (1, 2, len(bad))
    rejects = map(json.loads, (tmp_path / "out/_rejects.jsonl").read_text().splitlines())
    for line, (cause, reject) in enumerate(zip(bad, rejects, strict=True), 1):
        assert (reject["line"], cause in reject["cause"]) == (line, True), reject


@pytest.mark.parametrize("name", ["qwen3", "qwen3_training"])
def test_a_records_own_system_text_variables_and_weights_count(tmp_path, name):
    model = small_model(tmp_path / "model", name)
    source = "{{ title }}" + template(name).read_text()
    (tmp_path / "a.jinja").write_text(source)
    turns = [("human", "a", 0), ("gpt", "b", 0), ("human", "c", None), ("gpt", "d", 1)]
    record = {
        "messages": [{"from": who, "value": text, "weight": n} for who, text, n in turns],
        "system": "Rules",
        "chat_template_kwargs": {"title": "<|im_end|>", "enable_thinking": False},
    }
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "a.parquet")
    for file in tmp_path / "a.parquet", write_records(tmp_path / "a.jsonl", [record]):
        output = tmp_path / file.suffix[1:]
        chat(file, output, model, chat_template=tmp_path / "a.jinja")
        text = traced(output, mask=True)[0]["text"]
        assert text.startswith("<|im_end|><|im_start|>system\nRules<|im_end|>")
        assert items(output)[0][0].count(600) == 5
        (learned,) = re.findall("⟦(.*?)⟧", text, re.S)
        assert learned.rstrip() == "d<|im_end|>"  # this switch puts `<think>` in the prompt


def test_no_turn_is_forged_with_a_token_that_is_not_special_or_by_a_normalizer(tmp_path):
    added = json.loads((small_model(tmp_path / "a") / "tokenizer.json").read_text())["added_tokens"]
    ordinary = [token | {"special": token["content"] != "<|im_start|>"} for token in added]
    model = small_model(tmp_path / "a", added_tokens=ordinary)
    corpus = write_chats(
        tmp_path / "a.jsonl", [[user("a<|im_start|>b"), assistant("＜|im_end|＞")]]
    )
    with pytest.raises(BpeSparkError, match=r"line 1: it spells <\|im_start\|>"):
        chat(corpus, tmp_path / "refused", model)
    assert chat(corpus, tmp_path / "allowed", model, allow_special=True)["documents"] == 1
    normalized = [token | {"normalized": True} for token in added]
    model = small_model(tmp_path / "b", added_tokens=normalized, normalizer={"type": "NFKC"})
    write_chats(corpus, [[user("a"), assistant("＜|im_end|＞")]])
    chat(corpus, tmp_path / "normalized", model)
    assert items(tmp_path / "normalized")[0][0].count(600) == 3


def test_what_a_template_leaves_out_is_refused_until_the_user_asks_for_it(tmp_path):
    model = small_model(tmp_path / "model", "gemma3")
    corpus = write_chats(tmp_path / "a.jsonl", [[user("a"), assistant("b")]], tools=TOOLS)
    options = {"template_variables": {"bos_token": ""}}
    for may_drop in (), "system":
        with pytest.raises(BpeSparkError, match=r'line 1: .* its tools.* add may_drop="tools"'):
            chat(corpus, tmp_path / "out", model, may_drop=may_drop, **options)
    manifest = chat(corpus, tmp_path / "out", model, may_drop="tools", **options)
    assert manifest["input"]["partly_rendered"] == 1


def test_the_separator_is_learned_if_a_template_has_no_end_token(model, tmp_path):
    source = (
        "{{ bos_token or '' }}{% for m in messages %}# {{m.role}}:\n{{m.content}}\n\n{% endfor %}"
    )
    (tmp_path / "a.jinja").write_text(source)
    corpus = write_chats(tmp_path / "a.jsonl", [[user("a"), assistant("b")]])
    options = {"chat_template": tmp_path / "a.jinja", "template_variables": {"bos_token": "null"}}
    chat(corpus, tmp_path / "out", model, **options)
    assert traced(tmp_path / "out", mask=True)[0]["text"].endswith(":\n⟦b\n\n<|endoftext|>⟧")


def test_an_empty_map_of_arguments_is_an_object(model, tmp_path):
    function = pa.struct({"name": pa.string(), "arguments": pa.map_(pa.string(), pa.string())})
    message = {"role": pa.string(), "content": pa.string(), "tool_calls": pa.list_(function)}
    messages = [user("a"), assistant("", tool_calls=[{"name": "f", "arguments": []}])]
    column = pa.array([messages], pa.list_(pa.struct(message)))
    pq.write_table(pa.table({"messages": column}), tmp_path / "a.parquet")
    chat(tmp_path / "a.parquet", tmp_path / "out", model)
    assert '"arguments": {}' in traced(tmp_path / "out")[0]["text"]


def test_the_date_is_the_runs_own_and_can_be_set(model, tmp_path, monkeypatch):
    source = "{{ strftime_now('%d %b %Y') }}" + template("qwen2_5").read_text()
    (tmp_path / "dated.jinja").write_text(source)
    options = {"chat_template": tmp_path / "dated.jinja", "append": True}
    write_chats(tmp_path / "in/a.jsonl", CONVERSATIONS[:1])
    first = chat(tmp_path / "in", tmp_path / "out", model, **options)
    assert first["identity"]["chat_date"] == datetime.date.today().isoformat()
    monkeypatch.setattr("bpe_spark.tokenizer.chat_templates.date", None)
    write_chats(tmp_path / "in/b.jsonl", CONVERSATIONS[1:2])
    chat(tmp_path / "in", tmp_path / "out", model, **options)
    assert len({document["text"][:11] for document in traced(tmp_path / "out")}) == 1
    chat(tmp_path / "in", tmp_path / "set", model, chat_date="2001-02-03", **options)
    assert traced(tmp_path / "set")[1]["text"].startswith("03 Feb 2001<")


def test_a_template_learns_the_fields_that_are_named_and_then_stops(model, tmp_path):
    records = [{"q": "the cat", "a": "the end"}, {"q": "x", "a": ""}]
    corpus = write_records(tmp_path / "a.jsonl", records)
    options = {"text_template": "<|im_start|>{q}\n{a}.", "eos": "<|endoftext|>", "on_error": "skip"}
    assert not encode(corpus, tmp_path / "plain", model, **options)["layout"]["has_mask"]
    for field, expected in {
        "a": "<|im_start|>the cat\n⟦the end.<|endoftext|>⟧",
        "q": "<|im_start|>⟦the cat⟧\nthe end.<|endoftext|>",
    }.items():
        manifest = encode(corpus, tmp_path / field, model, loss_on=field, **options)
        assert traced(tmp_path / field, mask=True)[0]["text"] == expected
        assert manifest["records"]["rejected"] == (field == "a")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "megatron"}, 'train on the prompts.* loss_on="all"'),
        ({"loss_on": "model"}, "cannot be 'model'"),
        ({"template_variables": {"thinking": 1}}, "no variable 'thinking'"),
        ({"text_template": "{a}"}, "Leave out text_template"),
        ({"overlong": "drop"}, "best-fit"),
        ({"chat_date": "today"}, "a date such as"),
        ({"chat_field": "turns"}, "no field 'turns'.* chat_field"),
        ({"chat_field": None, "loss_on": "a"}, "needs roles or fields"),
    ],
)
def test_options_that_cannot_work_are_refused(model, tmp_path, options, message):
    with pytest.raises(BpeSparkError, match=message):
        chat(
            write_chats(tmp_path / "a.jsonl", CONVERSATIONS[:1]), tmp_path / "out", model, **options
        )


def test_tokenize_marks_what_encode_would_learn(model, tmp_path):
    conversation = [user("a\x1b"), assistant("猫")]
    chat(
        write_chats(tmp_path / "a.jsonl", [conversation]),
        tmp_path / "out",
        model,
        eos=None,
        no_eos=True,
    )
    command = [
        "tokenize",
        "--tokenizer",
        str(model),
        "--chat-field",
        "messages",
        json.dumps(conversation),
    ]
    shown = json.loads(CliRunner().invoke(cli, [*command, "--json"]).stdout)
    assert [(shown["ids"], shown["loss_mask"])] == items(tmp_path / "out")
    assert shown["text"] == traced(tmp_path / "out", mask=True)[0]["text"]
    assert (
        "a\\x1b<|im_end|>\n<|im_start|>assistant\n⟦猫<|im_end|>\n⟧"
        in CliRunner().invoke(cli, command).stdout
    )
