"""The users' jobs that stand in the way of a teardown."""

from hyperpod import names
from hyperpod.access.connection import Connection
from hyperpod.access.ssm import Unreachable
from hyperpod.errors import HyperPodError, Say
from hyperpod.portable import slurm
from hyperpod.waiting import polls
from hyperpod.wording import first_few


class JobsRunningError(HyperPodError):
    pass


class QueueUnreadableError(HyperPodError):
    pass


def _users_jobs(connection: Connection) -> list[slurm.QueuedJob]:
    connection.run(["true"])  # so that a node out of reach is not taken for a fault of Slurm's
    try:
        return [job for job in slurm.queue(connection) if job.name not in (names.READINESS_JOB, slurm.NOTICE_JOB)]
    except Unreachable:
        raise
    except HyperPodError as error:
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
        say(f"Cancelling {len(jobs)} job(s)")
    for waited in polls(600, "the cancelled jobs to end", "see `hp job list`"):
        if ids := sorted({job.id.partition("_")[0] for job in jobs if job.state != "COMPLETING"}):
            connection.run(["sudo", "-n", *slurm.with_slurm("scancel", *ids)], check=False)  # some may have ended
        elif not jobs or waited > 120:  # a job on a dead node stays COMPLETING
            return
        jobs = _users_jobs(connection)
