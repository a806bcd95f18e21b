"""Changing how many nodes a live cluster has."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from hyperpod.access.connection import with_hostnames
from hyperpod.access.lookup import look_up
from hyperpod.access.roster import Node
from hyperpod.aws.cluster import SETTLE_SECONDS, UNDER_WAY, Description, describe_cluster, list_nodes
from hyperpod.aws.session import Aws
from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts.resize import resize_request, target_counts
from hyperpod.nodes.occupancy import Occupancy, choose_nodes, drain, evict, read_occupancy, undrain
from hyperpod.progress import Say
from hyperpod.target import Target
from hyperpod.waiting import polls

_LAG_SECONDS = 10  # for which DescribeCluster may still show the state from before an update
_BATCH = 99
_ROUNDS = 4


def set_counts(aws: Aws, description: Description, counts: Mapping[str, int]) -> None:
    """Ask for these counts and change nothing else. Where a group shrinks, AWS picks the victims at random."""
    if not counts.items() <= target_counts(description).items():
        aws.client("sagemaker").update_cluster(**resize_request(description, counts))


def wait_until_settled(aws: Aws, arn: str, counts: Mapping[str, int], say: Say | None = None) -> Description:
    """Wait until the groups have these counts. A failed update also ends InService, with the old ones."""
    began, moved, announced = datetime.now(UTC), False, ""
    for waited in polls(SETTLE_SECONDS, "the cluster to reach its new size", "see `hp status`"):
        description = describe_cluster(aws, arn)
        status, targets = description["ClusterStatus"], target_counts(description)
        current = {group["InstanceGroupName"]: group.get("CurrentCount", 0) for group in description["InstanceGroups"]}
        accepted = all(targets.get(name, 0) == count for name, count in counts.items())
        if status == "InService" and accepted and all(current.get(name, 0) == n for name, n in counts.items()):
            return description
        moved |= status in UNDER_WAY
        # In continuous mode, and while nodes shut down, the cluster is InService before the counts are right.
        short = any(current.get(name, 0) < count for name, count in counts.items())
        filling = accepted and (not short or description.get("NodeProvisioningMode") == "Continuous")
        if status not in UNDER_WAY and (status != "InService" or (not filling and (moved or waited > _LAG_SECONDS))):
            break
        progress = ", ".join(f"{name} has {current.get(name, 0)} (target {count})" for name, count in counts.items())
        if say and (line := f"The cluster is {status}{': ' if progress else ''}{progress}") != announced:
            say(announced := line)
    from hyperpod.diagnosis.failure import explain_failure

    raise explain_failure(aws, description, since=began)


def check_release(
    target: Target, counts: Mapping[str, int], force: bool = False, spared: Sequence[str] = ()
) -> tuple[list[Node], Occupancy]:
    """The nodes that would go, with nothing changed. Raises if a busy one would have to, unless forced."""
    roster = look_up(target)
    with suppress(HyperPodError):  # read_occupancy says what the lack of a controller means
        roster = with_hostnames(target, roster)
    staying = [node for node in roster.nodes if node.status != "ShuttingDown"]
    groups = {name: [node for node in staying if node.group == name] for name in counts}
    groups = {name: nodes for name, nodes in groups.items() if len(nodes) > counts[name]}
    occupancy = read_occupancy(target, [node for nodes in groups.values() for node in nodes], force)
    chosen = [choose_nodes(nodes, counts[name], occupancy, force, spared) for name, nodes in groups.items()]
    return [node for nodes in chosen for node in nodes], occupancy


def release_idle_nodes(target: Target, counts: Mapping[str, int], say: Say, force: bool = False) -> None:
    """Shrink groups to these counts by removing nodes that are idle, and wait until they are gone."""
    aws, arn = target.aws, describe_cluster(target.aws, target.name)["ClusterArn"]
    refused: dict[str, str] = {}
    for _ in range(_ROUNDS):
        nodes, occupancy = check_release(target, counts, force, list(refused))
        if not nodes:
            break
        with _drained(target, nodes, occupancy) as staying:
            # A job may have started since we looked. None can now.
            occupancy = read_occupancy(target, nodes, force)
            if not force and any(node.instance_id in occupancy.busy for node in nodes):
                continue
            evict(target, nodes, occupancy)
            say(f"Removing {describe_nodes(nodes)}")
            failed = _remove(aws, arn, nodes, counts, staying, say)
        if not failed:
            break
        refused |= failed
    else:
        why = "; ".join(f"{node}: {reason}" for node, reason in refused.items()) or "jobs kept starting on them"
        raise HyperPodError(f"could not remove the nodes: {why}", "see `hp nodes`, then try again")
    # Nodes that AWS had yet to find are in no listing, and are cancelled by the count alone.
    description = describe_cluster(aws, arn)
    lower = {name: counts[name] for name, now in target_counts(description).items() if now > counts.get(name, now)}
    set_counts(aws, description, lower)
    wait_until_settled(aws, arn, lower, say)
    look_up(target)  # so that logins stop trying the nodes that are gone


def describe_nodes(nodes: Sequence[Node]) -> str:
    names = ", ".join(node.hostname or node.instance_id for node in nodes[:5])
    return f"{len(nodes)} node{'s' * (len(nodes) != 1)}: {names}{', ...' * (len(nodes) > 5)}"


@contextmanager
def _drained(target: Target, nodes: list[Node], occupancy: Occupancy) -> Iterator[set[Node]]:
    """Whatever is still in the yielded set at the end goes back to work, however the block ends."""
    staying = set(nodes)
    try:
        drain(target, nodes, occupancy)
        yield staying
    finally:
        if staying and occupancy.slurm:
            with suppress(HyperPodError):  # the first error says more, and the next scale frees them
                undrain(target, staying)


def _remove(
    aws: Aws, arn: str, nodes: list[Node], counts: Mapping[str, int], staying: set[Node], say: Say
) -> dict[str, str]:
    """Returns AWS's reason for each node that it would not remove."""
    refused: dict[str, str] = {}
    singly = [node for node in nodes if counts[node.group]]
    # Emptying a group leaves AWS no choice of victims, and takes one call however large it is.
    if emptied := {node.group: 0 for node in nodes if not counts[node.group]}:
        set_counts(aws, describe_cluster(aws, arn), emptied)
        staying.intersection_update(singly)
        try:
            wait_until_settled(aws, arn, emptied, say)
        except HyperPodError:
            staying.update(nodes)
            raise
    for start in range(0, len(singly), _BATCH):
        batch = {node.instance_id: node for node in singly[start : start + _BATCH]}
        failed = _delete_nodes(aws, arn, list(batch))
        going = batch.keys() - failed.keys()
        staying.difference_update(batch[instance] for instance in going)
        refused |= failed
        for _ in polls(3600, "the nodes to shut down", "see `hp nodes`"):
            gone = not going & {node.get("InstanceId") for node in list_nodes(aws, arn)}
            wait_until_settled(aws, arn, {}, say)
            if gone:
                break
    return refused


def _delete_nodes(aws: Aws, arn: str, instances: list[str]) -> dict[str, str]:
    sagemaker = aws.client("sagemaker")
    try:
        reply = sagemaker.batch_delete_cluster_nodes(ClusterName=arn, NodeIds=instances)
    except sagemaker.exceptions.ClientError as error:
        if error.response["Error"]["Code"] != "ValidationException":  # which is how AWS refuses all of them
            raise
        return dict.fromkeys(instances, error.response["Error"]["Message"])
    return {node["NodeId"]: node["Message"] for node in reply.get("Failed", ()) if node["Code"] != "NodeIdNotFound"}
