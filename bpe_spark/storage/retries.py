"""Retry a request to a remote store, and wait out a rate limit for as long as the server asks."""

import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, TypeVar

from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import log

Result = TypeVar("Result")

_FINAL = (BpeSparkError, FileNotFoundError, PermissionError, KeyboardInterrupt, SystemExit)
_PAUSES = (0.2, 0.8, 3.2)  # seconds, after each failure but the last
_UNSTATED_WAIT, _PATIENCE = 30, 3600  # seconds
_SECONDS_TO_RESET = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)")


def retried(action: Callable[[], Result], subject: object) -> Result:
    """Run a request for `subject`. A 429 is no failure, until it has gone on for an hour."""
    import tenacity

    pauses, waited = list(_PAUSES), 0.0

    def wait(state: Any) -> float:
        nonlocal waited
        if (asked := _asked_wait(state.outcome.exception())) is None:
            return pauses.pop(0) if pauses else 0
        if waited >= _PATIENCE:
            raise BpeSparkError(
                f"The server of {subject} has refused requests for an hour, as too many (HTTP "
                "429). Log in or raise the account's limit, and run it again with fewer executors."
            )
        # Headers round down, and tasks should not all come back at once.
        seconds = asked + 1 + random.uniform(0, min(asked / 10, 10))
        log.warning(f"The server of {subject} limits requests. Waiting {seconds:.0f} s.")
        waited += seconds
        return seconds

    return tenacity.Retrying(
        stop=lambda state: not state.upcoming_sleep,
        wait=wait,
        retry=tenacity.retry_if_not_exception_type(_FINAL),
        reraise=True,
    )(action)


def _asked_wait(error: BaseException) -> float | None:
    """Return the seconds that a 429 asks for, or None if the error is another."""
    answer = getattr(error, "response", error)  # aiohttp's error is the answer itself
    status = getattr(answer, "status_code", None) or getattr(answer, "status", None)
    if status != HTTPStatus.TOO_MANY_REQUESTS:
        return None
    headers: Mapping[str, str] = getattr(answer, "headers", None) or {}
    waits = list(map(float, _SECONDS_TO_RESET.findall(headers.get("RateLimit", ""))))
    if (after := headers.get("Retry-After", "").strip()).isdecimal():
        waits.append(float(after))
    else:
        with suppress(ValueError):
            waits.append(max(parsedate_to_datetime(after).timestamp() - time.time(), 0))
    return max(waits, default=_UNSTATED_WAIT)
