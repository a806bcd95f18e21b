"""Reading Slurm, through the formats that are the same from 22.05 to 25.11. Also runs on the nodes.

Free text comes last in each format, because it may hold the separator.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from hyperpod.portable import hostlist

SLURM_BIN = "/opt/slurm/bin"  # on the PATH of login shells only
NOTICE_JOB = "hp-notice"  # the name of the small job that posts a notice when another has ended

SINFO = ("sinfo", "--all", "--exact", "--noheader", "--format=%N|%P|%a|%l|%T|%c|%m|%G|%E")
SQUEUE = ("squeue", "--all", "--noheader", "--format=%i|%u|%T|%N|%r|%j")
_UNUSABLE = ("down", "drain", "fail", "future", "inval", "maint", "unknown")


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

    @property
    def usable(self) -> bool:
        """Whether Slurm would start a job here, now or when the node is free."""
        return self.responding and not self.state.startswith(_UNUSABLE)


class QueuedJob(NamedTuple):
    id: str  # 12, 12_3 for an array's task, or 12_[4-9%2] for its waiting tasks
    name: str
    user: str
    state: str  # PENDING, RUNNING, COMPLETING...
    reason: str
    nodes: tuple[str, ...]


def with_slurm(*argv: str) -> list[str]:
    """A command that finds Slurm's programs even without a login shell."""
    return ["sh", "-c", f'PATH="$PATH:{SLURM_BIN}"; exec "$@"', "sh", *argv]


def list_nodes(connection: Any) -> list[SlurmNode]:
    """Every node that is in a partition, once."""
    return parse_nodes(connection.run(with_slurm(*SINFO)).stdout.decode(errors="replace"))


def queue(connection: Any) -> list[QueuedJob]:
    """Everyone's jobs that have not ended."""
    return parse_queue(connection.run(with_slurm(*SQUEUE)).stdout.decode(errors="replace"))


def rows(output: str, columns: int) -> list[list[str]]:
    """Lines with fewer columns are the rest of a name that holds a line break."""
    split = (line.split("|", columns - 1) for line in output.split("\n"))
    return [row for row in split if len(row) == columns]


def parse_nodes(output: str) -> list[SlurmNode]:
    nodes: dict[str, SlurmNode] = {}
    for names, partition, _, _, state, cpus, memory, gres, reason in rows(output, 9):
        gpus, gpu_type = parse_gpus(gres)
        word, why = re.split(r"[^a-z_]", state)[0], "" if reason == "none" else reason
        for name in hostlist.expand(names):
            partitions = (*(nodes[name].partitions if name in nodes else ()), partition.rstrip("*"))
            nodes[name] = SlurmNode(
                name, word, partitions, int(cpus), int(memory), gpus, gpu_type, why, "*" not in state
            )
    return [nodes[name] for name in sorted(nodes)]


def parse_partitions(output: str) -> dict[str, tuple[str, int | None]]:
    """Each partition's state and time limit, from the same output. The default one's name ends in a star."""
    return {name: (state, parse_duration(limit)) for _, name, state, limit, _ in rows(output, 5)}


def parse_queue(output: str) -> list[QueuedJob]:
    return [
        QueuedJob(job, name, user, state, "" if reason == "None" else reason, tuple(hostlist.expand(nodes)))
        for job, user, state, nodes, reason, name in rows(output, 6)
    ]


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
