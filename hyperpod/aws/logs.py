"""The nodes' lifecycle logs in CloudWatch, which outlive the nodes and the cluster."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hyperpod.aws import shapes
from hyperpod.aws.session import Aws, ignoring, is_missing
from hyperpod.portable.batches import in_order

_STREAMS = "LifecycleConfig/"
_FOLLOW_PAUSE = 2
_LATE_MS = 5 * 60_000  # how long after its own time an event may turn up
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


class Stream(NamedTuple):
    log_group: str
    name: str
    created_ms: int = 0

    @property
    def group(self) -> str:
        return self.name.split("/")[1]

    @property
    def instance_id(self) -> str:
        return self.name.rpartition("/")[2]


def log_group_of(name: str, arn: str) -> str:
    return f"/aws/sagemaker/Clusters/{name}/{arn.rpartition('/')[2]}"


def newest_log_group(aws: Aws, name: str) -> str | None:
    """Of the last cluster that had this name."""
    paginate = aws.client("logs").get_paginator("describe_log_groups").paginate
    groups = (group for page in paginate(logGroupNamePrefix=log_group_of(name, "")) for group in page["logGroups"])
    newest = max(groups, key=lambda group: group.get("creationTime", 0), default=None)
    return newest["logGroupName"] if newest else None


def list_streams(aws: Aws, log_group: str, roles: Mapping[str, str]) -> list[Stream]:
    """The controller's first, since other nodes fail when it does; then the newest."""
    paginate, streams = aws.client("logs").get_paginator("describe_log_streams").paginate, []
    with ignoring(is_missing):
        for page in paginate(logGroupName=log_group, logStreamNamePrefix=_STREAMS):
            streams += [Stream(log_group, s["logStreamName"], s.get("creationTime", 0)) for s in page["logStreams"]]
    return sorted(streams, key=lambda stream: (roles.get(stream.group) != "controller", -stream.created_ms))


def read_stream(aws: Aws, stream: Stream, last: int | None = None) -> list[str]:
    """Every line, or at least the `last` ones. A page may be empty before the end, which only its token shows."""
    request: shapes.logs.GetLogEventsRequestTypeDef = {"logGroupName": stream.log_group, "logStreamName": stream.name}
    request.update({"startFromHead": False, "limit": last} if last else {"startFromHead": True})
    lines: list[str] = []
    while not last or len(lines) < last:
        page = aws.client("logs").get_log_events(**request)
        more = [line for event in page["events"] for line in _lines(event["message"])]
        lines = more + lines if last else lines + more
        token = page["nextBackwardToken"] if last else page["nextForwardToken"]
        if token == request.get("nextToken"):
            break
        request["nextToken"] = token
    return lines


def read_streams(aws: Aws, streams: Sequence[Stream], last: int | None = None) -> Iterator[tuple[Stream, list[str]]]:
    """In order, a few at a time, so that a reader who has seen enough can stop."""
    return in_order(lambda stream: (stream, read_stream(aws, stream, last)), streams)


def follow(
    aws: Aws, log_group: str, prefix: str = "", pause: Callable[[float], None] = time.sleep
) -> Iterator[tuple[Stream, str]]:
    """Every line so far and then new ones, of nodes yet to start too, with one call a round however many there are."""
    seen: dict[tuple[str, str], int] = {}
    since = 0
    while True:
        for event in _events(aws, log_group, _STREAMS + prefix, since):
            if (key := (event["logStreamName"], event["eventId"])) not in seen:
                seen[key] = event["timestamp"]
                yield from ((Stream(log_group, event["logStreamName"]), line) for line in _lines(event["message"]))
        since = max(since, max(seen.values(), default=0) - _LATE_MS)
        seen = {key: when for key, when in seen.items() if when >= since}
        pause(_FOLLOW_PAUSE)


def streams_saying(aws: Aws, log_group: str, phrase: str) -> set[str]:
    return {event["logStreamName"] for event in _events(aws, log_group, _STREAMS, pattern=f'"{phrase}"')}


def _events(
    aws: Aws, group: str, prefix: str, since: int = 0, pattern: str = ""
) -> Iterator[shapes.logs.FilteredLogEventTypeDef]:
    paginate = aws.client("logs").get_paginator("filter_log_events").paginate
    with ignoring(is_missing):  # the first node makes the group
        for page in paginate(logGroupName=group, logStreamNamePrefix=prefix, startTime=since, filterPattern=pattern):
            yield from page["events"]


def _lines(message: str) -> list[str]:
    """Without the colours and cursor movements of the programs that a script ran."""
    return [_CONTROL.sub("", line) for line in message.splitlines()]
