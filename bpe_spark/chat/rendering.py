"""A conversation as a document: its text, the template's own parts of it, and those to learn."""

from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

from bpe_spark.chat.checks import drops_extras, refuse_spelled, require_whole
from bpe_spark.chat.messages import Conversation, ConversationError, Json, forms_of
from bpe_spark.chat.options import ALL
from bpe_spark.chat.sandbox import Rendering, Sandbox, Span
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.chat.tracing import Anchor, Trace, Tracer, touches
from bpe_spark.chat.turns import TurnFinder

_USUAL_ROLES = ("system", "user", "assistant")
_MOST_SEARCHES = 64  # each reads the whole text


class Rendered(NamedTuple):
    """The bounds of ranges are in bytes: a start, a stop, a start, and so on.

    A range of loss that stops past the text's end takes in the separator.
    """

    text: str
    markup: list[int]
    loss: list[int]
    drops_text: bool  # a system message, tools, the text beside a call, or the last reasoning


class Renderer:
    """For one thread. Raises ConversationError."""

    def __init__(self, settings: ChatSettings) -> None:
        self.templates = {
            name: _ChatTemplate(own, settings) for name, own in settings.templates.items()
        }

    @property
    def variables(self) -> set[str]:
        """Those that the templates read."""
        return {name for own in self.templates.values() for name in own.sandbox.variables}

    def render(self, conversation: Conversation) -> Rendered:
        has_own = conversation.tools is not None and "tool_use" in self.templates
        try:
            return self.templates["tool_use" if has_own else "default"].render(conversation)
        except RecursionError:
            raise ConversationError("its messages or tools are nested too deeply") from None


