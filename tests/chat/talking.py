"""Conversations for the tests, and tokenizers that have a chat template."""

import json
import random
import re

from bpe_spark import ShardReader
from tests.shards.building import encode, make_tokenizer
from tests.tokenizer.shipped import shipped

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Says <how> warm a/b is",
            "parameters": {
                "type": "object",
                "properties": {"city": {"type": "string", "description": "Its name"}},
                "required": ["city"],
            },
        },
    }
]
_WORDS = ["the", " cat", " naïve", "e\u0301", " 猫が", "🙂", "\n", " ", " 1234", '"', "<b>", "~@0@"]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def calling(content, *cities):
    functions = [{"name": "weather", "arguments": {"city": city}} for city in cities]
    calls = [
        {"type": "function", "id": f"12345678{number}", "function": function}
        for number, function in enumerate(functions)
    ]
    return assistant(content, tool_calls=calls)


def tool(content, number=0):
    return {
        "role": "tool",
        "name": "weather",
        "tool_call_id": f"12345678{number}",
        "content": content,
    }


def make_conversations(count, seed=0):
    """Make random conversations, with empty, repeated, padded and non-ASCII messages."""
    chance = random.Random(seed)

    def conversation():
        texts = ["".join(chance.choices(_WORDS, k=chance.randint(0, 9))) for _ in range(4)]
        turns = [
            (user, assistant)[n % 2](chance.choice(texts)) for n in range(2 * chance.randint(1, 4))
        ]
        return [{"role": "system", "content": f"Be {texts[0]}"}] * chance.randint(0, 1) + turns

    return [conversation() for _ in range(count)]


def template(name):
    return shipped("chat-templates") / f"{name}.jinja"


def without_tags(source):
    """Return the same template without its `generation` tags."""
    tags = r"(\{%[-+]?\s*(end)?)generation(\s*[-+]?%\})"
    return re.sub(tags, r"\1with\3", source)


def write_chats(path, conversations, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    records = (
        {"id": n, "messages": messages, **fields} for n, messages in enumerate(conversations)
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def small_model(folder, name="qwen2_5_training", **changes):
    """Write a model's folder, with ChatML's tokens and a chat template."""
    document = json.loads(make_tokenizer(600).tokenizer_json().replace(b"<s>", b"<|im_start|>"))
    end = document["added_tokens"][-1] | {"id": 600, "content": "<|im_end|>"}
    document |= {"added_tokens": [*document["added_tokens"], end], **changes}
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(document))
    config = {"chat_template": template(name).read_text(), "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def chat(corpus, output, model, **options):
    """Encode a corpus of conversations."""
    return encode(
        corpus, output, model, **{"chat_field": "messages", "eos": "<|endoftext|>"} | options
    )


def items(folder):
    """Read each document's IDs and loss mask."""
    return [
        (document["input_ids"].tolist(), document["loss_mask"].tolist())
        for document in ShardReader(folder)
    ]
