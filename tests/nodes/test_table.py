from types import SimpleNamespace

import pytest

from hyperpod.access.roster import Node, Roster, numbered
from hyperpod.aws.fsx import LiveLink
from hyperpod.doctor.cluster import judge_links, judge_reports, judge_slurm
from hyperpod.doctor.workstation import check_ssh, check_workstation, install_commands
from hyperpod.errors import HyperPodError
from hyperpod.nodes import table as library
from hyperpod.nodes.table import NodeTable, join, plan_drain, plan_restart, plan_resume
from hyperpod.portable.slurm import SlurmJob, SlurmNode
from hyperpod.target import Target

HEALTHY = {"mount": "", "gpus": 4, "gpu_error": "", "free_gib": 50, "setup": {}}
HEALTHY["units"] = {"munge": "active", "slurmd": "active"}


def make_view(*states, jobs=(), slurm_error=None):
    """A controller, a drained login node and a worker in each of these states."""
    nodes = [Node("i-head", "head", "controller", "ip-10-9-0-1", "Running")]
    nodes.append(Node("i-door", "door", "login", "ip-10-9-0-2", "Running"))
    nodes += [
        Node(f"i-{n}", "gpu", "worker", f"ip-10-0-0-{n}", "Running", "ml.g6e.12xlarge") for n in range(len(states))
    ]
    known = [
        SlurmNode(node.hostname, state, ("dev",), 48, 1, 4, "", "")
        for node, state in zip(nodes[1:], ("drained", *states), strict=True)
    ]
    roster = Roster("ml", "arn", "InService", {node.group: node.role for node in nodes}, numbered(nodes))
    queue = [SlurmJob("7", "train", "ana", "RUNNING", "", ",".join(jobs))]
    return NodeTable(roster, join(roster.nodes, known, queue), slurm_error)


def test_a_node_that_only_one_side_knows_is_still_listed():
    new = Node("i-new", "gpu", "worker", "ip-10-0-0-1", "Failure", message="script failed")
    gone = SlurmNode("ip-10-0-0-2", "down", ("dev",), 1, 1, 0, "", "Not responding", responding=False)
    assert [(row.label, row.slurm_state, row.reason) for row in join([new], [gone], [])] == [
        ("gpu/1", "", "script failed"),
        ("ip-10-0-0-2", "down*", "Not responding"),
    ]


@pytest.mark.parametrize(
    ("selector", "action", "force", "message"),
    [
        ("head", "replace", True, "would lose Slurm's queue"),
        ("controller", "reboot", False, "while head/1 reboots"),
        ("gpu", "replace", False, "gpu/2 would lose job 7 of ana"),
        ("gpu/2", "reboot", False, "gpu/2 would lose job 7 of ana"),
    ],
)
def test_a_restart_that_loses_something_is_refused(selector, action, force, message):
    with pytest.raises(HyperPodError, match=message):
        plan_restart(make_view("idle", "mixed", jobs=["ip-10-0-0-1"]), [selector], action, force)


def test_an_unreadable_queue_counts_as_busy_unless_forced():
    view = make_view("idle", slurm_error=HyperPodError("no answer"))
    with pytest.raises(HyperPodError, match="cannot tell"):
        plan_restart(view, ["gpu"], "replace", force=False)
    assert [node.label for node in plan_restart(view, ["gpu", "i-0"], "replace", force=True)] == ["gpu/1"]


def test_restarts_go_in_batches_and_a_refusal_inside_a_reply_is_an_error(monkeypatch):
    view, batches = make_view(*["idle"] * 60), []

    def reboot(ClusterName, NodeIds):
        batches.append(len(NodeIds))
        return {"Failed": [{"NodeId": "i-30", "ErrorCode": "InstanceIdInUse"}] * ("i-30" in NodeIds)}

    monkeypatch.setattr(library, "look_up", lambda target: None)
    target = SimpleNamespace(aws=SimpleNamespace(client=lambda _: SimpleNamespace(batch_reboot_cluster_nodes=reboot)))
    with pytest.raises(HyperPodError, match="1 of 60 nodes:\n  gpu/31: InstanceIdInUse"):
        library.restart(target, view.roster, view.roster.many("gpu"), "reboot")
    assert batches == [25, 25, 10]


def test_drain_and_resume_touch_only_workers_that_need_it():
    view = make_view("idle", "drained", "fail", "down")
    assert [row.label for row in plan_drain(view, ["gpu"])] == ["gpu/1", "gpu/4"]
    assert [row.label for row in plan_resume(view, ["gpu"])] == ["gpu/2", "gpu/3", "gpu/4"]
    with pytest.raises(HyperPodError, match="takes no jobs"):
        plan_resume(view, ["door"])


def test_a_drained_login_node_is_healthy_and_a_drained_worker_is_not():
    assert judge_slurm(make_view("idle", "allocated")).level == "ok"
    assert judge_slurm(make_view("idle", "drained"))[:2] == ("warning", "gpu/2: drained (no reason given)")


@pytest.mark.parametrize(
    ("fault", "subject"),
    [
        ({"mount": "/fsx is not mounted"}, "mount"),
        ({"units": {"munge": "active", "slurmd": "failed"}}, "daemons"),
        ({"gpus": 0, "gpu_error": "no driver"}, "gpus"),
        ({"free_gib": 0.1}, "disks"),
        ({"setup": {"lacks": ["pyxis"]}}, "set-up"),
    ],
)
def test_a_fault_on_many_nodes_is_one_finding(fault, subject):
    workers = make_view(*["idle"] * 20).roster.many("gpu")
    reports = dict.fromkeys(workers, HEALTHY | fault) | {workers[0]: HEALTHY}
    (finding,) = (check for check in judge_reports(reports, has_fsx=True) if check.level != "ok")
    assert finding.where == subject
    assert finding.message.startswith("gpu/2, gpu/3")
    assert "and 11 more" in finding.message


def test_a_broken_link_is_an_error_in_fsxs_own_words():
    links = [LiveLink("/fsx/a", "s3://b/a/", True), LiveLink("/fsx/b", "s3://b/b/", False, problem="MISCONFIGURED: x")]
    assert [check[:2] for check in judge_links(links)] == [("error", "/fsx/b to s3://b/b/ is MISCONFIGURED: x")]


def test_a_bare_machine_is_told_how_to_install_each_program(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("hyperpod.access.ssm._INSTALLED_IN", ())
    target = Target("ml", "us-west-2")
    target.aws.identity = {"Arn": "me"}
    fixes = {check.where: check.fix for check in check_workstation(target) if check.level != "ok"}
    assert fixes.keys() == {"pulumi", "ssh", "ssm plugin"}
    assert all("install" in fix or "curl" in fix for fix in fixes.values())
    assert "ubuntu_arm64" in install_commands("apt-get", "aarch64")["plugin"]


@pytest.mark.parametrize(("version", "state"), [("8.2", "error"), ("8.5", "ok"), ("10.0", "ok")])
def test_ssh_must_be_new_enough(version, state):
    assert check_ssh(version, "").level == state
