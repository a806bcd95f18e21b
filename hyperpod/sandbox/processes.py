"""Finding and ending a sandbox's processes, whoever their parent has become."""

import contextlib
import os
import time
from collections.abc import Collection
from pathlib import Path

import psutil

from hyperpod.sandbox.environment import MARK

SHELLS = {"bash", "dash", "fish", "sh", "zsh"}


def find(pid: int, folder: Path) -> psutil.Process | None:
    """The process with that id, unless the id has since gone to someone else's."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if _belongs(process, folder):
            return process
    return None


def _belongs(process: psutil.Process, folder: Path) -> bool:
    # A connection-sharing ssh overwrites its environment with a title that names its socket.
    return process.environ().get(MARK) == str(folder) or " ".join(process.cmdline()).startswith(f"ssh: {folder}/")


def _is_prompt(process: psutil.Process) -> bool:
    """Ending `hp sandbox exec -- bash` would drop its user, perhaps unaware, into a shell with real credentials."""
    return process.name() in SHELLS and len(process.cmdline()) == 1


def of_sandbox(folder: Path) -> list[psutil.Process]:
    callers = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid not in callers and _belongs(process, folder) and not _is_prompt(process):
                found.append(process)
    return found


def end(processes: Collection[psutil.Process], patience: float) -> None:
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                stop(process)
        # Not psutil.wait_procs: in a container, nobody may ever collect an orphan that has exited.
        deadline = time.monotonic() + patience
        while (processes := [p for p in processes if _runs(p)]) and time.monotonic() < deadline:
            time.sleep(0.01)


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
