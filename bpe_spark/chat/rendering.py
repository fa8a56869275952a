"""Render a conversation as a document: its text, its markup and the ranges to learn.

The *markup* is what the template wrote itself. Special tokens count only there, so that a message
cannot forge a turn. With a simple template:

    text     <|user|>Hi<|end|><|assistant|>Hello<|end|>
    markup   ^^^^^^^^  ^^^^^^^^^^^^^^^^^^^^     ^^^^^^^
    loss                                   ^^^^^^^^^^^^
"""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

from bpe_spark.chat.anchors import Anchor, Omission, Tracer
from bpe_spark.chat.checks import (
    omission_error,
    omitted_values,
    refuse_misprints,
    refuse_turn_tokens,
)
from bpe_spark.chat.errors import ConversationError, UndecidedError, bad_record
from bpe_spark.chat.loss import messages_to_learn, samples_of, spans_to_learn
from bpe_spark.chat.messages import Conversation, Json
from bpe_spark.chat.options import ALL, DROPPABLE, LAST
from bpe_spark.chat.sandbox import Rendering, Sandbox, Span
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.chat.turns import TurnFinder
from bpe_spark.chat.variants import detect_style, variants_of
from bpe_spark.errors import Message

_USUAL_ROLES = ("system", "user", "assistant")
_QUESTION, _ANSWER = "\0", "\1"  # a sample's texts, which no template writes itself
_MOST_SEARCHES = 64  # each reads the whole text
_SHORTEST_SYSTEM_TEXT = 12  # characters; a search may find a shorter one in the markup


class Rendered(NamedTuple):
    """A conversation as one document.

    `markup` and `loss` are bounds in bytes: a start, a stop, a start, and so on. A range of loss
    that stops past the text's end takes in the separator that follows the document.
    """

    text: str
    markup: list[int]
    loss: list[int]
    is_partial: bool  # whether the template left out something that `may_drop` allows


class _Written(NamedTuple):
    """One variant of a conversation, as the template has written it."""

    variant: Conversation
    rendering: Rendering
    anchors: list[Anchor]
    omissions: list[Omission]


class Renderer:
    """Renders conversations, for one thread. It raises ConversationError or UndecidedError."""

    def __init__(self, settings: ChatSettings) -> None:
        self._settings = settings
        self.templates = {
            name: _ChatTemplate(source, settings) for name, source in settings.templates.items()
        }

    @property
    def variables(self) -> set[str]:
        """The names of the variables that the templates read."""
        return {name for template in self.templates.values() for name in template.sandbox.variables}

    def documents(self, conversation: Conversation) -> list[Rendered]:
        """Render the conversation whole, or once for each answer."""
        if not self._settings.sample_per_answer:
            return [self.render(conversation)]
        samples = list(samples_of(conversation)) or [conversation]  # with no answer, it is refused
        return [self.render(sample, (LAST,)) for sample in samples]

    def render(self, conversation: Conversation, loss_on: tuple[str, ...] = ()) -> Rendered:
        """Render one document. `loss_on` overrides that of the settings."""
        uses_tool_template = conversation.tools is not None and "tool_use" in self.templates
        template = self.templates["tool_use" if uses_tool_template else "default"]
        try:
            return template.render(conversation, loss_on or self._settings.loss_on)
        except RecursionError:
            raise bad_record("its messages or tools are nested too deeply") from None


