"""Run `AutoTokenizer` of `transformers` 4, which cannot share a process with version 5."""

import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from bpe_spark.cache import private_folder
from tests.support import run

_PACKAGES = ["transformers==4.57.1", "tokenizers==0.22.1", "huggingface_hub==0.36.0"]
_ENCODE = """
import json, sys
import transformers

assert transformers.__version__.startswith("4.")
folders, texts = json.load(sys.stdin)
loaded = map(transformers.AutoTokenizer.from_pretrained, folders)
json.dump([tokenizer(texts)["input_ids"] for tokenizer in loaded], sys.stdout)
"""


def ids_in_version_4(folders, texts):
    """Return the texts' IDs under each folder's tokenizer, with the tokens that it adds."""
    site = private_folder("test-files") / _PACKAGES[0]
    if not site.exists():
        with tempfile.TemporaryDirectory(dir=site.parent) as folder:
            target = ["--no-deps", "--no-compile", "--target", f"{folder}/site"]
            run(sys.executable, "-m", "pip", "install", "--quiet", *target, *_PACKAGES)
            with suppress(OSError):  # another process was first
                Path(folder, "site").replace(site)
    request = [list(map(str, folders)), texts]
    environment = os.environ | {"PYTHONPATH": str(site)}
    return json.loads(
        run(sys.executable, "-c", _ENCODE, input=json.dumps(request), env=environment)
    )
