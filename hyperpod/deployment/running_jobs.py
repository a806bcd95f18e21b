"""The users' jobs that stand in the way of a teardown."""

from contextlib import suppress

from hyperpod import names
from hyperpod.access.connection import Connection
from hyperpod.errors import HyperPodError
from hyperpod.portable.slurm import SlurmError
from hyperpod.portable.slurm_formats import SlurmJob
from hyperpod.progress import Say
from hyperpod.waiting import polls
from hyperpod.wording import count_text, first_few


class JobsRunningError(HyperPodError):
    pass


class QueueUnreadableError(HyperPodError):
    pass


def _users_jobs(connection: Connection) -> list[SlurmJob]:
    try:
        return [job for job in connection.slurm.active() if job.name not in (names.READINESS_JOB, names.NOTICE_JOB)]
    except SlurmError as error:
        message = f"cannot tell whether jobs are running: {error.message}"
        raise QueueUnreadableError(message, "`hp down --cancel-jobs` saves and goes on regardless") from error


def refuse_running_jobs(connection: Connection) -> None:
    if running := [job for job in _users_jobs(connection) if job.state not in ("PENDING", "COMPLETING")]:
        listed = first_few([f"{job.id} {job.name} ({job.user})" for job in running], 10)
        raise JobsRunningError(f"jobs are running: {listed}", "wait for them, or run `hp down --cancel-jobs`")


def cancel_jobs(connection: Connection, say: Say) -> None:
    """Cancel every user's jobs, and wait while they write their last checkpoints."""
    try:
        jobs = _users_jobs(connection)
    except QueueUnreadableError:
        say("Slurm does not answer; any jobs will end with their workers")
        return
    if jobs:
        say(f"Cancelling {count_text(len(jobs), 'job')}")
    for waited in polls(600, "the cancelled jobs to end", "see `hp job list`"):
        if ids := sorted({job.array for job in jobs if job.state != "COMPLETING"}):
            with suppress(SlurmError):  # some may have ended
                connection.slurm_as_root.cancel(ids)
        elif not jobs or waited > 120:  # a job on a dead node stays COMPLETING
            return
        jobs = _users_jobs(connection)
