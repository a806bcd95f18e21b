import json

import pytest

from hyperpod.access.fanout import NodeResult
from hyperpod.access.roster import Node, Roster
from hyperpod.config.bundle import revisions, users_revision
from hyperpod.config.model import Cluster, Group
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.nodes import node_setup
from hyperpod.target import Target

CLUSTER = Cluster("demo", "us-west-2", (Group("head", "controller", "t"), Group("gpus", "worker", "t")))
CURRENT = {"revision": revisions(CLUSTER)["worker"], "users_revision": users_revision(CLUSTER)}
OLD_SCRIPTS, OLD_USERS = CURRENT | {"revision": "old"}, CURRENT | {"users_revision": "old"}


def answer(node, status):
    if not status:
        return NodeResult(node, None if status is None else 1)
    return NodeResult(node, 0, json.dumps({"version": 1, **status}, indent=2).encode() + b"\na trap says {bye}")


@pytest.fixture
def cluster_of(monkeypatch):
    """A target whose nodes have these statuses, and the list of the waves in which they were updated."""

    def make(statuses, failing=""):
        nodes = [Node(name, name.split("/")[0], "", "", "Running", number=int(name[-1])) for name in statuses]
        nodes.append(Node("i-new", "gpus", "", "", "Pending"))
        waves = []

        def run_on_nodes(_, argv, nodes, timeout=None):
            if argv[0] == "cat":
                return [answer(node, statuses[node.instance_id]) for node in nodes]
            waves.append([node.label for node in nodes])
            return [
                NodeResult(node, int(node.label == failing), b"time hyperpod-kit [hook:x] FAILED") for node in nodes
            ]

        monkeypatch.setattr(node_setup, "look_up", lambda _: Roster("demo", "", "", {}, tuple(nodes)))
        monkeypatch.setattr(node_setup, "run_on_nodes", run_on_nodes)
        target = Target()
        target.config = CLUSTER
        return target, waves

    return make


def test_only_outdated_nodes_are_updated_and_the_controller_goes_first(cluster_of):
    target, waves = cluster_of({"gpus/1": OLD_SCRIPTS, "gpus/2": CURRENT, "gpus/3": OLD_USERS, "head/1": OLD_SCRIPTS})
    assert node_setup.outdated_nodes(target) == ["gpus/1", "gpus/3", "head/1"]
    node_setup.apply_setup(target, print)
    node_setup.catch_up(target, node_setup.wanted_setup(target.config), print)
    assert waves == [["head/1"], ["gpus/1", "gpus/3"], ["gpus/3"]]


def test_up_brings_the_users_and_only_names_other_changes(cluster_of):
    (target, waves), said = cluster_of({"gpus/1": OLD_SCRIPTS, "gpus/2": OLD_USERS}), []
    node_setup.catch_up(target, node_setup.wanted_setup(CLUSTER), said.append)
    assert waves == [["gpus/2"]]
    assert said[-1].startswith("Out of date: gpus/1. ")


def test_a_failure_on_the_controller_spares_the_workers(cluster_of):
    target, waves = cluster_of({"head/1": OLD_SCRIPTS, "gpus/1": OLD_SCRIPTS}, failing="head/1")
    with pytest.raises(HyperPodError, match=r"failed on head/1.*\n  \[hook:x\] FAILED"):
        node_setup.apply_setup(target, print)
    assert waves == [["head/1"]]


@pytest.mark.parametrize("status", [None, {}])
def test_a_silent_node_is_never_taken_for_up_to_date(cluster_of, status):
    (target, _), said = cluster_of({"gpus/1": status}), []
    node_setup.catch_up(target, node_setup.wanted_setup(CLUSTER), said.append)
    assert "gpus/1 did not report" in said[0]
    with pytest.raises(HyperPodError, match="gpus/1 did not report"):
        node_setup.apply_setup(target, print)


def test_a_cluster_given_by_name_has_nothing_to_apply():
    with pytest.raises(UsageError, match="cluster file"):
        node_setup.apply_setup(Target("other"), print)
