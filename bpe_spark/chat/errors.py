"""The two ways in which a conversation can fail. Each names the cause, and then the way out."""

from bpe_spark.errors import BpeSparkError, Message


class ConversationError(BpeSparkError):
    """It is a bad record."""


class UndecidedError(BpeSparkError):
    """The user must say what is meant, so the job stops even where it skips bad records."""


def bad_record(template: str, *values: object) -> ConversationError:
    return ConversationError(Message(template, *values))


def undecided(template: str, *values: object) -> UndecidedError:
    return UndecidedError(Message(template, *values))
