"""The `convert` command: write a tokenizer in every format that gives the same IDs.

It can also add and rename tokens, and set the chat template. It needs no Spark.
"""

from dataclasses import replace

from bpe_spark.commands.arguments import ConvertArguments
from bpe_spark.commands.inputs import open_tokenizer
from bpe_spark.errors import Message, as_flag, named, printable, refusal
from bpe_spark.progress import log
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.identity import fingerprint, identity_of
from bpe_spark.storage.manifest import StoredManifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.chat_templates import read_setup
from bpe_spark.tokenizer.editing import token_changes, with_tokens
from bpe_spark.tokenizer.exports import vocabulary_files
from bpe_spark.tokenizer.io.hugging_face.settings import Settings, settings_with_tokens
from bpe_spark.tokenizer.io.origin import JSON_FILE
from bpe_spark.tokenizer.io.overrides import NUMBERED_TOKEN
from bpe_spark.tokenizer.io.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.folder import FORMAT, VERSION, TokenizerManifest
from bpe_spark.trainers.summary import warn_of_left_out


def convert_command(arguments: ConvertArguments) -> StoredManifest:
    # Load the tokenizer, and add or rename its tokens.
    original, new_special_tokens = _open_original(arguments)
    renames = arguments.renames
    changes = token_changes(original, renames, new_special_tokens, arguments.added_tokens)
    tokenizer = with_tokens(original, changes)
    eos = renames.get(original.eos or "", original.eos) if arguments.eos is None else arguments.eos
    _require_special(tokenizer, eos=eos, bos=arguments.bos, pad=arguments.pad)

    # Carry its settings over, with the changed tokens.
    setup = read_setup(arguments, arguments, tokenizer.added_tokens)
    settings = settings_with_tokens(
        Settings.of(original.origin, original.leading_tokens),
        original.special_tokens.keys(),
        changes,
        renames,
        keeps_templates=not setup.template,
    )

    # Export it.
    identity = identity_of(
        arguments,
        tokenizer=original.sha256,
        tokenizer_config=fingerprint(settings),
        chat_template=setup.template and fingerprint(setup.template),
    )
    destination = Destination(arguments.folder, arguments.overwrite)
    with OutputFolder(destination, FORMAT, VERSION, identity) as folder:
        if folder.finished:
            return folder.finished
        files, reasons = _export(tokenizer, eos)
        files = settings.applied_to(files, tokenizer.model, settings.end_token(arguments.eos, eos))
        files = setup.applied_to(files, tokenizer.special_tokens)
        manifest = TokenizerManifest(
            model=tokenizer.kind,
            vocab_size=tokenizer.vocab_size,
            pairs_ran_out=False,
            left_out={name: why.render(as_flag) for name, why in reasons.items()},
            weights=None,
        )
        stored = folder.finish(manifest, folder.write(files))

    warn_of_left_out(reasons)
    if new_tokens := [token for token in changes if token.id >= original.vocab_size]:
        listed = ", ".join(f"{token.content} ({token.id})" for token in new_tokens)
        log.info(printable(f"New tokens, which a model needs embeddings for: {listed}"))
    log.info(f"Wrote {', '.join(files)}: {arguments.folder}")
    return stored


def _open_original(arguments: ConvertArguments) -> tuple[Tokenizer, tuple[str, ...]]:
    """Load the tokenizer, and return it with the special tokens to add to it.

    The special tokens up to the last that is given with an ID describe the file, since a rank file
    lists none. Those after it are new.
    """
    tokens = arguments.special_tokens
    numbered = (count for count, token in enumerate(tokens, 1) if NUMBERED_TOKEN.fullmatch(token))
    existing = max(numbered, default=0)
    overrides = arguments.only(RuleOverrides, special_tokens=tokens[:existing])
    tokenizer = open_tokenizer(arguments.tokenizer, overrides, arguments, [arguments.folder])
    return tokenizer, tuple(dict.fromkeys(tokens[existing:]))


def _require_special(tokenizer: Tokenizer, **tokens: str | None) -> None:
    """Refuse an option, such as `eos`, whose token is not a special token of the tokenizer."""
    for option, token in tokens.items():
        if token is not None and token not in tokenizer.special_tokens:
            raise refusal(
                "The tokenizer has no special token {!r}. Give {} one that it has, or add it with "
                "{special_tokens}.",
                token,
                named(option),
            )


def _export(tokenizer: Tokenizer, eos: str | None) -> tuple[dict[str, bytes], dict[str, Message]]:
    """Return the files that can be written, and the reason for each that cannot."""
    if tokenizer.model is not None:
        model = replace(tokenizer.model, eos=eos)
        return tokenizer_files(model), left_out(model)
    files = vocabulary_files(tokenizer, {"eos_token": eos} if eos else {})
    reason = Message("only the sentencepiece library gives this model's IDs")
    return files, {} if JSON_FILE in files else {JSON_FILE: reason}
