"""The exception that users see, and messages that name options as a shell or Python does."""

import sys
from collections.abc import Callable
from string import Formatter
from typing import Any

# Writes an option for one kind of caller, from its keyword and a value or "".
Naming = Callable[[str, str], str]
FLAG_NAMES: dict[str, str] = {}  # of the options whose flag is not their keyword


def as_keyword(name: str, value: str) -> str:
    """Write an option for a Python caller, as in `on_error="skip"`."""
    if not value:
        return name
    return f"{name}={value}" if value in ("True", "False") else f'{name}="{value}"'


def as_flag(name: str, value: str) -> str:
    """Write an option for the command line, as in `--on-error skip`."""
    prefix = "--no-" if value == "False" else "--"
    flag = prefix + FLAG_NAMES.get(name, name).replace("_", "-")
    return flag if value in ("", "True", "False") else f"{flag} {value}"


class Message:
    """A message whose options are written as flags or as keywords only when it is shown.

    `{}` takes the next value, which may be a message too. `{name}` or `{name:value}` is an option.
    The template must be a literal, and never a user's text.

    >>> message = Message("{} is bad. Use {on_error:skip}.", "a.txt")
    >>> print(message, message.render(as_flag))
    a.txt is bad. Use on_error="skip". a.txt is bad. Use --on-error skip.
    """

    def __init__(self, template: str = "", *values: object) -> None:
        self.parts: list[Any] = []  # text, or an option's keyword and value
        remaining = iter(values)
        for text, name, spec, conversion in Formatter().parse(template):
            self.parts.append(text)
            if name:
                self.parts.append((name, spec))
            elif name is None:
                continue
            elif isinstance(value := next(remaining), Message):
                self.parts += value.parts
            else:
                shown = repr(value) if conversion else value
                self.parts.append(printable(format(shown, spec or "")))

    def replaced(self, old: str, new: str) -> "Message":
        message = Message()
        message.parts = [p.replace(old, new) if isinstance(p, str) else p for p in self.parts]
        return message

    def render(self, naming: Naming) -> str:
        return "".join(part if isinstance(part, str) else naming(*part) for part in self.parts)

    def __str__(self) -> str:
        return self.render(as_keyword)


def named(name: str, value: object = "") -> Message:
    """Return a message that names an option, for one that a literal template cannot name."""
    return Message(f"{{{name}:{value}}}")


class BpeSparkError(Exception):
    """A problem that the user can mend. The message names the file, the place and the remedy."""

    def __init__(self, message: str | Message = "") -> None:
        super().__init__(str(message))
        self.message = message if isinstance(message, Message) else Message("{}", message)


class DeadEndError(BpeSparkError):
    """A run cannot finish with its options, so another may replace its work without asking."""


def dead_end(template: str, *values: object) -> DeadEndError:
    """Make a DeadEndError from a `Message` template and its values."""
    return DeadEndError(Message(template, *values))


def refusal(template: str, *values: object) -> BpeSparkError:
    """Make a BpeSparkError from a `Message` template and its values."""
    return BpeSparkError(Message(template, *values))


def too_new(what: object, version: int, known: int) -> BpeSparkError:
    """Make the error for a file whose format version this release does not know."""
    problem = f"{what} has format version {version}, and this release reads up to {known}"
    return BpeSparkError(f"{problem}. Upgrade bpe-spark.")


def readable(data: bytes) -> str:
    """Decode UTF-8, and show any invalid bytes as escapes."""
    return data.decode(errors="backslashreplace")


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on, so that a user's text stays text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def require_unix() -> None:
    """Refuse Windows, which lacks the file locks and the `fork` that kernels and workers need."""
    if sys.platform == "win32":
        raise BpeSparkError("bpe-spark needs Linux or macOS. On Windows, run it in WSL.")
