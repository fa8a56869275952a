"""Read and check what `train` and `convert` are told of the model that will use a tokenizer."""

import re
from collections.abc import Collection
from datetime import datetime

from bpe_spark.errors import refusal
from bpe_spark.storage import Location
from bpe_spark.storage.options import StoreOptions
from bpe_spark.tokenizer.files.hugging_face.model_setup import ModelSetup
from bpe_spark.tokenizer.options import SetupOptions

_MARKER = re.compile(r"<[|\uff5c][\w▁./:-]+[|\uff5c]>")  # DeepSeek's bars are fullwidth


def read_setup(options: SetupOptions, store: StoreOptions, tokens: Collection[str]) -> ModelSetup:
    """Read the template. `tokens` are the special and added ones that the tokenizer will have."""
    if options.chat_template is None:
        return ModelSetup(options.bos, options.pad)
    file = store.location(options.chat_template)
    template = read_template(file)
    if missing := [name for name in _MARKER.findall(template) if name not in tokens]:
        raise refusal(
            "{} spells {}, which the tokenizer would cut into pieces. Add each with "
            "{special_tokens} or {added_tokens}.",
            *(file, " ".join(dict.fromkeys(missing))),
        )
    return ModelSetup(options.bos, options.pad, template)


def read_template(file: Location) -> str:
    from bpe_spark.chat.sandbox import Sandbox

    data = file.read_bytes()
    try:
        template = data.decode("utf-8-sig")
        variables = Sandbox(template, datetime.min, len(data)).variables
    except Exception as error:  # also from Python's compiler
        place = f" on line {line}" if (line := getattr(error, "lineno", None)) else ""
        problem = f"{file} is not valid{place}: {str(error).rstrip('.')}"
        raise refusal("{}. Give {chat_template} a Jinja template in UTF-8.", problem) from None
    if "messages" not in variables:
        raise refusal("{} never reads `messages`. Give {chat_template} a chat template.", file)
    return template
