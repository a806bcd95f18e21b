"""A submitted job, and how it stands. It does not need this process: any later one can pick it up by its id."""

import base64
import codecs
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from hyperpod.access.connection import Connection
from hyperpod.access.ssm import is_outage
from hyperpod.errors import HyperPodError, Say, unrepeated
from hyperpod.onnode.jobs import requests
from hyperpod.onnode.jobs.states import ending
from hyperpod.portable.slurm import SlurmError
from hyperpod.waiting import pauses, polls, retry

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
LONGEST_OUTAGE = 3600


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
        if self.exit_status is not None:
            words = ending(self.state, self.exit_status)
        elif self.why:
            words = f"is pending: {self.why}"
        else:
            words = f"is {self.state.lower()}" + (f" on {self.nodes}" if self.nodes and not self.tasks else "")
        return f"job {self.id} ({self.name}) {words}" + (f": {self.task_counts}" if self.tasks else "")


class Job:
    def __init__(self, connection: Connection, id: str, say: Say, folder: str | None = None) -> None:
        self.id = id
        self._connection, self._say, self._folder = connection, say, folder
        self._reached = folder is not None  # a cluster that never answered is an error at once, not an outage
        self._tell = unrepeated(say)

    def __repr__(self) -> str:
        return f"Job({self.id})"

    @property
    def folder(self) -> str | None:
        """The run folder on the cluster, with the script, log and checkpoints."""
        return self._folder or self.status().folder

    def status(self) -> JobStatus:
        return JobStatus(**self._connection.call(requests.statuses, jobs=[self.id])[0])

    def wait(self, timeout: float = math.inf) -> JobStatus:
        """Block until the job ends, through requeues and lost connections. A failed job is a result, not an error."""
        for _ in polls(timeout, f"job {self.id}", "it is still in the queue", longest=10):
            (reply,) = self._patiently(requests.statuses, [self.id])
            self._tell(str(status := JobStatus(**reply)))
            if status.ended:
                break
        return status

    def logs(self, lines: int | None = None) -> str:
        """The log so far, every attempt included; or its last lines."""
        return "".join(self.stream(lines, follow=False))

    def follow(self, lines: int | None = None) -> Iterator[str]:
        """The log as it grows, each piece once, until the job ends."""
        return self.stream(lines, follow=True)

    def stream(self, lines: int | None, follow: bool) -> Iterator[str]:
        decoder, offset = codecs.getincrementaldecoder("utf-8")("replace"), 0
        for _ in polls(math.inf, "the log", longest=2):
            while True:
                reply = self._patiently(requests.watch, self.id, offset, lines)
                status, offset, lines = JobStatus(**reply["status"]), reply["offset"], None
                if status.log is None:
                    raise _no_log(status)
                if not status.ended and (follow or not offset):
                    self._tell(str(status))
                if text := decoder.decode(base64.b64decode(reply["data"])):
                    yield text
                if not reply["more"]:
                    break
            if status.ended or not follow:
                return

    def cancel(self) -> None:
        self._connection.call(requests.cancel, jobs=[self.id])

    def _patiently(self, question: Callable[..., object], *arguments: object) -> Any:
        """Only for questions that change nothing."""

        def outage() -> Iterator[float]:
            self._say(f"lost touch with the cluster; job {self.id} is not affected, and we keep trying")
            yield from pauses(LONGEST_OUTAGE, longest=30, shortest=0.5)

        ask = partial(self._connection.call, question, *arguments)
        reply = retry(ask, outage(), lambda e: self._reached and (isinstance(e, SlurmError) or is_outage(e)))
        self._reached = True
        return reply


def _no_log(status: JobStatus) -> HyperPodError:
    if status.tasks:
        return HyperPodError(f"job {status.id} is an array, with a log for each task", f"name one, as in {status.id}_1")
    return HyperPodError(
        f"job {status.id} was not submitted with hp by this user, and Slurm has forgotten where its log is"
    )
