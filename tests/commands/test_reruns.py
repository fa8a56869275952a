"""Whatever changes between two runs, the second is refused or gives a fresh run's bytes.

Every option that is not `tuning` needs a line in `CHANGES`, or in `CHANGES_IN` for its command.
"""

import json
import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from bpe_spark import BpeSparkError
from bpe_spark.commands import arguments
from bpe_spark.commands.convert import convert_command
from bpe_spark.commands.count import count_command
from bpe_spark.commands.encode import encode_command
from bpe_spark.commands.evaluate import evaluate_command
from bpe_spark.commands.mix import mix_command
from bpe_spark.commands.run import run_command
from bpe_spark.commands.train import train_command
from bpe_spark.readers import source
from bpe_spark.shards.append import AppendTarget
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage.identity import fingerprint, identity_of
from bpe_spark.storage.output import OutputFolder
from tests.chat.talking import assistant, small_model, user
from tests.shards.building import write_records
from tests.support import contents, make_texts

EOS, START = "<|endoftext|>", "<|im_start|>"
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
DATED = "{{ strftime_now('%Y') }}{{ greeting }}" + TEMPLATE
ENCODING = {"input": "in/a.jsonl", "tokenizer": "model", "eos": EOS}
# Each command's stage, its arguments, the kind of folder that it finishes last, and its options.
COMMANDS = {
    "count": (count_command, arguments.CountArguments, "word table", {"input": "in"}),
    "train": (train_command, arguments.TrainArguments, "tokenizer", {"input": "in"}),
    "encode": (encode_command, arguments.EncodeArguments, "shard folder", ENCODING),
    "append": (encode_command, arguments.EncodeArguments, None, ENCODING | {"input": "in"}),
    "mix": (mix_command, arguments.MixArguments, "shard folder", {"shards": ["a", "b"]}),
    "run": (run_command, arguments.RunArguments, "shard folder", {"input": "in"}),
    "evaluate": (
        *(evaluate_command, arguments.EvaluateArguments, "evaluation"),
        {"input": "in", "tokenizers": "model"},
    ),
    "convert": (
        *(lambda _, given: convert_command(given), arguments.ConvertArguments, "tokenizer"),
        {"tokenizer": "model"},
    ),
}

