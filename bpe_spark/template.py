r"""Parse a text template, such as `<file_sep>{path}\n{content}`. It runs no code."""

import re
from collections.abc import Iterable
from string import Formatter
from typing import NamedTuple, Self

_ESCAPES = {r"\n": "\n", r"\t": "\t", r"\r": "\r", "\\\\": "\\"}
_WANTED = r"text with fields in braces, such as '{title}\n{body}', and {{ or }} for a brace itself"


class Template(NamedTuple):
    """A template's literal text, the *markup*, and the names of its fields.

    Markup stands before each field and after the last: `<f>{path} {text}` has the markup
    `("<f>", " ", "")` and the fields `("path", "text")`.
    """

    markup: tuple[str, ...]
    fields: tuple[str, ...]

    @classmethod
    def parse(cls, template: str, needs_field: bool = True) -> Self:
        """Parse a template, or raise a ValueError that says what is wanted."""
        try:
            parts = list(Formatter().parse(template))
        except ValueError:
            raise ValueError(_WANTED) from None
        markup, fields = [""], []
        for text, name, format_spec, conversion in parts:
            if name == "" or format_spec or conversion:
                raise ValueError(_WANTED)
            markup[-1] += re.sub(r"\\[ntr\\]", lambda escape: _ESCAPES[escape[0]], text)
            if name:
                fields.append(name)
                markup.append("")
        if needs_field and not fields:
            raise ValueError(_WANTED)
        return cls(tuple(markup), tuple(fields))

    def spelled(self, tokens: Iterable[str]) -> list[str]:
        """Return those of the tokens that appear in the markup."""
        return [token for token in tokens if any(token in text for text in self.markup)]


def a_template(template: str) -> str:
    """Check an option's value, which must be a template."""
    Template.parse(template)
    return template
