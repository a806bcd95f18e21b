import random
from types import SimpleNamespace

import pytest

from hyperpod.access.roster import Node, Roster
from hyperpod.aws.session import Aws
from hyperpod.errors import HyperPodError
from hyperpod.names import READINESS_JOB
from hyperpod.nodes import capacity
from hyperpod.nodes import capacity as slurm_side
from hyperpod.nodes.capacity import Occupancy, busy_nodes, choose_nodes
from hyperpod.portable.hostlist import expand
from hyperpod.portable.slurm import Slurm, SlurmJob, SlurmNode
from hyperpod.target import Target


def nodes(count):
    return [Node(f"i-{n}", "gpus", "worker", f"ip-{n}", "Running", number=n) for n in range(1, count + 1)]


def occupancy(*states):
    slurm = {f"ip-{n}": SlurmNode(f"ip-{n}", state, (), 1, 1, 0, "", "") for n, state in enumerate(states, start=1)}
    return Occupancy({f"i-{n}": f"job {n}" for n, state in enumerate(states, start=1) if state == "mixed"}, slurm)


def test_broken_nodes_go_first_then_idle_ones_from_the_end():
    chosen = choose_nodes(nodes(4), 2, occupancy("down", "idle", "idle", "mixed"), force=False)
    assert [node.number for node in chosen] == [1, 3]


def test_a_busy_node_goes_only_by_force_and_only_when_it_must():
    draw = random.Random(5)
    for _ in range(200):
        states = draw.choices(["idle", "mixed", "down", "drained"], k=draw.randint(1, 8))
        group, keep, used = nodes(len(states)), draw.randint(0, len(states)), occupancy(*states)
        forced = choose_nodes(group, keep, used, force=True, spared=[draw.choice(group).instance_id])
        assert len(forced) == len(group) - keep
        assert sum(node.instance_id in used.busy for node in forced) == max(len(used.busy) - keep, 0)
        if len(used.busy) > keep:
            with pytest.raises(HyperPodError, match=f"or keep {len(used.busy)}"):
                choose_nodes(group, keep, used, force=False)


def test_a_node_without_a_name_may_be_the_busy_one_and_our_own_job_is_no_work():
    group = [*nodes(2), Node("i-9", "gpus", "worker", "", "Running")]
    ours = SlurmJob("1", READINESS_JOB, "ubuntu", "RUNNING", "", "ip-1")
    theirs = SlurmJob("2", "train", "ana", "COMPLETING", "", "ip-2")
    assert busy_nodes(group, [ours]) == {}
    assert busy_nodes(group, [ours, theirs]) == {"i-2": "job 2 of ana", "i-9": "unknown work"}


@pytest.mark.parametrize(
    ("history", "mode", "succeeds"),
    [
        ([("InService", 1, 1), ("Updating", 1, 2), ("InService", 2, 2)], None, True),
        ([("Updating", 1, 2), ("RollingBack", 1, 1), ("InService", 1, 1)], None, False),
        ([("Updating", 1, 2), ("InService", 1, 2)], None, False),
        ([("Updating", 1, 2), ("InService", 1, 2), ("InService", 2, 2)], "Continuous", True),
        ([("Updating", 3, 2), ("InService", 3, 2), ("InService", 2, 2)], None, True),
        ([("InService", 1, 1)] * 12, None, False),
        ([("Failed", 2, 2)], None, False),
    ],
)
def test_in_service_alone_is_not_success(monkeypatch, history, mode, succeeds):
    replies = [
        {
            "ClusterName": "c",
            "ClusterArn": "arn",
            "ClusterStatus": status,
            "NodeProvisioningMode": mode,
            "InstanceGroups": [{"InstanceGroupName": "gpus", "CurrentCount": current, "TargetCount": target}],
        }
        for status, current, target in history
    ]
    target = Target("c", "us-west-2")
    target.aws.client = lambda _: SimpleNamespace(describe_cluster=lambda **_: replies.pop(0))
    monkeypatch.setattr("hyperpod.aws.cluster.polls", lambda *_: range(100))
    monkeypatch.setattr(capacity, "explain_failure", lambda *_, since: HyperPodError("explained"))
    if succeeds:
        capacity.wait_until_settled(target, {"gpus": 2})
    else:
        with pytest.raises(HyperPodError, match="explained"):
            capacity.wait_until_settled(target, {"gpus": 2})
    assert not replies


