"""A record is written in the template's own form, or refused with advice that works."""

import json

import pytest

from bpe_spark.chat.errors import ConversationError, UndecidedError
from bpe_spark.chat.messages import conversation_of
from tests.chat.talking import TOOLS, assistant, calling, template, tool, user
from tests.chat.test_templates import in_transformers, marked, renderer

PAIR = [user("q"), assistant("a")]
THOUGHT = {"reasoning_content": "So1"}
TWO_THOUGHTS = [user("q"), assistant("a1") | THOUGHT, user("r"), assistant("a2", reasoning="So2")]
CITY = {"town": {"type": "string", "description": "Its name"}}


def written(name, messages, record=None, **settings):
    chat_renderer = renderer(template(name).read_text(), **settings)
    return "\n".join(map(marked, chat_renderer.documents(conversation_of(messages, record))))


@pytest.mark.parametrize("name", ["gptoss", "gemma4_v5", "gemma4_v10_training", "diffusion_gemma"])
def test_a_template_with_its_own_form_of_reasoning_gets_no_think_block(name):
    inline = [user("q"), assistant("<think>So1</think>a1"), *TWO_THOUGHTS[2:]]
    for messages in TWO_THOUGHTS, inline:
        with pytest.raises(ConversationError, match=r"reasoning of message 2.*sample_per_answer"):
            written(name, messages)
    text = written(name, inline, sample_per_answer=True)
    assert text == written(name, TWO_THOUGHTS, sample_per_answer=True)
    assert "think>" not in text and text.count("So1") == text.count("So2") == 1


def test_reasoning_that_is_written_only_beside_a_call_stays_there():
    messages = [user("q"), calling("", "P") | THOUGHT, tool("t"), assistant("a", reasoning="So2")]
    with pytest.raises(ConversationError, match=r"reasoning of message 4\. Give a chat_template"):
        written("gemma4", messages)
    assert "thought\nSo1" in written("gemma4", messages, may_drop=("reasoning",))
    last = written("gemma4", messages, may_drop=("reasoning",), loss_on=("last",))
    assert last[last.index("⟦") :].startswith("⟦a<turn|>")


def test_reasoning_that_may_be_dropped_is_not_put_into_the_text():
    conversation = conversation_of(TWO_THOUGHTS)
    source = template("llama3").read_text()
    rendered = renderer(source, may_drop=("reasoning",)).render(conversation)
    assert rendered.is_partial and rendered.text == in_transformers(source, conversation)[0]


@pytest.mark.parametrize("loss_on", ["assistant", "last"])
def test_only_a_way_out_that_keeps_the_reasoning_is_named(loss_on):
    with pytest.raises(ConversationError, match="sample_per_answer") as raised:
        written("qwen3", TWO_THOUGHTS[:3], loss_on=(loss_on,))
    assert '"last"' not in str(raised.value)
    assert ("in place of loss_on" in str(raised.value)) == (loss_on == "last")
    assert "So1" in written("qwen3", TWO_THOUGHTS[:3], sample_per_answer=True)


def test_a_switch_that_would_keep_the_reasoning_is_named():
    with pytest.raises(ConversationError, match="template_variables enable_thinking=true"):
        written("laguna_v3", TWO_THOUGHTS)
    assert "So1" in written(
        "laguna_v3", TWO_THOUGHTS, {"chat_template_kwargs": {"enable_thinking": True}}
    )


@pytest.mark.parametrize("answer", ["Wrap it in <think> and </think> tags.", "End in `</think>`."])
def test_an_answer_that_speaks_of_the_tags_is_not_reasoning(answer):
    for name in "qwen3", "gptoss", "llama3":
        expected = written(name, [user("q"), assistant("Said")]).replace("Said", answer)
        assert written(name, [user("q"), assistant(answer)]) == expected
    with pytest.raises(ConversationError, match="message 2 speaks of </think>"):
        written("deepseek_r1_distill", [user("q"), assistant(answer)])


@pytest.mark.parametrize("name", ["gemma4", "deepseekv4_1_flash", "qwen2_5", "deepseekv3"])
def test_arguments_as_json_are_written_as_the_object_is(name):
    as_json = calling("", "P")
    as_json["tool_calls"][0]["function"]["arguments"] = json.dumps({"city": "P"})
    assert written(name, [user("q"), as_json]) == written(name, [user("q"), calling("", "P")])


@pytest.mark.parametrize("name", ["gptoss", "gemma4"])
@pytest.mark.parametrize("shape", ["input_schema", "flat"])
def test_a_tools_parameters_are_written_in_any_shape(name, shape):
    named, schema = {"name": "f", "description": "Does"}, {"type": "object", "properties": CITY}
    function = named | ({"parameters": CITY} if shape == "flat" else {shape: schema})
    text = written(name, PAIR, {"tools": [function]})
    assert "town" in text
    assert text == written(name, PAIR, {"functions": [named | {"parameters": schema}]})


@pytest.mark.parametrize(
    "extra",
    [
        {"function_calls": "w(c=1)"},
        {"functions": "w(c)"},
        {"refusal": "No."},
        {"reasoning_details": [{"type": "reasoning.text", "text": "So"}]},
    ],
    ids=str,
)
def test_a_key_that_says_something_must_be_written(extra):
    (key,), messages = extra, [user("q"), assistant("") | extra]
    with pytest.raises(ConversationError, match=f"key '{key}' of message 2.*ignore_keys {key}"):
        written("qwen2_5", messages)
    assert renderer(template("qwen2_5").read_text()).render(conversation_of(messages, {}, [key]))


def test_such_keys_pass_where_they_are_written():
    system = {"role": "system", "content": "Rules", "functions": "w(c)"}
    messages = [system, user("q"), assistant("", function_calls="w(c=1)")]
    assert "⟦<function_calls>w(c=1)" in written("olmo3_instruct", messages)
    twice = assistant("a", reasoning="So", reasoning_details=[{"text": "So"}])
    assert "So" in written("qwen3", [user("q"), twice])
    result = tool([{"type": "text", "text": "Warm", "url": "a.example"}])
    assert "a.example" in written("qwen2_5", [user("q"), calling("", "P"), result])


def test_a_thinking_part_beside_reasoning_that_is_no_text_is_a_bad_record():
    answer = assistant([{"type": "thinking", "thinking": "y"}], reasoning_content=["z"])
    with pytest.raises(ConversationError, match="reasoning of message 2 is not one text"):
        conversation_of([user("q"), answer])


def test_a_key_on_a_tool_call_is_honoured_if_the_call_is_all_that_is_said():
    call = calling("", "P")
    spared = call | {"tool_calls": [call["tool_calls"][0] | {"weight": 0}]}
    by_call, by_message = (
        written("qwen2_5", [user("q"), message, tool("t"), assistant("a")], {"tools": TOOLS})
        for message in (spared, call | {"weight": 0})
    )
    assert by_call == by_message and by_call.count("⟦") == 1
    with pytest.raises(UndecidedError, match="only in part"):
        conversation_of([user("q"), spared | {"content": "Wait."}])
