"""Pause the workers once they have been idle for `limits.idle_minutes`. The controller runs this every minute.

Whatever cannot be read counts as busy.
"""

import json
import re
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file
from hyperpod.names import PAUSED_TAG
from hyperpod.portable.resources import Resources, read_resources
from hyperpod.portable.s3 import S3Url
from hyperpod.portable.slurm import Slurm, SlurmJob, SlurmNode
from hyperpod.programs import run

from .aws import RoleClient
from .host import ensure_file
from .resize import pause_record, recorded_cause, resize_request, target_counts
from .settings import SETTINGS_FILE, Settings, load_settings

WATCH = Path("/var/lib/hyperpod-kit/idle.json")
CAUSE = "idle"
DRAIN_REASON = "hp: pausing while idle"
LONGEST_GAP = 240  # seconds; Slurm forgets a finished job after 300, so a longer gap may have hidden one
_QUIET_STATES = ("idle", "drained", "down", "fail")
_SSH = ("runuser", "-u", "ubuntu", "--", "ssh", "-nT", "-oBatchMode=yes", "-oConnectTimeout=10")
slurm = Slurm()


class Watch(NamedTuple):
    """The quiet spell so far."""

    instances: list[str]
    since: float
    checked: float


def extended(watch: Watch | None, instances: list[str], last_job_end: float, now: float) -> Watch:
    """New nodes, as after `hp resume`, start the clock again, and so does a time in which nobody looked."""
    unbroken = watch and watch.instances == instances and 0 <= now - watch.checked <= LONGEST_GAP
    return Watch(instances, max(watch.since, last_job_end) if watch and unbroken else now, now)


def last_job_end(queue: Sequence[SlurmJob]) -> float | None:
    """When the last job ended; None while one runs or waits."""
    return max((job.end for job in queue), default=0) if all(job.ended for job in queue) else None


def someone_is_in(ps: str) -> bool:
    """From lines of `terminal command`: an SSH session besides ours, or any terminal, such as SSM's or tmux's."""
    sessions = re.findall(r"(?m)^\S+ +sshd(?:-session)?: \S+@", ps)
    return len(sessions) > 1 or bool(re.search(r"(?m)^pts/", ps))


def _workers(names: Collection[str]) -> list[SlurmNode]:
    return [node for node in slurm.nodes() if node.name in names]


def _is_used(worker: SlurmNode) -> bool:
    if worker.state not in _QUIET_STATES or worker.marks:  # such as `maint`, during a deep health check
        return True
    try:
        return someone_is_in(run([*_SSH, worker.name, "ps -e -o tty= -o args="], timeout=30))
    except HyperPodError:
        if not worker.responding:  # Slurm cannot reach it either
            return False
        raise


def _quiet_since(workers: list[SlurmNode]) -> float | None:
    """When the last job ended, or None if the workers are in use."""
    if last_job_end(slurm.queue()) is None:
        return None
    with ThreadPoolExecutor(32) as pool:
        if any(pool.map(_is_used, workers)):
            return None
    return last_job_end(slurm.queue())  # again, since asking many nodes takes a while


def _pause(aws: RoleClient, arn: str, settings: Settings, names: set[str], since: float) -> bool:
    description = aws.call("sagemaker", "DescribeCluster", {"ClusterName": arn})
    counts = {name: n for name, n in target_counts(description).items() if settings.groups.get(name) == "worker"}
    if description["ClusterStatus"] != "InService" or not any(counts.values()):
        return False
    slurm.set_state(
        [node.name for node in _workers(names) if node.state == "idle" and node.responding], "DRAIN", DRAIN_REASON
    )
    ended = _quiet_since(_workers(names))
    if ended is None or ended > since:
        return False
    tag = {"Key": PAUSED_TAG, "Value": pause_record(CAUSE, counts)}
    aws.call("sagemaker", "AddTags", {"ResourceArn": arn, "Tags": [tag]})
    aws.call("sagemaker", "UpdateCluster", resize_request(description, dict.fromkeys(counts, 0)))
    return True


def _undo_unfinished_pause(aws: RoleClient, arn: str, settings: Settings, names: set[str]) -> None:
    """Nodes that we drained, and that AWS is not removing, go back to work."""
    drained = [worker.name for worker in _workers(names) if worker.reason == DRAIN_REASON]
    if not drained:
        return
    description = aws.call("sagemaker", "DescribeCluster", {"ClusterName": arn})
    if not any(n for name, n in target_counts(description).items() if settings.groups.get(name) == "worker"):
        return
    if any(tag["Key"] == PAUSED_TAG and recorded_cause(tag["Value"]) == CAUSE for tag in _tags(aws, arn)):
        aws.call("sagemaker", "DeleteTags", {"ResourceArn": arn, "TagKeys": [PAUSED_TAG]})
    slurm.set_state(drained, "RESUME")


def _tags(aws: RoleClient, arn: str) -> Iterator[dict[str, str]]:
    request = {"ResourceArn": arn}
    while True:
        page = aws.call("sagemaker", "ListTags", request)
        yield from page.get("Tags", ())
        if not page.get("NextToken"):
            return
        request["NextToken"] = page["NextToken"]


def _take_watch() -> Watch | None:
    """Removed as it is read, so that every way out but a quiet one starts the clock again."""
    text = read_file(WATCH)
    WATCH.unlink(missing_ok=True)
    return Watch(**json.loads(text)) if text else None


def _with_new_groups(settings: Settings, resources: Resources, aws: RoleClient) -> Settings:
    """A group that was added after this node's set-up is in the bucket's settings alone, and must be paused too."""
    if all(group in settings.groups for group in resources.groups):
        return settings
    bucket, prefix = S3Url.of(settings.source)
    return settings._replace(groups=json.loads(aws.s3("GET", bucket, f"{prefix}/{SETTINGS_FILE}").body)["groups"])


def check(settings: Settings, aws: RoleClient) -> str:
    previous, resources = _take_watch(), read_resources()
    settings = _with_new_groups(settings, resources, aws)
    instances = [instance for instance in resources.instances if settings.groups.get(instance.group) == "worker"]
    if not settings.idle_minutes or not instances:
        return "nothing to pause"
    arn, names = resources.cluster_arn, {instance.hostname for instance in instances}
    _undo_unfinished_pause(aws, arn, settings, names)
    if (ended := _quiet_since(_workers(names))) is None:
        return "busy"
    watch = extended(previous, sorted(instance.id for instance in instances), ended, time.time())
    if watch.checked - watch.since < settings.idle_minutes * 60:
        ensure_file(WATCH, json.dumps(watch._asdict()))
        return f"idle for {(watch.checked - watch.since) // 60:.0f} of {settings.idle_minutes} minutes"
    paused = False
    try:
        paused = _pause(aws, arn, settings, names, watch.since)
    finally:
        if not paused:
            _undo_unfinished_pause(aws, arn, settings, names)
    return "paused the workers" if paused else "not pausing: work has arrived, or the cluster is being changed"


def main() -> None:
    settings = load_settings()
    try:
        print(check(settings, RoleClient(settings.region)))
    except HyperPodError as error:
        raise SystemExit(f"counting the workers as busy: {error} {error.output}".strip()) from None


if __name__ == "__main__":
    main()
