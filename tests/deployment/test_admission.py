"""Admission's decisions: what exists, which zone, which checks, and in what order."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from hyperpod.aws.inventory import Resource
from hyperpod.config.model import Cluster, Group
from hyperpod.deployment import admission
from hyperpod.errors import Finding, FindingsError, HyperPodError

HEAD, GPU = Group("head", "controller", "ml.c5.xlarge"), Group("gpu", "worker", "ml.p5.48xlarge", 2)
CLUSTER = Cluster("c", "us-west-2", (HEAD, GPU))
TARGET = SimpleNamespace(aws=SimpleNamespace(account="123456789012", region="us-west-2"))


def subnet(part, zone):
    return Resource(
        "subnet", part, "c", "o", {"AvailabilityZone": zone, "Tags": [{"Key": "Name", "Value": f"c-{part}"}]}
    )


def link(path, state):
    item = {"FileSystemPath": path, "DataRepositoryPath": f"s3://theirs{path}", "Lifecycle": state}
    return Resource("link", path, "c", "o", item)


@pytest.fixture
def aws(monkeypatch, live):
    """An empty account, where every check passes. `run(gpu=4)` puts a cluster in it."""
    aws = SimpleNamespace(
        resources=[],
        find_cluster=Mock(return_value=None),
        is_paused=Mock(return_value=False),
        choose_zone=Mock(return_value="chosen"),
        preflight=Mock(return_value=[]),
        check_relinking=Mock(return_value=[]),
        capacity=Mock(),
    )
    for name in vars(aws).keys() - {"resources"}:
        monkeypatch.setattr(admission, name, getattr(aws, name))
    monkeypatch.setattr(admission, "take_inventory", lambda *_, **__: aws)

    def run(status="InService", **counts):
        types = {"head": HEAD.type}
        groups = [
            {"InstanceGroupName": name, "InstanceType": types.get(name, GPU.type), "TargetCount": count}
            for name, count in {"head": 1, **counts}.items()
        ]
        aws.find_cluster.return_value = live(groups, ClusterStatus=status)

    aws.run = run
    return aws


def test_the_nodes_zone_stays_once_it_is_chosen_unless_the_file_names_one(aws):
    assert admission.admit(TARGET, CLUSTER).zone == "chosen"
    aws.resources += [subnet("spare", "other"), subnet("private", "first")]
    assert admission.admit(TARGET, CLUSTER).zone == "first"
    assert aws.preflight.call_args.args[2] == "first"
    assert admission.admit(TARGET, replace(CLUSTER, zone="usw2-az2")).zone == "chosen"


def test_an_edit_that_would_replace_fsx_is_refused_before_any_slower_check(aws):
    aws.resources += [Resource("file system", "fs-1", "c", "o", {"Lifecycle": "AVAILABLE", "StorageCapacity": 96000})]
    with pytest.raises(FindingsError, match="FSx cannot shrink"):
        admission.admit(TARGET, CLUSTER)
    aws.preflight.assert_not_called()


def test_warnings_are_passed_on_and_all_errors_come_at_once(aws):
    aws.preflight.return_value = [Finding.warning("near the quota", "")]
    assert admission.admit(TARGET, CLUSTER).notes == aws.preflight.return_value
    aws.run(gpu=4)
    aws.preflight.return_value = [Finding.error("over the quota", "")]
    aws.check_relinking.return_value = [Finding.error("unsaved files", "")]
    with pytest.raises(FindingsError, match=r"(?s)over the quota.*unsaved files"):
        admission.admit(TARGET, CLUSTER)
    aws.capacity.check_release.assert_not_called()


def test_only_a_link_that_was_in_use_is_checked_when_it_is_dropped(aws):
    aws.resources += [link("/used", "AVAILABLE"), link("/broken", "MISCONFIGURED"), link("/never", "FAILED")]
    admission.admit(TARGET, CLUSTER)
    assert aws.check_relinking.call_args.args[1] == ["/used", "/broken"]


def test_groups_that_shrink_or_go_must_be_free_of_jobs(aws):
    aws.run(gpu=4, old=1)
    aws.capacity.check_release.side_effect = HyperPodError("a job runs there")
    with pytest.raises(HyperPodError, match="a job runs there"):
        admission.admit(TARGET, CLUSTER)
    aws.capacity.check_release.assert_called_once_with(TARGET, {"gpu": 2, "old": 0})


@pytest.mark.parametrize(("status", "count"), [("InService", 2), ("InService", 1), ("Failed", 4)])
def test_slurm_is_not_asked_when_no_running_node_would_go(aws, status, count):
    aws.run(status, gpu=count)
    admission.admit(TARGET, CLUSTER)
    aws.capacity.check_release.assert_not_called()


def test_a_paused_cluster_is_admitted_as_paused(aws):
    aws.run(gpu=0)
    aws.is_paused.return_value = True
    assert admission.admit(TARGET, CLUSTER).paused
    assert aws.preflight.call_args.kwargs == {"paused": True}
