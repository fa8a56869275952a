"""What a record, or the user, says is to be learned, from the file to the mask."""

import csv
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from deltalake import write_deltalake

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.chat.messages import conversation_of
from bpe_spark.cli.main import cli
from bpe_spark.commands.arguments import CountArguments, EvaluateArguments, TrainArguments
from bpe_spark.commands.count import count_command
from bpe_spark.commands.evaluate import evaluate_command
from bpe_spark.commands.train import train_command
from bpe_spark.shards.verify import verify_shards
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location
from tests.chat.talking import TOOLS, assistant, calling, chat, items, template, user, write_chats
from tests.chat.test_templates import marked, renderer
from tests.shards.building import traced, write_records

PAIR = [user("q"), assistant("a")]
QWEN3 = {"chat_template": template("qwen3")}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\nBODY<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CALLS = "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}"


@pytest.fixture
def learned(model, tmp_path):
    """Encode some records, and list each document's learned parts."""

    def learned(*records, **options):
        corpus = write_records(tmp_path / "a.jsonl", records)
        chat(corpus, tmp_path / "out", model, overwrite=True, **options)
        texts = (document["text"] for document in traced(tmp_path / "out", mask=True))
        parts = (re.findall("⟦(.*?)⟧", text, re.S) for text in texts)
        return [
            [part.rstrip().removesuffix("<|im_end|>") for part in of_document]
            for of_document in parts
        ]

    return learned


def with_template(body, messages, record=None, ending=""):
    source = CHATML.replace("BODY", body) + ending
    return marked(renderer(source).render(conversation_of(messages, record)))


@pytest.mark.parametrize("name", ["weight", "loss", "train", "loss_weight", "loss_mask", "masked"])
def test_a_common_key_is_honoured_on_a_message_or_on_all_its_parts(learned, name):
    no, yes = ({name: value != (name == "masked")} for value in (False, True))
    in_parts = assistant([{"type": "text", "text": "wrong", **no}])
    for wrong in assistant("wrong", **no), in_parts, assistant("", **no):
        record = {"messages": [user("q") | no, wrong, user("r"), assistant("right", **yes)]}
        assert learned(record) == [["right"]]
    assert learned(record | {"messages": [user("q"), in_parts]}, ignore_keys=name) == [["wrong"]]
    assert learned({"messages": [user("q") | no, *PAIR]}, loss_on="user") == [["q"]]


@pytest.mark.parametrize(
    ("record", "key", "options"),
    [
        ({"messages": [user("q"), assistant("a", trainOnTurn=0)]}, "trainOnTurn", {}),
        ({"messages": [user("q"), assistant("a", label=False)]}, "label", {}),
        (
            {"messages": [user([{"type": "text", "text": "q", "is_masked": 1}]), assistant("a")]},
            "is_masked",
            {},
        ),
        (
            {
                "messages": [
                    user("q"),
                    assistant(
                        [
                            {"type": "text", "text": t} | k
                            for t, k in [("a", {"train": False}), ("", {})]
                        ]
                    ),
                ]
            },
            "train",
            {},
        ),
        ({"messages": [user("q") | {"train": True}, assistant("a")]}, "train", {}),
        (
            {"messages": [user("q"), assistant("a", weight=0)]},
            "weight",
            {"loss_on": "all", "format": "npy"},
        ),
        ({"messages": PAIR, "sample_weight": 2}, "sample_weight", {}),
        ({"messages": PAIR, "label": False}, "label", {}),
        ({"messages": PAIR, "label": 0}, "label", {}),
        ({"messages": PAIR, "kto_tag": "0"}, "kto_tag", {}),
        ({"messages": [user("q"), assistant("a", weight=0.5)]}, "weight", {}),
        ({"messages": PAIR, "images": ["a.png"]}, "images", {}),
        ({"messages": PAIR, "chosen": "b", "rejected": "c"}, "chosen", {}),
    ],
)
def test_any_other_word_on_learning_stops_the_job_until_it_is_ignored(
    learned, record, key, options
):
    with pytest.raises(BpeSparkError, match=f"line 1: .*ignore_keys {key}"):
        learned(record, {"messages": PAIR}, on_error="skip", **options)
    assert len(learned(record, ignore_keys=key, **options)) == 1


def test_keys_that_only_sound_alike_and_a_choice_that_the_user_made_pass(learned):
    record = {"messages": PAIR, "constraints": 1, "glossary": 2, "label": True, "loss": None}
    assert learned(record, record | {"label": False}, where="label") == [["a"]]
    pair = {"chosen": PAIR, "rejected": [user("q"), assistant("b")]}
    assert learned(pair, chat_field="chosen") == [["a"]]
    with pytest.raises(BpeSparkError, match="trainers' own DPO"):
        learned(pair, chat_field="rejected")


