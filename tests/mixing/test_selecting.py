"""Select documents from shards, and keep the validation split apart by source."""

import pytest

from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.shards.verify import verify_shards
from bpe_spark.storage import Location
from tests.mixing.model import TOKENIZER, documents_in, ids_in, records_of, source
from tests.shards.building import encode, mix, traced, write_records


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("held")
    for name in ("web", "code"):
        source(root, name, 200, source_field="lang", validation_fraction=0.2)
    return root


@pytest.mark.parametrize(
    ("where", "keeps"),
    [
        ("tokens >= 20", lambda document, tokens: tokens >= 20),
        ("source = 'el' or line < 9", lambda d, _: d["source"] == "el" or d["line"] < 9),
        ("id like '%7' and file like '%.jsonl'", lambda document, _: document["id"][-1] == "7"),
    ],
)
def test_where_keeps_the_order_and_counts_the_rest(root, tmp_path, where, keeps):
    manifest = mix(root / "web", tmp_path, where=where)
    pairs = zip(traced(root / "web", split="train"), documents_in(root / "web"), strict=True)
    assert ids_in(tmp_path) == [d.id for origin, d in pairs if keeps(origin, d.tokens)]
    assert manifest["records"]["filtered"] == 200 - manifest["documents"] > 0
    verify_shards(Location.of(tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "score > 3"}, "shards keep no other field"),
        ({"where": "tokens > 9999"}, "No training document is left"),
        ({"where": "id::int > 3"}, "Cannot evaluate .* whose id is 'web"),
        ({"select": "long=tokens > 9"}, "has no weight"),
        ({"select": "tokens > 9"}, "a name and a condition"),
        ({"names": ["a", "b"]}, "Give one names for each"),
        ({"weights": [0]}, "Every weights is 0"),
    ],
)
def test_a_mistake_is_named(root, tmp_path, options, message):
    with pytest.raises(BpeSparkError, match=message):
        mix(root / "web", tmp_path, **options)


def test_a_listed_document_is_taken_down_with_its_copies(root, tmp_path):
    train, held_out = ids_in(root / "web")[3], ids_in(root / "web", "validation")[3]
    copies = [record | {"id": f"copy-{record['id']}"} for record in records_of("web", 200)]
    corpus = write_records(tmp_path / "copies.jsonl", copies)
    encode(corpus, tmp_path / "copies", TOKENIZER, validation_fraction=0.2)
    (tmp_path / "ids.txt").write_text(f"{train}\n{held_out}\n")
    options = {"exclude_ids": tmp_path / "ids.txt", "deduplicate": True}
    records = mix([tmp_path / "copies", root / "web"], tmp_path / "out", **options)["records"]
    assert (records["excluded"], records["duplicate"], records["written"]) == (4, 198, 198)
    assert not {d["id"] for d in traced(tmp_path / "out")} & {f"copy-{train}", f"copy-{held_out}"}


def test_a_list_must_match_and_documents_need_ids(root, tmp_path):
    (tmp_path / "ids.txt").write_text("nobody\n")
    encode(write_records(tmp_path / "a.jsonl", [{"text": "a"}]), tmp_path / "bare", TOKENIZER)
    for folder, message in (root / "web", "No document has an ID"), (tmp_path / "bare", "no ID"):
        with pytest.raises(BpeSparkError, match=message):
            mix(folder, tmp_path / "out", exclude_ids=tmp_path / "ids.txt")


def test_a_filtered_document_removes_no_duplicate(root, tmp_path):
    mix(root / "web", tmp_path / "copy")
    options = {"names": ["a", "b"], "where": "folder = 'b'", "deduplicate": True}
    assert mix([root / "web", tmp_path / "copy"], tmp_path / "out", **options)["documents"] == 200


