"""Progress and summaries, through the `bpe_spark` logger: a bar on a terminal, else plain lines."""

import logging
import sys
import time
from typing import Any, Self

log = logging.getLogger("bpe_spark")
_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, label: str, unit: str, shown: bool = True) -> None:
        self._label, self._unit = label, unit
        self._shown = shown and log.isEnabledFor(logging.INFO)
        self._last_line = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self._shown and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(desc=self._label, unit=f" {self._unit}", leave=False, smoothing=0.05)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, done: int, total: int) -> None:
        if self._bar is not None:
            self._bar.total = total
            self._bar.update(done - self._bar.n)
        elif self._shown and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info(f"{self._label}: {done:,} of {total:,} {self._unit}")


def size_text(nbytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if nbytes < 1000:
            return f"{nbytes:.3g} {unit}" if nbytes < 999 else f"{nbytes:.0f} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"