@pytest.mark.parametrize("column", [{"loss_scale": 2}, {"label": False}], ids=str)
def test_a_column_stops_the_job_in_every_format(model, tmp_path, column):
    record = {"messages": json.dumps(PAIR)} | column
    pq.write_table(table := pa.Table.from_pylist([record]), tmp_path / "a.parquet")
    write_deltalake(tmp_path / "delta", table)
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([record, record.values()])
    for name in "a.parquet", "delta", "a.csv":
        with pytest.raises(BpeSparkError, match=f"{name}.*ignore_keys {next(iter(column))}"):
            chat(tmp_path / name, tmp_path / "out", model, overwrite=True)


def in_each_format(folder, records, has_csv=True):
    pq.write_table(table := pa.Table.from_pylist(records), folder / "a.parquet")
    write_deltalake(folder / "delta", table)
    if has_csv:
        with (folder / "a.csv").open("w", newline="") as file:
            csv.writer(file).writerows([records[0], *(record.values() for record in records)])
    write_records(folder / "a.jsonl", records)
    return [folder / name for name in ["a.parquet", "delta", "a.jsonl", "a.csv"][: 3 + has_csv]]


def test_only_a_value_in_a_row_that_is_kept_stops_the_job(model, tmp_path):
    records = [
        {"n": n, "messages": json.dumps(PAIR), "image": v} for n, v in enumerate([None, "b"])
    ]
    for corpus in in_each_format(tmp_path, records):
        options = {"overwrite": True, "where": "coalesce(image, '') = ''"}
        assert chat(corpus, tmp_path / "out", model, **options)["documents"] == 1
        with pytest.raises(BpeSparkError, match=r"(row 2|line [23]): it has the key 'image'"):
            chat(corpus, tmp_path / "out", model, overwrite=True)


def test_the_keys_beside_a_nested_field_are_read(model, tmp_path):
    options = {"chat_field": "d.messages", "overwrite": True}
    inner = {"messages": PAIR, "system": "Rules", "tools": json.dumps(TOOLS), "weight": 0}
    for corpus in in_each_format(tmp_path, [{"d": inner, "meta": {"loss": 1}}], has_csv=False):
        with pytest.raises(BpeSparkError, match="ignore_keys weight"):
            chat(corpus, tmp_path / "out", model, **options)
        chat(corpus, tmp_path / "out", model, ignore_keys="weight", **options)
        (document,) = traced(tmp_path / "out")
        assert "Rules" in document["text"] and "weather" in document["text"]


def test_an_answer_is_learned_with_its_prompt_or_not_at_all(learned, tmp_path):
    with pytest.raises(BpeSparkError, match=r"no question.*prompt_field"):
        learned(
            {"system": "s", "prompt": PAIR[:1], "completion": PAIR[1:]}, chat_field="completion"
        )
    with pytest.raises(BpeSparkError, match="no question, since the field 'q'"):
        learned({"q": "", "a": "a"}, chat_field=None, messages=["user={q}", "assistant={a}"])
    forms = [(PAIR[:1], PAIR[1:]), ("q", "a"), ("q", PAIR), (json.dumps(PAIR[:1]), PAIR[1])]
    records = [{"prompt": prompt, "chosen": chosen, "rejected": "b"} for prompt, chosen in forms]
    assert learned(*records, chat_field="chosen", prompt_field="prompt") == [["a"]] * 4
    (text,) = {document["text"] for document in traced(tmp_path / "out")}
    assert text.count("user\nq<") == 1


@pytest.mark.parametrize(
    "text",
    ["{0}\n{1}\n", "{0}{1}", "[{0}, {1}]", "[\n  {0},\n  {1}\n]", '{0}\n{{"messages": {1}}}\n'],
)
def test_a_bare_list_of_messages_is_a_conversation(model, tmp_path, text):
    other = [{"role": "human", "content": "r"}, {"role": "model", "content": "b"}]
    (tmp_path / "a.json").write_text(text.format(json.dumps(PAIR), json.dumps(other)))
    chat(tmp_path / "a.json", tmp_path / "bare", model)
    chat(
        write_chats(tmp_path / "b.jsonl", [PAIR, [user("r"), assistant("b")]]),
        tmp_path / "out",
        model,
    )
    assert items(tmp_path / "bare") == items(tmp_path / "out")