class _ChatTemplate:
    def __init__(self, source: str, settings: ChatSettings) -> None:
        self._settings, now = settings, datetime.fromisoformat(settings.date or "2000-01-01")
        try:
            self.sandbox = Sandbox(source, now, settings.most_characters)
        except Exception as error:  # also from Python's compiler
            place = f" on line {line}" if (line := getattr(error, "lineno", None)) else ""
            raise ConversationError(f"the chat template is not valid{place}: {error}") from None
        self._tracer = Tracer(self.sandbox.markers, settings.special_tokens)
        self._added_tokens = (*settings.special_tokens, *settings.ordinary_tokens)
        self._turn_tokens = self._ordinary_turn_tokens()
        guarded = (*settings.special_tokens, *self._turn_tokens)
        self._warning_signs = {token[:2] for token in guarded} | self.sandbox.markers
        self._first_characters = tuple({token[0] for token in guarded})
        self._turn_finders: dict[frozenset[tuple[str, bool]], TurnFinder] = {}
        tagged = {"assistant"} if self.sandbox.has_generation_tags else set()
        self._traced_roles = set() if ALL in settings.loss_on else set(settings.loss_on) - tagged

    def render(self, conversation: Conversation) -> Rendered:
        rendering, trace = self._faithfully(conversation)
        text = rendering.text
        refuse_spelled(self._turn_tokens, text, trace.anchors)
        loss = _joined(self._learned(conversation, rendering, trace.anchors))
        if not loss:
            roles = " or ".join(self._settings.loss_on)
            raise ConversationError(f"it has nothing to learn from: no {roles} turn that counts")
        markup = [0, *(bound for anchor in trace.anchors for bound in anchor[:2]), len(text)]
        rest = text[loss[-1] :].strip() if self._traced_roles else text[loss[-1] :]
        is_open = not rest and not text.rstrip().endswith(self._added_tokens)
        markup, loss = _in_bytes(text, markup, loss)
        if is_open:  # no token of the template's ends the last turn, so the separator does
            loss[-1] = markup[-1] + 1
        return Rendered(text, markup, loss, bool(trace.lost) or drops_extras(conversation, text))

    def _learned(
        self, conversation: Conversation, rendering: Rendering, anchors: list[Anchor]
    ) -> list[Span]:
        if ALL in self._settings.loss_on:
            return [(0, len(rendering.text))]
        spans = rendering.generated if "assistant" in self._settings.loss_on else []
        for role in self._traced_roles:
            turns = self._turn_finder(conversation.variables or {})
            spans += turns.spans(rendering.text, anchors, conversation.messages, role)
        return _without_weightless(spans, conversation.messages, anchors) if anchors else spans

    def _turn_finder(self, variables: Json) -> TurnFinder:
        """A switch such as `enable_thinking` changes the headers."""
        used = self.sandbox.variables & variables.keys()
        switches = frozenset((own, variables[own]) for own in used if type(variables[own]) is bool)

        def traced(sample: Conversation, is_prompted: bool) -> tuple[str, list[Anchor]]:
            switched = sample._replace(variables=dict(switches))
            rendering, trace = self._faithfully(switched, is_prompted)
            return rendering.text, trace.anchors

        if switches not in self._turn_finders:
            self._turn_finders[switches] = TurnFinder(traced, self._added_tokens)
        return self._turn_finders[switches]

    def _ordinary_turn_tokens(self) -> set[str]:
        """Those that start or end a turn but are not special, as DeepSeek's `<｜User｜>` is not."""
        question, answer = ({"role": role, "content": "\0"} for role in ("user", "assistant"))
        try:
            text = self._run(Conversation([question, answer] * 2), is_prompted=False).text
            _, into_answer, into_question, *_ = text.split("\0")
        except (ConversationError, ValueError):  # it has no such turns
            return set()
        places = {own: into_answer.find(own) for own in self._added_tokens if own in into_answer}
        first = min(places, key=places.__getitem__, default=None)  # the rest may be `<think>`
        tags = (own for own in self._settings.ordinary_tokens if own.startswith(("<", "[")))
        return {tag for tag in tags if tag == first or tag in into_question}

    def _faithfully(
        self, conversation: Conversation, is_prompted: bool = False
    ) -> tuple[Rendering, Trace]:
        """In the first form that the template takes, and writes whole."""
        errors = []
        for form in forms_of(conversation):
            try:
                rendering = self._run(form, is_prompted)
                if (anchors := self._plain_anchors(form, rendering.text)) is not None:
                    return rendering, Trace(anchors, [])
                trace = self._tracer.trace(
                    form, rendering.text, lambda own: self._run(own, is_prompted).text
                )
                require_whole(form, rendering.text, trace)
            except ConversationError as error:
                errors.append(error)
            else:
                return rendering, trace
        raise errors[0]

    def _run(self, conversation: Conversation, is_prompted: bool) -> Rendering:
        given = {
            "documents": None,
            **self._settings.variables,
            **(conversation.variables or {}),
            "add_generation_prompt": is_prompted,
        }
        given["messages"], given["tools"] = (
            conversation.messages,
            conversation.tools or given.get("tools"),
        )
        try:
            return self.sandbox.render(given)
        except Exception as error:  # a template may cause any
            raise ConversationError(
                f"the chat template fails on it: {str(error)[:300].rstrip('.')}"
            ) from None

    def _plain_anchors(self, conversation: Conversation, text: str) -> list[Anchor] | None:
        """Those that are needed, found by a search, which spares the second rendering.

        None unless it is all there, beyond doubt, and no part of it can be part of a special token.
        """
        variables = (conversation.variables or {}).values()
        if conversation.tools or any(own and own is not True for own in variables):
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
            position = start + len(content)
            if self._traced_roles and content:
                if number >= _MOST_SEARCHES or text.find(content) != text.rfind(content):
                    return None
                anchors.append(Anchor(start, position, number))
            contents.append(content)
        joined = "\0".join(contents)
        return None if any(own in joined for own in self._warning_signs) else anchors


def _without_weightless(
    spans: list[Span], messages: list[Json], anchors: list[Anchor]
) -> list[Span]:
    """Less the answers whose `weight` is 0."""
    for number, message in enumerate(messages):
        if message.get("weight") == 0 and message["role"] == "assistant":
            if not (own := [anchor for anchor in anchors if anchor.message == number]):
                raise ConversationError(f"message {number + 1} has a weight of 0 and no text")
            spans = [span for span in spans if not touches(span, own)]
    return spans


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
