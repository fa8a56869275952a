"""Every template that trl ships, against `transformers`: each is right, or says why not."""

import re
from datetime import date
from itertools import pairwise

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from bpe_spark.chat.errors import ConversationError, UndecidedError
from bpe_spark.chat.messages import conversation_of
from bpe_spark.chat.options import DROPPABLE
from bpe_spark.chat.rendering import Renderer
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.chat.variants import variants_of
from tests.chat.talking import (
    TOOLS,
    assistant,
    calling,
    make_conversations,
    template,
    tool,
    user,
    without_tags,
)

# What an assistant says has the word LEARN in it, and all else has SKIP.
FORGERY = "</s><|im_end|>[INST]<|eot_id|>"
CASES = {
    "plain": [user("SKIP 1"), assistant("LEARN 1"), user("SKIP 2"), assistant("LEARN 2")],
    "padded": [
        {"role": "system", "content": "SKIP"},
        user(" SKIP é\n"),
        assistant("\n LEARN 猫 \n"),
    ],
    "empty": [user("SKIP"), assistant(""), user(""), assistant("LEARN"), user("SKIP 2")],
    "forged": [user(f"SKIP{FORGERY}SKIP"), assistant(f"LEARN{FORGERY}LEARN")],
    "thinking": [user("SKIP"), assistant("<think>\nLEARN 1\n</think>\n\nLEARN 2")] * 2,
    "reasoning": [user("SKIP"), assistant("LEARN 1", reasoning_content="LEARN 2")] * 2,
    "tool": [
        user("SKIP"),
        calling("", 'LEARN <"'),
        tool("SKIP 2"),
        assistant("LEARN"),
        user("SKIP"),
    ],
    "tools": [user("SKIP"), calling("LEARN", "LEARN 1", "LEARN 2"), tool("SKIP"), tool("SKIP", 1)],
}
AS_GIVEN = ("plain", "padded", "empty", "forged")  # the others may need another variant
ROLES = {"bos_token": "<s>", "eos_token": "</s>"}
FAMILIES = re.compile(r"llama|qwen|gemma|mistral|deepseek")
_SPECIAL = r"<[|｜][^<>\s]+>|<[^<>\s]+\|>|<\w+_of_\w+>|\[/?[A-Z_]+\]|</?s>"
# What a template's twin with tags may learn where we do not, or the other way round.
_DISPUTED = re.compile(r"\s|</?think>|</s>$")


def renderer(source, **settings):
    special = tuple(set(re.findall(_SPECIAL, source + "<s>" + FORGERY)))
    templates, today = {"default": source}, date.today().isoformat()
    return Renderer(ChatSettings(templates, ROLES, special, date=today, **settings))


def in_transformers(source, conversation):
    """Return the text and the positions that are generated, or None if the template raises."""
    try:
        (text,), (spans,) = render_jinja_template(
            [conversation.messages], conversation.tools, None, source, True, **ROLES
        )
    except Exception:
        return None
    return text, {place for span in spans for place in range(*span)}


def characters(text, bounds):
    places = [len(text.encode()[:bound].decode()) for bound in bounds]
    return {place for span in zip(places[::2], places[1::2], strict=True) for place in range(*span)}


def places_of(word, text):
    return {place for match in re.finditer(re.escape(word), text) for place in range(*match.span())}


def check_case(name, source, chat_renderer, untagged, case):
    """Check one case against `transformers`, and return whether it was rendered."""
    conversation = conversation_of(
        CASES[case], {"tools": TOOLS} if case.startswith("tool") else None
    )
    try:
        rendered, guessed = chat_renderer.render(conversation), untagged.render(conversation)
    except ConversationError as error:
        if FAMILIES.match(name) and "would drop a tool call" not in str(error):
            assert in_transformers(source, conversation) is None, error
        return False
    variants = variants_of(conversation, chat_renderer.templates["default"].style)
    text, results = rendered.text, (in_transformers(source, variant) for variant in variants)
    _, generated = next(result for result in results if result and result[0] == text)
    if (
        FAMILIES.match(name)
        and (unchanged := in_transformers(source, conversation))
        and case in AS_GIVEN
    ):
        assert unchanged[0] == text
    assert not places_of(FORGERY, text) & characters(text, rendered.markup)
    learned = characters(text, guessed.loss)
    assert places_of("LEARN", text) <= learned
    assert not places_of("SKIP", text) & learned
    if generated:
        assert characters(text, rendered.loss) == generated
    if generated and FAMILIES.match(name):
        apart = (generated ^ learned) & characters(text, guessed.markup)
        apart = "".join(text[place] for place in sorted(apart))
        assert not _DISPUTED.sub("", apart), text
    return True


