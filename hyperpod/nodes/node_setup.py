"""AWS runs the scripts only on new nodes. This finds the running nodes that are behind, and brings them up to date."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hyperpod.access.fanout import NodeResult, run_on_nodes
from hyperpod.access.lookup import look_up
from hyperpod.access.roster import Node
from hyperpod.config.bundle import revisions, users_revision
from hyperpod.config.model import Cluster
from hyperpod.errors import HyperPodError, Say, UsageError, warn
from hyperpod.names import INSTALLED
from hyperpod.target import Target
from hyperpod.wording import first_few

Status = Mapping[str, Any]  # a node's status.json; empty when our scripts never ran there
Statuses = Mapping[Node, Status | None]
Wanted = Mapping[str, Any]  # plain JSON, since Pulumi keeps it


def read_statuses(target: Target, but: Collection[str] = ()) -> dict[Node, Status | None]:
    """What each running node's set-up did and found; None for a node that did not answer. `but` takes hostnames."""
    nodes = [node for node in look_up(target).nodes if node.running and node.hostname not in but]
    outcomes = run_on_nodes(target, ["cat", f"{INSTALLED}/status.json"], nodes=nodes, timeout=60)
    return {each.node: None if each.status is None else _status_in(each.stdout) for each in outcomes}


def _status_in(output: bytes) -> Any:
    """A login's traps and background jobs may print around it."""
    with suppress(ValueError):
        return json.JSONDecoder().raw_decode(output[output.index(b"{") :].decode(errors="replace"))[0]
    return {}


def wanted_setup(cluster: Cluster) -> Wanted:
    by_role = revisions(cluster)
    groups = {group.name: by_role[group.role] for group in cluster.groups}
    return {"controller": cluster.controller.name, "groups": groups, "users": users_revision(cluster)}


def outdated_nodes(target: Target) -> list[str]:
    """The running nodes that were set up from other scripts, hooks or settings than the cluster file now gives."""
    return [node.label for node in behind(_wanted(target), read_statuses(target))]


def behind(wanted: Wanted, statuses: Statuses, parts: Collection[str] = ("users", "scripts")) -> list[Node]:
    def differs(node: Node, status: Status) -> bool:
        users = "users" in parts and status.get("users_revision") != wanted["users"]
        return users or ("scripts" in parts and status.get("revision") != wanted["groups"][node.group])

    ours = {node: status for node, status in statuses.items() if node.group in wanted["groups"]}
    return [node for node, status in ours.items() if status and differs(node, status)]


def apply_setup(target: Target, say: Say) -> None:
    """Have each outdated node fetch the uploaded scripts and run them. Running jobs carry on."""
    wanted, statuses = _wanted(target), read_statuses(target)
    _update(target, wanted, statuses, say, only_users=False)
    if problem := _silence(statuses):
        raise problem


def catch_up(target: Target, wanted: Wanted, say: Say) -> None:
    """What every `up` does: bring the users, and name the nodes that lack any other change."""
    statuses = read_statuses(target)
    _update(target, wanted, statuses, say, only_users=True)
    if nodes := behind(wanted, statuses, ["scripts"]):
        say(f"Out of date: {_named(nodes)}. AWS sets up only new nodes; `hp nodes apply` updates the running ones.")
    if problem := _silence(statuses):  # a sick node must not fail every `up`
        warn(say, f"{problem}")


def _update(target: Target, wanted: Wanted, statuses: Statuses, say: Say, only_users: bool) -> None:
    nodes = behind(wanted, statuses, ["users"]) if only_users else behind(wanted, statuses)
    argv = ["sudo", "-n", "env", "-C", INSTALLED, "python3", "-m", "lifecycle_scripts.update", wanted["users"]]
    argv += ["--only-users"] if only_users else sorted(set(wanted["groups"].values()))
    controllers = [node for node in nodes if node.group == wanted["controller"]]
    # The controller goes alone, so that a bad change stops there.
    for wave in filter(None, (controllers, [node for node in nodes if node not in controllers])):
        say(f"Updating {'the users' if only_users else 'the set-up'} of {_named(wave)}")
        if failed := [outcome for outcome in run_on_nodes(target, argv, nodes=wave) if outcome.status != 0]:
            raise _failure(failed)


def _wanted(target: Target) -> Wanted:
    if target.config is None:
        raise UsageError("the nodes' set-up comes from a cluster file", "give -f FILE in place of --cluster")
    return wanted_setup(target.config)


def _silence(statuses: Statuses) -> HyperPodError | None:
    if not (silent := [node for node, status in statuses.items() if not status]):
        return None
    return HyperPodError(
        f"{_named(silent)} did not report a finished set-up and may be out of date",
        "see `hp nodes`, then run `hp nodes apply`",
    )


def _named(nodes: Sequence[Node]) -> str:
    return first_few([node.label for node in nodes])


def _failure(failed: Sequence[NodeResult]) -> HyperPodError:
    first = failed[0]
    lines = (first.stdout + first.stderr).decode(errors="replace").splitlines()[-15:]
    shown = "".join(f"\n  {line.split(' hyperpod-kit ', 1)[-1]}" for line in lines)
    return HyperPodError(
        f"the set-up failed on {_named([outcome.node for outcome in failed])}; the first one's last lines:{shown}",
        "correct the cause, then run `hp up` and `hp nodes apply`",
    )


def setup_notes(status: Status) -> Iterator[str]:
    if status.get("failed_step"):
        yield f"step {status['failed_step']} failed"
    if lacks := status.get("lacks"):
        yield f"the image lacks {', '.join(lacks)}, which container jobs need"
    yield from status.get("warnings", ())