# A change is a new value, and then the options that both runs need for it to be valid.
PACKED = {"format": "parquet", "pack": 1024}
CHAT = {"chat_field": "messages", "chat_template": "dated.jinja", "chat_date": "2020-01-01"}
PARENT = {"extend": "model", "add_tokens": 5, "vocab_size": None, "eos": EOS}
LANGUAGES = {"input": ["in/a.jsonl", "in/b.jsonl"], "parity_ratios": [1, 1], "parity_window": 4}
PARALLEL = {"input": ["in/a.jsonl", "in/b.jsonl"], "parity_texts": ["x.txt", "y.txt"]}
CHARACTERS = {"model": "char-bpe", "vocab_size": 700}
RANKS = {"tokenizer": "ranks.tiktoken", "pattern": "gpt2", "special_tokens": [EOS]}
CHANGES = {
    "input": ("more",),
    "on_error": ("skip",),
    "include": ("a*",),
    "exclude": ("b*", {"input": "in"}),
    "text_field": ("title",),
    "text_template": ("{title} {text}",),
    "where": ("score > 1",),
    "exclude_ids": ("other-ids.txt", {"exclude_ids": "ids.txt"}),
    "source_field": ("language",),
    "id_field": ("title",),
    "encoding": ("latin-1",),
    "split_on": ("line",),
    "input_format": ("json",),
    "max_document_bytes": (10**6,),
    "model": ("wordpiece", {"vocab_size": 700}),
    "pattern": ("cl100k",),
    "normalize": ("lowercase",),
    "digits": ("single",),
    "special_tokens": (["<s>", EOS],),
    "added_tokens": (["<think>"],),
    "rename_tokens": (f"{START}=<|turn|>",),
    "reserved_tokens": (2,),
    "initial_alphabet": ("ß", CHARACTERS),
    "partitions": (2,),
    "vocab_size": (270,),
    "words": ("words-b", {"input": None, "words": "words-a"}),
    "weights": ([1, 3], {"input": ["in/a.jsonl", "in/b.jsonl"]}),
    "temperature": (2, {"source_field": "language"}),
    "extend": ("other-model", PARENT),
    "shrink": ("other-model", {"shrink": "model", "vocab_size": 400, "eos": EOS}),
    "add_tokens": (6, PARENT),
    "scripts": ("Cyrillic", PARENT),
    "superwords_from": (265, {"superwords_from": 270}),
    "max_words_per_token": (2, {"superwords_from": 270}),
    "parity_texts": (["y.txt", "x.txt"], PARALLEL),
    "parity_ratios": ([1, 5], LANGUAGES),
    "parity_window": (2, LANGUAGES),
    "parity_alpha": (1.1, LANGUAGES),
    "global_merges": (3, LANGUAGES),
    "end_of_word": ("none", CHARACTERS),
    "ties": ("lexical",),
    "score": ("ratio", {"model": "wordpiece", "vocab_size": 700}),
    "character_coverage": (0.9, CHARACTERS),
    "byte_fallback": (False, {"model": "sentencepiece-bpe", "vocab_size": 900}),
    "min_frequency": (20,),
    "max_token_length": (2,),
    "min_word_count": (2,),
    "tokenizer": ("other-model",),
    "eos": (START,),
    "eos_id": (7, {"eos": None, "eos_id": 599}),
    "no_eos": (True, {"eos": None, "tokenizer": "native.json"}),
    "bos": (START,),
    "bos_id": (7,),
    "no_bos": (True,),
    "format": ("npy",),
    "dtype": ("uint32",),
    "shard_tokens": (2000,),
    "pack": (512, PACKED),
    "packing": ("best-fit", PACKED),
    "pad": ("\n", PACKED),
    "pad_id": (7, PACKED),
    "pad_multiple": (8, PACKED | {"format": "megatron-bridge"}),
    "tokenizer_name": ("maker/model", {"format": "nanotron"}),
    "overlong": ("drop", PACKED | {"packing": "best-fit"}),
    "deduplicate": (True,),
    "allow_special": (True,),
    "dropout": (0.5,),
    "seed": (1, {"shuffle": True}),
    "segmentation": ("shortest",),
    "shuffle": (True,),
    "validation_fraction": (0.5,),
    "chat_field": ("messages", {"format": "parquet"}),
    "chat_template": ("plain.jinja", CHAT),
    "template_variables": ({"greeting": "hi"}, CHAT),
    "chat_date": ("2021-01-01", CHAT),
    "loss_on": ("user", CHAT),
    "messages": (["user={title}", "assistant={text}"], {"format": "parquet"}),
    "prompt_field": ("title", {"chat_field": "messages"}),
    "ignore_keys": ("tools", {"chat_field": "messages"}),
    "sample_per_answer": (True, CHAT),
    "may_drop": ("system", CHAT),
    "shards": (["b", "a"],),
    "tokens": (1000,),
    "max_repeats": (4, {"max_repeats": 0.25}),
    "tokenizers": ("other-model",),
    "names": ("ours",),
    "patterns": ("cl100k", {"tokenizers": "ranks.tiktoken", "patterns": "gpt2"}),
    "group_field": ("language",),
    "baseline": ("de", {"group_field": "language"}),
    "group_weights": (["en=1", "de=3"], {"group_field": "language"}),
    "cost_per": ("byte",),
    "max_groups": (1,),
    "model_width": (8,),
    "samples": ("river",),
}
LOADING = {
    "pattern": ("cl100k", RANKS),
    "normalize": ("lowercase", RANKS),
    "special_tokens": (["<s>", EOS], RANKS),
}
CHOSEN_EOS = {"eos": ("<s>", {"special_tokens": [EOS, "<s>"]})}
CHATML = {"special_tokens": [EOS, START, "<|im_end|>"], "chat_template": "dated.jinja"}
SETUP = {"bos": (EOS,), "pad": (EOS,), "chat_template": ("plain.jinja", CHATML)}
CHANGES_IN = {
    "encode": LOADING,
    "convert": LOADING | SETUP,
    "append": LOADING | {"input": None, "include": None, "exclude": None},  # they say what to add
    "train": CHOSEN_EOS | SETUP,
    "run": CHOSEN_EOS | SETUP | {"eos_id": (7,), "no_eos": (True,)},
    "mix": {
        "weights": ([1, 3],),
        "temperature": (2,),
        "shuffle": (False,),
        "loss_on": ("all",),
        "validation_shards": ("b", {"shards": "a"}),
        "names": (["x", "y"],),
        "after": ("a", {"tokens": 1000}),
        "where": ("tokens > 30",),
        "select": (
            "x=line < 5",
            {"names": ["a", "b"], "weights": {"a": 1, "b": 1, "x": 1}, "select": "x=line < 9"},
        ),
    },
}
ANOTHER_RUN = "of another run|Cannot append|has all these files already|An append removes nothing"


class Killed(Exception):
    pass


