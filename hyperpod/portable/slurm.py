"""Slurm's commands. They run on a node: `Slurm()` is for code that is there, and `Connection.slurm` for `hp`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Literal

from hyperpod.errors import HyperPodError
from hyperpod.portable import hostlist
from hyperpod.portable.slurm_formats import (
    HISTORY_FORMAT,
    JOB_FORMAT,
    NODE_FORMAT,
    SlurmJob,
    SlurmNode,
    parse_history,
    parse_nodes,
    parse_queue,
)
from hyperpod.programs import attempt, complaint

SLURM_BIN = "/opt/slurm/bin"  # on the PATH of login shells only


class SlurmError(HyperPodError):
    """One of Slurm's programs failed, in its own words."""


def run_slurm(argv: Sequence[str], cwd: str | None = None, timeout: float = 120) -> str:
    env = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:{SLURM_BIN}"}
    if argv[0] in ("sinfo", "squeue", "sacct"):
        # A profile's SQUEUE_STATES or SACCT_FORMAT would change the answers, and Slurm cuts lists of tasks at 64 bytes.
        env = {name: value for name, value in env.items() if not name.startswith(("SQUEUE_", "SINFO_", "SACCT_"))}
        env.update(SLURM_BITSTR_LEN="0", SLURM_TIME_FORMAT="%s")
    try:
        done = attempt(argv, timeout=timeout, cwd=cwd, env=env)
    except HyperPodError as error:
        raise SlurmError(error.message, "run `hp doctor`") from None
    if done.returncode:
        raise SlurmError(complaint(done))
    return done.stdout.decode(errors="replace")


class Slurm:
    def __init__(self, run: Callable[..., str] = run_slurm) -> None:
        self.run = run

    def listing(self) -> str:
        """For `parse_nodes` and `parse_partitions`."""
        return self.run(["sinfo", "--all", "--exact", "--noheader", f"--format={NODE_FORMAT}"])

    def nodes(self) -> list[SlurmNode]:
        return parse_nodes(self.listing())

    def addresses(self, nodes: str) -> dict[str, str]:
        """Where slurmctld reaches each node of a host list."""
        words = self.run(["sinfo", "--all", "--Node", "--noheader", f"--nodes={nodes}", "--format=%N %o"]).split()
        return {words[at]: words[at + 1] for at in range(0, len(words), 2)}

    def set_state(self, nodes: Collection[str], state: Literal["DRAIN", "DOWN", "RESUME"], reason: str = "") -> None:
        if nodes:
            argv = ["scontrol", "update", f"NodeName={hostlist.compress(nodes)}", f"State={state}"]
            self.run([*argv, f"Reason={reason}"] if reason else argv)

    def queue(self, jobs: Iterable[str] = (), user: str = "", timeout: float = 120) -> list[SlurmJob]:
        """These jobs, or this user's, or all. A job stays in the queue for five minutes after its end."""
        argv = ["squeue", "--all", "--noheader", "--states=all", f"--Format={JOB_FORMAT}"]
        argv += [f"--{name}={value}" for name, value in (("jobs", ",".join(jobs)), ("user", user)) if value]
        try:
            return parse_queue(self.run(argv, timeout=timeout))
        except SlurmError as error:
            if "Invalid job id" in error.message:
                return []
            raise

    def active(self, user: str = "") -> list[SlurmJob]:
        return [job for job in self.queue(user=user) if not job.ended]

    def history(self, jobs: Sequence[str]) -> list[SlurmJob]:
        """What accounting knows of these jobs; nothing, if it is off."""
        argv, found = ["sacct", "-nPX", f"--format={HISTORY_FORMAT}"], []
        with suppress(SlurmError):
            for start in range(0, len(jobs), 5000):  # one argument holds 128 KiB
                found += parse_history(self.run([*argv, "--jobs=" + ",".join(jobs[start : start + 5000])]))
        return found

    def submit(self, arguments: Sequence[str], cwd: str) -> str:
        return self.run(["sbatch", "--parsable", *arguments], cwd).strip().partition(";")[0]

    def cancel(self, jobs: Collection[str]) -> None:
        if jobs:
            self.run(["scancel", *jobs])

    def requeue(self, job: str) -> None:
        self.run(["scontrol", "requeue", job])

    def output_file(self, job: str) -> str | None:
        found = re.search(r"^\s*StdOut=(/.*)", self.run(["scontrol", "show", "job", job]), re.MULTILINE)
        return found[1] if found else None

    def setting(self, name: str) -> str:
        """One value of the live configuration."""
        lines = (line.partition("=") for line in self.run(["scontrol", "show", "config"]).splitlines())
        return next((value.strip() for key, _, value in lines if key.strip() == name), "")

    def has_pyxis(self) -> bool:
        return "--container-image" in self.run(["srun", "--help"])
