"""Jobs, sweeps, pipelines and secrets."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from hyperpod.access.connection import Connection
from hyperpod.errors import Say, quiet
from hyperpod.jobs import checks, plan, submission
from hyperpod.jobs.job import Job, JobStatus
from hyperpod.jobs.plan import sweep_folder
from hyperpod.jobs.spec import JobSpec, Pipeline, Sweep
from hyperpod.jobs.submission import Planner, read_survey, store_secret
from hyperpod.jobs.survey import Survey
from hyperpod.onnode.jobs import ledger, requests
from hyperpod.onnode.jobs import secrets as stored
from hyperpod.portable.slurm import SlurmNode
from hyperpod.target import Target


class Configuration(NamedTuple):
    folder: str  # on the cluster
    values: dict[str, str]
    state: str  # done, failed, running or waiting
    job: str | None  # its latest task, such as 12_3
    exit_status: int | None


class JobClient:
    """One user's jobs on one cluster. A container's image is a path there; `Client` takes names and references too."""

    def __init__(self, target: Target, say: Say = quiet) -> None:
        self.target, self.say, self.connection = target, say, Connection(target)

    def nodes(self) -> list[SlurmNode]:
        return self.connection.slurm.nodes()

    def survey(self) -> Survey:
        return read_survey(self.connection)

    def submit(self, spec: JobSpec) -> Job:
        """Queue a job. One that could never start is refused with a HyperPodError."""
        return self._submit(spec)[0]

    def sweep(self, sweep: Sweep, keep_done: bool = False) -> list[Job]:
        """Queue the configurations that are neither done nor queued. Returns the arrays: usually one, maybe none."""
        return self._submit(sweep, keep_done)

    def pipeline(self, pipeline: Pipeline) -> list[Job]:
        """Queue every stage, each to start when the one before it has succeeded."""
        return self._submit(pipeline)

    def preview(self, work: JobSpec | Sweep | Pipeline) -> str:
        """The sbatch scripts that submitting would write."""
        return submission.preview(self.connection, self._planner(work, dry_run=True), self.say)

    def ledger(self, sweep: Sweep) -> list[Configuration]:
        root = sweep_folder(sweep, self.survey())
        entries = self.connection.call(ledger.current, root)["configurations"]
        return [Configuration(**entry | {"folder": f"{root}/{entry['folder']}"}) for entry in entries]

    def jobs(self, last: int = 20, everyone: bool = False) -> list[JobStatus]:
        """The jobs in the queue, and the last that have ended; oldest first."""
        return [JobStatus(**status) for status in self.connection.call(requests.list_jobs, last, everyone)]

    def job(self, id: str | int) -> Job:
        return self.find(str(id))[-1]

    def find(self, reference: str | None = None) -> list[Job]:
        """The job with an id; or what was last submitted under a name, or last of all."""
        is_id = reference is not None and re.fullmatch(r"[1-9][0-9]{0,8}(_[0-9]{1,9})?", reference)
        ids: list[Any] = [reference] if is_id else self.connection.call(requests.find, name=reference)
        return [Job(self.connection, id, self.say) for id in ids]

    def cancel(self, jobs: Sequence[Job]) -> list[JobStatus]:
        """Returns how the jobs stood before; those that had ended are left alone."""
        return [JobStatus(**status) for status in self.connection.call(requests.cancel, jobs=[job.id for job in jobs])]

    def secrets(self) -> list[str]:
        return list(self.connection.call(stored.names))

    def set_secret(self, name: str, value: str) -> None:
        store_secret(self.connection, self.survey().secrets_folder, name, value, self.say)

    def remove_secret(self, name: str) -> None:
        self.connection.call(stored.remove, name=name)

    def read_file(self, path: str) -> str:
        """A small text file on the cluster, such as a script to submit."""
        return str(self.connection.call(requests.read_text, path=path))

    def _submit(self, work: JobSpec | Sweep | Pipeline, keep_done: bool = False) -> list[Job]:
        receipt = submission.submit(self.connection, work, self._planner(work, keep_done=keep_done), self.say)
        if receipt["ledger"]:
            self.say(f"sweep {receipt['name']}: queued {receipt['queued']} ({receipt['ledger']})")
        return [Job(self.connection, job["id"], self.say, job["folder"]) for job in receipt["jobs"]]

    def _planner(self, work: JobSpec | Sweep | Pipeline, dry_run: bool = False, keep_done: bool = False) -> Planner:
        if isinstance(work, Sweep):
            checks.check_sweep(work)
            return partial(plan.plan_sweep, replace(work, job=self._with_image(work.job, dry_run)), keep_done=keep_done)
        if isinstance(work, Pipeline):
            checks.check_pipeline(work)
            stages = [self._with_image(stage, dry_run) for stage in work.stages]
            return partial(plan.plan_pipeline, replace(work, stages=stages))
        checks.check_job(work)
        return partial(plan.plan_job, self._with_image(work, dry_run))

    def _with_image(self, spec: JobSpec, dry_run: bool) -> JobSpec:
        return spec
