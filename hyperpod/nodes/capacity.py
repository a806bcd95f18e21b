"""Changing how many nodes a live cluster has, and choosing which to give up, so that no job is lost."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from hyperpod.access.connection import Connection, with_hostnames
from hyperpod.access.fanout import run_on_nodes
from hyperpod.access.lookup import look_up
from hyperpod.access.roster import Node
from hyperpod.aws.cluster import UNDER_WAY, list_nodes, require_cluster, watch
from hyperpod.aws.session import Aws, error_code
from hyperpod.diagnosis.failure import explain_failure
from hyperpod.errors import HyperPodError, Say, quiet
from hyperpod.lifecycle_scripts import idle
from hyperpod.lifecycle_scripts.resize import resize_request
from hyperpod.names import READINESS_JOB
from hyperpod.portable.batches import batched
from hyperpod.portable.slurm import Slurm, SlurmJob, SlurmNode
from hyperpod.target import Target
from hyperpod.waiting import polls
from hyperpod.wording import count_text, first_few

DRAIN_REASON = "hp: being removed"
_FORCE = "`hp scale` and `hp pause` take --force"
_LOGIN_NODE_IN_USE = "[ -n \"$(who)\" ] || pgrep -x 'srun|salloc'"  # ending an srun ends its job
_LAG_SECONDS = 10  # for which DescribeCluster may still show the state from before an update
_BATCH = 99
_ROUNDS = 4


class Occupancy(NamedTuple):
    busy: Mapping[str, str]  # what each busy node is doing, by instance id
    slurm: Mapping[str, SlurmNode]  # by name; empty if Slurm was not asked


def read_occupancy(target: Target, nodes: Sequence[Node], force: bool) -> Occupancy:
    if not nodes:
        return Occupancy({}, {})
    try:
        controller = _slurm(target)
        slurm, jobs = {node.name: node for node in controller.nodes()}, controller.active()
        logins = [node for node in nodes if node.role == "login" and node.running]
        used = run_on_nodes(target, ["sh", "-c", _LOGIN_NODE_IN_USE], nodes=logins, timeout=30) if logins else []
    except HyperPodError as error:
        if force:
            return Occupancy({node.instance_id: "unknown work" for node in nodes}, {})
        message = f"cannot tell which nodes are busy, so none is removed: {error.message}"
        raise HyperPodError(message, f"see `hp doctor`; {_FORCE}") from None
    sessions = {outcome.node.instance_id: "someone's session" for outcome in used if outcome.status != 1}
    return Occupancy(sessions | busy_nodes(nodes, jobs), slurm)


def busy_nodes(nodes: Iterable[Node], jobs: Iterable[SlurmJob]) -> dict[str, str]:
    work = {name: f"job {job.id} of {job.user}" for job in jobs if job.name != READINESS_JOB for name in job.hosts}
    # A running node whose name we lack could be any of the busy ones.
    nameless = {node.instance_id: "unknown work" for node in nodes if work and node.running and not node.hostname}
    return nameless | {node.instance_id: work[node.hostname] for node in nodes if node.hostname in work}


def choose_nodes(
    group: Sequence[Node], keep: int, occupancy: Occupancy, force: bool, spared: Collection[str] = ()
) -> list[Node]:
    """Broken nodes go first and busy ones last; among equals the highest numbers, so that the rest keep theirs."""

    def worth(node: Node) -> tuple[bool, bool, bool, int]:
        state = occupancy.slurm.get(node.hostname)
        healthy = node.running and state is not None and state.usable
        return node.instance_id in occupancy.busy, node.instance_id in spared, healthy, -node.number

    chosen = sorted(group, key=worth)[: max(len(group) - keep, 0)]
    busy = [node for node in group if node.instance_id in occupancy.busy]
    if len(busy) > keep and not force:
        work = list(dict.fromkeys(occupancy.busy[node.instance_id] for node in busy))
        raise HyperPodError(
            f"{group[0].group} cannot shrink to {keep}: {len(busy)} of its {len(group)} nodes "
            f"{'is' if len(busy) == 1 else 'are'} busy with {first_few(work)}",
            f"wait for that work or cancel it, or keep {len(busy)}; {_FORCE}",
        )
    return chosen


def undrain(target: Target, nodes: Iterable[Node]) -> None:
    """Give back to Slurm those of these nodes that we drained."""
    names, slurm = {node.hostname for node in nodes}, _slurm(target)
    ours = (state.name for state in slurm.nodes() if state.reason in (DRAIN_REASON, idle.DRAIN_REASON))
    slurm.set_state(names.intersection(ours), "RESUME")


def _slurm(target: Target) -> Slurm:
    return Connection(target, "controller").slurm_as_root


def set_counts(target: Target, counts: Mapping[str, int]) -> None:
    """Ask for these counts and change nothing else. Where a group shrinks, AWS picks the victims at random."""
    cluster = require_cluster(target.aws, target.name, fresh=True)
    if not counts.items() <= cluster.counts.items():
        target.aws.client("sagemaker").update_cluster(**resize_request(cluster.description, counts))


def wait_until_settled(target: Target, counts: Mapping[str, int], say: Say = quiet) -> None:
    """Wait until the groups have these counts. A failed update also ends InService, with the old ones."""
    began, moved = datetime.now(UTC), False
    for waited, cluster in watch(lambda: require_cluster(target.aws, target.name, fresh=True), say):
        assert cluster
        if cluster.status in UNDER_WAY:
            moved = True
            continue
        current = {group.name: group.nodes for group in cluster.groups}
        accepted = all(cluster.counts.get(name, 0) == count for name, count in counts.items())
        if cluster.status == "InService" and accepted and all(current.get(name, 0) == n for name, n in counts.items()):
            return
        # In continuous mode, and while nodes shut down, the cluster is InService before the counts are right.
        short = any(current.get(name, 0) < count for name, count in counts.items())
        filling = accepted and (not short or cluster.description.get("NodeProvisioningMode") == "Continuous")
        if cluster.status != "InService" or (not filling and (moved or waited > _LAG_SECONDS)):
            raise explain_failure(target.aws, cluster, since=began)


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
            # Slurm then ends their jobs at once and requeues those that allow it, instead of waiting for a time-out.
            busy = {node.hostname for node in nodes if node.instance_id in occupancy.busy}
            _slurm(target).set_state(busy.intersection(occupancy.slurm), "DOWN", DRAIN_REASON)
            say(f"Removing {describe_nodes(nodes)}")
            failed = _remove(target, nodes, counts, staying, say)
        if not failed:
            break
        refused |= failed
    else:
        why = "; ".join(f"{node}: {reason}" for node, reason in refused.items()) or "jobs kept starting on them"
        raise HyperPodError(f"could not remove the nodes: {why}", "see `hp nodes`, then try again")
    # Nodes that AWS had yet to find are in no listing, and are cancelled by the count alone.
    asked = require_cluster(target.aws, target.name, fresh=True).counts
    lower = {name: counts[name] for name, now in asked.items() if now > counts.get(name, now)}
    set_counts(target, lower)
    wait_until_settled(target, lower, say)
    look_up(target)  # so that logins stop trying the nodes that are gone


def describe_nodes(nodes: Sequence[Node]) -> str:
    return f"{count_text(len(nodes), 'node')}: {first_few([node.hostname or node.instance_id for node in nodes])}"


@contextmanager
def _drained(target: Target, nodes: list[Node], occupancy: Occupancy) -> Iterator[set[Node]]:
    """Whatever is still in the yielded set at the end goes back to work, however the block ends."""
    staying = set(nodes)
    try:
        states = filter(None, (occupancy.slurm.get(node.hostname) for node in nodes))
        in_service = [state.name for state in states if not state.is_leaving]  # the others keep their reason
        _slurm(target).set_state(in_service, "DRAIN", DRAIN_REASON)
        yield staying
    finally:
        if staying and occupancy.slurm:
            with suppress(HyperPodError):  # the first error says more, and the next scale frees them
                undrain(target, staying)


def _remove(
    target: Target, nodes: list[Node], counts: Mapping[str, int], staying: set[Node], say: Say
) -> dict[str, str]:
    """Returns AWS's reason for each node that it would not remove."""
    aws, arn, refused = target.aws, require_cluster(target.aws, target.name).arn, dict[str, str]()
    singly = [node for node in nodes if counts[node.group]]
    # Emptying a group leaves AWS no choice of victims, and takes one call however large it is.
    if emptied := {node.group: 0 for node in nodes if not counts[node.group]}:
        set_counts(target, emptied)
        staying.intersection_update(singly)
        try:
            wait_until_settled(target, emptied, say)
        except HyperPodError:
            staying.update(nodes)
            raise
    for some in batched(singly, _BATCH):
        batch = {node.instance_id: node for node in some}
        failed = _delete_nodes(aws, arn, list(batch))
        going = batch.keys() - failed.keys()
        staying.difference_update(batch[instance] for instance in going)
        refused |= failed
        for _ in polls(3600, "the nodes to shut down", "see `hp nodes`"):
            gone = not going & {node.get("InstanceId") for node in list_nodes(aws, arn)}
            wait_until_settled(target, {}, say)
            if gone:
                break
    return refused


def _delete_nodes(aws: Aws, arn: str, instances: list[str]) -> dict[str, str]:
    sagemaker = aws.client("sagemaker")
    try:
        reply = sagemaker.batch_delete_cluster_nodes(ClusterName=arn, NodeIds=instances)
    except sagemaker.exceptions.ClientError as error:
        if error_code(error) != "ValidationException":  # which is how AWS refuses all of them
            raise
        return dict.fromkeys(instances, error.response["Error"]["Message"])
    return {node["NodeId"]: node["Message"] for node in reply.get("Failed", ()) if node["Code"] != "NodeIdNotFound"}