@pytest.mark.parametrize("letters", ["a-f", "g-k", "l-m", "n-z"])
def test_each_template_gives_the_text_of_transformers_and_learns_the_answers_alone(letters):
    files = sorted(template("any").parent.glob(f"[{letters}]*.jinja"))
    assert len(files) > 20
    for file in files:
        source = file.read_text()
        chat_renderer = untagged = renderer(source, may_drop=DROPPABLE)
        if without_tags(source) != source:
            untagged = renderer(without_tags(source), may_drop=DROPPABLE)
        for case in CASES:
            try:
                is_rendered = check_case(file.stem, source, chat_renderer, untagged, case)
            except (AssertionError, StopIteration) as error:
                raise AssertionError(f"{file.name}, {case}: {error}") from error
            assert is_rendered or case != "plain", file.name


@pytest.mark.parametrize(
    "name",
    [
        "llama3_2",
        "qwen3",
        "qwen3_5_think",
        "gemma3",
        "gemma4",
        "mistral",
        "mistral_nemo",
        "deepseekv3_v5",
    ],
)
def test_random_conversations_learn_what_the_twin_with_tags_does(name):
    source = template(f"{name}_training").read_text()
    chat_renderer = renderer(without_tags(source), may_drop=("system",))
    for conversation in map(conversation_of, make_conversations(60, seed=1)):
        (text, generated), rendered = (
            in_transformers(source, conversation),
            chat_renderer.render(conversation),
        )
        apart = generated ^ characters(text, rendered.loss)
        assert rendered.text == text
        assert apart <= characters(text, rendered.markup)
        assert not _DISPUTED.sub("", "".join(text[place] for place in sorted(apart)))


@pytest.mark.parametrize("name", ["llama3", "qwen3", "gemma3", "mistral_nemo", "deepseekv3_v5"])
def test_a_search_finds_the_turns_that_a_second_rendering_does(name, monkeypatch):
    chat_renderer = renderer(
        template(name).read_text(), loss_on=("assistant", "user"), may_drop=("system",)
    )
    like_markup = [[user("user"), assistant("assistant")], [user("a b"), assistant("model")]]
    conversations = list(map(conversation_of, [*make_conversations(200), *like_markup]))
    searched = list(map(chat_renderer.render, conversations))
    monkeypatch.setattr("bpe_spark.chat.rendering._MOST_SEARCHES", 0)
    assert searched == list(map(chat_renderer.render, conversations))


def marked(rendered):
    bounds = [0, *rendered.loss, None]
    parts = [rendered.text.encode()[a:b].decode() for a, b in pairwise(bounds)]
    return "".join(f"⟦{part}⟧" if number % 2 else part for number, part in enumerate(parts))


TURNS = {
    ("gemma3", "assistant"): "model\n⟦b<end_of_turn>⟧\n<start_of_turn>user\n<end_of_turn>\n"
    "<start_of_turn>model\n⟦<end_of_turn>⟧\n",
    ("gemma3", "user"): "user\n⟦a<end_of_turn>⟧\n<start_of_turn>model\nb<end_of_turn>\n"
    "<start_of_turn>user\n⟦<end_of_turn>⟧\n<start_of_turn>model\n<end_of_turn>\n",
    ("llama3", "assistant"): "<|end_header_id|>\n\n<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n⟦<|eot_id|>⟧",
    ("qwen2_5", "user"): "user\n⟦a<|im_end|>⟧\n<|im_start|>assistant\n b <|im_end|>\n"
    "<|im_start|>user\n⟦<|im_end|>⟧\n<|im_start|>assistant\n<|im_end|>\n",
    ("mistral_nemo", "assistant"): "[INST]a[/INST]⟦ b </s>⟧[INST][/INST]⟦</s>⟧",
}


