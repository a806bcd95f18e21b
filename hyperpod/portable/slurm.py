"""Slurm's commands and what they print, in the formats that are the same from 22.05 to 25.11.

They run on a node: `Slurm()` is for code that is there, and `Connection.slurm` for `hp`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.portable import hostlist
from hyperpod.programs import attempt, complaint

# Names, commands and reasons are free text, which may hold a `|` or a line break.
FIELD, ROW = "\x1f", "\x1e"
NODE_FORMAT = "%N|%P|%a|%l|%T|%c|%m|%G|%E"
_JOB_FIELDS = "JobArrayID UserName State NodeList TimeUsed exit_code Reason TimeLeft EndTime Command Name"
JOB_FORMAT = f":{FIELD},".join(_JOB_FIELDS.split()) + f":{ROW}"
HISTORY_FORMAT = "JobID,User,State,NodeList,Elapsed,ExitCode,JobName"
# The final states, the most telling first: an array takes the first that one of its tasks has.
ENDINGS = {
    "FAILED": "failed",
    "OUT_OF_MEMORY": "ran out of memory",
    "TIMEOUT": "timed out",
    "NODE_FAIL": "died with its node",
    "BOOT_FAIL": "found its node unable to boot",
    "DEADLINE": "missed its deadline",
    "PREEMPTED": "was preempted",
    "CANCELLED": "was cancelled",
    "UNKNOWN": "ended, but nothing recorded how",
    "COMPLETED": "finished",
}
_UNUSABLE = ("down", "drain", "fail", "future", "inval", "maint", "unknown")
SLURM_BIN = "/opt/slurm/bin"  # on the PATH of login shells only


class SlurmNode(NamedTuple):
    name: str
    state: str  # idle, mixed, allocated, draining, drained, down, fail...
    partitions: tuple[str, ...]
    cpus: int
    memory_mib: int
    gpus: int  # as GRES: 0 on a cluster that does not declare its GPUs
    gpu_type: str  # empty if the GRES has no type
    reason: str  # why it is down or drained
    responding: bool = True
    marks: str = ""  # what else follows the state, such as $ for maintenance

    @property
    def usable(self) -> bool:
        """Whether Slurm would start a job here, now or when the node is free."""
        return self.responding and not self.state.startswith(_UNUSABLE)

    @property
    def is_leaving(self) -> bool:
        """Someone has taken it out of service. Its reason may be HyperPod's own cue to replace it."""
        return self.state.startswith(("drain", "fail"))


class SlurmJob(NamedTuple):
    """A job, or one task of an array."""

    id: str  # 12, or 12_3
    name: str
    user: str
    state: str  # PENDING, RUNNING, COMPLETING...
    reason: str = ""
    nodes: str = ""  # a host list
    seconds: int = 0
    status: int = 0
    seconds_left: int | None = None
    end: int = 0  # in seconds since 1970
    command: str = ""

    @property
    def array(self) -> str:
        """The id of the whole."""
        return self.id.partition("_")[0]

    @property
    def ended(self) -> bool:
        return self.state in ENDINGS

    @property
    def hosts(self) -> list[str]:
        return hostlist.expand(self.nodes)


def _rows(output: str, columns: int, field: str = "|", row: str = "\n") -> list[list[str]]:
    """Free text comes last. Rows with fewer columns are the rest of a text that holds the separator."""
    split = (line.lstrip("\n").split(field, columns - 1) for line in output.split(row))
    return [cells for cells in split if len(cells) == columns]


def parse_nodes(output: str) -> list[SlurmNode]:
    """Every node that is in a partition, once."""
    nodes: dict[str, SlurmNode] = {}
    for names, partition, _, _, state, cpus, memory, gres, reason in _rows(output, 9):
        word, why = re.split(r"[^a-z_]", state)[0], "" if reason == "none" else reason
        facts = int(cpus), int(memory), *parse_gpus(gres), why, "*" not in state, state[len(word) :].replace("*", "")
        for name in hostlist.expand(names):
            earlier = nodes[name].partitions if name in nodes else ()
            nodes[name] = SlurmNode(name, word, (*earlier, partition.rstrip("*")), *facts)
    return [nodes[name] for name in sorted(nodes)]


def parse_partitions(output: str) -> dict[str, tuple[str, int | None]]:
    """Each partition's state and time limit, from the same output. The default one's name ends in a star."""
    return {name: (state, parse_duration(limit)) for _, name, state, limit, _ in _rows(output, 5)}


def parse_queue(output: str) -> list[SlurmJob]:
    jobs = []
    for job, user, state, nodes, used, code, reason, left, end, command, name in _rows(output, 11, FIELD, ROW):
        why, ends = "" if reason == "None" else reason, int(end) if end.isdecimal() else 0
        facts = why, nodes, parse_duration(used) or 0, _status(code), parse_duration(left), ends, command
        jobs += [SlurmJob(task, name, user, state, *facts) for task in _tasks(job)]
    return jobs


def parse_history(output: str) -> list[SlurmJob]:
    jobs = []
    for job, user, state, nodes, used, code, name in _rows(output, 7):
        word, hosts = state.split()[0], "" if nodes == "None assigned" else nodes  # "CANCELLED by 1000"
        facts = "", hosts, parse_duration(used) or 0, _status(code)
        jobs += [SlurmJob(task, name, user, word, *facts) for task in _tasks(job)]
    return jobs


def _status(text: str) -> int:
    """sacct and newer squeues print CODE:SIGNAL; 22.05's squeue prints a raw wait status."""
    code, signal = map(int, text.split(":")) if ":" in text else (int(text) >> 8 & 0xFF, int(text) & 0x7F)
    return code or (128 + signal if signal else 0)


def _tasks(job: str) -> list[str]:
    """The tasks of a row such as 12_[4-9%2]. With a stride, as in 12_[0-8:2], the row stays one."""
    plain = re.sub(r"%\d+", "", job)
    return hostlist.expand(plain) if re.fullmatch(r"\d+_\[[\d,-]+\]", plain) else [job]


def parse_gpus(gres: str) -> tuple[int, str]:
    """The count and type in `gpu`, `gpu:4` or `efa:1,gpu:a100:8(S:0-1)`."""
    count, gpu_type = 0, ""
    for item in re.sub(r"\(.*?\)", "", gres).split(","):
        kind, *details = item.split(":")
        if kind in ("gpu", "gres/gpu"):
            count += int(details.pop()) if details and details[-1].isdecimal() else 1
            gpu_type = details[0] if details else gpu_type
    return count, gpu_type


def parse_duration(text: str) -> int | None:
    """The seconds in M, M:S, H:M:S, D-H, D-H:M or D-H:M:S; None for anything else, such as UNLIMITED."""
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text, re.ASCII)
    if not match:
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(part * units[place] for place, part in enumerate(parts))


def format_duration(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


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
