"""Pause the workers once they have been idle for `limits.idle_minutes`. The controller runs this every minute.

Whatever cannot be read counts as busy.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from .aws import AwsError, RoleClient
from .host import StepError, read_file, run, write_file
from .resize import PAUSED_TAG, pause_record, recorded_cause, resize_request, target_counts
from .settings import SETTINGS_FILE, Settings, load_settings

WATCH = Path("/var/lib/hyperpod-kit/idle.json")
RESOURCES = Path("/opt/ml/config/resource_config.json")
CAUSE = "idle"
DRAIN_REASON = "hp: pausing while idle"
LONGEST_GAP = 240  # seconds; Slurm forgets a finished job after 300, so a longer gap may have hidden one
_ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_QUIET_STATES = ("idle", "drained", "down", "fail")
_SSH = ("runuser", "-u", "ubuntu", "--", "ssh", "-nT", "-oBatchMode=yes", "-oConnectTimeout=10")


class Worker(NamedTuple):
    name: str
    state: str  # as sinfo gives it: a star means that it does not respond
    reason: str


class Watch(NamedTuple):
    """The quiet spell so far."""

    instances: list[str]
    since: float
    checked: float


def extended(watch: Watch | None, instances: list[str], last_job_end: float, now: float) -> Watch:
    """New nodes, as after `hp resume`, start the clock again, and so does a time in which nobody looked."""
    unbroken = watch and watch.instances == instances and 0 <= now - watch.checked <= LONGEST_GAP
    return Watch(instances, max(watch.since, last_job_end) if watch and unbroken else now, now)


def last_job_end(squeue: str) -> float | None:
    """When the last job ended, from lines of `state|end`; None while one runs or waits."""
    rows = [line.partition("|") for line in squeue.split()]
    if any(state not in _ENDED.split() for state, _, _ in rows):
        return None
    return max((int(end) for _, _, end in rows if end.isdecimal()), default=0)


def someone_is_in(ps: str) -> bool:
    """From lines of `terminal command`: an SSH session besides ours, or any terminal, such as SSM's or tmux's."""
    sessions = re.findall(r"(?m)^\S+ +sshd(?:-session)?: \S+@", ps)
    return len(sessions) > 1 or bool(re.search(r"(?m)^pts/", ps))


def worker_instances(resources: Mapping[str, Any], settings: Settings) -> dict[str, str]:
    """Instance ids by Slurm name."""
    return {
        "ip-" + instance["CustomerIpAddress"].replace(".", "-"): instance["InstanceId"]
        for group in resources["InstanceGroups"]
        if settings.groups.get(group["Name"]) == "worker"
        for instance in group.get("Instances") or ()
        if instance.get("CustomerIpAddress")
    }


def _workers(names: Iterable[str]) -> list[Worker]:
    listing = run(["sinfo", "--all", "--Node", "--noheader", "--format=%N|%T|%E"], timeout=60)
    rows = {row[0]: Worker(*row) for line in listing.splitlines() if len(row := line.split("|", 2)) == 3}
    return [rows[name] for name in names if name in rows]


def _is_used(worker: Worker) -> bool:
    if worker.state.rstrip("*") not in _QUIET_STATES:  # a deep health check, for one, holds a node in `maint`
        return True
    try:
        return someone_is_in(run([*_SSH, worker.name, "ps -e -o tty= -o args="], timeout=30))
    except StepError:
        if worker.state.endswith("*"):  # Slurm cannot reach it either
            return False
        raise


def _quiet_since(workers: list[Worker]) -> float | None:
    """When the last job ended, or None if the workers are in use."""
    squeue = ["env", "SLURM_TIME_FORMAT=%s", "squeue", "--all", "--states=all", "--noheader", "--format=%T|%e"]
    if last_job_end(run(squeue, timeout=60)) is None:
        return None
    with ThreadPoolExecutor(32) as pool:
        if any(pool.map(_is_used, workers)):
            return None
    return last_job_end(run(squeue, timeout=60))  # again, since asking many nodes takes a while


def _update(workers: Iterable[Worker], *settings: str) -> None:
    if names := ",".join(worker.name for worker in workers):
        run(["scontrol", "update", f"NodeName={names}", *settings], timeout=60)


def _pause(aws: RoleClient, arn: str, settings: Settings, names: list[str], since: float) -> bool:
    description = aws.call("sagemaker", "DescribeCluster", {"ClusterName": arn})
    counts = {name: n for name, n in target_counts(description).items() if settings.groups.get(name) == "worker"}
    if description["ClusterStatus"] != "InService" or not any(counts.values()):
        return False
    _update((worker for worker in _workers(names) if worker.state == "idle"), "State=DRAIN", f"Reason={DRAIN_REASON}")
    ended = _quiet_since(_workers(names))
    if ended is None or ended > since:
        return False
    aws.call(
        "sagemaker",
        "AddTags",
        {"ResourceArn": arn, "Tags": [{"Key": PAUSED_TAG, "Value": pause_record(CAUSE, counts)}]},
    )
    aws.call("sagemaker", "UpdateCluster", resize_request(description, dict.fromkeys(counts, 0)))
    return True


def _undo_unfinished_pause(aws: RoleClient, arn: str, settings: Settings, names: list[str]) -> None:
    """Nodes that we drained, and that AWS is not removing, go back to work."""
    drained = [worker for worker in _workers(names) if worker.reason == DRAIN_REASON]
    if not drained:
        return
    description = aws.call("sagemaker", "DescribeCluster", {"ClusterName": arn})
    if not any(n for name, n in target_counts(description).items() if settings.groups.get(name) == "worker"):
        return
    if any(tag["Key"] == PAUSED_TAG and recorded_cause(tag["Value"]) == CAUSE for tag in _tags(aws, arn)):
        aws.call("sagemaker", "DeleteTags", {"ResourceArn": arn, "TagKeys": [PAUSED_TAG]})
    _update(drained, "State=RESUME")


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


def _with_new_groups(settings: Settings, resources: Mapping[str, Any], aws: RoleClient) -> Settings:
    """A group that was added after this node's set-up is in the bucket's settings alone, and must be paused too."""
    if all(group["Name"] in settings.groups for group in resources["InstanceGroups"]):
        return settings
    bucket, _, prefix = settings.source.removeprefix("s3://").partition("/")
    return settings._replace(groups=json.loads(aws.s3("GET", bucket, f"{prefix}/{SETTINGS_FILE}").body)["groups"])


def check(settings: Settings, aws: RoleClient) -> str:
    previous, resources = _take_watch(), json.loads(RESOURCES.read_bytes())
    settings = _with_new_groups(settings, resources, aws)
    instances, arn = worker_instances(resources, settings), resources["ClusterConfig"]["ClusterArn"]
    if not settings.idle_minutes or not instances:
        return "nothing to pause"
    names = list(instances)
    _undo_unfinished_pause(aws, arn, settings, names)
    if (ended := _quiet_since(_workers(names))) is None:
        return "busy"
    watch = extended(previous, sorted(instances.values()), ended, time.time())
    if watch.checked - watch.since < settings.idle_minutes * 60:
        write_file(WATCH, json.dumps(watch._asdict()))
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
    except (StepError, AwsError) as error:
        raise SystemExit(f"counting the workers as busy: {error} {getattr(error, 'output', '')}".strip()) from None


if __name__ == "__main__":
    main()
