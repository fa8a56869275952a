"""Write shards for the tests into the folder given. It runs in bpe-spark's own environment."""

import json
import sys
from functools import partial
from pathlib import Path

import tokenizers
from transformers import AutoTokenizer

from bpe_spark.spark.classic import ClassicRunner
from bpe_spark.spark.options import SparkOptions
from tests.shards.building import encode

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.chat.talking import chat, make_conversations, small_model, write_chats
from tests.shards.building import EOS, make_texts, make_tokenizer, write_jsonl
from tests.tokenizer.shipped import shipped


def write_conversations(runner, root):
    model, conversations = small_model(root.with_name("chat-model")), make_conversations(100)
    corpus, rows = (
        write_chats(root / "chats.jsonl", conversations),
        {"pack": 600, "packing": "best-fit"},
    )
    chat(corpus, root / "mds", model, runner=runner, format="mds", shard_tokens=6000)
    for form in ("mds", "olmo", "megatron-bridge"):
        chat(
            corpus,
            root / f"{form}-rows",
            model,
            runner=runner,
            format=form,
            shard_tokens=6000,
            **rows,
        )
    judge, options = AutoTokenizer.from_pretrained(model), {"return_assistant_tokens_mask": True}
    results = [judge.apply_chat_template(own, return_dict=True, **options) for own in conversations]
    eos = judge.convert_tokens_to_ids(EOS)
    documents = [([*own["input_ids"], eos], [*own["assistant_masks"], 0]) for own in results]
    expected = {"documents": documents, "eos": eos, "bridge": str(shipped("megatron-bridge"))}
    (root / "expected.json").write_text(json.dumps(expected))


def main(root):
    texts = [text.replace(EOS, "end") for text in make_texts(300)]
    corpus = write_jsonl(root / 'a,"b.jsonl', texts)
    with ClassicRunner.launch(SparkOptions(master="local[2]")) as runner:
        write_conversations(runner, root / "chats")
        for dtype, vocab_size in [("uint16", 65_536), ("uint32", 65_700)]:
            tokenizer, shard_documents = make_tokenizer(vocab_size), {}
            write = partial(encode, corpus, tokenizer=tokenizer, runner=runner, shard_tokens=2000)
            for form in ("megatron", "nanotron", "olmo", "parquet", "mds"):
                manifest = write(root / dtype / form, format=form)
                shard_documents[form] = [shard["documents"] for shard in manifest["shards"]]
            for form in ("nanotron", "olmo", "mds"):
                write(root / dtype / f"{form}-rows", format=form, pack=16, packing="best-fit")
            # As if `mds` were overwritten.
            write(root / dtype / "mds-shuffled", format="mds", shuffle=True)
            judge = tokenizers.Tokenizer.from_str(tokenizer.tokenizer_json().decode())
            eos = judge.token_to_id(EOS)
            expected = {
                "texts": texts,
                "documents": [[*judge.encode(text).ids, eos] for text in texts],
                "eos": eos,
                "shard_documents": shard_documents,
            }
            (root / dtype / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