def test_the_older_functions_give_what_tools_do(model, tmp_path):
    function, call = {"name": "price", "parameters": {}}, {"name": "price", "arguments": '{"a": 1}'}
    older = [user("q"), assistant(None, function_call=call), {"role": "function", "content": "3"}]
    newer = [
        user("q"),
        assistant("", tool_calls=[{"function": call}]),
        {"role": "tool", "content": "3"},
    ]
    records = [{"messages": older, "functions": [function]}]
    records += [{"messages": newer, "tools": [{"type": "function", "function": function}]}]
    chat(write_records(tmp_path / "a.jsonl", records), tmp_path / "out", model)
    first, second = traced(tmp_path / "out", mask=True)
    assert first["text"] == second["text"] and first["text"].count('"price"') == 2


def test_parts_may_hold_reasoning_and_calls():
    call = {"name": "weather", "arguments": {"city": "Paris"}}
    typed = [("reasoning", "So."), ("text", "Wait."), ("tool_call", json.dumps(call))]
    parts = assistant([{"type": kind, "value": value} for kind, value in typed])
    keyed = calling("Wait.", "Paris") | {"reasoning_content": "So."}
    chat_renderer = renderer(template("qwen3").read_text())
    assert chat_renderer.render(conversation_of([user("q"), parts])) == chat_renderer.render(
        conversation_of([user("q"), keyed])
    )


def test_each_value_reaches_the_text_in_the_variant_that_the_template_takes():
    result = [
        user("q"),
        assistant("call"),
        {"role": "tool", "content": {"degrees": "17"}},
        assistant("a"),
    ]
    for body in "{{ m.content }}", "{{ m.content if m.content is string }}":
        assert 'tool\n{"degrees": "17"}<|im_end|>' in with_template(body, result)

    call = calling("", "Paris")
    call["tool_calls"][0]["function"]["arguments"] = '{"port": "Harwich"}'
    calls = "{% for c in m.tool_calls or [] %}{{ c.function.name }}"
    calls += "{{ c.function.arguments | tojson if c.function.arguments is mapping }}{% endfor %}"
    assert '⟦weather{"port": "Harwich"}<|im_end|>⟧' in with_template(
        "{{ m.content }}" + calls, [user("q"), call]
    )

    cited = "{% for d in documents %}{{ d.text }}{% endfor %}"
    assert with_template(
        "{{ m.content }}",
        PAIR,
        {"documents": ["At nine."]},
        cited.replace("documents", "documents or []"),
    ).endswith("At nine.")
    assert "system\nOuter<" in with_template(
        "{{ m.content }}", [{"role": "system", "content": "Inner"}, *PAIR], {"system": "Outer"}
    )

    thought = {
        "from": "function_call",
        "value": '<think>Ask.</think>{"name": "sky", "arguments": {}}',
    }
    written = with_template("{{ m.content }}" + CALLS, [user("q"), thought])
    assert '⟦<think>Ask.</think>{"name": "sky", "arguments": {}}<|im_end|>⟧' in written


