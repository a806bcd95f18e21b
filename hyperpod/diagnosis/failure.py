"""Why a cluster failed to come up or to grow. AWS gives one message for many causes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Literal, NamedTuple

from hyperpod.aws.cluster import LiveCluster, group_roles
from hyperpod.aws.logs import Stream, list_streams, log_group_of, read_streams, streams_saying
from hyperpod.aws.session import Aws, explain_or_raise
from hyperpod.errors import HyperPodError

_OURS = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}Z hyperpod-kit \[(.+?)\] (.*)")
_CLOSING = re.compile(r"\[SageMaker\] The lifecycle scripts (succeeded|failed)")
LAST_LINES = 15
SIGNS_OF_FAILURE = ("FAILED after", "The lifecycle scripts failed")
_ENOUGH = 16  # failed nodes to tell the story
_TAIL = 300
_MOST_SHOWN = 3


class Verdict(NamedTuple):
    state: Literal["succeeded", "failed", "unfinished"]
    step: str = ""  # empty if the script is not ours
    cause: str = ""
    last_lines: tuple[str, ...] = ()


def judge(lines: Iterable[str]) -> Verdict:
    """The outcome of the last run in a log. A node that was re-imaged has several."""
    state: Literal["succeeded", "failed", "unfinished"] = "unfinished"
    step = cause = ""
    output: list[str] = []
    seen: set[str] = set()
    for line in lines:
        ours, closing = _OURS.search(line), _CLOSING.search(line)
        if closing:
            state = "succeeded" if closing[1] == "succeeded" else "failed"
        elif not ours:
            output.append(line)
        elif ours[0] not in seen:  # AWS may copy the script's output into the file that it also writes itself
            seen.add(ours[0])
            text = ours[2]
            if text == "started":
                state, step, cause, output = "unfinished", ours[1], "", []
            elif text.startswith("FAILED"):
                state, step, cause = "failed", ours[1], text.partition(": ")[2]
            elif text.startswith("done") and ours[1] == "setup":
                state = "succeeded"
            elif not text.startswith("done"):
                output.append(text.removeprefix("| "))
    return Verdict(state, step, cause, tuple(line for line in output if line.strip())[-LAST_LINES:])


class Cause(NamedTuple):
    pattern: str
    meaning: str
    fix: str


CAUSES = (
    Cause(
        "No subnets in the capacity AZ",
        "The capacity, or the training plan, is in another zone than the cluster's subnet.",
        "set `zone` in the cluster file to that zone; a cluster cannot move, so run `hp down` first",
    ),
    Cause(
        r"sufficient\b.*\bcapacity|InsufficientInstanceCapacity",
        "AWS has too few machines of that type free in this zone; nothing is wrong with your set-up.",
        "try again later, ask for fewer nodes or another type or `zone`, or reserve them with a `training_plan`",
    ),
    Cause(
        "quota|service limit|ResourceLimitExceeded",
        "The account's quota is too low. Clusters have their own, often 0, apart from EC2's.",
        "`hp validate` names the quota; raise '<type> for cluster usage' under SageMaker in Service Quotas",
    ),
    Cause(
        "EFA health check",
        "The nodes could not reach each other over EFA. That check comes before any script, so there are no logs.",
        "every security group of the cluster must allow all traffic from itself and to itself; an outbound rule "
        "for 0.0.0.0/0 does not replace that",
    ),
    Cause(
        "Unable to retrieve subnets|not authorized|Access ?Denied|(unable|not able) to assume|cannot be assumed",
        "The execution role lacks a permission, or is too new for AWS to have noticed it.",
        "try once more; then compare the role with docs/permissions.md, and look for a permissions boundary or an "
        "organisation's policy that denies the call",
    ),
    Cause(
        "cannot include both",
        "The layout is given twice: in the request, and in provisioning_parameters.json.",
        "keep `setup` as it was when the cluster was made, or remove that file from the scripts' folder in S3",
    ),
)
_DENIED = re.compile("not authorized|AccessDenied|UnauthorizedOperation", re.IGNORECASE)
NO_LOGS = (
    "There are no set-up logs: no node got as far as running the script, or none could send its log. Check that\n"
    "  - the subnet reaches S3 and CloudWatch, through a NAT gateway or endpoints;\n"
    "  - the execution role may read the scripts in S3 and write to /aws/sagemaker/Clusters/* in CloudWatch Logs;\n"
    "  - the security group allows all traffic from and to itself, for the EFA check that precedes the script;\n"
    "  - the zone offers the instance types, and the quotas allow them."
)


def explain_failure(aws: Aws, cluster: LiveCluster, since: datetime | None = None) -> HyperPodError:
    """Never raises for AWS's sake: what cannot be read is said. Nodes that started before `since` are left out."""
    message = cluster.failure or "AWS gave no reason."
    head = f"cluster {cluster.name!r} failed: {message}"
    if cause := next((cause for cause in CAUSES if re.search(cause.pattern, message, re.IGNORECASE)), None):
        return HyperPodError(f"{head}\n{cause.meaning}", cause.fix)
    try:
        verdicts = read_verdicts(aws, cluster, since)
    except Exception as error:
        known = explain_or_raise(error)
        return HyperPodError(f"{head}\nThe set-up logs could not be read: {known.message}", known.fix or "`hp logs`")
    account, fix = describe_verdicts(verdicts)
    return HyperPodError(f"{head}\n{account}", fix)


