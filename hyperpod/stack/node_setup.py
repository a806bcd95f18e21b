"""AWS runs the scripts only on new nodes. This finds the running nodes that are behind, and brings them up to date."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from hyperpod.access.fanout import Outcome, run_on_nodes
from hyperpod.access.lookup import Node, look_up
from hyperpod.config.bundle import revisions, users_revision
from hyperpod.config.model import Cluster
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.target import Target

INSTALLED = "/opt/hyperpod-kit"
SHOWN = 5  # nodes named in one message

Status = Mapping[str, Any]  # a node's status.json; empty when our scripts never ran there


class Survey(NamedTuple):
    behind: list[Node]
    unreachable: list[Node]


def read_statuses(target: Target) -> dict[Node, Status | None]:
    """What each running node's set-up did and found; None for a node that did not answer."""
    nodes = [node for node in look_up(target).nodes if node.running]
    outcomes = run_on_nodes(target, ["cat", f"{INSTALLED}/status.json"], nodes=nodes, timeout=60)
    return {each.node: None if each.status is None else json.loads(each.stdout or b"{}") for each in outcomes}


def compare(cluster: Cluster, statuses: Mapping[Node, Status | None], only_users: bool = False) -> Survey:
    wanted, users = revisions(cluster), users_revision(cluster)
    roles = {group.name: group.role for group in cluster.groups}
    survey = Survey([], [])
    for node, status in statuses.items():
        if node.group not in roles:
            continue
        if status is None:
            survey.unreachable.append(node)
        elif status.get("users_revision") != users or not (
            only_users or status.get("revision") == wanted[roles[node.group]]
        ):
            survey.behind.append(node)
    return survey


def outdated_nodes(target: Target) -> list[str]:
    """The running nodes that were set up from other scripts, hooks or settings than the cluster file now gives."""
    return [node.label for node in compare(_cluster(target), read_statuses(target)).behind]


def apply_setup(target: Target, say: Callable[[str], None], only_users: bool = False) -> None:
    """Have each outdated node fetch the uploaded scripts and run them. Running jobs carry on."""
    cluster = _cluster(target)
    behind, unreachable = compare(cluster, read_statuses(target), only_users)
    argv = ["sudo", "-n", "env", "-C", INSTALLED, "python3", "-m", "lifecycle_scripts.update", users_revision(cluster)]
    argv += ["--only-users"] if only_users else revisions(cluster).values()
    controllers = [node for node in behind if node.group == cluster.controller.name]
    # The controller goes alone, so that a bad change stops there.
    for nodes in filter(None, (controllers, [node for node in behind if node not in controllers])):
        say(f"Updating {'the users' if only_users else 'the set-up'} of {_named(nodes)}")
        outcomes = run_on_nodes(target, argv, nodes=nodes)
        if failed := [outcome for outcome in outcomes if outcome.status != 0]:
            raise _failure(failed)
    if unreachable:
        problem = HyperPodError(
            f"{_named(unreachable)} did not answer and may be out of date",
            "see `hp nodes`, then run `hp nodes apply`",
        )
        if not only_users:
            raise problem
        say(f"warning: {problem}")  # a node that is being replaced must not fail every `up`


def _cluster(target: Target) -> Cluster:
    if target.config is None:
        raise UsageError("the nodes' set-up comes from a cluster file", "give -f FILE in place of --cluster")
    return target.config


def _named(nodes: Sequence[Node]) -> str:
    more = f" and {len(nodes) - SHOWN} more" if len(nodes) > SHOWN else ""
    return ", ".join(node.label for node in nodes[:SHOWN]) + more


def _failure(failed: Sequence[Outcome]) -> HyperPodError:
    first = failed[0]
    lines = (first.stdout + first.stderr).decode(errors="replace").splitlines()[-15:]
    shown = "".join(f"\n  {line.split(' hyperpod-kit ', 1)[-1]}" for line in lines)
    return HyperPodError(
        f"the set-up failed on {_named([outcome.node for outcome in failed])}; the first one's last lines:{shown}",
        "correct the cause, then run `hp up` and `hp nodes apply`",
    )
