"""`decode --containing` and `--token-id`."""

import json

import pytest

from tests.shards.building import EOS, make_texts
from tests.support import bpe_spark

TEXTS = make_texts(300)


def search(folder, *flags):
    lines = bpe_spark("decode", folder, *flags).stdout.split("\n")[:-1]
    return [(document["document"], document["text"]) for document in map(json.loads, lines)]


@pytest.mark.parametrize(
    "kind", [{}, {"format": "llmc"}, {"format": "npy", "pack": 16, "packing": "best-fit"}]
)
def test_a_search_gives_the_documents_that_hold_it(build, tokenizers_by_width, kind):
    folder, tokenizer = build(TEXTS, shard_tokens=700, **kind).url, tokenizers_by_width["uint16"]
    token, numbered = tokenizer.token_id("~~"), list(enumerate(TEXTS))
    with_text = [document for document in numbered if "猫が 🙂" in document[1]]
    with_token = [document for document in numbered if token in tokenizer.encode(document[1])]
    both = [document for document in with_text if document in with_token and document[0] >= 40]
    assert 0 < len(both) < len(with_text) < len(with_token) < len(TEXTS)
    assert search(folder, "--containing", "猫が 🙂") == with_text
    assert search(folder, "--token-id", token) == with_token
    assert (
        search(folder, "--token-id", token, "--containing", "猫が 🙂", "--documents", "40:") == both
    )
    assert search(folder, "--token-id", tokenizer.token_id(EOS)) == []


def test_a_search_that_cannot_be_made_is_refused(build):
    folder = build(TEXTS[:9]).url
    assert (
        "end at 65535. Lower --token-id" in bpe_spark("decode", folder, "--token-id", 70_000).stderr
    )
    assert (
        "whole documents" in bpe_spark("decode", folder, "--token-id", 1, "--tokens", "0:9").stderr
    )