def read_verdicts(aws: Aws, cluster: LiveCluster, since: datetime | None) -> list[tuple[Stream, Verdict]]:
    """Of the nodes whose logs were read: all of them, unless a few failures have already told the story."""
    streams = list_streams(aws, log_group_of(cluster.name, cluster.arn), group_roles(aws, cluster))
    if since:
        streams = [stream for stream in streams if stream.created_ms >= (since.timestamp() - 60) * 1000]
    if len(streams) > _ENOUGH:  # a search costs less than reading each
        failed = {found for sign in SIGNS_OF_FAILURE for found in streams_saying(aws, streams[0].log_group, sign)}
        streams = [stream for stream in streams if stream.name in failed] or streams
    verdicts, failures = [], 0
    for stream, lines in read_streams(aws, streams, _TAIL):
        if lines:
            verdicts.append((stream, judge(lines)))
            failures += verdicts[-1][1].state == "failed"
        if failures >= _ENOUGH:
            break
    return verdicts


def describe_verdicts(verdicts: Sequence[tuple[Stream, Verdict]]) -> tuple[str, str]:
    """An account of the failures, with nodes that failed alike shown once, and the fix for the first."""
    if not verdicts:
        return NO_LOGS, "`hp validate` checks the zone and the quotas; logs can be a minute late, so try `hp logs`"
    # When one node fails, AWS stops the others where they are: theirs is not the fault.
    suspects = [item for item in verdicts if item[1].state == "failed"]
    suspects = suspects or [item for item in verdicts if item[1].state == "unfinished"]
    if not suspects:
        return (
            f"Set-up succeeded on every node that sent a log ({len(verdicts)}), so the fault is on one that sent none. "
            "That points to a health check, which precedes the script, or to capacity.",
            "check that the security group allows all traffic from and to itself, then try again",
        )
    alike = defaultdict(list)
    for stream, verdict in suspects:
        gist = re.sub(r"[\d.-]+", "", verdict.cause or "".join(verdict.last_lines[-1:]))
        alike[verdict.step, gist].append((stream, verdict))
    blocks = [_describe_node(*same[0], others=len(same) - 1) for same in islice(alike.values(), _MOST_SHOWN)]
    if len(alike) > _MOST_SHOWN:
        blocks.append(f"{len(alike) - _MOST_SHOWN} more kinds of failure are in `hp logs`.")
    return "\n".join(blocks), _fix(*suspects[0])


def _describe_node(stream: Stream, verdict: Verdict, others: int) -> str:
    who = f"{stream.group} ({stream.instance_id})" + (f" and at least {others} more" if others else "")
    what = "failed" if verdict.state == "failed" else "never finished"
    where = f"step {verdict.step}" if verdict.step else "the script"
    cause = f": {verdict.cause}" if verdict.cause else ""
    return "\n".join([f"On {who}, {where} {what}{cause}", *(f"  | {line}" for line in verdict.last_lines)])


def _fix(stream: Stream, verdict: Verdict) -> str:
    whole = f"`hp logs {stream.instance_id}` has the whole log"
    if _DENIED.search("\n".join([verdict.cause, *verdict.last_lines])):
        return f"give the execution role the permission that was denied (see docs/permissions.md); {whole}"
    if verdict.step.startswith("hook:"):
        return f"correct {verdict.step.removeprefix('hook:')} and try it with `hp rehearse`; {whole}"
    if verdict.step == "mount":
        return f"the file system's security group must allow TCP 988 and 1018-1023 from the nodes; {whole}"
    return whole
