"""A conversation as a document: its text, the template's own parts of it, and those to learn."""

import json
from datetime import datetime
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from bpe_spark.chat.messages import Conversation, ConversationError, forms_of, function_of
from bpe_spark.chat.options import ALL
from bpe_spark.chat.sandbox import Rendering, Sandbox, Span
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.chat.tracing import Anchor, Trace, Tracer
from bpe_spark.chat.turns import TurnFinder

_USUAL_ROLES = ("system", "user", "assistant")
_PARTS_AS_PYTHON = ("{'type': 'text'", "{'text': ", '[{"type": "text"', '[{"text": ')


class Rendered(NamedTuple):
    """The bounds of ranges are in bytes: a start, a stop, a start, and so on.

    A range of loss that stops past the text's end takes in the separator.
    """

    text: str
    markup: list[int]
    loss: list[int]
    drops_text: bool  # of a system message, or beside a tool call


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
        return self.templates["tool_use" if has_own else "default"].render(conversation)


class _ChatTemplate:
    def __init__(self, source: str, settings: ChatSettings) -> None:
        self._settings, now = settings, datetime.fromisoformat(settings.date or "2000-01-01")
        try:
            self.sandbox = Sandbox(source, now, settings.most_characters)
        except Exception as error:  # also from Python's compiler
            place = f" on line {line}" if (line := getattr(error, "lineno", None)) else ""
            raise ConversationError(f"the chat template is not valid{place}: {error}") from None
        self._tracer = Tracer(self.sandbox.markers, settings.special_tokens)
        self._warning_signs = {
            token[:2] for token in settings.special_tokens
        } | self.sandbox.markers
        self._first_characters = tuple({token[0] for token in settings.special_tokens})
        tagged = {"assistant"} if self.sandbox.has_generation_tags else set()
        self._traced_roles = set() if ALL in settings.loss_on else set(settings.loss_on) - tagged

    def render(self, conversation: Conversation) -> Rendered:
        (text, generated), trace = self._faithfully(conversation)
        spans = generated if "assistant" in self._settings.loss_on else []
        for role in self._traced_roles:
            spans += self._turns.spans(text, trace.anchors, conversation.messages, role)
        loss = _joined([(0, len(text))] if ALL in self._settings.loss_on else spans)
        if not loss:
            roles = " or ".join(self._settings.loss_on)
            raise ConversationError(f"it has no {roles} turn, and so nothing to learn from")
        markup = [0, *(bound for anchor in trace.anchors for bound in anchor[:2]), len(text)]
        is_open = loss[-1] == len(text) and not text.rstrip().endswith(
            self._settings.special_tokens
        )
        markup, loss = _in_bytes(text, markup, loss)
        if is_open:  # no token of the template's ends the last turn, so the separator does
            loss[-1] += 1
        return Rendered(text, markup, loss, bool(trace.lost))

    @cached_property
    def _turns(self) -> TurnFinder:
        def traced(conversation: Conversation, is_prompted: bool) -> tuple[str, list[Anchor]]:
            rendering, trace = self._faithfully(conversation, is_prompted)
            return rendering.text, trace.anchors

        return TurnFinder(traced, self._settings.special_tokens)

    def _faithfully(
        self, conversation: Conversation, is_prompted: bool = False
    ) -> tuple[Rendering, Trace]:
        """In the first form that the template takes, and writes whole."""
        errors = []
        for form in forms_of(conversation):
            try:
                rendering = self._run(form, is_prompted)
                if not self._traced_roles and self._is_plain(form, rendering.text):
                    return rendering, Trace([], [])
                trace = self._tracer.trace(
                    form, rendering.text, lambda own: self._run(own, is_prompted).text
                )
                _require_whole(form, rendering.text, trace)
            except ConversationError as error:
                errors.append(error)
            else:
                return rendering, trace
        raise errors[0]

    def _run(self, conversation: Conversation, is_prompted: bool) -> Rendering:
        given = {
            "documents": None,
            "add_generation_prompt": is_prompted,
            **self._settings.variables,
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

    def _is_plain(self, conversation: Conversation, text: str) -> bool:
        """Whether it is all there, and no part of it can be part of a special token."""
        position, contents = 0, []
        for message in conversation.messages:
            content, is_usual = message.get("content"), message["role"] in _USUAL_ROLES
            if len(message) != 2 or not is_usual or type(content) is not str:
                return False
            content = content.strip()
            position = text.find(content, position)
            if position < 0 or content.endswith(self._first_characters):
                return False
            contents.append(content)
        joined = "\0".join(contents)
        return conversation.tools is None and not any(own in joined for own in self._warning_signs)


def _require_whole(conversation: Conversation, text: str, trace: Trace) -> None:
    named = {(anchor.message, anchor.call) for anchor in trace.anchors}
    for number, message in enumerate(conversation.messages):
        calls, which = message.get("tool_calls", ()), f"message {number + 1}"
        if any((number, position) not in named for position in range(1, len(calls) + 1)):
            raise ConversationError(f"the chat template would drop a tool call of {which}")
        is_optional = calls or message["role"] in ("system", "developer")  # and is then counted
        if number in trace.lost and (not is_optional or isinstance(message.get("content"), list)):
            raise ConversationError(
                f"the chat template would drop {which}, of role {message['role']}"
            )
        for arguments in (function_of(call).get("arguments") for call in calls):
            if (
                isinstance(arguments, str)
                and arguments
                and json.dumps(arguments, ensure_ascii=False) in text
            ):
                raise ConversationError(f"the arguments of a tool call in {which} are not JSON")
        if isinstance(message.get("content"), list) and any(
            own in text for own in _PARTS_AS_PYTHON
        ):
            raise ConversationError(f"the chat template cannot write the parts of {which}")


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
