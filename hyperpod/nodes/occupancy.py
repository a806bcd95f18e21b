"""Which nodes are in use, which of them to give up, and keeping Slurm from starting jobs on those."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from hyperpod.access.connection import Connection
from hyperpod.access.fanout import run_on_nodes
from hyperpod.access.roster import Node
from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts import idle
from hyperpod.names import READINESS_JOB
from hyperpod.portable.slurm import Slurm, SlurmJob, SlurmNode
from hyperpod.target import Target
from hyperpod.wording import first_few

DRAIN_REASON = "hp: being removed"
_FORCE = "`hp scale` and `hp pause` take --force"
_LOGIN_NODE_IN_USE = "[ -n \"$(who)\" ] || pgrep -x 'srun|salloc'"  # ending an srun ends its job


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
            f"{'is' if len(busy) == 1 else 'are'} busy with {first_few(work, 5)}",
            f"wait for that work or cancel it, or keep {len(busy)}; {_FORCE}",
        )
    return chosen


def drain(target: Target, nodes: Iterable[Node], occupancy: Occupancy) -> None:
    """A node that someone else has drained keeps their reason."""
    states = filter(None, (occupancy.slurm.get(node.hostname) for node in nodes))
    _slurm(target).set_state([state.name for state in states if not state.is_leaving], "DRAIN", DRAIN_REASON)


def evict(target: Target, nodes: Iterable[Node], occupancy: Occupancy) -> None:
    """Slurm then ends their jobs at once and requeues those that allow it, instead of waiting for a time-out."""
    names = [node.hostname for node in nodes if node.instance_id in occupancy.busy and node.hostname in occupancy.slurm]
    _slurm(target).set_state(names, "DOWN", DRAIN_REASON)


def undrain(target: Target, nodes: Iterable[Node]) -> None:
    """Give back to Slurm those of these nodes that we drained."""
    names, slurm = {node.hostname for node in nodes}, _slurm(target)
    ours = (state.name for state in slurm.nodes() if state.reason in (DRAIN_REASON, idle.DRAIN_REASON))
    slurm.set_state(names.intersection(ours), "RESUME")


def _slurm(target: Target) -> Slurm:
    return Connection(target, "controller").slurm_as_root
