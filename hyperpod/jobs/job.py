"""A submitted job. It does not need this process: any later one can pick it up by its id."""

import base64
import codecs
import math
import time
from collections.abc import Iterator
from typing import Any

from hyperpod.access.connection import Connection
from hyperpod.errors import HyperPodError, Say
from hyperpod.jobs.remote import SlurmRefused, ask, is_outage
from hyperpod.jobs.status import JobStatus
from hyperpod.waiting import polls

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
        return JobStatus(**ask(self._connection, "statuses", jobs=[self.id])[0])

    def wait(self, timeout: float = math.inf) -> JobStatus:
        """Block until the job ends, through requeues and lost connections. A failed job is a result, not an error."""
        for _ in polls(timeout, f"job {self.id}", "it is still in the queue", longest_pause=10):
            if (status := self._tell(self._ask_patiently("statuses", jobs=[self.id])[0])).ended:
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
        for _ in polls(math.inf, "the log", longest_pause=2):
            while True:
                reply = self._ask_patiently("watch", job=self.id, offset=offset, lines=lines)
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
        ask(self._connection, "cancel", jobs=[self.id])

    def _tell(self, reply: dict[str, Any]) -> JobStatus:
        status = JobStatus(**reply)
        if str(status) != self._told:
            self._told = str(status)
            self._say(self._told)
        return status

    def _ask_patiently(self, verb: str, **arguments: object) -> Any:
        """Only for questions that change nothing."""
        waited = 0.0
        while True:
            try:
                reply = ask(self._connection, verb, **arguments)
            except Exception as error:
                if (
                    not self._reached
                    or waited > LONGEST_OUTAGE
                    or not (isinstance(error, SlurmRefused) or is_outage(error))
                ):
                    raise
                if not waited:
                    self._say(f"lost touch with the cluster; job {self.id} is not affected, and we keep trying")
                pause = min(0.5 + waited / 2, 30)
                time.sleep(pause)
                waited += pause
            else:
                self._reached = True
                return reply


def _no_log(status: JobStatus) -> HyperPodError:
    if status.tasks:
        return HyperPodError(f"job {status.id} is an array, with a log for each task", f"name one, as in {status.id}_1")
    return HyperPodError(
        f"job {status.id} was not submitted with hp by this user, and Slurm has forgotten where its log is"
    )
