"""Warn a job of its time limit with SIGUSR1.

Slurm's own --signal reaches every process of a step, and kills torchrun and each wrapping shell, which ends the step
while the workers are still saving. So only the processes that have a handler get it.
"""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from pathlib import Path

# These catch it only to pass it on to everything that they started.
_FORWARDERS = {"srun", "mpirun", "mpiexec", "mpiexec.hydra", "hydra_pmi_proxy", "orterun", "orted", "prterun", "prted"}


def warn_job() -> None:
    print("listened" if warn_processes(os.environ["SLURM_JOB_ID"]) else "")


def warn_processes(job: str) -> int:
    """Signal this node's processes of a job, and say how many listened."""
    processes, marked = {}, set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            lines = (line.partition(":") for line in (folder / "status").read_text(errors="replace").splitlines())
            processes[folder.name] = {key: value.strip() for key, _, value in lines}
            if f"SLURM_JOB_ID={job}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                marked.add(folder.name)

    def belongs(pid: str) -> bool:  # a process that sets its title wipes its own /proc/PID/environ
        return pid in marked or (pid in processes and belongs(processes[pid]["PPid"]))

    warned = 0
    for pid, status in processes.items():
        with suppress(OSError):
            if belongs(pid) and _listens(Path("/proc", pid), status):
                os.kill(int(pid), signal.SIGUSR1)
                warned += 1
    return warned


def _listens(folder: Path, status: dict[str, str]) -> bool:
    def catches(number: int) -> bool:
        return bool(int(status["SigCgt"], 16) >> (number - 1) & 1)

    command = (folder / "cmdline").read_bytes()
    if not catches(signal.SIGUSR1) or status["Name"] in _FORWARDERS or b"/hp.pyz\0" in command:
        return False
    # Once it has an EXIT trap, bash catches every fatal signal in order to die of it. It keeps its script on fd 255.
    script = folder / "fd/255"
    return not catches(signal.SIGVTALRM) or b"USR1" in command + (script.read_bytes() if script.is_file() else b"")