def call(command, output, **options):
    stage, declared, _, usual = COMMANDS[command]
    given = usual | {"vocab_size": 280, "append": command == "append"} | options
    given = {name: value for name, value in given.items() if name in declared.declared}
    return stage(InlineRunner(), declared(output=output, **given))


def start_of_append(options):
    return f"before-append-{fingerprint(options)}"


def first_run(command, output, is_killed, **options):
    """A kill comes last of all, when there is the most work to resume wrongly."""

    def finish(folder, *given):
        if folder._format == COMMANDS[command][2]:
            raise Killed
        return really_finish(folder, *given)

    def join(*_):
        raise Killed

    really_finish = OutputFolder.finish
    if command == "append":
        call("encode", output, **options | {"input": "in/a.jsonl"})
        shutil.copytree(output, start_of_append(options), dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        if is_killed:
            patch.setattr(OutputFolder, "finish", finish)
            patch.setattr(AppendTarget, "join", join)
        call(command, output, **options)
        assert not is_killed


def second_run_is_right(command, first, before, after):
    """The output has one name for all runs, since nanotron's files hold it."""
    shutil.rmtree("out", ignore_errors=True)
    shutil.copytree(first, "out")
    try:
        call(command, "out", **after)
    except BpeSparkError as error:
        assert re.search(ANOTHER_RUN, str(error)), error
        return True
    resumed = contents(Path("out"))
    shutil.rmtree("out")
    if command == "append":
        shutil.copytree(start_of_append(before), "out")
    call(command, "out", **after)
    return resumed == contents(Path("out"))


def write_corpus(path, seed):
    texts = [text[:80] for text in make_texts(20, seed) + make_texts(5, 0)]
    records = (
        {"id": f"{path.stem}{n}", "text": text, "title": f"t{n}", "score": n % 3}
        | {"language": ["en", "de"][n % 2], "messages": [user(f"q{n}"), assistant(text)]}
        for n, text in enumerate(texts)
    )
    write_records(path, records)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for seed, name in enumerate(["in/a", "in/b", "more/a"]):
        write_corpus(root / f"{name}.jsonl", seed)
    texts = {
        "ids.txt": "a1\nb1\n",
        "other-ids.txt": "a1\nb2\n",
        "x.txt": "river\n",
        "y.txt": "河\n",
    }
    for name, text in (texts | {"plain.jinja": TEMPLATE, "dated.jinja": DATED}).items():
        (root / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        small_model(root / "foreign")
        call("convert", "model", tokenizer="foreign", eos=EOS)
        shutil.move("model/bpe-spark.json", "native.json")
        shutil.copy("model/tokenizer.tiktoken", "ranks.tiktoken")
        shutil.rmtree("model")
        small_model(root / "model")
        small_model(root / "other-model", normalizer={"type": "NFC"})
        for name in "ab":
            call("encode", name, input=f"in/{name}.jsonl")
            call("count", f"words-{name}", input=f"in/{name}.jsonl")
    return root


@pytest.fixture(autouse=True)
def in_a_copy(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("command", COMMANDS)
def test_any_changed_option_is_refused_or_gives_a_fresh_runs_bytes(command, is_killed):
    changes, first_runs, wrong = CHANGES | CHANGES_IN.get(command, {}), {}, []
    for name, declared in COMMANDS[command][1].declared.items():
        if not declared.recorded or changes[name] is None:
            continue
        value, before, *_ = *changes[name], {}
        if (key := json.dumps(before)) not in first_runs:
            first_run(command, "out", is_killed, **before)
            first_runs[key] = shutil.move("out", f"first-{len(first_runs)}")
        if not second_run_is_right(command, first_runs[key], before, before | {name: value}):
            wrong.append(name)
        shutil.rmtree("out")
    assert wrong == []


def edit(name, old, new):
    path = Path(name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def edit_config(**changes):
    path = Path("model/tokenizer_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def iceberg_table():
    catalog = SqlCatalog("c", uri="sqlite:///catalog.db", warehouse=f"file://{Path.cwd()}/lake")
    if not catalog.list_namespaces():
        catalog.create_namespace("db")
        rows = pa.table({"text": make_texts(9), "title": make_texts(9, 1)})
        catalog.create_table("db.docs", rows.schema).append(rows)
    return catalog.load_table("db.docs")


def swap_columns():
    for old, new in ("text", "body"), ("title", "text"):
        with iceberg_table().update_schema() as update:
            update.rename_column(old, new)


READERS = "count train encode append run evaluate"
WITH_PARENT, CONVERSATIONS = "train run convert", "encode append"
OWN_TEMPLATE = PARENT | {"chat_field": "messages"}
# Each file's change, the commands that read it, and their options.
EDITS = {
    "input": (partial(edit, "in/a.jsonl", '"text": "', '"text":"x'), READERS, {}),
    "new input": (partial(edit, "in/b.jsonl", '"text": "', '"text":"x'), "append", {}),
    "list": (partial(edit, "ids.txt", "b1", "b3"), READERS, {"exclude_ids": "ids.txt"}),
    "template": (partial(edit, "dated.jinja", "%Y", "%y"), CONVERSATIONS, CHAT),
    "tokenizer's template": (partial(edit, "dated.jinja", "%Y", "%y"), WITH_PARENT, CHATML),
    "plain text's template": (partial(edit_config, chat_template=TEMPLATE), "encode", {}),
    "config's padding token": (partial(edit_config, pad_token=START), "encode", {}),
    "parallel text": (partial(edit, "x.txt", "river", "liver"), "train run evaluate", PARALLEL),
    "vocabulary": (
        partial(edit, "model/tokenizer.json", "<|im_end|>", "<|im_fin|>"),
        f"{WITH_PARENT} {CONVERSATIONS} evaluate",
        PARENT,
    ),
    "config's template": (
        partial(edit_config, chat_template=TEMPLATE),
        f"{WITH_PARENT} {CONVERSATIONS}",
        OWN_TEMPLATE,
    ),
    "config's first token": (
        partial(edit_config, add_bos_token=True, bos_token=START),
        f"{WITH_PARENT} encode",
        PARENT | {"no_bos": True},
    ),
    "config's other keys": (
        partial(edit_config, model_max_length=7),
        f"{WITH_PARENT} encode evaluate",
        PARENT,
    ),
    "template's file": (
        partial(shutil.copy, "plain.jinja", "model/chat_template.jinja"),
        f"{WITH_PARENT} {CONVERSATIONS}",
        OWN_TEMPLATE,
    ),
    "word table": (
        partial(call, "count", "words-a", input="more", overwrite=True),
        "train",
        {"input": None, "words": "words-a"},
    ),
    "shards": (partial(call, "encode", "a", input="more", overwrite=True), "mix", {}),
    "schema": (swap_columns, "count train encode run evaluate", {"input": "lake/db/docs"}),
    "reader": (None, "count train encode mix run evaluate", {}),
}


@pytest.mark.parametrize("name", EDITS)
def test_any_changed_file_is_refused_or_gives_a_fresh_runs_bytes(name, monkeypatch):
    change, commands, options = EDITS[name]
    runs = [(command, is_killed) for command in commands.split() for is_killed in (False, True)]
    if name == "schema":
        iceberg_table()
    for command, is_killed in runs:
        first_run(command, "out", is_killed, **options)
        shutil.move("out", f"{command}-{is_killed}")
    if change:
        change()
    else:
        monkeypatch.setattr(source, "READER_VERSION", source.READER_VERSION + 1)
    for notes in Path().glob("*/_bpe-spark-work/notes/tables-*"):
        notes.unlink()  # or a killed run would go on with the table as it was
    assert [
        (command, is_killed)
        for command, is_killed in runs
        if not second_run_is_right(command, f"{command}-{is_killed}", options, options)
    ] == []


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "append"])
def test_overwrite_writes_a_finished_output_again_and_resumes_an_unfinished_one(command, caplog):
    def stamps():
        return {path: path.stat().st_ino for path in Path("out").rglob("_manifest.json")}

    first_run(command, "out", is_killed=False)
    before, written = contents(Path("out")), stamps()
    call(command, "out")
    assert stamps() == written
    first_run(command, "out", is_killed=True, overwrite=True)
    with caplog.at_level("INFO", "bpe_spark"):
        call(command, "out", overwrite=True)
    assert "Resuming" in caplog.text
    assert contents(Path("out")) == before
    assert stamps().keys() == written.keys() and not stamps().items() & written.items()


def test_run_with_overwrite_keeps_the_stages_that_it_finished_before_a_kill(caplog):
    first_run("run", "out", is_killed=True, overwrite=True)
    with caplog.at_level("INFO", "bpe_spark"):
        call("run", "out", overwrite=True)
    assert caplog.text.count("already finished") == 2


def test_an_append_is_refused_once_a_column_has_another_name():
    iceberg_table()
    call("encode", "out", input="lake/db/docs")
    swap_columns()
    with pytest.raises(BpeSparkError, match="its table has other deletes or columns"):
        call("append", "out", input="lake/db/docs")


def test_an_identity_cannot_hold_a_path_in_place_of_its_files():
    with pytest.raises(TypeError, match="files of tokenizer"):
        identity_of(arguments.ConvertArguments(tokenizer="model", output="out"))
