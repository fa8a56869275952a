"""The rules of a mix's order, as properties, and the order itself against `model.py`."""

import random
from collections import Counter
from itertools import accumulate

import pytest

from bpe_spark import BpeSparkError, ShardReader
from tests.mixing import model
from tests.mixing.model import TOKENIZER, documents_in, ids_in, records_of, source
from tests.shards.building import encode, mix, traced, write_records
from tests.support import bpe_spark as command

SIZES = {"web": 300, "code": 120, "math": 7}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    for name, size in SIZES.items():
        source(root, name, size, source_field="lang")
    return root


@pytest.fixture(scope="module")
def sources(root):
    return {name: documents_in(root / name) for name in SIZES}


def named_mix(root, output, weights, runner=None, names=tuple(SIZES), **options):
    options = {"format": "index", "max_repeats": 1000} | options
    folders = [root / name for name in names]
    return mix(folders, output, runner, names=names, weights=weights, **options)


def follow_the_model(root, sources, tmp_path, chance, runner=None):
    given, after, seed = Counter(), [], chance.randrange(2**64)
    for number in range(3):
        weights = {name: chance.choice([0, 1, 2, 7]) for name in SIZES} | {"web": 3}
        budget, output = chance.choice([1, 900, 5000, 30_000]), tmp_path / str(number)
        least, parts, select = chance.randint(15, 30), dict(sources), {}
        if chance.random() < 0.5:
            weights["long"], select["long"] = 2, f"folder = 'web' and tokens >= {least}"
            parts["long"] = [d for d in sources["web"] if d.tokens >= least]
            parts["web"] = [d for d in sources["web"] if d.tokens < least]
        options = {"tokens": budget, "seed": seed, "after": after[-1:], "select": select}
        options["format"] = chance.choice(["index", "megatron", "llmc"])
        manifest = named_mix(root, output, weights, runner, **options)
        expected = model.stage(parts, weights, budget, given, seed)
        assert ids_in(output) == expected
        given.update(expected)
        after.append(output)
        for name in (name for name in weights if weights[name]):
            tokens = sum(d.tokens * given[d.id] for d in parts[name])
            repeats = tokens / sum(d.tokens for d in parts[name])
            assert manifest["sources"][name]["total_repeats"] == pytest.approx(repeats)


@pytest.mark.parametrize("seed", range(12))
def test_stages_follow_the_model_however_the_work_is_cut(
    root, sources, tmp_path, monkeypatch, seed
):
    for module in ("draw", "order"):
        size = [700, 3000, 10**6][seed % 3]
        monkeypatch.setattr(f"bpe_spark.mixing.{module}.ENTRIES_PER_PARTITION", size)
    follow_the_model(root, sources, tmp_path, random.Random(seed))


def test_stages_follow_the_model_on_spark(root, sources, tmp_path, runner, monkeypatch):
    monkeypatch.setattr("bpe_spark.mixing.draw._MOST_ON_THE_DRIVER", 0)
    monkeypatch.setattr("bpe_spark.mixing.draw.ENTRIES_PER_PARTITION", 20_000)
    follow_the_model(root, sources, tmp_path, random.Random(5), runner)