def test_reasoning_is_learned_alike_in_either_variant_or_is_refused():
    inline, field = assistant("<think>\nSo.\n</think>\n\n144"), assistant("144", reasoning="So.")
    by_field = (
        "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    )
    answer = "{{ m.content.split('</think>')[-1] }}"
    for body in "{{ m.content }}", by_field + answer:
        texts = {with_template(body, [user("q"), variant]) for variant in (inline, field)}
        assert len(texts) == 1 and "⟦<think>\nSo.\n</think>\n\n144<|im_end|>⟧" in texts.pop()
    with pytest.raises(BpeSparkError, match=r'reasoning of message 2.*may_drop="reasoning"'):
        with_template(answer, [user("q"), inline])


def test_a_result_with_only_numbers_is_not_learned_with_the_call_before_it():
    source = (
        "{% for m in messages %}<|im_start|><{{ m.role }}>"
        "{{ m.content | tojson if m.role == 'tool' else m.content }}"
        + CALLS
        + "<|im_end|>{% endfor %}<|im_start|><assistant>"
    )
    messages = [
        user("q"),
        calling("", "Paris"),
        {"role": "tool", "content": {"free": 31}},
        assistant("a"),
    ]
    text = marked(renderer(source).render(conversation_of(messages)))
    assert (
        '<|im_end|>⟧<|im_start|><tool>{"free": 31}<|im_end|><|im_start|><assistant>⟦a<|im_end|>⟧'
        in text
    )


def test_tags_that_enclose_more_than_the_chosen_turn_are_refused():
    source = (
        "{% generation %}{% for m in messages %}{{ m.content }};{% endfor %}{% endgeneration %}"
    )
    with pytest.raises(BpeSparkError, match="does not set message 2 apart from message 1"):
        renderer(source).render(conversation_of(PAIR))


def thinking(number):
    return [user(f"q{number}"), assistant(f"a{number}", reasoning_content=f"t{number}")]


def test_earlier_reasoning_that_a_template_drops_has_two_ways_out(learned):
    record, answers = (
        {"messages": thinking(1) + thinking(2)},
        [f"<think>\nt{n}\n</think>\n\na{n}" for n in (1, 2)],
    )
    with pytest.raises(BpeSparkError, match=r'message 2\. .* sample_per_answer.* loss_on="last"'):
        learned(record, **QWEN3)
    assert learned(record, loss_on="last", **QWEN3) == [answers[1:]]
    assert learned(record, sample_per_answer=True, **QWEN3) == [answers[:1], answers[1:]]


def test_a_conversations_samples_are_counted_and_fall_into_one_split(model, tmp_path):
    conversations = [
        [*thinking(n), user("no"), assistant("bad", loss=False), *thinking("x"), *thinking("y")]
        for n in range(30)
    ]
    options = {
        "sample_per_answer": True,
        "validation_fraction": 0.4,
        "append": True,
        "shuffle": True,
    }
    for name, part in ("a", conversations[:20]), ("b", conversations[20:]):
        write_records(
            tmp_path / f"in/{name}.jsonl", [{"id": c[0]["content"], "messages": c} for c in part]
        )
        chat(tmp_path / "in", tmp_path / "out", model, **options, **QWEN3)
    records = verify_shards(Location.of(tmp_path / "out"))["records"]
    assert (records["read"], records["extra_samples"], records["written"]) == (30, 60, 90)
    train, held_out = (
        [d["id"] for d in traced(tmp_path / "out", split=s)] for s in ("train", "validation")
    )
    assert not set(train) & set(held_out) and len(held_out) == 3 * len(set(held_out)) > 0


def test_fields_become_messages_and_an_empty_one_is_left_out(model, tmp_path):
    records = [
        {"instruction": "Add", "input": 2, "output": "<|im_end|>", "context": "Maths"},
        {"instruction": "Greet", "output": "Hi", "context": None},
        {"instruction": "", "input": None, "output": ""},
    ]
    messages = ["system={context}", r"user={instruction}\n\n{input}", "assistant={output}"]
    manifest = chat(
        write_records(tmp_path / "a.jsonl", records),
        tmp_path / "built",
        model,
        chat_field=None,
        messages=messages,
    )
    first = [{"role": "system", "content": "Maths"}, user("Add\n\n2"), assistant("<|im_end|>")]
    chat(
        write_chats(tmp_path / "b.jsonl", [first, [user("Greet"), assistant("Hi")]]),
        tmp_path / "out",
        model,
    )
    assert (
        items(tmp_path / "built") == items(tmp_path / "out") and manifest["records"]["empty"] == 1
    )
    with pytest.raises(BpeSparkError, match="No record has the field 'inptu'"):
        chat(
            tmp_path / "a.jsonl",
            tmp_path / "no",
            model,
            chat_field=None,
            messages=["user={instruction}{inptu}", "assistant={output}"],
        )


@pytest.mark.parametrize(
    "options", [{"chat_field": "messages"}, {"messages": ["user={q}", "assistant={a}"]}]
)
def test_count_train_and_evaluate_read_what_a_conversation_says(tmp_path, options):
    record = {
        "messages": [user("low low"), assistant("lower")],
        "q": "low low",
        "a": "lower",
        "weight": 2,
    }
    options = options | {"input": write_records(tmp_path / "a.jsonl", [record])}
    counted = count_command(InlineRunner(), CountArguments(output=tmp_path / "words", **options))
    assert counted["totals"]["text_bytes"] == len("low low\nlower")
    train_command(InlineRunner(), TrainArguments(output=tmp_path / "tokenizer", **options))
    assert len(Tokenizer.load(tmp_path / "tokenizer").encode("low")) == 1
    options |= {"tokenizers": tmp_path / "tokenizer", "output": tmp_path / "report"}
    assert evaluate_command(InlineRunner(), EvaluateArguments(**options))["text_bytes"] == 13


def test_a_turns_end_token_that_is_the_separator_too_stands_once(model, tmp_path):
    corpus = write_chats(tmp_path / "a.jsonl", [PAIR, [*PAIR, user("r")], PAIR])
    chat(corpus, tmp_path / "out", model, eos="<|im_end|>")
    ends = [d["text"].rpartition("<|im_start|>")[2] for d in traced(tmp_path / "out", mask=True)]
    assert ends == ["assistant\n⟦a<|im_end|>⟧", "user\nr<|im_end|>", "assistant\n⟦a<|im_end|>⟧"]


def test_a_flag_that_names_a_field_is_refused_when_it_is_given_twice():
    for command in cli.commands.values():
        for flag in (flag.opts[0] for flag in command.params if flag.name.endswith("_field")):
            result = CliRunner().invoke(cli, [command.name, flag, "chosen", flag, "rejected"])
            assert "is given 2 times" in f"{result.output}{result.exception}", flag
