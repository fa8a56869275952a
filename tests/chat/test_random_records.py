"""Random records through every template that trl ships: all that they say is learned as they ask.

Each thing that a record says has a serial number, and the test knows which of those to learn.
"""

import json
import random
import re
from collections import Counter

import pytest

from bpe_spark.chat.errors import ConversationError
from bpe_spark.chat.messages import conversation_of
from tests.chat.talking import template, without_tags
from tests.chat.test_templates import characters, places_of, renderer

RECORDS_A_TEMPLATE = 12
UNLEARNED = [{"weight": 0}, {"loss": False}, {"train": False}, {"masked": True}, {"loss_mask": 0}]
UNLEARNED += [{"loss_weight": 0.0}]


class RandomRecord:
    def __init__(self, seed, loss_on):
        self.chance, self.serials, self.learned, self.optional = (
            random.Random(seed),
            [],
            set(),
            set(),
        )
        self.beside, self.messages, self.thoughts = {}, [], set()
        if self.sometimes():
            self.beside["system"] = self.text()
        if self.sometimes(0.1):
            self.beside["documents"] = [{"doc_id": 1, "title": "A title", "text": self.text()}]
        has_calls, self.has_thoughts = self.sometimes(0.5), self.sometimes()
        if has_calls:
            self.add_tools()
        turns = self.chance.randint(1, 3)
        for turn in range(turns):
            self.messages.append(
                {"role": self.chance.choice(["user", "human"]), "content": self.content()}
            )
            is_last = turn == turns - 1
            if has_calls and self.sometimes(0.7):
                self.add_answer(self.call, may_be_learned=loss_on != "last")
                self.add_result()
            self.add_answer(
                lambda: {"content": self.content()}, is_last or loss_on != "last", is_last
            )

    def sometimes(self, share=0.3):
        return self.chance.random() < share

    def number(self):
        self.serials.append(str(55500 + len(self.serials)))
        return int(self.serials[-1])

    def text(self):
        return f"w{self.number()}"

    def content(self):
        if self.sometimes(0.2):
            return [{"type": "text", "text": self.text()} for _ in range(2)]
        return self.text()

    def add_tools(self):
        properties = {self.text(): {"type": "string", "description": "A value"}}
        function = {"name": "look", "description": self.text()}
        function["parameters"] = {"type": "object", "properties": properties, "required": []}
        if self.sometimes():
            self.beside["functions"] = [function]
        else:
            self.beside["tools"] = [{"type": "function", "function": function}]

    def call(self):
        arguments = {
            self.text(): self.chance.choice([self.text, self.number])(),
            "more": [self.text()],
        }
        function = {
            "name": "look",
            "arguments": json.dumps(arguments) if self.sometimes() else arguments,
        }
        content = self.text() if self.sometimes(0.2) else None
        if self.sometimes():
            return {"content": content, "function_call": function}
        return {
            "content": content,
            "tool_calls": [{"type": "function", "id": "123456789", "function": function}],
        }

    def add_result(self):
        results = [
            self.text,
            self.number,
            lambda: {"free": self.number()},
            lambda: [{"a": self.text()}],
        ]
        result = {"role": self.chance.choice(["tool", "tool", "function"]), "name": "look"}
        self.messages.append(
            result | {"tool_call_id": "123456789", "content": self.chance.choice(results)()}
        )

    def add_answer(self, body, may_be_learned, is_last=False):
        first = len(self.serials)
        message = {"role": self.chance.choice(["assistant", "model"])} | body()
        thought = self.text() if self.has_thoughts and self.sometimes(0.7) else None
        if thought and type(message["content"]) is str and self.sometimes(0.5):
            message["content"] = f"<think>{thought}</think>{message['content']}"
        elif thought:
            message[self.chance.choice(["reasoning_content", "reasoning", "thinking"])] = thought
        if not is_last and self.sometimes():
            message |= self.chance.choice(UNLEARNED)
        elif may_be_learned:
            self.learned.update(self.serials[first:])
        self.thoughts.update([thought[1:]] if thought else [])
        if thought and thought[1:] not in self.learned:  # history, as the model sees it later
            self.optional.add(thought[1:])
        self.messages.append(message)


def check(chat_renderer, record):
    has_tags = chat_renderer.templates["default"].sandbox.has_generation_tags
    rendered = chat_renderer.render(conversation_of(record.messages, record.beside))
    text, learned = rendered.text, characters(rendered.text, rendered.loss)
    assert not rendered.is_partial
    for serial in record.serials:
        places = places_of(serial, text)
        assert places or serial in record.optional, f"{serial} is lost"
        if serial in record.learned & record.thoughts and has_tags:
            continue  # the tags may make reasoning part of the prompt
        assert places <= learned if serial in record.learned else not places & learned, serial
    for start, stop in zip(rendered.loss[::2], rendered.loss[1::2], strict=True):
        assert not OTHER_TURNS.search(text.encode()[start:stop].decode()), (
            "another's header is learned"
        )


OTHER_TURNS = re.compile(
    r"(<\|im_start\|>|<start_of_turn>|<\|start_header_id\|>|<\|start\|>)(user|tool|ipython|function)|\[INST\]|\[TOOL_RESULTS\]"
)


@pytest.mark.parametrize("letters", ["a-f", "g-k", "l-m", "n-z"])
def test_a_record_reaches_the_tokens_whole_with_the_loss_that_it_asks_for_or_is_refused(letters):
    outcomes, wrong = Counter(), []
    for number, file in enumerate(sorted(template("any").parent.glob(f"[{letters}]*.jinja"))):
        source = file.read_text()
        loss_on = "last" if number % 3 == 0 else "assistant"
        chat_renderer = renderer(
            without_tags(source) if number % 4 == 1 else source, loss_on=(loss_on,)
        )
        for seed in range(number * 100, number * 100 + RECORDS_A_TEMPLATE):
            record = RandomRecord(seed, loss_on)
            try:
                check(chat_renderer, record)
                outcomes["written"] += 1
            except ConversationError:
                outcomes["refused"] += 1
            except AssertionError as error:
                wrong.append((file.stem, seed, loss_on, str(error)[:40]))
    assert wrong == []
    assert outcomes["written"] > outcomes["refused"]
