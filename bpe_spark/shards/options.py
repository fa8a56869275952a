"""Declare and check the options of `encode`, `import`, `decode` and `mix`."""

import re
from typing import Any

from bpe_spark.errors import Message, named, refusal
from bpe_spark.options import Options, a_path, option, some_text, tuning
from bpe_spark.readers.options import ReadOptions, condition_of
from bpe_spark.shards.formats.registry import FORMATS, TOKEN_FORMATS
from bpe_spark.shards.layout import BEST_FIT, BRIDGE, CONCAT
from bpe_spark.tokenizer.options import EosOptions, Mode, SpecialOptions
from bpe_spark.weights import a_weight, by_name

SELECTABLE = ("tokens", "source", "id", "file", "line", "folder")  # by a mix
_INT32_MAX = 2**31 - 1
# Their files count tokens in 31 bits, or bytes in 32.
_LARGEST_SHARDS = {"llmc": _INT32_MAX, "mds": 2**29}


def nanotron_name(name: str) -> str:
    if not name or "|" in name or not name.isprintable():
        raise ValueError("a folder or a Hub name, on one line and without '|'")
    return name


class ShardOptions(Options):
    """The options that lay out documents in files, which `encode` and `mix` share."""

    format: str = option(
        "megatron", "Your trainer's format. Conversations get parquet.", choices=TOKEN_FORMATS
    )
    dtype: str | None = option(
        None, "The IDs' type. Default: the narrowest that fits.", choices=("uint16", "uint32")
    )
    shard_tokens: int = option(2**28, "The most tokens in one shard.", units=True, ge=1, lt=2**62)
    pack: int | None = option(
        None, "Pack the documents into rows of this many tokens.", ge=1, le=_INT32_MAX
    )
    packing: str | None = option(
        None,
        "concat runs on from row to row; best-fit cuts no document that fits a row. "
        "Default: best-fit for conversations, and else concat.",
        choices=(CONCAT, BEST_FIT),
    )
    pad: str | None = option(None, "The token that fills up rows. Default: the end token.", "TOKEN")
    pad_id: int | None = option(None, "The token that fills up rows, by its ID.", ge=0)
    pad_multiple: int | None = option(
        None, "Pad each sequence in Megatron-Bridge's rows to a multiple of this.", ge=1
    )
    tokenizer_name: str | None = option(
        None, "What nanotron will load the tokenizer by.", "NAME", check=nanotron_name
    )

    overlong: str | None = option(
        None,
        "What becomes of a conversation that is longer than a best-fit row. Default: an error.",
        choices=("truncate", "drop"),
    )
    deduplicate: bool = option(False, "Keep only the first of documents with the same text.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format is not None:  # a mix may leave it open, and take its sources' format
            self._check_format()
        self._require_at_most_one("pad", "pad_id")
        if self.overlong and (self.pack is None or self.packing == CONCAT):
            raise refusal(
                "{overlong} is for rows that cut no conversation. Use {pack} with "
                "{packing:best-fit}."
            )
        if self.pack is None:
            if self.has_pad:
                raise refusal("{pad} fills packed rows. Add {pack}.")
            if self.packing == BEST_FIT:
                raise refusal("{packing} arranges packed rows. Add {pack}.")
        elif self.pack > self.shard_tokens:
            raise refusal(
                "{pack} is above {shard_tokens}. Lower it, so that a row fits in a shard."
            )
        elif self.pack % (self.pad_multiple or 1):
            raise refusal("{pack} is not a multiple of {pad_multiple}. Change one of them.")

    def _check_format(self) -> None:
        if self.shard_tokens > (most := _LARGEST_SHARDS.get(self.format, self.shard_tokens)):
            raise refusal(
                "An {} shard holds up to {:,} tokens. Lower {shard_tokens}.", self.format, most
            )
        if self.tokenizer_name is not None and self.format != "nanotron":
            raise refusal("{tokenizer_name} goes into nanotron's metadata. Add {format:nanotron}.")
        if self.format == BRIDGE and (self.pack is None or self.packing == CONCAT):
            raise refusal("Megatron-Bridge reads packed rows. Use {pack} with {packing:best-fit}.")
        if self.pad_multiple and self.format != BRIDGE:
            raise refusal(
                "{pad_multiple} pads the sequences of Megatron-Bridge's rows. "
                "Add {format:megatron-bridge}, or leave it out."
            )
        if self.pack is not None and self.format == "megatron":
            raise refusal(
                "{pack} makes rows, and Megatron cuts its own. Choose another {format}, such as "
                "{format:parquet}."
            )

    def _require_at_most_one(self, *names: str) -> None:
        values = {name: getattr(self, name) for name in names}
        given = [
            named(name)
            for name, value in values.items()
            if value is not None and value is not False
        ]
        if given[1:]:
            raise refusal(
                "{} and {} contradict each other. Give one of them.", *(given[0], given[1])
            )

    def check_wide_ids(self) -> None:
        """Refuse 32-bit IDs for llm.c, unless the user asked for them."""
        if self.format == "llmc" and self.dtype is None:
            raise refusal(
                "The tokenizer has over 65,536 IDs, and the C loader of llm.c reads only 16-bit "
                "ones. For its Llama 3 script, which reads 32 bits, add {dtype:uint32}."
            )

    def packing_for(self, has_prompts: bool) -> str:
        """Choose the packing. By default, no answer is cut off from its prompt."""
        keeps_whole = self.pack and (has_prompts or self.overlong or self.format == BRIDGE)
        return self.packing or (BEST_FIT if keeps_whole else CONCAT)

    @property
    def has_pad(self) -> bool:
        return self.pad is not None or self.pad_id is not None

    @property
    def shard_capacity(self) -> int:
        """The tokens that fit in a shard, with room for the padding of its last row."""
        return self.shard_tokens - self.shard_tokens % (self.pack or 1)


class EncodeOptions(ShardOptions, EosOptions, SpecialOptions, Mode):
    """The options of `encode`. A token is given as text, such as `<|endoftext|>`, or by its ID."""

    eos_id: int | None = option(None, "The token that ends each document, by its ID.", ge=0)
    no_eos: bool = option(False, "Write no token after each document.")
    bos: str | None = option(
        None, "The token before each document. Default: the model's own, if any.", "TOKEN"
    )
    bos_id: int | None = option(None, "The token before each document, by its ID.", ge=0)
    no_bos: bool = option(False, "Write no token before each document.")
    allow_special: bool = option(
        None,
        "Encode text that spells a special token as that token, or as text. Default: as text, but "
        "stop if most documents spell one.",
    )
    shuffle: bool = option(False, "Shuffle all of the documents.")
    validation_fraction: float = option(
        0.0, "The share of documents to hold out for validation, such as 0.01.", ge=0, lt=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_at_most_one("eos", "eos_id", "no_eos")
        self._require_at_most_one("bos", "bos_id", "no_bos")
        if self.seed and not self.shuffle and self.dropout is None:
            raise refusal(
                "{seed} has nothing to seed. Add {shuffle:True} or {dropout}, or drop it."
            )
        if self.pack and self.no_eos and not self.has_pad:
            raise refusal("With {no_eos} no token fills the last packed row. Name one with {pad}.")

    @property
    def most_split_bytes(self) -> int:
        """The largest input split. At about four bytes a token, eight or more make a shard."""
        return self.shard_tokens // 2

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.shares)

    @property
    def shares(self) -> dict[str, float]:
        """Each split's share of the documents."""
        held_out = self.validation_fraction
        return {"train": 1 - held_out, "validation": held_out} if held_out else {"train": 1}


class ImportOptions(EosOptions):
    """The options of `import`."""

    input: tuple[Any, ...] = option(
        (), "Token files, or folders or globs of them.", "PATH", check=a_path, required=True
    )
    token_type: str | None = option(
        None,
        "The IDs' type, in files with no header. Default: the narrowest that fits.",
        choices=("uint16", "uint32"),
    )
    trust_tokenizer: bool = tuning(
        False, "Go on if the tokenizer would have encoded the files' text in another way."
    )
    eos_id: int | None = EncodeOptions.shared("eos_id")
    bos: str | None = EncodeOptions.shared("bos")
    bos_id: int | None = EncodeOptions.shared("bos_id")
    no_bos: bool = EncodeOptions.shared("no_bos")
    shard_tokens: int = EncodeOptions.shared("shard_tokens")


def _a_range(given: str) -> range:
    match = re.fullmatch(r"(\d*):(\d*)|(\d+)", given.replace("_", "").replace(",", ""))
    if match and match[3]:
        return range(int(match[3]), int(match[3]) + 1)
    if match and (wanted := range(int(match[1] or 0), int(match[2] or 2**62))):
        return wanted
    raise ValueError("a number from 0, or a range such as 100:200, which stops before 200")


class DecodeOptions(Options):
    documents: Any = option(None, "Only these documents.", "START:STOP", check=_a_range)
    token_range: Any = option(
        None, "Only these tokens, by document.", "START:STOP", check=_a_range, flag="tokens"
    )
    step: int | None = option(
        None, "Only the batch that ShardSampler gives after this many, and where it is from.", ge=0
    )
    global_batch_size: int | None = option(None, "For a step: its items, over all ranks.", ge=1)
    sequence_length: int | None = option(
        None, "For a step: the tokens in a window. Default: an item is a document.", ge=1
    )
    seed: int = option(0, "For a step: the sampler's seed.", ge=0)
    reshuffle: bool = option(False, "For a step: the sampler shuffled each stage.")
    split: str | None = option(
        None,
        "Only this split. Default: train for a range, and else both.",
        choices=("train", "validation"),
    )
    containing: str | None = option(
        None, "Only the documents with this text, and where each is from.", "TEXT", check=some_text
    )
    token_id: int | None = option(
        None, "Only the documents with this token, and where each is from.", ge=0
    )
    mask: bool = option(False, "Mark the ⟦parts that carry loss⟧, and show the separators.")
    provenance: bool = option(False, "Also print where each document is from.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.documents and self.token_range:
            raise refusal("Give {documents} or {token_range}, not both.")
        if self.step is None and (self.global_batch_size or self.sequence_length or self.reshuffle):
            raise refusal("{global_batch_size} and {sequence_length} describe a {step}. Add it.")
        if self.step is not None and not self.global_batch_size:
            raise refusal("{step} needs the run's {global_batch_size}, and any {sequence_length}.")
        if self.step is not None and (self.documents or self.token_range or self.is_search):
            raise refusal("{step} chooses what is printed. Leave out any range or search.")
        if self.is_search and self.token_range:
            raise refusal("A search gives whole documents. Use {documents} for {token_range}.")

    @property
    def is_search(self) -> bool:
        return self.containing is not None or self.token_id is not None

    @property
    def is_traced(self) -> bool:
        return self.provenance or self.is_search or self.step is not None


def _a_condition_on_shards(sql: str) -> str:
    import pyarrow as pa

    condition = condition_of(sql)
    if not set(condition.fields) <= set(SELECTABLE):
        raise ValueError(f"a condition on {', '.join(SELECTABLE)}: shards keep no other field")
    types = {name: pa.int64() if name in ("tokens", "line") else pa.string() for name in SELECTABLE}
    if cause := condition.type_error(types):
        raise ValueError(f"a condition whose types agree, with a cast if need be ({cause})")
    return sql


def _a_selection(given: str) -> str:
    if not (match := re.fullmatch(r"([\w.-]+)=(.+)", given, re.DOTALL)):
        raise ValueError("a name and a condition, as in 'long=tokens >= 8192'")
    _a_condition_on_shards(match[2])
    return given


class MixOptions(ShardOptions):
    """The options of `mix`."""

    shards: tuple[Any, ...] = option(
        (), "Finished folders of shards.", "DIR", check=a_path, required=True
    )
    validation_shards: tuple[Any, ...] = option(
        (), "Folders for validation alone. Their texts are never trained on.", "DIR", check=a_path
    )
    names: tuple[str, ...] = option(
        (),
        "What to call each folder, in order, with those for validation last. Default: its path.",
        "NAME",
        flag="name",
        check=some_text,
    )
    after: tuple[Any, ...] = option(
        (),
        "An earlier stage, whose documents come again only after all others.",
        "DIR",
        check=a_path,
    )
    where: str | None = option(
        None,
        "Keep the documents that match, as in 'tokens >= 64'.",
        "SQL",
        check=_a_condition_on_shards,
        if_repeated=Message("Join the conditions with AND."),
    )
    select: tuple[str, ...] = option(
        (),
        "Make a source of the documents that match, as in 'long=tokens >= 8192'.",
        "NAME=SQL",
        check=_a_selection,
    )
    exclude_ids: Any = ReadOptions.shared("exclude_ids")
    allow_unmatched_list: bool = ReadOptions.shared("allow_unmatched_list")
    allow_missing_ids: bool = ReadOptions.shared("allow_missing_ids")
    weights: tuple[Any, ...] = option(
        (),
        "Each folder's share of the tokens, in order, or each named source's. Default: its size.",
        "[SOURCE=]W",
        flag="weight",
        check=a_weight(1e-18, 1e18, zero_alone=True),
    )
    temperature: float | None = option(
        None,
        "Above 1, evens out the shares: each is its size to the power 1/N.",
        ge=0.001,
        le=10**9,
    )
    tokens: int | None = option(
        None,
        "Training tokens to write. Default: all that need no document twice.",
        units=True,
        ge=1,
    )
    max_repeats: float = option(
        4, "The most times that a source may be drawn, in all stages.", gt=0, le=10**6
    )
    seed: int | None = option(
        None, "The seed of the draw and the shuffle. Default: 0.", ge=0, lt=2**64
    )
    shuffle: bool | None = option(
        None, "Shuffle the mix. Default: yes, unless it is one whole folder as it is."
    )
    loss_on: tuple[str, ...] = option(
        (), "Drop the loss masks, so that all tokens are learned.", choices=("all",)
    )
    format: str = option(
        None,
        "The shards' format; index copies no token. Default: the first folder's.",
        choices=FORMATS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.shards:
            raise refusal("Give {shards} at least one folder.")
        if not by_name("weights", self.weights):
            self.require_one_for_each("weights", "shards")
        if self.names and len(self.names) != len(self.shards) + len(self.validation_shards):
            raise refusal(
                "Give one {names} for each of {shards} and then {validation_shards}, or none."
            )
        names = [*self.names, *(given.partition("=")[0] for given in self.select)]
        for name in (name for name in names if names.count(name) > 1):
            raise refusal("Two sources are called {!r}. Give each a name of its own.", name)
        for name in self.selections.keys() - by_name("weights", self.weights).keys():
            raise refusal("The selection {!r} has no weight. Name it in {weights}.", name)

    @property
    def selections(self) -> dict[str, str]:
        """Each selection's condition, by its name."""
        return dict(given.split("=", 1) for given in self.select)

    @property
    def weighs_inner_sources(self) -> bool:
        """Whether shares go by the documents' own sources, and not by folder."""
        evens_one = len(self.shards) == 1 and self.temperature is not None
        return evens_one or bool(by_name("weights", self.weights))

    @property
    def is_conversion(self) -> bool:
        """Whether the mix is one folder with no draw from it."""
        is_drawn = self.tokens or self.seed is not None or self.after or self.weighs_inner_sources
        return len(self.shards) == 1 and not is_drawn

    @property
    def is_shuffled(self) -> bool:
        return not self.is_conversion if self.shuffle is None else self.shuffle
