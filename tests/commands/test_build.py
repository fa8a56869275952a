import json
import shutil

import pytest

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.commands.arguments import BuildArguments
from bpe_spark.commands.build import build_command
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.spark.inline import InlineRunner
from tests.mixing.model import documents_in, ids_in, records_of, source
from tests.shards.building import mix, write_records
from tests.support import bpe_spark as command
from tests.support import contents

RECIPE = """
output = "runs/base"
tokenizer = "bpe-spark.json"
validation-fraction = 0.1

[sources.web]
input = "raw/web"
source_field = "lang"
[sources.code]
shards = "code"
[sources.long]
from = "web"
where = "tokens >= 20 -- a comment"

[[stages]]
name = "stable"
tokens = "2k"
weights = { web = 7, code = 3 }
[[stages]]
name = "anneal"
tokens = 1500
weights = { web.el = 2, code = 3, long = 5 }
"""
NEW_SOURCE = '[sources.books]\ninput = "raw/books"\n'
NEW_STAGE = '[[stages]]\nname = "last"\ntokens = 300\nweights = { books = 1 }\n'


@pytest.fixture
def root(tmp_path):
    source(tmp_path, "code", 200, validation_fraction=0.1)
    for name in ("web", "books"):
        write_records(tmp_path / f"raw/{name}/a.jsonl", records_of(name, 300))
    shutil.copy(tmp_path / "code/_tokenizer/bpe-spark.json", tmp_path)
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path


def build(root, recipe=RECIPE, **options):
    (root / "recipe.toml").write_text(recipe)
    if options.get("dry_run"):
        return bpe_spark.build(None, root / "recipe.toml", **options)
    return build_command(InlineRunner(), BuildArguments(recipe=root / "recipe.toml", **options))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.mark.spark
def test_the_command_builds_what_the_tools_and_the_reader_open(root):
    built, run = command("build", root / "recipe.toml"), root / "runs/base"
    assert f'ShardReader("{run}")' in built.stderr, built.stderr
    assert command("verify", run).stdout.count("are intact") == 3
    facts = json.loads(command("inspect", "--json", run).stdout)
    assert [part["shard_format"] for part in facts["stages"]] == ["megatron", "index", "index"]
    stages = [ids_in(run / "stages" / name) for name in ("stable", "anneal")]
    assert ids_in(run) == stages[0] + stages[1] and not {*stages[0]} & {*stages[1]}
    assert ShardReader(run).stage_ends == [len(stages[0]), len(ids_in(run))]
    held_out = ShardReader(run, split="validation", source="code")
    assert len(held_out) == len(ids_in(root / "code", "validation"))
    planned = command("build", root / "recipe.toml", "--dry-run").stdout
    assert "Would keep the stage anneal: 1,500 tokens." in planned and "50.0%" in planned


def test_a_stage_is_what_mix_writes(spark, root, tmp_path):
    built = bpe_spark.build(spark, root / "recipe.toml")
    assert list(built["sources"]) == ["web"] and list(built["stages"]) == ["stable", "anneal"]
    folders, stages = [root / "runs/base/sources/web", root / "code"], root / "runs/base/stages"
    options = {
        "names": ["web", "code"],
        "select": {"long": "folder = 'web' and tokens >= 20"},
        "weights": {"web": 0, "web.el": 2, "code": 3, "long": 5},
    }
    mix(folders, tmp_path / "copy", tokens=1500, after=stages / "stable", **options)
    assert ids_in(tmp_path / "copy") == ids_in(stages / "anneal")


def test_a_dry_run_writes_nothing_and_foretells_the_repeats(root):
    sampled = build(root, dry_run=True)
    assert not (root / "runs").exists() and sampled["sources"]["web"]["is_estimate"]
    built = build(root)
    for planned in (sampled, build(root, dry_run=True)):
        for name, stage in planned["stages"].items():
            for part, share in stage["sources"].items():
                true = built["stages"][name]["sources"][part]
                assert share["share"] == pytest.approx(true["share"], abs=0.05)
                assert share["total_repeats"] == pytest.approx(true["total_repeats"], abs=0.12)
        assert list(planned["repeats"]) == ["web", "code", "long", "web.el"]


