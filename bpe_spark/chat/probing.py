"""Learn from samples which spellings a template is made for.

A template may write another spelling whole, and still in a form that its model never saw.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import product

from bpe_spark.chat.errors import ConversationError, UndecidedError
from bpe_spark.chat.messages import Conversation, Json, as_tool, dumped, with_reasoning
from bpe_spark.chat.spellings import Habits, spellings_of

_THOUGHT, _ARGUMENTS = "Thought731", {"city": "Paris"}
_QUESTION = {"role": "user", "content": "Question"}
_THINKING_ON = {"enable_thinking": True, "thinking": True}


def habits_of(render: Callable[[Conversation], str]) -> Habits:
    def text(sample: Conversation) -> str:
        with suppress(ConversationError, UndecidedError):
            return render(sample)
        return ""

    answers = {"role": "assistant", "content": "Answer"}, _calling(_ARGUMENTS)
    samples = (
        Conversation([_QUESTION, with_reasoning(answer, _THOUGHT)], variables=variables)
        for answer, variables in product(answers, (None, _THINKING_ON))
    )
    spellings = (own for sample in samples for own in spellings_of(sample, Habits(), False))
    of_object, of_json = (
        text(Conversation([_QUESTION, _calling(own)])) for own in (_ARGUMENTS, dumped(_ARGUMENTS))
    )
    writes_object = "Paris" in of_object and str(_ARGUMENTS) not in of_object
    return Habits(
        has_reasoning_key=any(_THOUGHT in text(spelling) for spelling in spellings),
        wants_objects=writes_object and "".join(of_object.split()) != "".join(of_json.split()),
    )


def _calling(arguments: Json | str) -> Json:
    call = as_tool({"name": "weather", "arguments": arguments}) | {"id": "123456789"}
    return {"role": "assistant", "content": "", "tool_calls": [call]}