def test_deduplication_holds_across_stages(root, tmp_path):
    copies = [record | {"id": f"copy-{record['id']}"} for record in records_of("web", 200)]
    corpus = write_records(tmp_path / "copies.jsonl", copies)
    encode(corpus, tmp_path / "copies", TOKENIZER, validation_fraction=0.2)
    options = {"format": "index", "deduplicate": True}
    mix(root / "web", tmp_path / "0", tokens=1000, **options)
    mix(
        [tmp_path / "copies", root / "web"],
        tmp_path / "1",
        after=tmp_path / "0",
        weights=[1, 0],
        **options,
    )
    texts = [d["text"] for stage in "01" for d in traced(tmp_path / stage, split="train")]
    assert sorted(texts) == sorted(d["text"] for d in traced(root / "web", split="train"))
    stages = ShardReader([tmp_path / "0", tmp_path / "1"], split="validation")
    assert len(stages) == len(ids_in(root / "web", "validation"))
    again = mix(root / "web", tmp_path / "2", after=tmp_path / "0", **options)
    assert again["records"]["duplicate"] == 0


def test_validation_does_not_move_with_the_weights_or_the_seed(root, tmp_path):
    orders = []
    for seed, weights in enumerate(([1, 1], [0, 1], [5, 1])):
        output, options = tmp_path / str(seed), {"weights": weights, "tokens": 500, "seed": seed}
        manifest = mix([root / "web", root / "code"], output, **options)
        assert 500 <= manifest["splits"]["train"]["tokens"] < 900
        orders.append(ids_in(output, "validation"))
    assert orders[0] == orders[1] == orders[2]
    assert sorted(orders[0]) == sorted(
        id_ for name in ("web", "code") for id_ in ids_in(root / name, "validation")
    )


@pytest.mark.parametrize("format", ["index", "megatron", "llmc"])
def test_a_reader_gives_one_source_with_no_window_across_two(root, tmp_path, format):
    mix([root / "web", root / "code"], tmp_path, names=["web", "code"], format=format)
    everything = ShardReader(tmp_path, split="validation")
    origins = [everything.provenance(number) for number in range(len(everything))]
    wanted = {
        "web": lambda origin: "web" in origin.id,
        "el": lambda origin: origin.source == "el",
        "code.en": lambda origin: "code" in origin.id and origin.source == "en",
    }
    for name, is_wanted in wanted.items():
        items = [item for item, o in zip(everything, origins, strict=True) if is_wanted(o)]
        windows = ShardReader(tmp_path, split="validation", source=name, sequence_length=32)
        tokens = [id_ for row in windows for id_ in row["input_ids"][row["attention_mask"] > 0]]
        assert tokens == [id_ for item in items for id_ in item["input_ids"]]
        assert all(is_wanted(span) for n in range(len(windows)) for span in windows.spans(n))
    with pytest.raises(BpeSparkError, match="Choose from 'code', 'el', 'en', 'web'"):
        ShardReader(tmp_path, split="validation", source="books")


def test_a_folder_for_validation_alone_is_never_trained_on(root, tmp_path):
    trained = ids_in(root / "web")[:30]
    records = [r | {"id": f"quiz-{r['id']}"} for r in records_of("web", 200) if r["id"] in trained]
    encode(write_records(tmp_path / "quiz.jsonl", records), tmp_path / "quiz", TOKENIZER)
    options = {"validation_shards": tmp_path / "quiz", "names": ["web", "quiz"], "seed": 0}
    sources = mix(root / "web", tmp_path / "out", format="index", **options)["sources"]
    assert sorted(ids_in(tmp_path / "out")) == sorted(ids_in(root / "web")[30:])
    assert (sources["web"]["held_out_documents"], sources["quiz"]["tokens"]) == (30, 0)
    quiz = ShardReader(tmp_path / "out", split="validation", source="quiz")
    assert quiz.tokens == ShardReader(tmp_path / "quiz").tokens and len(quiz) == 30


@pytest.mark.parametrize("order", [("web", "other"), ("other", "web")])
def test_stages_with_other_sources_keep_their_splits_apart(root, tmp_path, order):
    folders = {"web": root / "web", "other": tmp_path / "other"}
    encode(root / "raw/web", folders["other"], TOKENIZER, validation_fraction=0.5)
    mix(folders[order[0]], tmp_path / "0", tokens=1500, format="index")
    mix(folders[order[1]], tmp_path / "1", after=tmp_path / "0", format="index")
    train, held_out = (
        {id_ for stage in "01" for id_ in ids_in(tmp_path / stage, split)}
        for split in ("train", "validation")
    )
    assert held_out and not train & held_out
    assert len(ShardReader([tmp_path / "0", tmp_path / "1"])) == len(train)
