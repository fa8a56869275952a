import hashlib
import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ChatSettings:
    """All that decides how a conversation is rendered. The driver sends it to the tasks."""

    templates: dict[str, str]  # `default`, and perhaps `tool_use`
    variables: dict[str, Any]  # the user's, and the tokenizer's `eos_token` and the like
    special_tokens: tuple[str, ...]
    loss_on: tuple[str, ...] = ("assistant",)
    date: str | None = None  # as 2025-01-31, if a template prints it
    most_characters: int = 256 << 20
    ordinary_tokens: tuple[str, ...] = ()  # added but not special, so any text may yield them
    sample_per_answer: bool = False
    may_drop: tuple[str, ...] = ()

    @property
    def settled(self) -> dict[str, Any]:
        """The template, variables and date in effect, for a run's identity."""
        return {
            "chat_template": hashlib.sha256(json.dumps(self.templates).encode()).hexdigest(),
            "template_variables": self.variables,
            "chat_date": self.date,
        }

    def __hash__(self) -> int:
        return hash(self.templates["default"])
