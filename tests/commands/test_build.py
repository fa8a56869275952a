import json
import shutil

import pytest

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.commands.arguments import BuildArguments
from bpe_spark.commands.build import build_command
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.spark.inline import InlineRunner
from tests.mixing.model import ids_in, records_of, source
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
    with pytest.raises(BpeSparkError, match=r"No document has an ID that .*ids\.txt lists"):
        build(root, 'exclude_ids = "ids.txt"' + stored, overwrite=True)
    (root / "ids.txt").write_text(before[0])
    build(root, 'exclude_ids = "ids.txt"' + stored, overwrite=True)
    assert set(before) - set(ids_in(run)) == {before[0]}


def test_a_source_for_validation_alone(root):
    write_records(root / "raw/books/a.jsonl", records_of("web", 100))
    build(root, RECIPE + NEW_SOURCE + "validation_only = true")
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
