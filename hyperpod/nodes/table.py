"""HyperPod's view of the nodes joined with Slurm's, and what can be done to a node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from hyperpod.access.connection import Connection, with_hostnames
from hyperpod.access.lookup import look_up
from hyperpod.access.roster import Node, Roster
from hyperpod.errors import HyperPodError
from hyperpod.portable.batches import batched, group_by
from hyperpod.portable.slurm import SlurmJob, SlurmNode
from hyperpod.target import Target
from hyperpod.wording import first_few

Restart = Literal["replace", "reboot"]
COLUMNS = ("node", "hostname", "instance", "status", "slurm", "jobs")
_BATCH = 25  # the most that one call takes
_OUT_OF_SERVICE = ("drain", "down", "fail")


class Row(NamedTuple):
    node: Node | None  # None where Slurm still lists a node that HyperPod does not
    slurm: SlurmNode | None
    jobs: tuple[SlurmJob, ...] = ()

    @property
    def label(self) -> str:
        return self.node.label if self.node else self.hostname

    @property
    def hostname(self) -> str:
        return self.slurm.name if self.slurm else self.node.hostname if self.node else ""

    @property
    def slurm_state(self) -> str:
        return f"{self.slurm.state}{'' if self.slurm.responding else '*'}" if self.slurm else ""

    @property
    def reason(self) -> str:
        reasons = (self.node and not self.node.running and self.node.message, self.slurm and self.slurm.reason)
        return "; ".join(reason for reason in reasons if isinstance(reason, str) and reason)

    def cells(self) -> tuple[object, ...]:
        label, id, status = (self.node.label, self.node.instance_id, self.node.status) if self.node else ("", "", "")
        return label, self.hostname, id, status, self.slurm_state, len(self.jobs) if self.slurm else None

    def as_json(self) -> dict[str, object]:
        node, known = self.node, self.slurm
        return {
            "node": node and node.label,
            "hostname": self.hostname or None,
            **{key: node and getattr(node, key) for key in ("instance_id", "group", "role", "type", "status")},
            "slurm_state": known and known.state,
            **{key: known and getattr(known, key) for key in ("responding", "partitions", "cpus", "gpus")},
            "jobs": [job.id for job in self.jobs],
            "reason": self.reason,
        }


class NodeTable(NamedTuple):
    roster: Roster
    rows: list[Row]
    slurm_error: HyperPodError | None = None  # why Slurm's side is missing

    def select(self, selectors: Iterable[str]) -> list[Row]:
        chosen = {node for selector in selectors for node in self.roster.many(selector)}
        return [row for row in self.rows if row.node in chosen]


def view_nodes(target: Target) -> NodeTable:
    """A call per hundred nodes and two commands, whatever the cluster's size."""
    roster = look_up(target)
    try:
        roster = with_hostnames(target, roster)
        slurm = Connection(target, "controller").slurm
        return NodeTable(roster, join(roster.nodes, slurm.nodes(), slurm.active()))
    except HyperPodError as error:
        return NodeTable(roster, join(roster.nodes, (), ()), error)


def join(nodes: Sequence[Node], known: Sequence[SlurmNode], queue: Sequence[SlurmJob]) -> list[Row]:
    jobs = defaultdict(list)
    for job in queue:
        for name in job.hosts:
            jobs[name].append(job)
    by_name, listed = {node.name: node for node in known}, {node.hostname for node in nodes}
    rows = [Row(node, by_name.get(node.hostname), tuple(jobs[node.hostname])) for node in nodes]
    return rows + [Row(None, node, tuple(jobs[node.name])) for node in known if node.name not in listed]


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each text once, with the nodes that it is true of."""
    return {
        text: first_few([label for _, label in same]) for text, same in group_by(pairs, lambda pair: pair[0]).items()
    }


def plan_restart(view: NodeTable, selectors: Sequence[str], action: Restart, force: bool) -> list[Node]:
    rows = view.select(selectors)
    nodes = [row.node for row in rows if row.node]
    controller = next((node for node in nodes if node.role in ("controller", "")), None)
    if controller and action == "replace":
        raise HyperPodError(
            f"{controller.label} {'is' if controller.role else 'may be'} the controller: "
            "replacing it would lose Slurm's queue and history",
            "try `hp nodes reboot controller --force`, or make the cluster anew with `hp down` and `hp up`",
        )
    if force:
        return nodes
    if controller:
        raise HyperPodError(f"no job can start or end while {controller.label} reboots", "pass --force")
    if view.slurm_error and any(node.running for node in nodes):
        raise HyperPodError(f"cannot tell whether jobs run there: {view.slurm_error.message}", "pass --force")
    if busy := [row for row in rows if row.jobs]:
        jobs = list(dict.fromkeys(f"job {job.id} of {job.user}" for row in busy for job in row.jobs))
        raise HyperPodError(
            f"{first_few([row.label for row in busy])} would lose {first_few(jobs)}",
            "run `hp nodes drain` and wait for the work to end, or pass --force",
        )
    return nodes


def restart(target: Target, roster: Roster, nodes: Sequence[Node], action: Restart) -> None:
    """Returns once AWS has accepted. It reports a node that it refuses inside a successful reply."""
    sagemaker = target.aws.client("sagemaker")
    call = sagemaker.batch_replace_cluster_nodes if action == "replace" else sagemaker.batch_reboot_cluster_nodes
    labels = {node.instance_id: node.label for node in nodes}
    replies = (call(ClusterName=roster.arn, NodeIds=ids) for ids in batched(labels, _BATCH))
    refused = [item for reply in replies for item in reply.get("Failed", ())]
    look_up(target)  # so that the next login asks again
    if refused:
        lines = [f"  {labels[item['NodeId']]}: {item.get('Message') or item['ErrorCode']}" for item in refused]
        head = f"AWS refused to {action} {len(refused)} of {len(labels)} nodes:"
        raise HyperPodError("\n".join([head, *lines]), "`hp nodes` shows their state")


def plan_drain(view: NodeTable, selectors: Sequence[str]) -> list[Row]:
    return [row for row in _workers(view, selectors) if row.slurm and not row.slurm.is_leaving]


def plan_resume(view: NodeTable, selectors: Sequence[str]) -> list[Row]:
    return [row for row in _workers(view, selectors) if row.slurm_state.startswith(_OUT_OF_SERVICE)]


def _workers(view: NodeTable, selectors: Sequence[str]) -> list[Row]:
    if view.slurm_error:
        raise view.slurm_error
    rows = view.select(selectors)
    for row in rows:
        if row.node and row.node.role in ("controller", "login"):
            raise HyperPodError(f"{row.label} is a {row.node.role} node, which takes no jobs", "name workers only")
        if not row.slurm:
            raise HyperPodError(f"Slurm does not know {row.label} yet", "`hp nodes` shows when it has joined")
    return rows
