"""The convert stage: any tokenizer to every file that gives its IDs. It needs no Spark."""

from dataclasses import replace

from bpe_spark.commands.arguments import ConvertArguments
from bpe_spark.commands.chat_setup import read_setup
from bpe_spark.commands.inputs import open_tokenizer
from bpe_spark.errors import Message, as_flag, named, printable, refusal
from bpe_spark.progress import log
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.identity import fingerprint, identity_of
from bpe_spark.storage.manifest import Manifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.adding import token_changes, with_tokens
from bpe_spark.tokenizer.exports import vocabulary_files
from bpe_spark.tokenizer.io.hugging_face.renaming import settings_with_tokens
from bpe_spark.tokenizer.io.hugging_face.settings import Settings
from bpe_spark.tokenizer.io.origin import JSON_FILE
from bpe_spark.tokenizer.io.overrides import NUMBERED_TOKEN
from bpe_spark.tokenizer.io.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.folder import FORMAT, VERSION
from bpe_spark.trainers.summary import warn_of_left_out


def convert_command(arguments: ConvertArguments) -> Manifest:
    output, renames = arguments.folder, arguments.renames
    source, special = _open_source(arguments)
    changes = token_changes(source, renames, special, arguments.added_tokens)
    tokenizer = with_tokens(source, changes)
    eos = renames.get(source.eos or "", source.eos) if arguments.eos is None else arguments.eos
    for option, token in ("eos", eos), ("bos", arguments.bos), ("pad", arguments.pad):
        if token is not None and token not in tokenizer.special_tokens:
            raise refusal(
                "The tokenizer has no special token {!r}. Give {} one that it has, or add it with "
                "{special_tokens}.",
                *(token, named(option)),
            )
    setup = read_setup(arguments, arguments, tokenizer.added_tokens)
    settings = Settings.of(source.origin, source.leading_tokens)
    settings = settings_with_tokens(
        settings, source.special_tokens.keys(), changes, renames, keeps_templates=not setup.template
    )
    identity = identity_of(
        arguments,
        tokenizer=source.sha256,
        tokenizer_config=fingerprint(settings),
        chat_template=setup.template and fingerprint(setup.template),
    )
    with OutputFolder(
        Destination(output, arguments.overwrite), FORMAT, VERSION, identity
    ) as folder:
        if folder.finished:
            return folder.finished
        files, missing = _exports(tokenizer, eos)
        files = settings.applied_to(files, tokenizer.model, settings.end_token(arguments.eos, eos))
        files = setup.applied_to(files, tokenizer.special_tokens)
        body = {
            "model": tokenizer.kind,
            "vocab_size": tokenizer.vocab_size,
            "pairs_ran_out": False,
            "left_out": {name: why.render(as_flag) for name, why in missing.items()},
            "weights": None,
        }
        manifest = folder.finish(body, folder.write(files))
    warn_of_left_out(missing)
    if new := [f"{t.content} ({t.id})" for t in changes if t.id >= source.vocab_size]:
        log.info(printable(f"New tokens, which a model needs embeddings for: {', '.join(new)}"))
    log.info(f"Wrote {', '.join(files)}: {output}")
    return manifest


def _open_source(arguments: ConvertArguments) -> tuple[Tokenizer, tuple[str, ...]]:
    """Also return the special tokens to add. Those up to the last with an ID describe the file."""
    entries = arguments.special_tokens
    ends = (end for end, entry in enumerate(entries, 1) if NUMBERED_TOKEN.fullmatch(entry))
    described = max(ends, default=0)
    given = arguments.only(RuleOverrides, special_tokens=entries[:described])
    source = open_tokenizer(arguments.tokenizer, given, arguments, arguments.folder)
    return source, tuple(dict.fromkeys(entries[described:]))


def _exports(tokenizer: Tokenizer, eos: str | None) -> tuple[dict[str, bytes], dict[str, Message]]:
    if (model := tokenizer.model) is not None:
        model = replace(model, eos=eos)
        return tokenizer_files(model), left_out(model)
    files = vocabulary_files(tokenizer, {"eos_token": eos} if eos else {})
    reason = Message("only the sentencepiece library gives this model's IDs")
    return files, {} if JSON_FILE in files else {JSON_FILE: reason}
