"""The one exception that users see."""

from numbers import Integral, Real


class BpeSparkError(Exception):
    """A problem that the user can mend. The message names the file, the place and the remedy."""


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, so that users' text stays text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def require_at_least(options: object, **minimums: float) -> None:
    """Check the named fields that are set. An integer minimum asks for an integer."""
    for name, minimum in minimums.items():
        value = getattr(options, name)
        whole = isinstance(minimum, int)
        is_number = isinstance(value, Integral if whole else Real)
        if value is not None and not (is_number and value >= minimum):
            raise BpeSparkError(
                f"--{name.replace('_', '-')} cannot be {value!r}. "
                f"Give it a {'whole ' if whole else ''}number of at least {minimum:,}."
            )
