"""What `transformers` and trl learn from our shards: the labels and logits of a tiny model."""

import os
import re
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest
import torch
import trl
from printing import MODEL, ROOT, printed, write_chats
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaConfig,
    Trainer,
    TrainingArguments,
)

from bpe_spark import ShardReader, collate

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
ROW, CHAT = 256, {"chat_field": "messages"}
KINDS = {
    "chats": CHAT,
    "chat-rows": CHAT | {"pack": ROW, "shuffle": True},
    "text": {},
    "text-rows": {"pack": ROW, "packing": "best-fit"},
}


@pytest.fixture(autouse=True)
def without_gpu(monkeypatch, tmp_path):
    """trl's one default that cannot stay is bfloat16."""
    monkeypatch.setattr(trl, "SFTConfig", partial(trl.SFTConfig, bf16=False))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A model's folder. Its weights are large, so that a token's context shows in its logits."""
    folder, tokenizer = tmp_path_factory.mktemp("tiny"), AutoTokenizer.from_pretrained(MODEL)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=2, initializer_range=0.5, **sizes
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("training")
    shared = {"input": write_chats(root / "in.jsonl", range(24)), "format": "parquet"}
    shared |= {"validation_fraction": 0.3}
    lines = printed(*(shared | {"output": root / name} | own for name, own in KINDS.items()))
    return {
        name: SimpleNamespace(folder=root / name, lines=own)
        for name, own in zip(KINDS, lines, strict=True)
    }


def lessons(ids, labels, positions=None):
    """Each learned token, after all that it is predicted from."""
    positions = range(len(ids)) if positions is None else positions.tolist()
    ids, labels = ids.tolist(), labels.tolist()
    return [
        (*ids[at - positions[at] : at], labels[at])
        for at in range(1, len(ids))
        if labels[at] != -100
    ]


def check_training(trainer, folder):
    """In one epoch it learns the masked tokens, at the loss that each document has alone."""
    documents, model, seen = list(ShardReader(folder)), trainer.model, []
    expected, loss = [], 0
    for item in documents:
        ids = torch.tensor(item["input_ids"])
        labels = ids.masked_fill(torch.tensor(item.get("loss_mask", 1)) == 0, -100)
        expected += lessons(ids, labels)
        with torch.no_grad():
            logits = model(ids[None]).logits[0, :-1]
        loss += torch.nn.functional.cross_entropy(logits, labels[1:], reduction="sum").item()
    compute_loss, losses = trainer.compute_loss, []

    def watched(model, batch, **options):
        names = [name for name in ("input_ids", "labels", "position_ids") if name in batch]
        found = [n for row in zip(*map(batch.get, names), strict=True) for n in lessons(*row)]
        seen.extend(found)
        mean = compute_loss(model, batch, **options)
        losses.append(mean.item() * len(found))
        return mean

    trainer.compute_loss = watched
    trainer.args.learning_rate, trainer.args.num_train_epochs = 0.0, 1
    trainer.train()
    assert sorted(seen) == sorted(expected)
    assert sum(losses) == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("name", KINDS)
def test_trl_learns_the_masked_tokens_with_its_default_settings(outputs, tiny, name):
    data = datasets.load_dataset(str(folder := outputs[name].folder))
    assert list(data) == ["train", "validation"]
    check_training(trl.SFTTrainer(tiny, trl.SFTConfig(), train_dataset=data["train"]), folder)


def test_trl_packs_our_conversations_itself(outputs, tiny):
    data = datasets.load_dataset(str(folder := outputs["chats"].folder), split="train")
    config = trl.SFTConfig(packing=True, max_length=ROW)
    check_training(trl.SFTTrainer(tiny, config, train_dataset=data), folder)


def test_the_printed_lines_train_on_rows_longer_than_trls_default(tiny, tmp_path):
    job = {"input": write_chats(tmp_path / "in.jsonl", range(16)), "output": tmp_path / "out"}
    ((loading, training),) = printed(job | CHAT | {"pack": 1100})
    exec(loading, names := {"datasets": datasets, "trl": trl, "model": tiny})
    check_training(eval(training, names), tmp_path / "out")
    with pytest.raises(IndexError):  # as the manual says: no half of a row is lost in silence
        trl.SFTTrainer(tiny, trl.SFTConfig(), train_dataset=names["data"]["train"]).train()


def test_load_dataset_follows_an_append_and_an_overwrite(tmp_path):
    job = {"input": tmp_path / "in", "output": tmp_path / "out", "format": "parquet"}
    for number, more in enumerate([{}, {"append": True}, {"overwrite": True, "shuffle": True}]):
        write_chats(tmp_path / f"in/{number}.jsonl", range(5 * number, 5 * number + 5))
        printed(job | more)
        expected = [item["input_ids"].tolist() for item in ShardReader(job["output"])]
        assert list(datasets.load_dataset("out", split="train")["input_ids"]) == expected


@pytest.mark.parametrize("name", ["chat-rows", "text-rows"])
def test_trainer_takes_a_shard_reader_with_no_wrapper(outputs, tiny, name):
    rows = ShardReader(outputs[name].folder, sequence_length=ROW, boundaries=True)
    trainer = Trainer(AutoModelForCausalLM.from_pretrained(tiny), train_dataset=rows)
    check_training(trainer, outputs[name].folder)


def test_trainer_learns_every_token_of_plain_windows(outputs, tiny):
    windows = ShardReader(outputs["text"].folder, sequence_length=50)
    trainer = Trainer(AutoModelForCausalLM.from_pretrained(tiny), train_dataset=windows)
    assert (
        sum((b["labels"] != -100).sum() for b in trainer.get_train_dataloader()) == windows.tokens
    )
    assert trainer.train().training_loss > 0


@pytest.mark.parametrize(
    "options", [{}, {"boundaries": True}, {"boundaries": True, "sequence_length": ROW}], ids=str
)
def test_trainer_takes_our_collator(outputs, tiny, options):
    trainer = Trainer(
        AutoModelForCausalLM.from_pretrained(tiny),
        TrainingArguments(use_cache=True),
        train_dataset=ShardReader(outputs["chat-rows"].folder, **options),
        data_collator=collate,
        processing_class=AutoTokenizer.from_pretrained(tiny),
    )
    check_training(trainer, outputs["chat-rows"].folder)


@torch.no_grad()
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("name", ["chat-rows", "text"])
def test_a_packed_document_has_the_logits_that_it_has_alone(outputs, tiny, name, attention):
    model = AutoModelForCausalLM.from_pretrained(tiny, attn_implementation=attention)
    rows = ShardReader(outputs[name].folder, sequence_length=ROW, boundaries=True)
    batch = collate([rows[0], rows[-1]])
    for row, (index, logits) in enumerate(zip([0, -1], model(**batch).logits, strict=True)):
        for start, stop, *_ in rows.spans(index):
            alone = model(batch["input_ids"][row, None, start:stop]).logits[0]
            torch.testing.assert_close(logits[start:stop], alone, atol=1e-4, rtol=1e-4)
            offsets = batch["cu_seq_lens_q"].tolist()
            assert offsets[offsets.index(row * ROW + start) + 1] == row * ROW + stop
    assert len(rows.spans(0)) > 1


def test_trainer_keeps_a_recipes_stages_in_order(tiny, tmp_path):
    for name, numbers in {"web": range(500), "code": range(1000, 1500)}.items():
        write_chats(tmp_path / f"{name}.jsonl", numbers)
    (tmp_path / "recipe.toml").write_text(
        f'output = "runs/base"\ntokenizer = "{MODEL}"\neos = "<|endoftext|>"\n'
        "validation_fraction = 0.1\n"
        'sources = { web.input = "web.jsonl", code.input = "code.jsonl" }\n'
        'stages = [{ name = "a", weights.web = 1 }, { name = "b", weights.code = 1 }]'
    )
    ours, environment = os.environ["BPE_SPARK_PYTHON"], os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([ours, "-m", "bpe_spark", "build", "recipe.toml"], check=True, env=environment)
    page = (ROOT / "docs/recipes.md").read_text().replace("2048", "256")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.S))
    exec(code.replace("HuggingFaceTB/SmolLM2-135M", tiny), names := {})
    trainer, documents = names["trainer"], ShardReader("runs/base")
    labels = torch.cat([batch["labels"].flatten() for batch in trainer.get_train_dataloader()])
    assert labels[labels != -100].tolist() == [n for item in documents for n in item["input_ids"]]
    assert trainer.state.global_step > 0 and trainer.evaluate()["eval_web_loss"] > 0


def test_the_manuals_recipes(tiny, tmp_path):
    page = (ROOT / "docs/finetuning.md").read_text()
    write_chats(tmp_path / "chats.jsonl", range(70))
    ours = Path(os.environ["BPE_SPARK_PYTHON"]).parent
    environment = os.environ | {"PATH": f"{ours}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    subprocess.run(
        re.search(r"```sh\n(.*?)```", page, re.S)[1], shell=True, check=True, env=environment
    )
    recipes = re.findall(r"```python\n(.*?)```", page.replace(MODEL, tiny), re.S)
    assert len(recipes) == 2
    for recipe in recipes:
        exec(recipe, names := {})
        assert names["trainer"].state.global_step > 0
        check_training(names["trainer"], "sft")