class Shrinking:
    """Three idle workers, as Slurm and HyperPod show them. Asked to keep two, it would lose the third."""

    def __init__(self):
        self.nodes, self.jobs, self.drained, self.protected = nodes(3), [], set(), set()
        self.on_drain = lambda: None
        self.aws, self.name = Aws("us-west-2"), "c"
        self.aws.client = lambda service: self

    def list_cluster_nodes(self, **request):
        return {"ClusterNodeSummaries": [{"InstanceId": node.instance_id} for node in self.nodes]}

    def describe_cluster(self, **request):
        group = {"InstanceGroupName": "gpus", "CurrentCount": len(self.nodes), "TargetCount": len(self.nodes)}
        return {"ClusterName": "c", "ClusterArn": "arn", "ClusterStatus": "InService", "InstanceGroups": [group]}

    def batch_delete_cluster_nodes(self, **request):
        going = [node for node in self.nodes if node.instance_id in set(request["NodeIds"]) - self.protected]
        assert {node.hostname for node in going} <= self.drained
        self.nodes = [node for node in self.nodes if node not in going]
        refused = self.protected.intersection(request["NodeIds"])
        return {"Failed": [{"NodeId": node, "Code": "InvalidNodeStatus", "Message": "not now"} for node in refused]}

    def run(self, argv):
        names = expand(next(word for word in argv if word.startswith("NodeName=")).partition("=")[2])
        if "State=DRAIN" in argv:
            self.drained.update(names)
            self.on_drain()
        else:
            self.drained.difference_update(names)

    def slurm_nodes(self):
        for node in self.nodes:
            state, reason = ("drained", slurm_side.DRAIN_REASON) if node.hostname in self.drained else ("idle", "")
            yield SlurmNode(node.hostname, state, (), 1, 1, 0, "", reason)

    def at_work(self):
        return [node.name for node in self.slurm_nodes() if node.usable]


@pytest.fixture
def shrinking(monkeypatch):
    fake = Shrinking()
    monkeypatch.setattr(capacity, "look_up", lambda _: Roster("c", "arn", "InService", {}, tuple(fake.nodes)))
    fake.slurm = Slurm(fake.run)
    fake.slurm.nodes, fake.slurm.active = fake.slurm_nodes, lambda: list(fake.jobs)
    monkeypatch.setattr(slurm_side, "_slurm", lambda _: fake.slurm)
    return fake


def test_a_node_that_gets_a_job_just_before_its_drain_is_given_back(shrinking):
    shrinking.on_drain = lambda: shrinking.jobs.append(SlurmJob("7", "late", "ana", "RUNNING", "", "ip-3"))
    capacity.release_idle_nodes(shrinking, {"gpus": 2}, print)
    assert (shrinking.at_work(), len(shrinking.nodes)) == (["ip-1", "ip-3"], 2)


def test_another_idle_node_goes_when_aws_keeps_the_first(shrinking):
    shrinking.protected = {"i-3"}
    capacity.release_idle_nodes(shrinking, {"gpus": 2}, print)
    assert (shrinking.at_work(), len(shrinking.nodes)) == (["ip-1", "ip-3"], 2)


def test_no_node_is_left_drained_when_none_can_go(shrinking):
    shrinking.protected = {"i-1", "i-2", "i-3"}
    with pytest.raises(HyperPodError, match="i-3: not now"):
        capacity.release_idle_nodes(shrinking, {"gpus": 2}, print)
    assert len(shrinking.at_work()) == 3


def test_nothing_goes_while_slurm_cannot_be_asked(shrinking, monkeypatch):
    def silent():
        raise HyperPodError("squeue timed out")

    shrinking.slurm.active = silent
    with pytest.raises(HyperPodError, match=r"cannot tell which nodes are busy.*squeue timed out"):
        capacity.release_idle_nodes(shrinking, {"gpus": 2}, print)
    assert len(shrinking.at_work()) == 3
