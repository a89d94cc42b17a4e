"""Starting the processes of a run that has several workers, and stopping them together.

MXNet's own leave the others waiting for ever when one of them dies.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from easydict import EasyDict

from mxrepro.checkpoint.run_folder import RunFolder
from mxrepro.config import dump_config
from mxrepro.errors import ConfigError, RunError, StoppedError
from mxrepro.utils import cuda, runtime
from mxrepro.utils.files import write_text
from mxrepro.utils.signals import stop_requests

SILENCE_SECONDS = 20
JOIN_SECONDS = 600
_POLL_SECONDS = 0.25
_LOOPBACK = "127.0.0.1"


class Layout(NamedTuple):
    """`workers` on each of `hosts`. This is host `rank`, and host 0 listens at `master`."""

    workers: int
    hosts: int = 1
    rank: int = 0
    master: str = ""


def _addresses(layout: Layout) -> tuple[str, int, str]:
    """Return the scheduler's address and port, and the address by which others reach this host."""
    if not 0 <= layout.rank < layout.hosts or bool(layout.master) != (layout.hosts > 1):
        raise ConfigError("give --hosts above 1, a --host-rank below it and --master, or none")
    if not layout.master:
        with socket.create_server((_LOOPBACK, 0)) as free:
            return _LOOPBACK, free.getsockname()[1], _LOOPBACK
    host, _, port = layout.master.rpartition(":")
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((host, int(port)))  # This sends nothing: it only picks the route.
            address, number = probe.getpeername()
            own_address = probe.getsockname()[0]
        if layout.rank == 0:
            socket.create_server((address, number)).close()
    except (OSError, ValueError, OverflowError) as cause:
        raise ConfigError(
            f"--master {layout.master}: {cause}; give host 0's name and a free port, as node1:9091"
        ) from cause
    return address, number, own_address


class _Hosts:
    """The hosts' heartbeats: a small file each, in the run's folder, which they share."""

    def __init__(self, folder: Path, layout: Layout) -> None:
        self._files = [folder / f".host{rank}" for rank in range(layout.hosts) if layout.hosts > 1]
        self._rank = layout.rank
        # What an earlier run left does not count, so each is silent until its file changes.
        self._last_texts = [self._read(file) for file in self._files]
        self._deadlines = [time.monotonic() + JOIN_SECONDS] * len(self._files)

    @staticmethod
    def _read(file: Path) -> str:
        return file.read_text(errors="replace") if file.exists() else ""

    def tell(self, state: str) -> None:
        """`state` is `running`, `done`, or the message of an error."""
        if self._files:
            self._files[0].parent.mkdir(parents=True, exist_ok=True)
            write_text(self._files[self._rank], f"{time.time()} {state}")

    def errors(self) -> Iterator[str]:
        """Send this host's heartbeat, and yield a message for each host that has failed."""
        self.tell("running")
        for rank, file in enumerate(self._files):
            text = self._read(file)
            if text != self._last_texts[rank]:
                self._last_texts[rank] = text
                state = text.partition(" ")[2]
                patience = float("inf") if state == "done" else SILENCE_SECONDS
                self._deadlines[rank] = time.monotonic() + patience
                if state not in ("running", "done"):
                    yield f"host {rank}: {state}"
            elif time.monotonic() > self._deadlines[rank]:
                yield f"host {rank} gives no heartbeat in {file.parent}, which all must share"


def _environment(layout: Layout) -> dict[str, str]:
    address, port, own_address = _addresses(layout)
    threads = max(runtime.thread_count() // layout.workers, 1)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DMLC_")}
    return {
        "OMP_NUM_THREADS": str(threads),
        **inherited,
        "DMLC_PS_ROOT_URI": address,
        "DMLC_PS_ROOT_PORT": str(port),
        "DMLC_NODE_HOST": own_address,
        "DMLC_NUM_WORKER": str(layout.workers * layout.hosts),
        "DMLC_NUM_SERVER": str(layout.hosts),
    }


def _gpu_variables(cfg: EasyDict, workers: int) -> dict[str, dict[str, str]]:
    """Return, by its name, the variables that keep each worker on its own GPUs."""
    if not cfg.gpus or not cuda.cards():
        return {}
    runtime.start()
    gpus = runtime.gpu_numbers(cfg.gpus)
    variables = {}
    for worker in range(workers if gpus else 0):
        first = gpus[min(worker, len(gpus) - 1)]  # Further workers share the last GPU.
        variables[f"worker {worker}"] = cuda.with_first_gpu(first, runtime.gpu_count())
    return variables


def _cause(name: str, status: int, notes: Path) -> str:
    """Return why a process ended: the message that it left in `notes`, or else its status."""
    with suppress(FileNotFoundError):
        return (notes / name).read_text(errors="replace")
    ending = f"exited with {status}"
    if status < 0:
        ending = f"was killed by {signal.Signals(-status).name}"
    return f"{name} {ending}, so all were stopped; go on with --resume"


def _supervise(processes: dict[str, subprocess.Popen], hosts: _Hosts, notes: Path) -> None:
    """Return when the workers have finished, or raise why they did not."""
    workers = {name: process for name, process in processes.items() if name.startswith("worker")}
    with stop_requests() as signals:
        forwarded = 0
        while any(process.poll() is None for process in workers.values()):
            for name, process in processes.items():
                # A status above 128 is of a worker that saved and stopped. The others will follow.
                status = process.poll()
                if status and status < 128:
                    raise RunError(_cause(name, status, notes))
            for message in hosts.errors():
                raise RunError(message)
            if len(signals) > forwarded:
                forwarded = len(signals)
                for process in workers.values():
                    process.send_signal(signals[-1])
            time.sleep(_POLL_SECONDS)
    for name, process in workers.items():
        if process.returncode > 128:
            raise StoppedError(_cause(name, process.returncode, notes), process.returncode - 128)
        if process.returncode:
            raise RunError(_cause(name, process.returncode, notes))


def train_with_workers(cfg: EasyDict, layout: Layout, flags: Sequence[str] = ()) -> None:
    """Run this host's processes. `flags` may hold `resume` or `restart`."""
    environment = _environment(layout)  # First, since starting MXNet sets OMP_NUM_THREADS.
    gpu_variables = _gpu_variables(cfg, layout.workers)
    hosts = _Hosts(RunFolder.of(cfg).path, layout)
    names = ["scheduler", "server"] if layout.rank == 0 else ["server"]
    names += [f"worker {number}" for number in range(layout.workers)]
    with tempfile.TemporaryDirectory() as notes, ExitStack() as running:
        recipe = cfg | {"default": cfg.default | {"kvstore": "dist_sync"}}
        write_text(Path(notes, "recipe.yaml"), dump_config(recipe))
        processes = {}
        for name in names:
            arguments = [name, notes, str(layout.workers), *flags]
            # Each ends when its input closes, so none outlives this process. A session of its
            # own keeps the terminal's Ctrl-C from reaching it twice.
            process = subprocess.Popen(
                [sys.executable, "-m", "mxrepro.cli.member", *arguments],
                stdin=subprocess.PIPE,
                stdout=2 if sys.stdout is sys.stderr else None,
                env=environment | gpu_variables.get(name, {"CUDA_VISIBLE_DEVICES": ""}),
                start_new_session=True,
            )
            processes[name] = running.enter_context(process)
            running.callback(process.kill)
        try:
            _supervise(processes, hosts, Path(notes))
        except BaseException as error:
            hosts.tell("done" if isinstance(error, StoppedError) else str(error) or "interrupted")
            raise
        hosts.tell("done")
