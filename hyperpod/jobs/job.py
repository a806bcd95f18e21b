"""A submitted job. It does not need this process: any later one can pick it up by its id."""

import base64
import codecs
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hyperpod.access.connection import Connection
from hyperpod.access.ssm import is_outage
from hyperpod.errors import HyperPodError
from hyperpod.jobs.status import JobStatus
from hyperpod.onnode.jobs import requests
from hyperpod.portable.slurm import SlurmError
from hyperpod.progress import Say
from hyperpod.waiting import pauses, polls, retry

LONGEST_OUTAGE = 3600


class Job:
    def __init__(self, connection: Connection, id: str, say: Say, folder: str | None = None) -> None:
        self.id = id
        self._connection, self._say, self._folder = connection, say, folder
        self._reached = folder is not None  # a cluster that never answered is an error at once, not an outage
        self._told = ""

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
            if (
                status := self._tell(self._patiently(partial(self._connection.call, requests.statuses, [self.id]))[0])
            ).ended:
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
                reply = self._patiently(partial(self._connection.call, requests.watch, self.id, offset, lines))
                status, offset, lines = JobStatus(**reply["status"]), reply["offset"], None
                if status.log is None:
                    raise _no_log(status)
                if not status.ended and (follow or not offset):
                    self._tell(reply["status"])
                if text := decoder.decode(base64.b64decode(reply["data"])):
                    yield text
                if not reply["more"]:
                    break
            if status.ended or not follow:
                return

    def cancel(self) -> None:
        self._connection.call(requests.cancel, jobs=[self.id])

    def _tell(self, reply: dict[str, Any]) -> JobStatus:
        status = JobStatus(**reply)
        if str(status) != self._told:
            self._told = str(status)
            self._say(self._told)
        return status

    def _patiently(self, ask: Callable[[], Any]) -> Any:
        """Only for questions that change nothing."""

        def outage() -> Iterator[float]:
            self._say(f"lost touch with the cluster; job {self.id} is not affected, and we keep trying")
            yield from pauses(LONGEST_OUTAGE, longest=30, shortest=0.5)

        reply = retry(ask, outage(), lambda e: self._reached and (isinstance(e, SlurmError) or is_outage(e)))
        self._reached = True
        return reply


def _no_log(status: JobStatus) -> HyperPodError:
    if status.tasks:
        return HyperPodError(f"job {status.id} is an array, with a log for each task", f"name one, as in {status.id}_1")
    return HyperPodError(
        f"job {status.id} was not submitted with hp by this user, and Slurm has forgotten where its log is"
    )
