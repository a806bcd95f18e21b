from dataclasses import replace

from botocore.session import get_session
from botocore.validate import validate_parameters

from hyperpod.aws.cluster import LiveCluster
from hyperpod.config.model import Cluster, Group
from hyperpod.config.render import create_request, placeholders
from hyperpod.deployment.cluster_request import WantedCluster, differs, shrinking, update_request

HEAD = Group("head", "controller", "ml.c5.xlarge", disk_gb=500)
GPU = Group("gpu", "worker", "ml.g5.8xlarge", count=2, partition="gpu")


def request(*groups):
    cluster = Cluster("t", "us-west-2", groups)
    return create_request(cluster, placeholders(cluster))


def described(*groups, **more):
    """As AWS answers: other names for the counts, and a number of threads that it chose."""
    live = []
    for group in request(*groups)["InstanceGroups"]:
        count = group.pop("InstanceCount")
        live.append({**group, "TargetCount": count, "CurrentCount": count, "ThreadsPerCore": 2})
    arn = "arn:aws:sagemaker:us-west-2:123456789012:cluster/abcdef123456"
    usual = {"ClusterName": "t", "ClusterArn": arn, "ClusterStatus": "InService", "NodeRecovery": "Automatic"}
    return LiveCluster.parse(usual | {"InstanceGroups": live} | more)


def test_order_and_what_aws_fills_in_are_no_difference():
    assert not differs(described(HEAD, GPU), request(GPU, HEAD))


def test_a_count_a_volume_or_a_group_is_a_difference():
    for groups in ((HEAD, replace(GPU, count=0)), (HEAD, replace(GPU, disk_gb=100)), (HEAD,)):
        assert differs(described(HEAD, GPU), request(*groups))


def test_a_rollback_that_keeps_the_new_target_is_still_a_difference():
    live = described(HEAD, GPU)
    live.groups[1] = live.groups[1]._replace(nodes=0)
    assert not differs(live, request(HEAD, GPU))  # a node is being replaced
    assert differs(live._replace(failure="no capacity"), request(HEAD, GPU))


def test_an_update_names_removed_groups_and_keeps_the_threads_that_aws_chose():
    update = update_request(described(HEAD, GPU), request(HEAD, replace(GPU, name="new")))
    validate_parameters(
        update, get_session().get_service_model("sagemaker").operation_model("UpdateCluster").input_shape
    )
    assert update["InstanceGroupsToDelete"] == ["gpu"]
    assert [group.get("ThreadsPerCore") for group in update["InstanceGroups"]] == [2, None]


def test_a_pause_takes_only_workers_to_zero():
    assert WantedCluster(request(HEAD, GPU), ["gpu"]).in_force(paused=True) == request(HEAD, replace(GPU, count=0))


def test_a_removed_group_shrinks_to_zero():
    assert shrinking(described(HEAD, GPU), {"head": 1, "new": 3}) == {"gpu": 0}
