"""The spec of a training run: all that decides a tokenizer, apart from its words."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import xxhash

from bpe_spark.errors import Message, named, refusal
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.storage.identity import fingerprint
from bpe_spark.tokenizer.editing import Editable, with_tokens
from bpe_spark.tokenizer.io.hugging_face.model_setup import ModelSetup
from bpe_spark.tokenizer.io.hugging_face.settings import Settings
from bpe_spark.tokenizer.io.native import write_model
from bpe_spark.tokenizer.io.overrides import NUMBERED_TOKEN
from bpe_spark.tokenizer.models.byte_bpe import (
    AddedToken,
    BpeModel,
    check_special_tokens,
    reserved_spellings,
)
from bpe_spark.tokenizer.models.kinds import BYTE_BPE, KINDS, NEVER, Kind
from bpe_spark.tokenizer.models.subword import Model, SubwordModel
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.criteria import BYTES, UNLIMITED, Criteria
from bpe_spark.trainers.extend import ByteExtension, Extension, SpaceExtension
from bpe_spark.trainers.options import DEFAULT_SPECIAL_TOKEN, TrainOptions
from bpe_spark.trainers.weights import count_unit
from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.rules import agreed_rules, given_rules, pre_tokenizer_of, vocabulary_rules
from bpe_spark.wordcount.table import WordTable

if TYPE_CHECKING:
    from bpe_spark.tokenizer.encoder.preparation import Preparation

_USUAL_EOS = (DEFAULT_SPECIAL_TOKEN, "</s>", "<eos>", "[SEP]")
_NO_SETUP = ModelSetup()


class SourceChoice(NamedTuple):
    """The sources that weights or parity apply to, in order. If none is named, all are."""

    kept: tuple[str, ...]
    named: tuple[str, ...]  # with those that a weight of 0 leaves out
    option: str  # the option that names them


@dataclass(frozen=True)
class TrainerSpec:
    """The options with their defaults filled in, and the rules and parent that go with them."""

    options: TrainOptions
    pre_tokenizer: PreTokenizer
    parent: Editable | None = None  # the tokenizer to extend or shrink
    settings: Settings | None = None  # the parent's config, templates and post-processor
    most_words: int = 0  # the most words in a learned token; 0 is no limit
    parallel: tuple[WordBatch, ...] = ()  # the words of each language's parallel text
    sources: SourceChoice | None = None  # if not the inputs or tables themselves
    setup: ModelSetup = _NO_SETUP

    @classmethod
    def agreed(
        cls, options: TrainOptions, parent: Editable | None = None, tables: Sequence[WordTable] = ()
    ) -> Self:
        """Build a spec whose rules agree with the options, the parent and the tables, or refuse."""
        claims = [("the command has", given_rules(options))]
        if parent:
            options = _for_parent(options, parent, tables)
            claims.append((f"{options.parent} has", asdict(parent.word_rules)))
        claims += [(f"{table.location} was counted with", table.rules) for table in tables]
        rules, kind = agreed_rules(claims), KINDS[options.model]
        bare = [table.location for table in tables if table.is_bare]
        if bare and kind.of_bytes and options.pattern is None and parent is None:
            problem = f"{bare[0]} has no manifest to say how its words were split"
            raise refusal("{}. Name the pattern with {pattern}.", problem)
        options = replace(options, **vocabulary_rules(rules))
        return cls(options, pre_tokenizer_of(rules, kind.pattern), parent)

    def __post_init__(self) -> None:
        if clashes := self.all_special_tokens.intersection(self.options.added_tokens or ()):
            raise refusal(
                "{!r} is a special token. Leave it out of {added_tokens}{}.",
                min(clashes),
                ", or change it with `bpe-spark convert` first" if self.parent else "",
            )
        check_special_tokens(self.special_tokens)
        check_special_tokens(self.options.added_tokens or ())
        if numbered := next(filter(NUMBERED_TOKEN.fullmatch, self.special_tokens), None):
            raise refusal(
                "Training numbers its own special tokens, so {!r} cannot have an ID. Leave the ID "
                "out of {special_tokens}, or give it together with {extend}.",
                numbered,
            )
        for option in ("eos", "bos", "pad"):
            if (token := getattr(self.options, option)) is not None:
                self.require_special(token, option)
        if self.options.shrink is not None:
            self._require_room_for_specials()
            return
        least = self.fixed_size(BYTES if self.traits.of_bytes else ())
        self.require_room(self.extension.size if self.extension else least)
        if not self.parent and (self.options.superwords_from or least) < least:
            raise refusal(
                "{superwords_from} cannot be below {:,}, the tokens that are not learned.", least
            )

    @property
    def traits(self) -> Kind:
        return KINDS[self.options.model]

    @property
    def keeps_inputs_apart(self) -> bool:
        """Whether each input needs a separate word table."""
        return self.sources is None and (self.options.is_weighted or bool(self.options.languages))

    @property
    def has_split_points(self) -> bool:
        """Whether a long document may be cut up for counting.

        It may not if the parent puts a space before a text, since each segment would get one.
        """
        is_spaced = self.parent is not None and self.parent.prefix != NEVER
        return self.pre_tokenizer.find_split_point is not None and not is_spaced

    @cached_property
    def preparation(self) -> "Preparation | None":
        """The steps that text takes before it is counted, or None if the rules say it all."""
        parent, added = self.parent, self._numbered_added_tokens(0)
        is_plain = not parent or (
            parent.prefix == NEVER
            and not parent.reads_space_sign
            and all(token.special for token in parent.added_tokens)
        )
        if is_plain and not added:
            return None
        from bpe_spark.tokenizer.encoder.preparation import Preparation

        if not parent:
            return Preparation(self.pre_tokenizer, added, (), NEVER, False, self.traits.of_bytes)
        inherited = Preparation.of(parent)
        added = self._numbered_added_tokens(parent.vocab_size)
        return replace(inherited, added_tokens=(*inherited.added_tokens, *added))

    @cached_property
    def parent_hash(self) -> str | None:
        return xxhash.xxh3_128_hexdigest(write_model(self.parent)) if self.parent else None

    @cached_property
    def extension(self) -> Extension[Any] | None:
        if self.parent is None:
            return None
        new = self._new_special_tokens, self.options.scripts, self.added_tokens
        if isinstance(self.parent, BpeModel):
            return ByteExtension(self.parent, *new)
        return SpaceExtension(self.parent, *new)

    def extending(self, shrunk: Editable) -> Self:
        """Return the spec of the step after shrinking, which adds tokens to the shrunk model."""
        options, size = self.options, shrunk.vocab_size + (self.options.add_tokens or 0)
        options = replace(
            options, extend=options.shrink, shrink=None, add_tokens=None, vocab_size=(size,)
        )
        return replace(self, options=options, parent=shrunk)

    def with_added_tokens(self, learned: Model) -> Model:
        """Put the new added tokens last, where learning left room for them."""
        if not (added := self._numbered_added_tokens(learned.vocab_size)):
            return learned
        if (model := with_tokens(Tokenizer.from_model(learned), added).model) is None:
            raise refusal("With these {added_tokens}, the kernel cannot run it. Change them.")
        return replace(model, eos=learned.eos)

    def _numbered_added_tokens(self, first_id: int) -> tuple[AddedToken, ...]:
        """Number the new added tokens from `first_id` on."""
        numbered = enumerate(self.added_tokens, first_id)
        return tuple(AddedToken(id_, text, special=False) for id_, text in numbered)

    @property
    def inherited_tokens(self) -> set[str]:
        """The parent's special and added tokens."""
        return {token.content for token in self.parent.added_tokens} if self.parent else set()

    @property
    def added_tokens(self) -> list[str]:
        """The added tokens that are not special, and that no parent has already."""
        known = self.inherited_tokens
        return [token for token in self.options.added_tokens or () if token not in known]

    @property
    def _new_special_tokens(self) -> list[str]:
        known = self.inherited_tokens
        return [token for token in self.special_tokens if token not in known]

    def _require_room_for_specials(self) -> None:
        new, room = [*self._new_special_tokens, *self.added_tokens], self.options.add_tokens or 0
        if len(new) > room:
            problem = f"{self.options.shrink} has no token {new[room]!r}"
            raise refusal("{}. Make room for it with {add_tokens}.", problem)

    @property
    def special_tokens(self) -> tuple[str, ...]:
        """The special tokens that the options name, then the reserved ones, but not `<unk>`."""
        options, tokens = self.options, self.options.special_tokens
        if tokens is None:
            tokens = () if self.parent else (DEFAULT_SPECIAL_TOKEN,)
        tokens = tuple(token for token in tokens if token != self.traits.unknown)
        return (*tokens, *(f"<|reserved_{n}|>" for n in range(options.reserved_tokens or 0)))

    @property
    def all_special_tokens(self) -> set[str]:
        """Every special token of the result, with the parent's and the unknown token."""
        if self.parent:
            return {*self._new_special_tokens, *self.parent.special_tokens}
        return {*self.special_tokens, *filter(None, [self.traits.unknown])}

    @property
    def eos(self) -> str | None:
        """The end-of-document token. A parent's is kept, and never guessed."""
        if self.options.eos is not None:
            return self.options.eos
        if self.parent:
            return self.parent.eos
        tokens = self.special_tokens[: -(self.options.reserved_tokens or 0) or None]
        others = sorted(tokens, key=lambda token: token in (self.options.bos, self.options.pad))
        return next((token for token in (*_USUAL_EOS, *others) if token in tokens), None)

    @property
    def count_unit(self) -> int:
        """What one occurrence counts for in the weighted words."""
        return count_unit(self.options.weights, self.options.temperature)

    @property
    def end_of_word(self) -> str:
        return str(self.options.setting("end_of_word", "none"))

    @property
    def byte_fallback(self) -> bool:
        return bool(self.options.setting("byte_fallback", False))

    @property
    def order(self) -> str:
        if self.options.languages:
            return "parity"
        return str(self.options.setting("score") or self.options.setting("ties", "ids"))

    @property
    def settled(self) -> dict[str, Any]:
        """The options' final values, for the run's identity.

        Spelling out a default therefore makes the same run as leaving it out.
        """
        options, sizes = self.options, self.options.vocab_size
        settled = ("special_tokens", "eos", "end_of_word", "byte_fallback", "order")
        parallel = [xxhash.xxh3_128_hexdigest(repr(w.to_dict()).encode()) for w in self.parallel]
        config = self.settings, self.setup.template
        return {
            **{name: getattr(self, name) for name in settled},
            **dict.fromkeys(("reserved_tokens", "ties", "score")),  # folded into the above
            **self.pre_tokenizer.identity,
            "parity_texts": parallel,
            "vocab_size": sizes if sizes[1:] else options.largest_size,
            "sources": self.sources and self.sources.kept,
            "character_coverage": options.setting("character_coverage", 1.0),
            "max_words_per_token": options.most_words,
            "parity_alpha": options.parity_share,
            "extend": self.parent_hash if options.shrink is None else None,
            "shrink": None if options.shrink is None else self.parent_hash,
            "chat_template": None,  # a checkpoint outlasts it, as it does the rest of the config
            "tokenizer_config": fingerprint(config) if any(config) else None,
        }

    def fixed_size(self, base: Sequence[bytes]) -> int:
        """Return how many tokens are not learned, given these base symbols."""
        has_unknown = self.traits.unknown is not None
        added = len(self.special_tokens) + len(self.added_tokens)
        return len(base) + 256 * self.byte_fallback + has_unknown + added

    def require_special(self, token: str, option: str) -> None:
        """Refuse an option that names a token which will not be a special token."""
        if token not in self.all_special_tokens:
            raise refusal(
                "The tokenizer will have no token {!r} for {}. Add it with {special_tokens}.",
                token,
                named(option),
            )

    def require_room(self, fixed_size: int) -> None:
        """Refuse a vocabulary size that is below the tokens that are not learned."""
        smallest = min(self.options.vocab_size, default=fixed_size)
        if smallest < fixed_size and self.parent:
            raise refusal(
                "The extension cannot have {:,} tokens: with none learned, it has at least {:,}. "
                "Raise {vocab_size} or {add_tokens}. For fewer, give {shrink}.",
                smallest,
                fixed_size,
            )
        if smallest < fixed_size:
            may_shrink = not self.traits.of_bytes and smallest > self.fixed_size(())
            raise refusal(
                "{vocab_size} cannot be {:,}: the tokens that are not learned need at least {:,}. "
                "Raise it{}.",
                smallest,
                fixed_size,
                Message(", or lower {character_coverage}") if may_shrink else "",
            )

    def criteria(self, base: tuple[bytes, ...], merges: int) -> Criteria:
        """Return the rules for learning up to `merges` tokens over these base symbols."""
        options = self.options
        return Criteria(
            merges,
            min(options.min_frequency * self.count_unit, UNLIMITED),
            min(options.max_token_length or UNLIMITED, UNLIMITED),
            frozenset(reserved_spellings([*self.all_special_tokens, *self.added_tokens])),
            tuple(map(str.encode, self.added_tokens)),
            base=base,
            kind=options.model,
            order=self.order,
        )

    def subword_model(self, tokens: Sequence[bytes], **learned: Any) -> SubwordModel:
        return SubwordModel(
            self.options.model,
            tuple(tokens),
            self.pre_tokenizer,
            self.special_tokens,
            self.eos,
            end_of_word=self.end_of_word,
            byte_fallback=self.byte_fallback,
            **learned,
        )


def _for_parent(
    options: TrainOptions, parent: Editable, tables: Sequence[WordTable]
) -> TrainOptions:
    """Return the options with the parent's kind of model, and `add_tokens` as a total size."""
    if options.model not in (BYTE_BPE, parent.kind):
        raise refusal("{} is a {} model. Leave {model} out.", options.parent, parent.kind)
    for table in tables if parent.reads_space_sign else ():
        if table.is_bare or table.rules["pattern"] != parent.word_rules.pattern:
            problem = f"{options.parent} has no pattern, and cuts words otherwise than those in"
            raise refusal("{} {}. Give {input} in place of {words}.", problem, table.location)
    if options.add_tokens and options.shrink is None:
        size = parent.vocab_size + options.add_tokens
        options = replace(options, add_tokens=None, vocab_size=(size,))
    return replace(options, model=parent.kind)
