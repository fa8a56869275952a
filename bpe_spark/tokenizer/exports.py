"""Every file that a loaded tokenizer can be written as."""

from bpe_spark.tokenizer.files.hugging_face.post_processor import with_leading_tokens
from bpe_spark.tokenizer.files.hugging_face.writing import config_with
from bpe_spark.tokenizer.files.native import MODEL_FILE
from bpe_spark.tokenizer.files.origin import CONFIG_FILE, JSON_FILE
from bpe_spark.tokenizer.files.sentencepiece import proto
from bpe_spark.tokenizer.tokenizer import Tokenizer


def portable_files(tokenizer: Tokenizer, **roles: int | None) -> dict[str, bytes]:
    """Our own file, and those that a trainer loads, with the IDs of `eos_token` and the like."""
    files = {MODEL_FILE: tokenizer.serialize()}
    if exported := tokenizer.tokenizer_json():
        names = {role: tokenizer.token_name(id_) for role, id_ in roles.items() if id_ is not None}
        files |= {JSON_FILE: exported, CONFIG_FILE: config_with({**names})}
    if original := tokenizer.proto():
        files[proto.MODEL_FILE] = original
    return with_leading_tokens(files, tokenizer.leading_tokens)