def test_a_rerun_does_only_what_changed(root):
    build(root)
    run = root / "runs/base"
    before = stamps(run / "sources") | stamps(run / "stages")
    build(root, overwrite=True)
    built = build(root, RECIPE + NEW_STAGE + NEW_SOURCE)
    assert before.items() <= stamps(run).items() and built["stages"]["last"]["documents"]
    assert len(ShardReader(run, split="validation", source="books"))
    before = stamps(run / "sources") | stamps(run / "stages/stable")
    changed = (RECIPE + NEW_STAGE + NEW_SOURCE).replace("1500", "1000")
    for dry_run in (False, True):
        with pytest.raises(
            BpeSparkError,
            match=r"replace the stage anneal \(.*tokens was 1500.*\); the stage last \(",
        ):
            build(root, changed, dry_run=dry_run)
    assert build(root, changed, overwrite=True)["stages"]["anneal"]["identity"]["tokens"] == 1000
    assert before.items() <= stamps(run).items()


def test_new_files_are_appended_and_other_changes_encode_again(root):
    build(root)
    web = root / "runs/base/sources/web"
    before = stamps(web / "train")
    write_records(root / "raw/web/b.jsonl", records_of("new", 30))
    with pytest.raises(BpeSparkError, match=r"replace the stage stable \(the source web changes"):
        build(root)
    assert build(root, overwrite=True)["sources"]["web"]["documents"] == 330
    assert before.items() <= stamps(web).items()
    build(root)
    (root / "raw/web/a.jsonl").unlink()
    with pytest.raises(BpeSparkError, match=r"replace the source web \(.*a.jsonl is gone"):
        build(root)
    small = RECIPE.replace("validation-fraction", "max_repeats = 99\nvalidation-fraction")
    assert build(root, small, overwrite=True)["sources"]["web"]["documents"] == 30
    assert not any("web" in id_ for id_ in ids_in(root / "runs/base"))


def test_a_document_is_taken_down_when_the_raw_data_is_gone(root):
    build(root)
    run = root / "runs/base"
    before = ids_in(run / "stages/stable")
    shutil.rmtree(root / "raw")
    stored = RECIPE.replace(
        'input = "raw/web"\nsource_field = "lang"', f'shards = "{run}/sources/web"'
    )
    build(root, stored)
    (root / "ids.txt").write_text("nobody\n")
    with pytest.raises(BpeSparkError, match="stage stable: No document has an ID"):
        build(root, 'exclude_ids = "ids.txt"' + stored, overwrite=True)
    (root / "ids.txt").write_text(before[0])
    build(root, 'exclude_ids = "ids.txt"' + stored, overwrite=True)
    assert set(before) - set(ids_in(run)) == {before[0]}


def test_a_cut_keeps_its_prefix_when_a_new_source_holds_out_other_texts(root):
    run = root / "runs/base"
    build(root)
    before = ids_in(run)
    books = NEW_SOURCE.replace("raw/books", "raw/web") + "validation_fraction = 0.5\n"
    build(root, RECIPE.replace("1500", "1000") + NEW_STAGE + books, overwrite=True)
    kept = ids_in(run / "stages/stable") + ids_in(run / "stages/anneal")
    assert kept == before[: len(kept)] and not {*ids_in(run)} & {*ids_in(run, "validation")}


def test_conversations_do_not_trouble_a_stage_without_them(root):
    answers = NEW_SOURCE + 'text_template = "{id}: {text}"\nloss_on = "text"\n'
    recipe = RECIPE.replace('"2k"', '"2k"\nformat = "megatron"') + NEW_STAGE + answers
    stages = build(root, "where = \"lang != 'fr'\"" + recipe)["stages"]
    assert [stage["layout"]["has_mask"] for stage in stages.values()] == [False, False, True]


def test_a_selection_ranks_by_its_place(root):
    selections = 'mid = { from = "web", where = "tokens >= 9" }\n'
    selections += 'deep = { from = "mid", where = "line > 99" }'
    recipe = RECIPE.replace("web.el = 2", "mid = 1, deep = 1") + f"[sources]\n{selections}"
    sources = build(root, recipe)["stages"]["anneal"]["sources"]
    documents = documents_in(root / "runs/base/sources/web")
    assert sources["long"]["available_tokens"] == sum(d.tokens for d in documents if d.tokens >= 20)
    assert sources["deep"]["tokens"] and sources["mid"]["tokens"]


