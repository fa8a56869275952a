"""The convert stage: any tokenizer to every file that gives its IDs. It needs no Spark."""

from dataclasses import replace

from bpe_spark.errors import Message, as_flag, refusal
from bpe_spark.progress import log
from bpe_spark.stages.arguments import ConvertArguments
from bpe_spark.stages.opening import open_tokenizer
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.identity import fingerprint, identity_of
from bpe_spark.storage.manifest import Manifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.exports import portable_files
from bpe_spark.tokenizer.files.hugging_face.settings import Settings
from bpe_spark.tokenizer.files.origin import JSON_FILE
from bpe_spark.tokenizer.files.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.options import RuleFillers
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.folder import FORMAT, VERSION
from bpe_spark.training.summary import warn_of_left_out


def convert_stage(arguments: ConvertArguments) -> Manifest:
    output = arguments.folder
    tokenizer = open_tokenizer(arguments.tokenizer, arguments.only(RuleFillers), arguments, output)
    eos = tokenizer.eos if arguments.eos is None else arguments.eos
    if eos is not None and eos not in tokenizer.special_tokens:
        raise refusal("The tokenizer has no special token {!r}. Give {eos} one that it has.", eos)
    settings = Settings.of(tokenizer.origin, tokenizer.leading_tokens)
    identity = identity_of(
        arguments, tokenizer=tokenizer.sha256, tokenizer_config=fingerprint(settings)
    )
    with OutputFolder(
        Destination(output, arguments.overwrite), FORMAT, VERSION, identity
    ) as folder:
        if folder.finished:
            return folder.finished
        files, missing = _exports(tokenizer, eos)
        files = settings.applied_to(files, tokenizer.model, settings.end_token(arguments.eos, eos))
        body = {
            "model": tokenizer.kind,
            "vocab_size": tokenizer.vocab_size,
            "pairs_ran_out": False,
            "left_out": {name: why.render(as_flag) for name, why in missing.items()},
            "weights": None,
        }
        manifest = folder.finish(body, folder.write(files))
    warn_of_left_out(missing)
    log.info(f"Wrote {', '.join(files)}: {output}")
    return manifest


def _exports(tokenizer: Tokenizer, eos: str | None) -> tuple[dict[str, bytes], dict[str, Message]]:
    if (model := tokenizer.model) is not None:
        model = replace(model, eos=eos)
        return tokenizer_files(model), left_out(model)
    files = portable_files(tokenizer, eos_token=tokenizer.special_tokens.get(eos or ""))
    reason = Message("only the sentencepiece library gives this model's IDs")
    return files, {} if JSON_FILE in files else {JSON_FILE: reason}
