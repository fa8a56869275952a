"""The manual's recipe for a model's embeddings, on a real model."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).parents[1]
PARENT, SAMPLE = "HuggingFaceTB/SmolLM2-135M-Instruct", ROOT / "examples/sample.jsonl"
TEXT = json.loads(SAMPLE.read_text().splitlines()[0])["text"]


def fitted(folder, *flags):
    """The model that the recipe saves, its tokenizer, and `parent_ids.json`."""
    command = ["-m", "bpe_spark", "train", "--input", SAMPLE, "--output", folder / "tokenizer"]
    ours = os.environ | {"PYTHONPATH": str(ROOT)}  # without this environment's packages
    subprocess.run([os.environ["BPE_SPARK_PYTHON"], *command, *flags], check=True, env=ours)
    recipe = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/fitting.md").read_text(), re.S)[1], recipe)
    recipe["fit_model"](PARENT, folder / "tokenizer", folder / "model")
    model = AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.float32)
    listed = json.loads((folder / "tokenizer/parent_ids.json").read_text())
    return model, AutoTokenizer.from_pretrained(folder / "model"), listed


@pytest.fixture(scope="module")
def original():
    return AutoModelForCausalLM.from_pretrained(PARENT, dtype=torch.float32)


@torch.no_grad()
def test_a_shrunk_model_gives_the_originals_logits(original, tmp_path):
    model, tokenizer, listed = fitted(tmp_path, "--shrink", PARENT)
    old_ids = torch.tensor([listed.get(str(id_), [id_])[0] for id_ in range(len(tokenizer))])
    ids = tokenizer(TEXT, return_tensors="pt")["input_ids"]
    assert len(tokenizer) == model.config.vocab_size < 5000
    assert old_ids[ids][0].tolist() == AutoTokenizer.from_pretrained(PARENT)(TEXT)["input_ids"]
    expected = original(old_ids[ids]).logits[..., old_ids]
    torch.testing.assert_close(model(ids).logits, expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_new_token_starts_as_the_mean_of_its_parts(original, tmp_path):
    ending = ["--special-token", "<|end|>", "--eos", "<|end|>"]
    model, tokenizer, listed = fitted(tmp_path, "--extend", PARENT, "--add-tokens", "50", *ending)
    assert model.generation_config.eos_token_id == [2, len(tokenizer) - 1]
    new, old = (own.get_input_embeddings().weight for own in (model, original))
    assert len(new) == len(tokenizer) == len(old) + 50 and torch.equal(new[: len(old)], old)
    torch.testing.assert_close(new[-1], old[listed[str(len(new) - 1)]].mean(0), atol=4e-3, rtol=0)
