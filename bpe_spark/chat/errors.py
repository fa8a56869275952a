"""The two ways in which a conversation can fail. Each message gives the cause and the remedy."""

from bpe_spark.errors import BpeSparkError, Message


class ConversationError(BpeSparkError):
    """A conversation cannot be encoded. It is a bad record, which `on_error` may skip."""


class UndecidedError(BpeSparkError):
    """The user must say what is meant, so the job stops even where it skips bad records."""


def bad_record(template: str, *values: object) -> ConversationError:
    """Make a ConversationError from a `Message` template and its values."""
    return ConversationError(Message(template, *values))


def undecided(template: str, *values: object) -> UndecidedError:
    """Make an UndecidedError from a `Message` template and its values."""
    return UndecidedError(Message(template, *values))