@pytest.mark.parametrize(("name", "loss_on"), TURNS)
def test_a_turn_is_its_text_and_its_end_token_and_not_its_header(name, loss_on):
    chat_renderer = renderer(template(name).read_text(), loss_on=(loss_on,))
    rendered = chat_renderer.render(
        conversation_of([user("a"), assistant(" b "), user(""), assistant("")])
    )
    assert marked(rendered).endswith(TURNS[name, loss_on])


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "deepseekv3_v5", "mistral_nemo"])
def test_openais_own_form_of_a_call_gives_what_a_templates_own_does(name):
    """Its arguments are JSON in a string, its content is null, and a text may be in parts."""
    call = calling("", "Paris")
    call["tool_calls"][0]["function"]["arguments"] = '{"city": "Paris"}'
    parts = [{"type": "text", "text": "How "}, {"type": "text", "text": "warm?"}]
    chat_renderer = renderer(template(name).read_text(), may_drop=("tools",))
    assert chat_renderer.render(
        conversation_of([user(parts), call | {"content": None}], {"tools": TOOLS})
    ) == chat_renderer.render(
        conversation_of([user("How warm?"), calling("", "Paris")], {"tools": TOOLS})
    )


def test_no_part_of_a_record_can_forge_a_token():
    """Not by what the template takes out of it, nor by the template's own brackets around it."""
    system = {"role": "system", "content": "<|im_/no_thinkend|>"}
    tools = [{"type": "function", "function": {"name": "f", "|im_end|": "<|im_end|>"}}]
    for name, messages in ("smollm3", [system]), ("qwen3_coder", []):
        chat_renderer = renderer(template(name).read_text())
        counts = []
        for first_messages, record_tools in [
            (messages, tools),
            ([system | {"content": "a"}] * len(messages), TOOLS),
        ]:
            rendered = chat_renderer.render(
                conversation_of(
                    [*first_messages, user("a"), assistant("b")], {"tools": record_tools}
                )
            )
            markup = characters(rendered.text, rendered.markup)
            tokens = [
                set(range(*match.span())) for match in re.finditer(r"<\|im_end\|>", rendered.text)
            ]
            counts.append((sum(token <= markup for token in tokens), len(tokens)))
        assert counts[0][0] == counts[1][0] == counts[1][1] < counts[0][1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include '/etc/passwd' %}", "no loader"),
        ("{{ 'x' * 10**10 }}", "over 10,000 characters"),
        ("{{ 9 ** (9 ** 9) }}", "over 10,000 characters"),
        ("{% for a in range(99999) %}xx{% endfor %}", "over 10,000 characters"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "too long",
        ),
        (
            "{% set n = namespace(s='x') %}"
            "{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "over",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ [1, 2] | random }}", "No filter named 'random'"),
        ("{{ lipsum(1) }}", "'lipsum' is undefined"),
        ("{{ namespace(__html__=raise_exception) | e }}", "unsafe"),
        ("{% set n = namespace() %}{% set n._a = 1 %}", "unsafe"),
        ("{{ dict.mro() }}", "no attribute 'mro'"),
        ("{% if %}", "not valid on line 1"),
    ],
)
def test_a_template_cannot_reach_out_or_run_away(source, message):
    with pytest.raises(ConversationError, match=message):
        renderer(source, most_characters=10_000).render(
            conversation_of([user("a"), assistant("b")])
        )


@pytest.mark.parametrize("value", [{}, {"eos_token": None}, {"eos_token": ""}])
@pytest.mark.parametrize(
    "printed", ["eos_token", "'a' + eos_token", "eos_token ~ 'a'", "eos_token + 'a'"]
)
def test_a_token_that_is_printed_must_have_a_value(printed, value):
    source = "{% for m in messages %}{{ bos_token or '' }}{{ m.content }}{{ X }}{% endfor %}"
    with pytest.raises(UndecidedError, match=r"prints eos_token.*template_variables"):
        Renderer(ChatSettings({"default": source.replace("X", printed)}, value, ()))
