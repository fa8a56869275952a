"""The entry point. It runs a command, and turns any failure into one message and an exit code."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from bpe_spark import __version__
from bpe_spark.cli import spark_commands, tool_commands
from bpe_spark.cli.tokenize_command import tokenize
from bpe_spark.errors import BpeSparkError, Message, as_flag, printable, require_unix
from bpe_spark.progress import log
from bpe_spark.spark.private import running_session
from bpe_spark.spark.processes import kill_descendants

_INTERRUPTED = "Interrupted. Run the same command again to resume."


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # the most used come first

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"Example:\n  bpe-spark encode {spark_commands.ENCODE_EXAMPLE}\n\n")
        super().format_help(ctx, formatter)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="bpe-spark")
def cli() -> None:
    """Encode a corpus into token shards, or train a tokenizer on it, on Spark or on one machine.

    `bpe-spark COMMAND --help` has an example of each command.
    """


for _command in (*spark_commands.COMMANDS, tokenize, *tool_commands.COMMANDS):
    cli.add_command(_command)


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        clear_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
        message = record.msg
        text = message.render(as_flag) if isinstance(message, Message) else record.getMessage()
        return clear_bar + label + printable(text)


class _Interrupted(KeyboardInterrupt):
    """Python would exit by the signal if a plain one passed through `exec`, as in an import."""


def _interrupt(*_: object) -> NoReturn:
    """Stop the run cleanly on the first signal, and exit at once on a second."""
    _on_signals(_exit_at_once)
    raise _Interrupted


def _interrupt_again(ignored: Any) -> None:
    """Send an interrupt anew if it was raised in a finalizer, where Python ignores errors."""
    if not isinstance(ignored.exc_value, _Interrupted):
        sys.__unraisablehook__(ignored)
        return
    _on_signals(_interrupt)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()


def _exit_at_once(*_: object) -> NoReturn:
    _on_signals(signal.SIG_IGN)
    kill_descendants(os.getpid())
    os.write(2, f"\nError: {_INTERRUPTED}\n".encode())
    os._exit(130)


def _on_signals(handler: Any) -> None:
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is in a background job
        signal.signal(signal.SIGINT, handler)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. On success it returns, since Databricks fails a job that exits at all."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger().addHandler(logging.NullHandler())  # py4j logs tracebacks at the root
    is_guest, hook = running_session() is not None, sys.unraisablehook
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    _on_signals(_interrupt)
    sys.unraisablehook = _interrupt_again
    # The commands use no linear algebra, and its threads cost every process time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and models make many long-lived objects, which frequent collections would only scan.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        require_unix()
        if exit_code := _run(arguments):
            sys.exit(exit_code)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (BpeSparkError, OSError) as error:
        log.error(error.message if isinstance(error, BpeSparkError) else str(error))
        sys.exit(1)
    except (click.Abort, KeyboardInterrupt):
        _on_signals(signal.SIG_IGN)
        log.error(_INTERRUPTED)
        sys.exit(130)
    finally:
        if is_guest:  # the process goes on, and Ctrl-C is no longer ours to handle
            sys.unraisablehook = hook
            for number, earlier in handlers.items():
                signal.signal(number, earlier)


def _run(arguments: Sequence[str] | None) -> Any:
    """Run the command. An import that is interrupted may raise any other error in its place."""
    try:
        return cli.main(arguments, "bpe-spark", standalone_mode=False)
    except Exception:
        if signal.getsignal(signal.SIGTERM) is _exit_at_once:
            raise _Interrupted from None
        raise
