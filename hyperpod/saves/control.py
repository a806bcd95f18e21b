"""Keeping what exists only on FSx. The controller does the work, in onnode/save; this side directs it."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from hyperpod.access.connection import Connection
from hyperpod.access.runtime import Runtime
from hyperpod.access.ssm import Unreachable
from hyperpod.aws.fsx import LiveLink
from hyperpod.aws.session import ignoring, is_denied
from hyperpod.errors import HyperPodError, Say, UsageError, quiet
from hyperpod.names import MOUNT
from hyperpod.onnode.save import launch
from hyperpod.portable.s3 import S3Url
from hyperpod.saves.report import Counts, describe_restore, describe_save, progress_text, read_counts, require_safe
from hyperpod.storage import find_storage
from hyperpod.target import Target
from hyperpod.waiting import is_a, polls, retry

EXPORT_WAIT_SECONDS = 180
RECONNECT_PAUSES = (0, 1, 2, 4, 8, 15, 30, 60)
REPLY_SECONDS = 120
METRIC_PERIOD = 60
QUIET_SECONDS = 20  # between two lines of progress in the same stage
NOUNS = {"list": "listing FSx", "save": "the save", "restore": "the restore"}


def unsaved(connection: Connection, links: Iterable[LiveLink], path: str = MOUNT) -> Counts:
    """What exists only on FSx, in that folder."""
    return _run(connection, quiet, action="list", links=links, folder=_folder(path))


def save(connection: Connection, bucket: str, links: Iterable[LiveLink], say: Say) -> str:
    """Wait for exports, save the rest and verify it. Raises unless all is safe; calling it again goes on from there."""
    links, patience = list(links), _patience()
    stamp = f"{datetime.now(UTC):%Y-%m-%dT%H%M%SZ}-{uuid.uuid4().hex[:4]}"
    task: dict[str, Any] = {"action": "save", "bucket": bucket, "stamp": stamp, "links": links}
    say(f"Saving what exists only on FSx to s3://{bucket}")
    counts = require_safe(_run(connection, say, **task, patience=patience))
    file_system = find_storage(connection.target).file_system if any(link.export for link in links) else None
    if file_system and _oldest_queued(connection.target, file_system):
        # Each file's content is in S3 by now, but renames, deletions and changes of mode show only in this queue.
        say("Waiting for FSx's export queue to empty")
        if stuck_at := _await_export_queue(connection.target, file_system, patience):
            say("The queue has stalled, so what has changed since is being saved instead")
        earlier = {label: count for label, count in counts.items() if label == "replaced"}
        counts = require_safe(_run(connection, say, **task, exported_until=stuck_at) | earlier)
    return describe_save(counts, bucket, stamp)


def restore(connection: Connection, bucket: str, say: Say) -> str:
    say(f"Restoring the saved files from s3://{bucket}")
    return describe_restore(_run(connection, say, action="restore", bucket=bucket), bucket)


def _patience() -> int:
    text = os.environ.get("HP_EXPORT_WAIT_SECONDS", "").strip() or str(EXPORT_WAIT_SECONDS)
    if not text.isdecimal():
        raise UsageError(f"HP_EXPORT_WAIT_SECONDS is {text!r}", "set it to a whole number of seconds")
    return int(text)


def _folder(path: str) -> str:
    return f"{path.removeprefix(MOUNT).strip('/')}/".lstrip("/")


def _run(connection: Connection, say: Say, links: Iterable[LiveLink] = (), **task: Any) -> Counts:
    task["links"] = [(_folder(link.path), *S3Url.of(link.url), link.export) for link in links]
    task |= {"root": MOUNT, "region": connection.target.region}
    ask = partial(Runtime(connection, sudo=True, timeout=REPLY_SECONDS).call, launch.follow, uuid.uuid4().hex, task)
    connection.ssh_options()  # a controller that was never reached is not worth waiting for
    stage, said_at = "", 0.0
    while "progress" in (reply := retry(ask, _reconnecting(say), is_a(Unreachable))):  # a task starts only once
        if (progress := reply["progress"]) and (progress["stage"] != stage or time.time() - said_at > QUIET_SECONDS):
            stage, said_at = progress["stage"], time.time()
            say(progress_text(**progress))
    if "error" in reply:
        fix = reply.get("fix") or "run the command again; it goes on from where it stopped"
        raise HyperPodError(f"{NOUNS[task['action']]} failed: {reply['error']}", fix)
    return read_counts(reply["counts"])


def _reconnecting(say: Say) -> Iterator[float]:
    for pause in RECONNECT_PAUSES:
        say("The connection dropped. The controller works on; reconnecting")
        yield pause


def _oldest_queued(target: Target, file_system: str) -> float | None:
    """When the oldest change that awaits export was made; None if there is none, or CloudWatch will not say."""
    now, points = datetime.now(UTC), []
    with ignoring(is_denied):
        points = target.aws.client("cloudwatch").get_metric_statistics(
            Namespace="AWS/FSx",
            MetricName="AgeOfOldestQueuedMessage",
            Dimensions=[{"Name": "FileSystemId", "Value": file_system}, {"Name": "Publisher", "Value": "AutoExport"}],
            StartTime=now - timedelta(minutes=5),
            EndTime=now,
            Period=METRIC_PERIOD,
            Statistics=["Maximum"],
        )["Datapoints"]
    latest = max(points, key=lambda point: point["Timestamp"], default=None)
    return latest["Timestamp"].timestamp() - latest["Maximum"] if latest and latest["Maximum"] else None


def _await_export_queue(target: Target, file_system: str, patience: float) -> float | None:
    """Wait for the changes made until now. If the queue sticks, return the time of the change at its head."""
    began = moved_at = time.time()
    head = 0.0
    for _ in polls(24 * 3600, "FSx's export queue to empty"):
        oldest = _oldest_queued(target, file_system)
        if oldest is None or oldest > began:
            break
        if oldest > head + METRIC_PERIOD:  # a smaller step is only the metric's rounding
            head, moved_at = oldest, time.time()
        if time.time() - moved_at >= patience:
            return oldest
    return None
