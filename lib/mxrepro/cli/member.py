"""One process of `mxrepro train --workers`. `api.launching` starts it."""

import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path

from mxrepro.api.registering import import_file
from mxrepro.api.training import train
from mxrepro.cli import explain
from mxrepro.config import load_config
from mxrepro.core.team import ServerTeam
from mxrepro.errors import StoppedError
from mxrepro.utils import runtime
from mxrepro.utils.console import log_to_console


def _end_with_the_supervisor() -> None:
    os.read(0, 1)
    os._exit(1)


def _serve() -> None:
    import mxnet as mx

    # Slurm signals every process, and the workers need the servers to finish their update.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    server = mx.kvstore.KVStoreServer(mx.kv.create("dist"))
    # MXNet's controller would unpickle whatever reaches the port. Adding needs none.
    server._controller = lambda: lambda *_: None
    server.run()


def _work(recipe: Path, own_gpus: slice, flags: Sequence[str]) -> None:
    for flag in flags:
        if flag.startswith("import="):
            import_file(Path(flag.removeprefix("import=")))
    team = ServerTeam()
    if team.rank:
        logging.disable(logging.WARNING)
    with log_to_console(sys.stdout):
        train(load_config(recipe), "resume" in flags, "restart" in flags, team, own_gpus)


def main(name: str, notes: str, workers: str, *flags: str) -> None:
    """Leave the cause of a failure in the folder `notes`, for the supervisor to print."""
    threading.Thread(target=_end_with_the_supervisor, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    role, _, number = name.partition(" ")
    try:
        runtime.start()  # Before the role is set, or the import would run MXNet's own server.
        os.environ["DMLC_ROLE"] = role
        if role == "worker":
            own_gpus = slice(int(number), None, int(workers))
            _work(Path(notes, "recipe.yaml"), own_gpus, flags)
        else:
            _serve()
    except StoppedError as stop:
        Path(notes, name).write_text(str(stop), errors="backslashreplace")
        sys.exit(128 + stop.signal_number)
    except Exception as error:
        cause = explain(error)
        if cause:
            Path(notes, name).write_text(cause, errors="backslashreplace")
        else:
            traceback.print_exc()
        os._exit(1)  # An orderly exit would wait for the others.


if __name__ == "__main__":
    main(*sys.argv[1:])
