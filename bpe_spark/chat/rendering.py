"""A conversation as a document: its text, the template's own parts of it, and those to learn."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

from bpe_spark.chat.checks import omitted_values, refuse_spelled, require_well_written
from bpe_spark.chat.choosing import chosen_messages, samples_of, spans_of_chosen
from bpe_spark.chat.errors import ConversationError, UndecidedError, bad_record
from bpe_spark.chat.messages import Conversation, Json
from bpe_spark.chat.omissions import omission_error
from bpe_spark.chat.options import ALL, DROPPABLE, LAST
from bpe_spark.chat.probing import habits_of
from bpe_spark.chat.sandbox import Rendering, Sandbox, Span
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.chat.spellings import spellings_of
from bpe_spark.chat.tracing import Anchor, Omission, Tracer
from bpe_spark.chat.turns import TurnFinder
from bpe_spark.errors import Message

_USUAL_ROLES = ("system", "user", "assistant")
_QUESTION, _ANSWER = "\0", "\1"  # of a sample, which no template writes itself
_MOST_SEARCHES = 64  # each reads the whole text
_LEAST_TELLING = 12  # characters; a shorter system message may be found in the template's own text


class Rendered(NamedTuple):
    """The bounds of ranges are in bytes: a start, a stop, a start, and so on.

    A range of loss that stops past the text's end takes in the separator.
    """

    text: str
    markup: list[int]
    loss: list[int]
    is_partial: bool  # whether the template has left out something that it may


class _Written(NamedTuple):
    """One spelling of a conversation, as the template has written it."""

    spelling: Conversation
    rendering: Rendering
    anchors: list[Anchor]
    omissions: list[Omission]


class Renderer:
    """For one thread. Raises ConversationError or UndecidedError."""

    def __init__(self, settings: ChatSettings) -> None:
        self._settings = settings
        self.templates = {
            name: _ChatTemplate(own, settings) for name, own in settings.templates.items()
        }

    @property
    def variables(self) -> set[str]:
        """Those that the templates read."""
        return {name for own in self.templates.values() for name in own.sandbox.variables}

    def documents(self, conversation: Conversation) -> list[Rendered]:
        """Render the conversation whole, or once for each answer."""
        if not self._settings.sample_per_answer:
            return [self.render(conversation)]
        samples = list(samples_of(conversation)) or [conversation]  # which is then refused
        return [self.render(sample, (LAST,)) for sample in samples]

    def render(self, conversation: Conversation, loss_on: tuple[str, ...] = ()) -> Rendered:
        has_own = conversation.tools is not None and "tool_use" in self.templates
        template = self.templates["tool_use" if has_own else "default"]
        try:
            return template.render(conversation, loss_on or self._settings.loss_on)
        except RecursionError:
            raise bad_record("its messages or tools are nested too deeply") from None


class _ChatTemplate:
    def __init__(self, source: str, settings: ChatSettings) -> None:
        self._settings, now = settings, datetime.fromisoformat(settings.date or "2000-01-01")
        try:
            self.sandbox = Sandbox(source, now, settings.most_characters)
        except Exception as error:  # also from Python's compiler
            place = f" on line {line}" if (line := getattr(error, "lineno", None)) else ""
            raise bad_record("the chat template is not valid{}: {}", place, error) from None
        self._variables = {"documents": None, "tools": None} | _with_values(settings.variables)
        self._tracer = Tracer(self.sandbox.markers, settings.special_tokens)
        self._added_tokens = (*settings.special_tokens, *settings.ordinary_tokens)
        self.habits = habits_of(lambda sample: self._run(sample, is_prompted=False).text)
        sample = self._sample()
        self._turn_tokens = self._ordinary_turn_tokens(sample.text)
        learned = "".join(sample.text[start:stop] for start, stop in sample.generated)
        self._has_sound_tags = learned.count(_ANSWER) == 2 and _QUESTION not in learned
        guarded = (*settings.special_tokens, *self._turn_tokens)
        signs = {"</think>", *(token[:2] for token in guarded), *self.sandbox.markers}
        self._warning_sign = re.compile("|".join(map(re.escape, sorted(signs))))
        self._sign_starts = {sign[0] for sign in signs}
        self._first_characters = tuple({token[0] for token in guarded})
        self._turn_finders: dict[frozenset[tuple[str, bool]], TurnFinder] = {}

    def render(self, conversation: Conversation, loss_on: tuple[str, ...]) -> Rendered:
        if not (chosen := chosen_messages(conversation, loss_on)):
            roles = " or ".join(loss_on).replace(LAST, "last assistant")
            raise bad_record("it has nothing to learn from: no {} turn that counts", roles)
        is_by_tags = self._has_sound_tags and loss_on == ("assistant",)
        needs_anchors = not ((is_by_tags and not conversation.learning) or ALL in loss_on)
        written = self._faithfully(conversation, chosen, needs_anchors)
        text, anchors = written.rendering.text, written.anchors
        refuse_spelled(self._turn_tokens, text, anchors)
        loss = _joined([(0, len(text))] if ALL in loss_on else self._learned(written, chosen))
        if not loss:
            raise bad_record("it has nothing to learn from: the chat template marks none of it")

        markup = [0, *(bound for anchor in anchors for bound in anchor[:2]), len(text)]
        rest = text[loss[-1] :] if self.sandbox.has_generation_tags else text[loss[-1] :].strip()
        is_open = not rest and not text.rstrip().endswith(self._added_tokens)
        markup, loss = _in_bytes(text, markup, loss)
        if is_open:  # no token of the template's ends the last turn, so the separator does
            loss[-1] = markup[-1] + 1
        return Rendered(text, markup, loss, bool(written.omissions))

    def _learned(self, written: _Written, chosen: set[int]) -> list[Span]:
        (messages, *_), (text, generated), anchors, _ = written
        learned: list[Span] = []
        for role in {messages[number]["role"] for number in chosen}:
            if role == "assistant" and self.sandbox.has_generation_tags:
                spans = generated
            else:
                turns = self._turn_finder(written.spelling.variables or {})
                spans = turns.spans(text, anchors, messages, role)
            of_role = {number for number, message in enumerate(messages) if message["role"] == role}
            is_certain = of_role <= chosen and (not anchors or spans is not generated)
            learned += spans if is_certain else spans_of_chosen(spans, anchors, of_role, chosen)
        return learned

    def _turn_finder(self, variables: Json) -> TurnFinder:
        """A switch such as `enable_thinking` changes the headers."""
        used = self.sandbox.variables & variables.keys()
        switches = frozenset((own, variables[own]) for own in used if type(variables[own]) is bool)

        def traced(sample: Conversation, is_prompted: bool) -> tuple[str, list[Anchor]]:
            switched = sample._replace(variables=dict(switches))
            written = self._best_spelling(switched, set(), True, is_prompted)
            if any(omission.kind not in DROPPABLE for omission in written.omissions):
                raise ConversationError
            return written.rendering.text, written.anchors

        if switches not in self._turn_finders:
            self._turn_finders[switches] = TurnFinder(traced, self._added_tokens)
        return self._turn_finders[switches]

    def _sample(self) -> Rendering:
        pair = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _ANSWER}]
        try:
            return self._run(Conversation(pair * 2), is_prompted=False)
        except ConversationError:  # it has no such turns
            return Rendering("", [])

    def _ordinary_turn_tokens(self, sample: str) -> set[str]:
        """Those that start or end a turn but are not special, as DeepSeek's `<｜User｜>` is not."""
        if len(gaps := sample.replace(_ANSWER, _QUESTION).split(_QUESTION)) < 3:
            return set()
        into_answer, into_question = gaps[1:3]
        places = {own: into_answer.find(own) for own in self._added_tokens if own in into_answer}
        first = min(places, key=places.__getitem__, default=None)  # the rest may be `<think>`
        tags = (own for own in self._settings.ordinary_tokens if own.startswith(("<", "[")))
        return {tag for tag in tags if tag == first or tag in into_question}

    def _faithfully(
        self, conversation: Conversation, chosen: set[int], needs_anchors: bool
    ) -> _Written:
        written = self._best_spelling(conversation, chosen, needs_anchors, is_prompted=False)
        for omission in written.omissions:
            if omission.kind not in self._settings.may_drop:
                is_thought = omission.kind == "reasoning"
                remedies = self._ways_to_keep_reasoning(written, chosen) if is_thought else ()
                raise omission_error(omission, conversation, list(remedies))
        return written

    def _ways_to_keep_reasoning(self, written: _Written, chosen: set[int]) -> Iterator[Message]:
        """Name only those that would, since some templates drop even the last answer's."""
        whole = written.spelling
        lost = [own.message for own in written.omissions if own.kind == "reasoning"]

        def keeps(changed: Conversation, learned: set[int]) -> bool:
            try:
                omissions = self._best_spelling(changed, learned, False, False).omissions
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
        last = chosen_messages(whole._replace(learning={}), (LAST,))
        if last and last <= chosen and last.isdisjoint(lost):
            yield Message("the last answer alone by {loss_on:last}")

    def _best_spelling(
        self, conversation: Conversation, chosen: set[int], needs_anchors: bool, is_prompted: bool
    ) -> _Written:
        """Take the first spelling that is written whole, or else the one that loses least."""
        errors, partial_ones = [], []
        may_inline = "reasoning" not in self._settings.may_drop
        for spelling in spellings_of(conversation, self.habits, may_inline):
            try:
                written = self._write(spelling, chosen, needs_anchors, is_prompted)
            except ConversationError as error:
                errors.append(error)
                continue
            if not written.omissions:
                return written
            partial_ones.append(written)
        if not partial_ones:
            causes = list(map(str, errors))  # the commonest is the one that no spelling mends
            raise errors[causes.index(max(causes, key=causes.count))]
        return min(partial_ones, key=self._harm)

    def _harm(self, written: _Written) -> tuple[int, ...]:
        kinds = [omission.kind for omission in written.omissions]
        return tuple(
            sum(kind not in ok for kind in kinds) for ok in (DROPPABLE, self._settings.may_drop, ())
        )

    def _write(
        self, spelling: Conversation, chosen: set[int], needs_anchors: bool, is_prompted: bool
    ) -> _Written:
        rendering = self._run(spelling, is_prompted)
        if (anchors := self._plain_anchors(spelling, rendering.text, needs_anchors)) is not None:
            return _Written(spelling, rendering, anchors, [])

        def render(changed: Conversation) -> str:
            return self._run(changed, is_prompted).text

        require_well_written(spelling, rendering.text)
        anchors, omissions = self._tracer.trace(spelling, rendering.text, render)
        # A model does not see its earlier reasoning at inference either, if the template drops it.
        omissions = [o for o in omissions if o.kind != "reasoning" or o.message in chosen]
        return _Written(spelling, rendering, anchors, omissions + omitted_values(spelling, render))

    def _run(self, conversation: Conversation, is_prompted: bool) -> Rendering:
        messages, tools, documents, variables, _ = conversation
        given = self._variables | _with_values(variables) if variables else dict(self._variables)
        given |= {"messages": messages, "add_generation_prompt": is_prompted}
        given |= {"tools": tools or given["tools"], "documents": documents or given["documents"]}
        try:
            return self.sandbox.render(given)
        except UndecidedError:
            raise
        except Exception as error:  # a template may cause any
            cause = str(error)[:300].rstrip(".")
            raise bad_record("the chat template fails on it: {}", cause) from None

    def _plain_anchors(
        self, conversation: Conversation, text: str, needs_anchors: bool
    ) -> list[Anchor] | None:
        """Those that are needed, found by a search, which spares the second rendering.

        None unless it is all there, beyond doubt, and no part of it can be part of a special token.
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
            if start < 0 or content.endswith(self._first_characters):
                return None
            if message["role"] == "system" and (number or len(content) < _LEAST_TELLING):
                return None
            position = start + len(content)
            if needs_anchors and content:
                is_ambiguous = number >= _MOST_SEARCHES or text.find(content) < start
                if is_ambiguous or text.find(content, start + 1) >= 0:
                    return None
                anchors.append(Anchor(start, position, number))
            contents.append(content)
        joined = "\0".join(contents)
        may_warn = any(char in joined for char in self._sign_starts)  # far quicker than the regex
        return None if may_warn and self._warning_sign.search(joined) else anchors


def _with_values(variables: Json) -> Json:
    """Drop the tokens that have no value, so that a template cannot print them."""
    return {
        name: value
        for name, value in variables.items()
        if not (name.endswith("_token") and value is None) and (name, value) != ("eos_token", "")
    }


def _joined(spans: list[Span]) -> list[int]:
    bounds: list[int] = []
    for start, stop in sorted(spans):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        elif start < stop:
            bounds += [start, stop]
    return bounds


def _in_bytes(text: str, markup: list[int], loss: list[int]) -> tuple[list[int], list[int]]:
    if text.isascii():
        return markup, loss
    places = sorted({0, *markup, *loss})
    sizes = (
        len(text[start:stop].encode(errors="surrogatepass")) for start, stop in pairwise(places)
    )
    in_bytes = dict(zip(places, accumulate(sizes, initial=0), strict=True))
    return [in_bytes[place] for place in markup], [in_bytes[place] for place in loss]
