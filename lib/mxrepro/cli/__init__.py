"""The `mxrepro` command."""

import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress

from mxrepro import mxnet_import
from mxrepro.cli.parser import build_parser
from mxrepro.errors import MxreproError, StoppedError
from mxrepro.utils import runtime
from mxrepro.utils.signals import Interrupted, stop_at_once


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. An error that a user can fix is one line."""
    args = build_parser().parse_args(argv)
    try:
        with stop_at_once():
            _run(args)
    except (StoppedError, Interrupted) as stop:
        _say(str(stop))
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        _say("interrupted")
        return 128 + signal.SIGINT
    except Exception as error:
        message = explain(error)
        if message is None:
            raise
        _say(f"error: {message}")
        return 1
    return 0


def _run(args: Namespace) -> None:
    runtime.choose_blas_kernels()  # NumPy reads this when it is first imported.
    from mxrepro.cli import commands  # Not before, so that --help answers at once.
    from mxrepro.utils.console import log_to_console, writing_to

    # With --json, whatever any library prints must stay out of the result.
    log_stream = sys.stderr if getattr(args, "json", False) else sys.stdout
    with redirect_stdout(log_stream), log_to_console(log_stream):
        if getattr(args, "imports", None):
            commands.import_files(args.imports)
        result = getattr(commands, args.run)(args)
    if result is not None:
        with writing_to(sys.stdout):
            print(result)


def _say(message: str) -> None:
    from mxrepro.utils.console import printable, writing_to

    with suppress(OSError), writing_to(sys.stderr):
        print("mxrepro:", printable(" ".join(message.splitlines())), file=sys.stderr)


def explain(error: Exception) -> str | None:
    """Return the line for an error of the input or the machine, or None for a bug of ours."""
    text = str(error)
    if isinstance(error, MxreproError):
        return text
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else text
    if isinstance(error, MemoryError) or "out of memory" in text or "Failed to allocate" in text:
        return "out of memory; lower the input size or the batch, or take a smaller network"
    if mxnet_import.is_missing(error):
        return str(mxnet_import.unsupported_python())
    return None
