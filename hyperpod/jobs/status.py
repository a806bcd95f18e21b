"""How a job stands, in plain words."""

from collections.abc import Mapping
from typing import NamedTuple

_WAITING_FOR = {
    "": "waiting to be scheduled",
    "Priority": "waiting behind earlier jobs",
    "Resources": "waiting for free nodes",
    "Dependency": "waiting for another job to end",
    "DependencyNeverSatisfied": "stuck: a job that it needs failed",
    "BeginTime": "delayed by --begin or a requeue",
    "JobHeldUser": "held; `scontrol release` lets it go",
    "JobHeldAdmin": "held by an administrator",
    "JobArrayTaskLimit": "waiting for its earlier tasks",
    "PartitionDown": "its partition is down",
    "PartitionInactive": "its partition is inactive",
    "PartitionConfig": "too large for its partition",
    "PartitionNodeLimit": "too many nodes for its partition",
    "PartitionTimeLimit": "too long for its partition",
    "BadConstraints": "no node meets its constraints",
    "InvalidAccount": "its account is not valid",
    "InvalidQOS": "its QOS is not valid",
    "Licenses": "waiting for a licence",
    "Reservation": "waiting for its reservation",
    "Cleaning": "cleaning up after its last attempt",
}
_BY_PREFIX = {
    ("ReqNodeNotAvail", "NodeDown", "Nodes required"): "its nodes are down or reserved",
    ("QOS", "Assoc", "Max"): "over the limit {}",
    ("launch failed", "launch_failed", "JobHoldMaxRequeue", "job_requeued_in_held", "job requeued in held"): (
        "held after failing to start"
    ),
}


class JobStatus(NamedTuple):
    id: str
    name: str
    user: str
    state: str  # Slurm's word: PENDING, RUNNING, COMPLETED, FAILED, TIMEOUT, CANCELLED...
    reason: str  # Slurm's word again; `why` explains it
    nodes: str  # a host list
    seconds: int  # run so far, in this attempt
    exit_status: int | None  # None until it ends; 0 only if it completed
    tasks: Mapping[str, int]  # for an array, how many are in each state
    folder: str | None  # None for a job that was not submitted through us
    log: str | None

    @property
    def ended(self) -> bool:
        return self.exit_status is not None

    @property
    def why(self) -> str:
        """Why it is pending; empty if it is not."""
        if self.state != "PENDING":
            return ""
        by_prefix = (text.format(self.reason) for start, text in _BY_PREFIX.items() if self.reason.startswith(start))
        return _WAITING_FOR.get(self.reason) or next(by_prefix, f"Slurm says {self.reason}")

    @property
    def task_counts(self) -> str:
        return ", ".join(f"{count} {state.lower()}" for state, count in sorted(self.tasks.items()))

    def __str__(self) -> str:
        from hyperpod.onnode.jobs.states import ending

        if self.exit_status is not None:
            words = ending(self.state, self.exit_status)
        elif self.why:
            words = f"is pending: {self.why}"
        else:
            words = f"is {self.state.lower()}" + (f" on {self.nodes}" if self.nodes and not self.tasks else "")
        return f"job {self.id} ({self.name}) {words}" + (f": {self.task_counts}" if self.tasks else "")
