"""Real models' tokenizers, each as a tokenizer.json that every tool is given."""

import json
import re
from dataclasses import replace
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.harness import Bench
from bpe_spark import Tokenizer
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from tests.tokenizer.shipped import SMOL3, shipped

_DEEPSEEK = "DeepSeek's splits"


def gpt2_file() -> Path:
    return Path(hf_hub_download("openai-community/gpt2", "tokenizer.json"))


def llama3_file() -> Path:
    return Path(hf_hub_download(SMOL3, "tokenizer.json"))


def with_splits(pattern: str) -> Tokenizer:
    """Llama 3's vocabulary behind another family's splits."""
    rules = PreTokenizer(pattern, ["nfc"] * pattern.startswith("qwen"))
    return Tokenizer.from_model(replace(Tokenizer.load(llama3_file()).model, pre_tokenizer=rules))


def vocabularies(bench: Bench) -> dict[str, Path]:
    files = {"GPT-2": gpt2_file(), "Llama 3": llama3_file()}
    exported = {
        "Llama 4": lambda: Tokenizer.load(shipped("llama4"), pattern="llama4"),
        "Qwen": lambda: Tokenizer.load(shipped("qwen"), pattern="qwen", normalize="nfc"),
        "Tekken": lambda: Tokenizer.load(shipped("tekken")),
        _DEEPSEEK: lambda: with_splits("deepseek"),
    }
    for number, (name, load) in enumerate(exported.items()):
        files[name] = bench.output(f"vocabulary-{number}.json")
        files[name].write_bytes(load().tokenizer_json())
    files[_DEEPSEEK].write_bytes(_as_shipped(files[_DEEPSEEK].read_bytes()))
    return files


def _as_shipped(exported: bytes) -> bytes:
    """Peers know the splits by their spelling, and DeepSeek's has characters for our escapes."""
    document = json.loads(exported)
    for split in document["pre_tokenizer"]["pretokenizers"][:-1]:
        regex = split["pattern"]["Regex"].replace(r"\r\n", "\r\n")
        split["pattern"]["Regex"] = re.sub(r"\\x\{(\w+)\}", lambda m: chr(int(m[1], 16)), regex)
    return json.dumps(document, ensure_ascii=False).encode()