def test_no_document_comes_again_until_all_have_come(root, sources, tmp_path):
    """A selection first, then its source, and then both."""
    select = {"long": "tokens >= 20"}
    stages = [({"long": 1, "web": 0}, select), ({"web": 1}, {}), ({"web": 1, "long": 1}, select)]
    total, order = sum(document.tokens for document in sources["web"]), []
    for number, (weights, select) in enumerate(stages):
        after, tokens = [tmp_path / str(number - 1)][:number], [total // 5, total, 100][number]
        options = {"names": ["web"], "select": select, "after": after, "tokens": tokens}
        named_mix(root, tmp_path / str(number), weights, **options)
        order += ids_in(tmp_path / str(number))
    assert len(set(order[: SIZES["web"]])) == SIZES["web"]
    assert max(Counter(order).values()) == 2


def test_equal_documents_each_have_their_turn(tmp_path):
    texts = [f"text {number % 20}" for number in range(60)]
    corpus = write_records(tmp_path / "equal.jsonl", [{"text": text} for text in texts])
    total, after, lines = encode(corpus, tmp_path / "equal", TOKENIZER)["tokens"], [], []
    for number in range(3):
        output, tokens = tmp_path / str(number), total // 3 if number < 2 else None
        mix(tmp_path / "equal", output, tokens=tokens, after=after, format="index")
        after, lines = [output], lines + [document["line"] for document in traced(output)]
    assert sorted(lines) == list(range(1, 61))
    with pytest.raises(BpeSparkError, match="earlier stages have used all of"):
        mix(tmp_path / "equal", tmp_path / "more", after=after)


def test_repeats_count_over_all_stages(root, sources, tmp_path):
    size = sum(document.tokens for document in sources["code"])
    mix(root / "code", tmp_path / "first", tokens=3 * size)
    later = {"after": tmp_path / "first", "tokens": size + 1}
    with pytest.raises(BpeSparkError, match=f"with the earlier stages.* fits is {size} tokens"):
        mix(root / "code", tmp_path / "second", **later)
    flags = ["--shards", root / "code", "--after", tmp_path / "first", "--tokens", size]
    assert "with the earlier stages, 4 times" in command("mix", *flags, "--dry-run").stdout
    mix(root / "code", tmp_path / "second", **later | {"tokens": size})
    assert set(Counter(ids_in(tmp_path / "first") + ids_in(tmp_path / "second")).values()) == {4}


def test_repeats_count_through_a_mix_of_a_mix(root, tmp_path):
    tokens = mix(root / "code", tmp_path / "once")["tokens"]
    mix(root / "code", tmp_path / "twice", tokens=2 * tokens)
    mix(tmp_path / "twice", tmp_path / "four", tokens=4 * tokens)
    assert set(Counter(ids_in(tmp_path / "four")).values()) == {4}
    for folder in ("twice", "four"):
        with pytest.raises(BpeSparkError, match="is a mix that holds a document up to"):
            mix(tmp_path / folder, tmp_path / "more", tokens=4 * tokens + 1)
    mix(tmp_path / "four", tmp_path / "converted", format="npy", max_repeats=1)


def test_a_source_gives_the_same_documents_without_the_others(root, tmp_path):
    def of_web(name, weights, tokens):
        mix([root / "web", root / "code"], tmp_path / name, weights=weights, tokens=tokens)
        return [id_ for id_ in ids_in(tmp_path / name) if id_.startswith("web")]

    assert of_web("both", [1, 1], 4000) == of_web("alone", [1, 0], 2000)


def test_a_draw_outlasts_removed_and_appended_documents(tmp_path):
    def drawn(name, **options):
        mix(folder, tmp_path / name, tokens=3000, **options)
        return ids_in(tmp_path / name)

    folder = source(tmp_path, "web", 400)
    before = drawn("before")
    (tmp_path / "ids.txt").write_text(before[10])
    assert drawn("without", exclude_ids=tmp_path / "ids.txt")[: len(before) - 1] == [
        id_ for id_ in before if id_ != before[10]
    ]
    write_records(tmp_path / "raw/web/b.jsonl", records_of("new", 20))
    encode(tmp_path / "raw/web", folder, TOKENIZER, shard_tokens=1500, append=True)
    old = [id_ for id_ in drawn("after") if id_.startswith("web")]
    assert old == before[: len(old)] and len(old) > 0.8 * len(before)


@pytest.mark.parametrize("packing", [{}, {"pack": 64, "packing": "best-fit"}], ids=str)
def test_a_shorter_stage_is_a_prefix(root, tmp_path, monkeypatch, packing):
    monkeypatch.setattr("bpe_spark.shards.writing.plan._LEAST_GROUP_TOKENS", 1)
    rows, options = {}, {"shard_tokens": 2000, **packing}
    for tokens in (7000, 19_000):
        output = tmp_path / str(tokens)
        named_mix(root, output, {"web": 5, "code": 3, "math": 1}, tokens=tokens, **options)
        rows[tokens] = [
            row["input_ids"].tolist() for row in ShardReader(output, sequence_length=64)
        ]
    short, long = (ids_in(tmp_path / str(tokens)) for tokens in rows)
    assert short == long[: len(short)]
    whole = (7000 - 1000 * bool(packing)) // 64  # best-fit packs a last block anew
    assert rows[7000][:whole] == rows[19_000][:whole]


def test_every_stretch_has_the_shares(root, sources, tmp_path):
    named_mix(root, tmp_path, {"web": 3, "code": 1, "math": 0}, tokens=40_000)
    lengths = {d.id: d.tokens for documents in sources.values() for d in documents}
    ahead = list(
        accumulate(lengths[id_] * (0.25 if "web" in id_ else -0.75) for id_ in ids_in(tmp_path))
    )
    assert max(ahead) - min(ahead) <= max(lengths.values())


def test_a_weight_names_a_folder_or_a_source_inside(root, tmp_path):
    weights = {"web.el": 0, "web": 1, "el": 1, "code": 0}
    sources = named_mix(root, tmp_path, weights, names=["web", "code"], tokens=1000)["sources"]
    drawn = {(document["id"][:3], document["source"]) for document in traced(tmp_path)}
    assert drawn == {("web", "en"), ("cod", "el")}
    assert {name for name in sources if sources[name]["tokens"]} == {"web", "el"}
