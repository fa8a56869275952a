"""What a model's files put before each text. It changes no ID, so it is no part of the model."""

from dataclasses import dataclass
from typing import Any

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.tokenizer.engine import Engine
from bpe_spark.tokenizer.io import tekken
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.hugging_face.post_processor import leading_tokens
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.io.origin import JSON_FILE, Origin
from bpe_spark.tokenizer.io.sentencepiece.reading import declared_bos

# By class of `transformers`, the role of the token that goes first unasked, and its usual name.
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
    """A `problem` stops only those who ask for the ID, since texts can be encoded without it."""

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
    files = f"The files of {file.origin.file or 'the tokenizer'}"
    try:
        tokens = _leading(file, engine)
    except (BpeSparkError, LookupError, TypeError, AttributeError) as error:
        return Bos(problem=f"{files} do not say what starts a text ({error}).")
    spelt = " ".join(name for name, _ in tokens)
    ids = tuple(id_ for _, id_ in tokens if id_ is not None and id_ < len(engine.tokens))
    if len(ids) < len(tokens):
        return Bos(problem=f"{files} start each text with {spelt}, which it does not have.")
    return Bos(ids, f"{files} start each text with several tokens: {spelt}." if ids[1:] else None)


def _leading(file: TokenizerFile, engine: Engine) -> list[tuple[str, int | None]]:
    """Each token's name and ID."""
    if tekken.is_tekken(file.json):
        return [(tekken.BOS, id_)] if (id_ := engine.token_id(tekken.BOS)) is not None else []
    origin, is_json = file.origin, isinstance(file.json.get("model"), dict)
    name = origin.file.name if origin.file else None
    if is_json and name not in (JSON_FILE, MODEL_FILE):  # what lies beside it may be another's
        origin = Origin()
    own: dict[str, Any] = file.json if is_json else {}
    document = own if name == JSON_FILE else origin.json(JSON_FILE) or own
    tokens = leading_tokens(document.get("post_processor"))
    if tokens and (is_json or name == MODEL_FILE):
        return [*tokens]
    names = [token for token, _ in tokens] or _configured(
        origin, declared_bos(file), bool(document)
    )
    return [(token, engine.token_id(token)) for token in names]


def _configured(origin: Origin, declared: str | None, has_json: bool) -> list[str]:
    """`add_bos_token` counts beside a tokenizer.json too: DeepSeek's files say it only there."""
    is_added = origin.config.get("add_bos_token")
    if has_json and not is_added:
        return []
    named = origin.tokenizer_class or ""
    role, usual = _CLASS_DEFAULTS.get(named) or ("bos_token", declared)
    if is_added is None or role == "cls_token":  # such a class takes no `add_bos_token`
        is_added = _CLASS_DEFAULTS.get(named, declared) is not None
    if named.startswith("GPT"):
        usual = "<|endoftext|>"
    return origin.roles.get(role, [usual] if usual else [])[:1] if is_added else []
