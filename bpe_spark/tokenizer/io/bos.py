"""Find the token that a model's files put before each text.

It changes none of a text's IDs, so it is kept apart from the model and from its hash.
"""

from dataclasses import dataclass
from typing import Any

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.tokenizer.engine import Engine
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.hugging_face.post_processor import leading_tokens
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.io.origin import JSON_FILE, Origin
from bpe_spark.tokenizer.io.sentencepiece.reading import declared_bos
from bpe_spark.tokenizer.io.tiktoken import TEKKEN_BOS, is_tekken

# For each class of `transformers`: the role of the token that it puts first, and its usual name.
_CLASS_DEFAULTS = {
    f"{name}Tokenizer{speed}": default
    for names, default in [
        ("Llama CodeLlama", ("bos_token", "<s>")),
        ("Gemma", ("bos_token", "<bos>")),
        ("Cohere", ("bos_token", "<BOS_TOKEN>")),
        ("Roberta Bart Longformer LED Mvp", ("cls_token", "<s>")),
        ("Albert BigBird Deberta DebertaV2", ("cls_token", "[CLS]")),
        ("T5 XLNet", None),
    ]
    for name in names.split()
    for speed in ("", "Fast")
}


@dataclass(frozen=True)
class Bos:
    """The IDs that a model's files put before each text, or why those files cannot be followed.

    A `problem` is raised only when `id` is read, since texts can be encoded without it.
    """

    ids: tuple[int, ...] = ()
    problem: str | None = None

    @property
    def id(self) -> int | None:
        if self.problem:
            raise refusal(
                "{} Name a document's first token with {bos}, or give {no_bos}.", self.problem
            )
        return self.ids[0] if self.ids else None


def find_bos(file: TokenizerFile, engine: Engine) -> Bos:
    """Read the leading tokens from the tokenizer's files, and check that there is at most one."""
    files = f"The files of {file.origin.file or 'the tokenizer'}"
    try:
        tokens = _leading_tokens(file, engine)
    except (BpeSparkError, LookupError, TypeError, AttributeError) as error:
        return Bos(problem=f"{files} do not say what starts a text ({error}).")
    spelt = " ".join(name for name, _ in tokens)
    ids = tuple(id_ for _, id_ in tokens if id_ is not None and id_ < len(engine.tokens))
    if len(ids) < len(tokens):
        return Bos(problem=f"{files} start each text with {spelt}, which it does not have.")
    return Bos(
        ids, f"{files} start each text with several tokens: {spelt}." if len(ids) > 1 else None
    )


def _leading_tokens(file: TokenizerFile, engine: Engine) -> list[tuple[str, int | None]]:
    """Return the name and ID of each leading token. The ID is None if the tokenizer lacks it."""
    if is_tekken(file.json):
        return [(TEKKEN_BOS, id_)] if (id_ := engine.token_id(TEKKEN_BOS)) is not None else []
    origin, is_json = file.origin, isinstance(file.json.get("model"), dict)
    name = origin.file.name if origin.file else None
    if is_json and name not in (JSON_FILE, MODEL_FILE):  # what lies beside it may be another's
        origin = Origin()
    loaded_json: dict[str, Any] = file.json if is_json else {}
    document = loaded_json if name == JSON_FILE else origin.json(JSON_FILE) or loaded_json
    tokens = leading_tokens(document.get("post_processor"))
    if tokens and (is_json or name == MODEL_FILE):
        return [*tokens]
    names = [token for token, _ in tokens] or _configured_bos(
        origin, declared_bos(file), bool(document)
    )
    return [(token, engine.token_id(token)) for token in names]


def _configured_bos(origin: Origin, declared: str | None, has_json: bool) -> list[str]:
    """Return the leading token that the config or its class asks for, in a list of at most one.

    `declared` is a SentencePiece model's choice. `add_bos_token` counts beside a tokenizer.json
    too, because DeepSeek's files say it only there.
    """
    is_added = origin.config.get("add_bos_token")
    if has_json and not is_added:
        return []
    class_name = origin.tokenizer_class or ""
    role, usual = _CLASS_DEFAULTS.get(class_name) or ("bos_token", declared)
    if is_added is None or role == "cls_token":  # such a class takes no `add_bos_token`
        is_added = _CLASS_DEFAULTS.get(class_name, declared) is not None
    if class_name.startswith("GPT"):
        usual = "<|endoftext|>"
    return origin.roles.get(role, [usual] if usual else [])[:1] if is_added else []
