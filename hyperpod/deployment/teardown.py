"""What must be true before a cluster or its file system may be deleted. Pulumi's guards and `hp` share it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from hyperpod import names
from hyperpod.access.connection import Connection
from hyperpod.access.lookup import look_up
from hyperpod.aws.cluster import CHANGING, LiveCluster, list_nodes, watch
from hyperpod.aws.logs import log_group_of
from hyperpod.aws.session import error_code, explain_or_raise
from hyperpod.cost.live import still_billing
from hyperpod.deployment.identity import Deployment, read_record, write_record
from hyperpod.deployment.links import wait_for_exports
from hyperpod.errors import HyperPodError, Say, UsageError
from hyperpod.nodes import capacity
from hyperpod.portable.slurm import SlurmError, SlurmJob
from hyperpod.saves import control
from hyperpod.saves.report import describe_unsaved
from hyperpod.storage import live_links
from hyperpod.waiting import polls
from hyperpod.wording import count_text, first_few

_LOG_DAYS = 7
_WAYS_OUT = """then run `hp down` again.
       If the controller is beyond repair, delete just the cluster in AWS's console, then run `hp up`.
       To give up what is only on FSx, run `hp down --discard-data`"""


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


class Permits(NamedTuple):
    """What a person can allow that `pulumi destroy` never does."""

    cancel_jobs: bool = False
    confirm_loss: Callable[[list[str]], None] | None = None  # shown what would be lost; raises to keep it


@contextmanager
def keeping_the_data(deployment: Deployment) -> Iterator[None]:
    """Add to any failure what still bills and how to go on."""
    try:
        yield
    except Exception as error:
        known = explain_or_raise(error)
        if isinstance(known, UsageError):
            raise
        ways = [known.fix] if known.fix else []
        if not isinstance(known, JobsRunningError | QueueUnreadableError):
            ways.append(_WAYS_OUT)
        try:
            billing = still_billing(deployment.aws, deployment.name)
        except Exception:  # most likely for the same reason
            billing = "AWS could not be asked what still bills: assume that everything does."
        raise HyperPodError(
            f"{known.message}\nTeardown stopped, and FSx is kept.\n{billing}", "; ".join(ways)
        ) from error


def controller(deployment: Deployment) -> Connection:
    return Connection(deployment.target, "controller")


def has_own_file_system(deployment: Deployment) -> bool:
    return any(r.state != "deleting" for r in deployment.find("file system"))


def _release_workers(deployment: Deployment, say: Say) -> None:
    """Saving can take hours, and must not take them on GPU time. It also must not race the workers' writes."""
    counts = {node.group: 0 for node in look_up(deployment.target).nodes if node.role == "worker"}
    if not counts:
        return
    say("Releasing the workers")
    try:
        capacity.set_counts(deployment.target, counts)
        capacity.wait_until_settled(deployment.target, counts)
    except Exception as error:
        say(f"The workers could not be released, so they bill during the save: {explain_or_raise(error).message}")


def _save(deployment: Deployment, say: Say, permits: Permits) -> None:
    if permits.cancel_jobs:
        cancel_jobs(controller(deployment), say)
    else:
        refuse_running_jobs(controller(deployment))
    if has_own_file_system(deployment):
        _release_workers(deployment, say)
        say(control.save(controller(deployment), deployment.bucket.name, live_links(deployment.target), say))
    else:
        wait_for_exports(deployment, say)


def was_used(deployment: Deployment, cluster: LiveCluster) -> bool:
    """An `up` that was killed while waiting never recorded that the cluster came up, so running nodes count too."""
    arn, status = cluster.arn, cluster.status
    if status in ("InService", "Updating", "SystemUpdating") or read_record(deployment).get(arn) == "ready":
        return True
    nodes = list_nodes(deployment.aws, arn) if status == "Failed" else ()
    return any(node["InstanceStatus"]["Status"] == "Running" for node in nodes)


def retire_cluster(deployment: Deployment, say: Say, permits: Permits) -> None:
    """Save what only FSx holds, then ask AWS to delete the cluster.

    The two are one step, so that no cluster is left open for new work under a record that says all is saved.
    """
    discard = permits.confirm_loss is not None
    for _, cluster in watch(deployment.cluster, say):
        if cluster is None or cluster.status == "Deleting":
            return
        if cluster.status not in CHANGING:
            used = was_used(deployment, cluster)
            if used and not discard:
                _save(deployment, say, permits)
            if _delete(deployment, cluster.arn, settles_all=used or discard):
                say(f"Deleting cluster {deployment.name}")
                return


def _delete(deployment: Deployment, arn: str, settles_all: bool) -> bool:
    before = read_record(deployment)
    # A cluster that never came up wrote nothing, but says nothing about what earlier ones wrote.
    write_record(deployment, {} if settles_all else {other: stage for other, stage in before.items() if other != arn})
    try:
        deployment.aws.client("sagemaker").delete_cluster(ClusterName=arn)
    except Exception as error:
        cluster = deployment.cluster()
        if cluster and cluster.status != "Deleting":
            write_record(deployment, before)
            if error_code(error) == "ConflictException":
                return False
            raise
    _expire_logs(deployment, arn)
    return True


def _expire_logs(deployment: Deployment, arn: str) -> None:
    """HyperPod makes a log group that would be kept, and billed, for ever."""
    group = log_group_of(deployment.name, arn)
    logs = deployment.aws.client("logs")
    with suppress(logs.exceptions.ClientError):
        logs.put_retention_policy(logGroupName=group, retentionInDays=_LOG_DAYS)


def require_saved(deployment: Deployment) -> None:
    if has_own_file_system(deployment) and read_record(deployment):
        raise HyperPodError(
            "FSx may hold files that were never saved, and there is no cluster to save them with",
            "run `hp up` (the workers' count may be 0)",
        )


def make_deletable(deployment: Deployment, say: Say, permits: Permits) -> None:
    """The first step of every teardown. When it returns, nothing is left that only the cluster or FSx holds."""
    with keeping_the_data(deployment):
        if permits.confirm_loss:
            cluster = deployment.cluster()
            if cluster and cluster.status != "Deleting" and was_used(deployment, cluster):
                permits.confirm_loss(_losses(deployment, permits))
            else:
                permits.confirm_loss(_unlisted(deployment, "no node is running"))
                write_record(deployment, {})
        retire_cluster(deployment, say, permits)
        require_saved(deployment)


def _losses(deployment: Deployment, permits: Permits) -> list[str]:
    """Nothing that is broken may make it impossible to end the bill."""
    try:
        if not permits.cancel_jobs:
            with suppress(QueueUnreadableError):
                refuse_running_jobs(controller(deployment))
        if not has_own_file_system(deployment):
            return []
        return describe_unsaved(control.unsaved(controller(deployment), live_links(deployment.target)))
    except Exception as error:
        known = explain_or_raise(error)
        if isinstance(known, JobsRunningError):
            raise
        return _unlisted(deployment, known.message)


def _unlisted(deployment: Deployment, reason: str) -> list[str]:
    at_risk = has_own_file_system(deployment) and read_record(deployment)
    return [f"everything on FSx that is not in S3; it cannot be listed, because {reason}"] if at_risk else []
