"""The one exception that users see."""


class BpeSparkError(Exception):
    """A problem that the user can mend. The message names the file, the place and the remedy."""


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, so that users' text stays text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