class _ChatTemplate:
    """One chat template, with what rendering samples has shown about it."""

    def __init__(self, source: str, settings: ChatSettings) -> None:
        self._settings, now = settings, datetime.fromisoformat(settings.date or "2000-01-01")
        try:
            self.sandbox = Sandbox(source, now, settings.most_characters)
        except Exception as error:  # also from Python's compiler
            place = f" on line {line}" if (line := getattr(error, "lineno", None)) else ""
            raise bad_record("the chat template is not valid{}: {}", place, error) from None
        variables = _without_unset_tokens(settings.variables)
        self._variables = {"documents": None, "tools": None} | variables
        self._tracer = Tracer(self.sandbox.markers, settings.special_tokens)
        self._added_tokens = (*settings.special_tokens, *settings.ordinary_tokens)
        self.style = detect_style(lambda sample: self._run(sample, is_prompted=False).text)
        sample = self._render_sample()
        self._turn_tokens = self._ordinary_turn_tokens(sample.text)
        learned = "".join(sample.text[start:stop] for start, stop in sample.generated)
        self._tags_mark_only_answers = learned.count(_ANSWER) == 2 and _QUESTION not in learned
        # A message with any of these texts is traced, as it may hold a token or a marker.
        guarded = (*settings.special_tokens, *self._turn_tokens)
        risky = {"</think>", *(token[:2] for token in guarded), *self.sandbox.markers}
        self._risky_text = re.compile("|".join(map(re.escape, sorted(risky))))
        self._risky_characters = {text[0] for text in risky}
        self._token_starts = tuple({token[0] for token in guarded})
        self._turn_finders: dict[frozenset[tuple[str, bool]], TurnFinder] = {}

    def render(self, conversation: Conversation, loss_on: tuple[str, ...]) -> Rendered:
        if not (chosen := messages_to_learn(conversation, loss_on)):
            roles = " or ".join(loss_on).replace(LAST, "last assistant")
            raise bad_record("it has nothing to learn from: no {} turn that counts", roles)
        tags_decide = self._tags_mark_only_answers and loss_on == ("assistant",)
        needs_anchors = not ((tags_decide and not conversation.loss_keys) or ALL in loss_on)
        written = self._write_or_refuse(conversation, chosen, needs_anchors)
        text, anchors = written.rendering.text, written.anchors
        refuse_turn_tokens(self._turn_tokens, text, anchors)
        loss = _merged_bounds(
            [(0, len(text))] if ALL in loss_on else self._learned_spans(written, chosen)
        )
        if not loss:
            raise bad_record("it has nothing to learn from: the chat template marks none of it")

        markup = [0, *(bound for anchor in anchors for bound in anchor[:2]), len(text)]
        rest = text[loss[-1] :] if self.sandbox.has_generation_tags else text[loss[-1] :].strip()
        lacks_end_token = not rest and not text.rstrip().endswith(self._added_tokens)
        markup, loss = _in_bytes(text, markup, loss)
        if lacks_end_token:  # then the separator ends the last turn, and is learned
            loss[-1] = markup[-1] + 1
        return Rendered(text, markup, loss, bool(written.omissions))

    def _learned_spans(self, written: _Written, chosen: set[int]) -> list[Span]:
        """Find the chosen messages' turns, by the template's tags or else by a TurnFinder."""
        messages, anchors = written.variant.messages, written.anchors
        text, generated = written.rendering
        learned: list[Span] = []
        for role in {messages[number]["role"] for number in chosen}:
            if role == "assistant" and self.sandbox.has_generation_tags:
                spans = generated
            else:
                turns = self._turn_finder(written.variant.variables or {})
                spans = turns.spans(text, anchors, messages, role)
            of_role = {number for number, message in enumerate(messages) if message["role"] == role}
            is_certain = of_role <= chosen and (not anchors or spans is not generated)
            learned += spans if is_certain else spans_to_learn(spans, anchors, of_role, chosen)
        return learned

    def _turn_finder(self, variables: Json) -> TurnFinder:
        """Return the TurnFinder for these variables. A switch may change the turns' headers."""
        used = self.sandbox.variables & variables.keys()
        switches = frozenset(
            (name, variables[name]) for name in used if type(variables[name]) is bool
        )

        def traced(sample: Conversation, is_prompted: bool) -> tuple[str, list[Anchor]]:
            switched = sample._replace(variables=dict(switches))
            written = self._write_best_variant(
                switched, set(), needs_anchors=True, is_prompted=is_prompted
            )
            if any(omission.kind not in DROPPABLE for omission in written.omissions):
                raise ConversationError
            return written.rendering.text, written.anchors

        if switches not in self._turn_finders:
            self._turn_finders[switches] = TurnFinder(traced, self._added_tokens)
        return self._turn_finders[switches]

    def _render_sample(self) -> Rendering:
        """Render two questions and answers, or return nothing if the template refuses them."""
        pair = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _ANSWER}]
        try:
            return self._run(Conversation(pair * 2), is_prompted=False)
        except ConversationError:
            return Rendering("", [])

    def _ordinary_turn_tokens(self, sample: str) -> set[str]:
        """Find the turn tokens that are not special, such as DeepSeek's `<｜User｜>`."""
        if len(gaps := sample.replace(_ANSWER, _QUESTION).split(_QUESTION)) < 3:
            return set()
        into_answer, into_question = gaps[1:3]
        places = {
            token: into_answer.find(token) for token in self._added_tokens if token in into_answer
        }
        first = min(places, key=places.__getitem__, default=None)  # the rest may be `<think>`
        tags = (token for token in self._settings.ordinary_tokens if token.startswith(("<", "[")))
        return {tag for tag in tags if tag == first or tag in into_question}

    def _write_or_refuse(
        self, conversation: Conversation, chosen: set[int], needs_anchors: bool
    ) -> _Written:
        """Write the best variant, and refuse it if it lacks more than `may_drop` allows."""
        written = self._write_best_variant(conversation, chosen, needs_anchors, is_prompted=False)
        for omission in written.omissions:
            if omission.kind not in self._settings.may_drop:
                is_thought = omission.kind == "reasoning"
                remedies = self._ways_to_keep_reasoning(written, chosen) if is_thought else ()
                raise omission_error(omission, conversation, list(remedies))
        return written

    def _ways_to_keep_reasoning(self, written: _Written, chosen: set[int]) -> Iterator[Message]:
        """Yield the options that would keep the reasoning which the template drops.

        Each is tried first, since some templates drop even the last answer's reasoning.
        """
        whole = written.variant
        lost = [omission.message for omission in written.omissions if omission.kind == "reasoning"]

        def keeps(changed: Conversation, learned: set[int]) -> bool:
            try:
                omissions = self._write_best_variant(
                    changed, learned, needs_anchors=False, is_prompted=False
                ).omissions
            except ConversationError:
                return False
            return all(omission.kind != "reasoning" for omission in omissions)

        is_switched = "enable_thinking" in self.sandbox.variables
        variables = {"enable_thinking": True} | (whole.variables or {})
        if is_switched and keeps(whole._replace(variables=variables), chosen):
            yield Message("it with {template_variables} enable_thinking=true")
        ends = {min(lost), max(lost)}
        if all(keeps(whole._replace(messages=whole.messages[: n + 1]), {n}) for n in ends):
            way = Message("each answer with its own by {sample_per_answer:True}")
            is_default = self._settings.loss_on == ("assistant",)
            yield way if is_default else Message("{} in place of {loss_on}", way)
        last = messages_to_learn(whole._replace(loss_keys={}), (LAST,))
        if last and last <= chosen and last.isdisjoint(lost):
            yield Message("the last answer alone by {loss_on:last}")

    def _write_best_variant(
        self, conversation: Conversation, chosen: set[int], needs_anchors: bool, is_prompted: bool
    ) -> _Written:
        """Return the first variant that is written whole, or else the one that loses least.

        `is_prompted` adds the prompt for the next answer, as at inference.
        """
        errors, incomplete = [], []
        may_inline = "reasoning" not in self._settings.may_drop
        for variant in variants_of(conversation, self.style, may_inline):
            try:
                written = self._write(variant, chosen, needs_anchors, is_prompted)
            except ConversationError as error:
                errors.append(error)
                continue
            if not written.omissions:
                return written
            incomplete.append(written)
        if not incomplete:
            causes = list(map(str, errors))  # no variant mends the commonest cause
            raise errors[causes.index(max(causes, key=causes.count))]
        return min(incomplete, key=self._omission_counts)

    def _omission_counts(self, written: _Written) -> tuple[int, ...]:
        """Count omissions, worst first: never allowed, not allowed by the user, and all."""
        kinds = [omission.kind for omission in written.omissions]
        return tuple(
            sum(kind not in allowed for kind in kinds)
            for allowed in (DROPPABLE, self._settings.may_drop, ())
        )

    def _write(
        self, variant: Conversation, chosen: set[int], needs_anchors: bool, is_prompted: bool
    ) -> _Written:
        """Render one variant, and find its anchors and its omissions."""
        rendering = self._run(variant, is_prompted)
        if (anchors := self._anchors_by_search(variant, rendering.text, needs_anchors)) is not None:
            return _Written(variant, rendering, anchors, [])

        def render(changed: Conversation) -> str:
            return self._run(changed, is_prompted).text

        refuse_misprints(variant, rendering.text)
        anchors, omissions = self._tracer.trace(variant, rendering.text, render)
        # A model does not see its earlier reasoning at inference either, if the template drops it.
        omissions = [o for o in omissions if o.kind != "reasoning" or o.message in chosen]
        return _Written(variant, rendering, anchors, omissions + omitted_values(variant, render))

    def _run(self, conversation: Conversation, is_prompted: bool) -> Rendering:
        """Run the template on a conversation. Any failure of the template makes a bad record."""
        messages, tools, documents, variables, _ = conversation
        context = self._variables | _without_unset_tokens(variables or {})
        context |= {"messages": messages, "add_generation_prompt": is_prompted}
        context["tools"] = tools or context["tools"]
        context["documents"] = documents or context["documents"]
        try:
            return self.sandbox.render(context)
        except UndecidedError:
            raise
        except Exception as error:  # a template may cause any
            cause = str(error)[:300].rstrip(".")
            raise bad_record("the chat template fails on it: {}", cause) from None

    def _anchors_by_search(
        self, conversation: Conversation, text: str, needs_anchors: bool
    ) -> list[Anchor] | None:
        """Find a simple conversation's anchors by searching, which spares a second rendering.

        Return None unless every message is in the text beyond doubt, and none could be part of a
        special token or a marker. Without `needs_anchors`, only check that and return an empty
        list.
        """
        variables = (conversation.variables or {}).values()
        has_texts = any(value and value is not True for value in variables)
        if conversation.tools or conversation.documents or has_texts:
            return None
        position, contents, anchors = 0, [], []
        for number, message in enumerate(conversation.messages):
            content, is_usual = message.get("content"), message["role"] in _USUAL_ROLES
            if len(message) != 2 or not is_usual or type(content) is not str:
                return None
            content = content.strip()
            start = text.find(content, position)
            if start < 0 or content.endswith(self._token_starts):
                return None
            if message["role"] == "system" and (number or len(content) < _SHORTEST_SYSTEM_TEXT):
                return None
            position = start + len(content)
            if needs_anchors and content:
                is_ambiguous = number >= _MOST_SEARCHES or text.find(content) < start
                if is_ambiguous or text.find(content, start + 1) >= 0:
                    return None
                anchors.append(Anchor(start, position, number))
            contents.append(content)
        all_content = "\0".join(contents)
        # Looking for single characters first is far quicker than the regex.
        may_be_risky = any(char in all_content for char in self._risky_characters)
        return None if may_be_risky and self._risky_text.search(all_content) else anchors


def _without_unset_tokens(variables: Json) -> Json:
    """Drop the tokens that have no value, so that a template cannot print them."""
    return {
        name: value
        for name, value in variables.items()
        if not (name.endswith("_token") and value is None) and (name, value) != ("eos_token", "")
    }


def _merged_bounds(spans: list[Span]) -> list[int]:
    """Merge the spans that touch or overlap, and return their bounds as a flat list."""
    bounds: list[int] = []
    for start, stop in sorted(spans):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        elif start < stop:
            bounds += [start, stop]
    return bounds


def _in_bytes(text: str, markup: list[int], loss: list[int]) -> tuple[list[int], list[int]]:
    """Convert both lists of bounds from characters to UTF-8 bytes."""
    if text.isascii():
        return markup, loss
    places = sorted({0, *markup, *loss})
    sizes = (
        len(text[start:stop].encode(errors="surrogatepass")) for start, stop in pairwise(places)
    )
    in_bytes = dict(zip(places, accumulate(sizes, initial=0), strict=True))
    return [in_bytes[place] for place in markup], [in_bytes[place] for place in loss]