def test_a_list_must_match_in_some_stage(root):
    recipe = 'exclude_ids = "ids.txt"' + RECIPE.replace("0.1", "0") + NEW_STAGE + NEW_SOURCE
    recipe = recipe.replace("books = 1", "books = 1, code = 1")
    (root / "ids.txt").write_text("nobody\n")
    with pytest.raises(BpeSparkError, match=r"No document has an ID that .*ids\.txt lists"):
        build(root, recipe)
    (root / "ids.txt").write_text("books7\n")
    assert build(root, recipe, overwrite=True)["stages"]["last"]["records"]["excluded"] == 1


def test_a_late_mistake_replaces_no_stage(root):
    build(root)
    before = stamps(root / "runs")
    for old, new in ("web.el", "web.fr"), ("long = 5", "lnog = 5"):
        with pytest.raises(BpeSparkError, match="stage anneal: weights names"):
            build(root, RECIPE.replace("2k", "1k").replace(old, new), overwrite=True)
    inserted = RECIPE.replace(
        'name = "anneal"', 'name = "mid"\ntokens = 9\n[[stages]]\nname = "anneal"'
    )
    with pytest.raises(BpeSparkError, match="other stages come before it"):
        build(root, inserted)
    assert stamps(root / "runs") == before


def test_a_source_for_validation_alone(root):
    write_records(root / "raw/books/a.jsonl", records_of("web", 100))
    build(root, RECIPE + 'where = "tokens > 9"\n' + NEW_SOURCE + "validation_only = true")
    assert not {f"web{n}" for n in range(100)} & set(ids_in(root / "runs/base"))
    assert len(ShardReader(root / "runs/base", split="validation", source="books")) == 100


def test_an_interrupted_build_is_not_read_and_resumes(root, monkeypatch):
    def balance(sharder, *given):
        if "anneal" in str(sharder.tasks.output):
            raise KeyboardInterrupt
        return really_balance(sharder, *given)

    build(root)
    run, really_balance = root / "runs/base", Sharder.balance
    expected = contents(run)
    for recipe, problem in (RECIPE.replace("2k", "1k"), "has changed since"), (RECIPE, "not finis"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Sharder, "balance", balance)
            build(root, recipe, overwrite=True)
        with pytest.raises(BpeSparkError, match=problem):
            ShardReader(run)
        build(root, overwrite=recipe != RECIPE)
        assert expected.items() <= contents(run).items()
        shutil.rmtree(run)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("output", "outptu", "it needs output"),
        ("source_field", "source_feild", r"\[sources.web\]: .*Did you mean 'source_field'"),
        ('"2k"', "2.5", "stage stable: tokens cannot be 2.5"),
        ('"2k"', '"2M"', "would be repeated"),
        ('"stable"', '"../up"', "cannot be a name"),
        ('"stable"', '"Anneal"', "is taken"),
        ('from = "web"', 'from = "wbe"', "from names 'wbe'"),
        ('shards = "code"', 'shards = "code"\ninput = "raw"', "exactly one of"),
        ('shards = "code"', 'shards = "nowhere"', "nowhere"),
        ("raw/web", "raw/none", "raw/none"),
        ("tokens >= 20", "score >= 20", "shards keep no other field"),
        ("tokens >= 20", "tokens >= 2000", "long has no training document"),
        ("web.el", "web.fr", "names 'web.fr'"),
        ("{ web = 7, code = 3 }", "[7, 3]", "give each weight a name"),
        ('source_field = "lang"', 'source_field = "lang"\nbos = "<s>"', "other separators"),
        ("[[stages]]", "[stages", "Cannot read"),
    ],
)
def test_the_dry_run_refuses_what_the_job_would(root, old, new, message):
    for dry_run in (True, False):
        with pytest.raises(BpeSparkError, match=message):
            build(root, RECIPE.replace(old, new, 1), dry_run=dry_run)


def test_a_recipe_as_windows_saves_it(root):
    expected = build(root, dry_run=True)
    (root / "recipe.toml").write_text(RECIPE, "utf-8-sig", newline="\r\n")
    assert bpe_spark.build(None, root / "recipe.toml", dry_run=True) == expected
