import importlib
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# These two packages' own __init__ would import torchvision and transformers.
_streaming = Path(find_spec("streaming").origin).parent
for _name, _folder in (("streaming", _streaming), ("streaming.base", _streaming / "base")):
    sys.modules[_name] = ModuleType(_name)
    sys.modules[_name].__path__ = [str(_folder)]


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    script = Path(__file__).with_name("make_shards.py")
    subprocess.run([os.environ["BPE_SPARK_PYTHON"], script, folder], check=True)
    return folder


@pytest.fixture(params=["uint16", "uint32"])
def case(made, request):
    """A folder with shards of each format, and the tokens that `tokenizers` 0.23 gives."""
    folder = made / request.param
    expected = json.loads((folder / "expected.json").read_text())
    return SimpleNamespace(folder=folder, dtype=request.param, **expected)


@pytest.fixture
def bridge(made, monkeypatch):
    """Its own `data` package. Its top level would import GPU libraries, as would its tokenizers."""
    source = json.loads((made / "chats/expected.json").read_text())["bridge"]
    for name in ("", ".data", ".data.datasets", ".data.packing", ".utils", ".training"):
        package = ModuleType(f"megatron.bridge{name}")
        package.__path__ = [source + name.replace(".", "/")]
        monkeypatch.setitem(sys.modules, package.__name__, package)
    tokenizers = SimpleNamespace(MegatronTokenizer=object)
    monkeypatch.setitem(sys.modules, "megatron.bridge.training.tokenizers.tokenizer", tokenizers)
    ranks = SimpleNamespace(get_local_rank_preinit=int, get_rank_safe=int)  # from a newer core
    monkeypatch.setitem(sys.modules, "megatron.bridge.utils.common_utils", ranks)
    return importlib.import_module("megatron.bridge.data.packing.parquet")
