"""Report progress through the `bpe_spark` logger: a bar on a terminal, and else plain lines."""

import logging
import sys
import time
from typing import Any, Self

log = logging.getLogger("bpe_spark")
BYTES = "bytes"
_SECONDS_BETWEEN_LINES = 10


class SizedLabel(str):
    """A job's label that also says how much work the job is, so that progress can show a rate."""

    amount: float
    unit: str


def sized(label: str, amount: float, unit: str) -> SizedLabel:
    """Label a job that works through `amount` of a `unit`, such as bytes."""
    result = SizedLabel(label)
    result.amount, result.unit = amount, unit
    return result


class Progress:
    """A context manager that shows how far one job has come."""

    def __init__(self, label: str, unit: str | None = None, shown: bool = True) -> None:
        """`unit` names what `update` counts. Without it, progress is shown as a percentage."""
        self._label, self._unit = label, unit
        self._shown = shown and log.isEnabledFor(logging.INFO)
        self._started = self._last_line = time.monotonic()
        self._resumed_at: int | None = None if unit else 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self._shown and sys.stderr.isatty():
            self._bar = _started_bar(self._label)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, done: int, total: int) -> None:
        now = time.monotonic()
        if self._resumed_at is None:
            self._resumed_at, self._started = done, now
        seconds_between = _SECONDS_BETWEEN_LINES if self._bar is None else 0.2
        if not self._shown or now - self._last_line < seconds_between:
            return
        self._last_line, line = now, self.line(done, total, now - self._started)
        if self._bar is None:
            log.info(line)
        else:
            (task,) = self._bar.task_ids
            self._bar.update(task, description=line, completed=done, total=total, refresh=True)

    def line(self, done: int, total: int, seconds: float) -> str:
        """Describe the work done, its rate and the time left."""
        label, speed = self._label, (done - (self._resumed_at or 0)) / max(seconds, 1e-9)
        if speed <= 0:
            return f"{label}: {duration_text(seconds)} so far."
        parts = [
            f"{done:,} of {total:,} {self._unit}" if self._unit else f"{done / total:.0%} done"
        ]
        if self._unit:
            parts.append(_rate_text(speed, self._unit))
        elif isinstance(label, SizedLabel):
            parts.append(_rate_text(speed / total * label.amount, label.unit))
        return f"{label}: {', '.join(parts)}, about {duration_text((total - done) / speed)} left."


def _started_bar(label: str) -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(20),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(label, total=1)
    bar.start()
    bar.console.show_cursor()  # a killed job could not give it back
    return bar


def _rate_text(rate: float, unit: str) -> str:
    if unit == BYTES:
        return f"{size_text(rate)} of input a second"
    return f"{float(f'{rate:.3g}'):,.10g} {unit} a second"


def duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def size_text(nbytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if nbytes < 1000:
            return f"{nbytes:.3g} {unit}" if nbytes < 999 else f"{nbytes:.0f} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"
