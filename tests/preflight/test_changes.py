from dataclasses import replace

import pytest

from hyperpod.aws.cluster import LiveCluster
from hyperpod.config.model import Cluster, Fsx, Group, Link, Network
from hyperpod.preflight.changes import Existing, check_changes, check_fixed, check_roles, dropped_links, fixed_settings

HEAD = Group("head", "controller", "ml.c5.xlarge")
GPU = Group("gpu", "worker", "ml.g5.8xlarge", count=2, threads_per_core=1, partition="gpu")
CLUSTER = Cluster("t", "us-west-2", (HEAD, GPU), fsx=Fsx(size_gib=2400))
LIVE = Existing(
    cluster=LiveCluster.parse(
        {
            "ClusterName": "t",
            "ClusterArn": "arn",
            "ClusterStatus": "InService",
            "InstanceGroups": [
                {"InstanceGroupName": "head", "InstanceType": "ml.c5.xlarge", "ThreadsPerCore": 2},
                {"InstanceGroupName": "gpu", "InstanceType": "ml.g5.8xlarge", "ThreadsPerCore": 1},
            ],
        }
    ),
    file_system={"Lifecycle": "AVAILABLE", "StorageCapacity": 2400},
    links={"/dataset": "s3://data/fsx/dataset", "/results": "s3://data/fsx/results/"},
)


def refusals(old=CLUSTER, live=LIVE, zone="us-west-2a", **changes):
    new = replace(old, **changes)
    found = [*check_fixed(fixed_settings(old, "us-west-2a"), fixed_settings(new, zone)), *check_changes(new, live)]
    return [finding.message for finding in found]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"name": "u"}, "name from t to u"),
        ({"region": "us-east-1"}, "region from us-west-2 to us-east-1"),
        ({"zone": "us-west-2b"}, "zone from us-west-2a to us-west-2b"),
        ({"network": Network("10.1.0.0/16")}, "network from 10.0.0.0/16 to 10.1.0.0/16"),
        ({"network": Network(subnet="subnet-1", security_group="sg-1")}, "to subnet-1 with sg-1"),
        ({"fsx": Fsx(size_gib=1200)}, "shrink from 2400 to 1200"),
        ({"fsx": Fsx(size_gib=2400, deployment="SCRATCH_2")}, "fsx.deployment"),
        ({"fsx": Fsx(id="fs-1")}, "fsx.id from none to fs-1"),
        ({"setup": "managed"}, "setup"),
        ({"groups": (replace(HEAD, name="brain"), GPU)}, "controller group's name"),
        ({"groups": (HEAD, replace(GPU, type="ml.p5.48xlarge"))}, "type of group gpu"),
        ({"groups": (HEAD, replace(GPU, threads_per_core=2))}, "threads_per_core of group gpu"),
        ({"groups": (HEAD, GPU, replace(GPU, name="new", count=0))}, "no group without nodes"),
    ],
)
def test_an_edit_is_refused_by_its_key(changes, expected):
    assert expected in refusals(**changes)[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"groups": (GPU, HEAD)},
        {"groups": (HEAD,)},
        {"groups": (HEAD, replace(GPU, count=0, threads_per_core=None, partition="other"))},
        {"groups": (HEAD, GPU, replace(GPU, name="new"))},
        {"fsx": Fsx(size_gib=4800, throughput=500)},
        {"accounting": "rds", "tags": {"team": "speech"}},
    ],
)
def test_a_safe_edit_passes(changes):
    assert refusals(**changes) == []


def test_the_database_is_not_dropped_by_an_edit():
    assert "job history" in refusals(replace(CLUSTER, accounting="rds"), accounting="local")[0]


def test_a_failed_cluster_may_change_its_types_because_it_is_made_anew():
    failed = replace(LIVE, cluster=LIVE.cluster._replace(status="Failed"))
    assert refusals(live=failed, groups=(HEAD, replace(GPU, type="ml.g5.4xlarge"))) == []


def test_a_paused_cluster_takes_no_new_workers():
    assert "paused" in refusals(live=replace(LIVE, paused=True), groups=(HEAD, GPU, replace(GPU, name="new")))[0]


def test_a_group_keeps_its_role():
    (finding,) = check_roles({"a": "worker", "b": "worker"}, {"a": "login", "c": "worker"})
    assert "group a" in finding.message


def test_a_link_that_goes_or_points_elsewhere_is_dropped():
    assert dropped_links(CLUSTER, LIVE, "data") == []
    moved = replace(CLUSTER, fsx=Fsx(links=(Link("/dataset", "s3://mine/x/"),)))
    assert dropped_links(moved, LIVE, "data") == ["/dataset", "/results"]
