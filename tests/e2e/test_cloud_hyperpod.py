"""The local AWS must be as strict as the real one, or nothing that passes against it means anything."""

import json
import secrets

import pytest
from botocore.exceptions import ClientError

from hyperpod.sandbox.cloud.workshop import build_workshop


@pytest.fixture
def shop(sandbox):
    made = build_workshop(sandbox.client, f"w{secrets.token_hex(4)}")
    sandbox.faults(scope=made.name, boot_nodes=0)
    return made


@pytest.fixture(scope="module")
def api(sandbox):
    return sandbox.client("sagemaker")


@pytest.fixture
def settled(sandbox, api, shop):
    def done():
        description = api.describe_cluster(ClusterName=shop.name)
        return description["ClusterStatus"] in ("InService", "Failed") and description

    return lambda: sandbox.wait_for(done)


def nodes(api, name):
    pages = api.get_paginator("list_cluster_nodes").paginate(ClusterName=name)
    return pages.build_full_result()["ClusterNodeSummaries"]


def counts(description):
    return {g["InstanceGroupName"]: (g["CurrentCount"], g["TargetCount"]) for g in description["InstanceGroups"]}


def test_a_cluster_grows_shrinks_and_blocks_its_network_until_it_is_gone(sandbox, api, shop, settled):
    ec2 = sandbox.client("ec2")
    api.create_cluster(**shop.request(workers=2))
    assert counts(settled()) == {"head": (1, 1), "workers": (2, 2)}
    with pytest.raises(ClientError, match="ResourceInUse"):
        api.create_cluster(**shop.request())
    assert len(api.list_cluster_nodes(ClusterName=shop.name)["ClusterNodeSummaries"]) < 3

    for count in (1000, 0):
        api.update_cluster(ClusterName=shop.name, InstanceGroups=shop.request(count)["InstanceGroups"])
        assert counts(settled())["workers"] == (count, count)
        assert len({node["PrivateDnsHostname"] for node in nodes(api, shop.name)}) == count + 1
    assert any(f"{shop.name}: booted 0 of the 1000" in note for note in sandbox.control("notes"))

    sandbox.faults(scope=shop.name, foreign_interface=True)
    with pytest.raises(ClientError, match="DependencyViolation"):
        ec2.delete_security_group(GroupId=shop.security_group)
    api.delete_cluster(ClusterName=shop.name)
    sandbox.wait_for(lambda: not api.list_clusters(NameContains=shop.name)["ClusterSummaries"])
    with pytest.raises(ClientError, match="DependencyViolation"):
        ec2.delete_subnet(SubnetId=shop.subnet)
    sandbox.faults(scope=shop.name, foreign_interface=None)
    ec2.delete_subnet(SubnetId=shop.subnet)


def test_requests_that_aws_refuses_are_refused(sandbox, api, shop, settled):
    head, workers = shop.request()["InstanceGroups"]
    sandbox.faults(scope=shop.name, quotas={"ml.g6e.12xlarge": 0, "ml.g5.xlarge": 10})
    workers["InstanceType"] = "ml.g5.xlarge"
    for change, reason in [
        ({"InstanceGroupName": "a_b"}, "regular expression"),
        ({"InstanceGroupName": "head"}, "unique"),
        ({"InstanceType": "ml.z9.huge"}, "enum"),
        ({"InstanceCount": 7000}, "less than or equal to 6758"),
        ({"InstanceType": "ml.g6e.12xlarge"}, "ResourceLimitExceeded"),
        ({"ExecutionRole": shop.role + "x"}, "cannot assume"),
        ({"SlurmConfig": {"NodeType": "Compute"}}, "Every group needs SlurmConfig"),
    ]:
        with pytest.raises(ClientError, match=reason):
            api.create_cluster(**shop.request() | {"InstanceGroups": [head, workers | change]})

    api.create_cluster(**shop.request() | {"InstanceGroups": [head, workers]})
    settled()
    for request, reason in [
        ({"InstanceGroups": [head, workers | {"InstanceType": "ml.g5.2xlarge"}]}, "Updating InstanceType"),
        ({"InstanceGroups": [head, workers | {"ThreadsPerCore": 1}]}, "Updating ThreadsPerCore"),
        ({"InstanceGroups": [head]}, "Existing groups"),
        ({"InstanceGroups": [head, workers, shop.group("new", "ml.c5.large", 0)]}, "at least one instance"),
        ({"InstanceGroupsToDelete": ["head"]}, "cannot be deleted"),
    ]:
        with pytest.raises(ClientError, match=reason):
            api.update_cluster(ClusterName=shop.name, **request)
    with pytest.raises(ClientError, match="controller"):
        api.batch_delete_cluster_nodes(ClusterName=shop.name, NodeIds=[nodes(api, shop.name)[0]["InstanceId"]])

    sandbox.client("iam").delete_role_policy(RoleName=shop.name, PolicyName="vpc")
    with pytest.raises(ClientError, match="Unable to retrieve subnets"):
        api.update_cluster(ClusterName=shop.name, InstanceGroups=[head, workers])


def test_a_create_without_the_efa_rule_rolls_back_and_keeps_its_name(sandbox, api, shop, settled):
    rule = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": shop.security_group}]}
    sandbox.client("ec2").revoke_security_group_egress(GroupId=shop.security_group, IpPermissions=[rule])
    sandbox.faults(scope=shop.name, hold=["cluster:RollingBack"])
    api.create_cluster(**shop.request())
    sandbox.wait_for(lambda: {"point": "cluster:RollingBack", "scope": shop.name} in sandbox.control("held"))
    with pytest.raises(ClientError, match=r"ConflictException.*RollingBack"):
        api.delete_cluster(ClusterName=shop.name)
    sandbox.faults(scope=shop.name, hold=None)
    assert settled()["ClusterStatus"] == "Failed"
    assert "EFA health checks" in settled()["FailureMessage"]


def test_a_failed_update_is_in_service_with_its_old_nodes(sandbox, api, shop, settled):
    api.create_cluster(**shop.request(workers=2))
    settled()
    before = nodes(api, shop.name)
    sandbox.faults(scope=shop.name, fail_update="capacity")
    api.update_cluster(ClusterName=shop.name, InstanceGroups=shop.request(5)["InstanceGroups"])
    after = settled()
    assert (after["ClusterStatus"], counts(after)["workers"]) == ("InService", (2, 2))
    assert "sufficient capacity" in after["FailureMessage"]
    assert nodes(api, shop.name) == before

    victim, unknown = before[1]["InstanceId"], "i-00000000000000000"
    reply = api.batch_delete_cluster_nodes(ClusterName=shop.name, NodeIds=[victim, unknown])
    assert (reply["Successful"], reply["Failed"][0]["Code"]) == ([victim], "NodeIdNotFound")
    assert counts(settled())["workers"] == (1, 1)


def test_a_lost_reply_leaves_a_cluster_that_the_retry_runs_into(sandbox, api, shop, settled):
    sandbox.faults(scope=shop.name, lose_reply={"CreateCluster": 1})
    with pytest.raises(ClientError, match="ResourceInUse"):
        api.create_cluster(**shop.request())
    assert settled()["ClusterStatus"] == "InService"


def test_real_scripts_decide_the_result_and_act_with_the_roles_permissions(sandbox, api, shop, settled):
    sandbox.faults(scope=shop.name, boot_nodes=1)
    script = f"aws s3 cp on_create.sh s3://{shop.bucket}/stolen --region us-west-2"
    sandbox.client("s3").put_object(Bucket=shop.bucket, Key="src/on_create.sh", Body=script.encode())
    arn = api.create_cluster(**shop.request(workers=0))["ClusterArn"]
    assert "Lifecycle scripts did not run successfully" in settled()["FailureMessage"]
    group = f"/aws/sagemaker/Clusters/{shop.name}/{arn.split('/')[1]}"
    events = sandbox.client("logs").filter_log_events(logGroupName=group)["events"]
    assert events[0]["logStreamName"].startswith("LifecycleConfig/head/i-")
    assert "not authorized to perform: s3:PutObject" in json.dumps(events)


def test_an_api_driven_cluster_excludes_the_layout_file_and_keeps_names_on_replacement(sandbox, api, shop, settled):
    request = shop.request()
    head, workers = request["InstanceGroups"]
    head["SlurmConfig"], workers["SlurmConfig"] = (
        {"NodeType": "Controller"},
        {"NodeType": "Compute", "PartitionNames": ["p"]},
    )
    api.create_cluster(**request)
    assert "cannot include both" in settled()["FailureMessage"]
    api.delete_cluster(ClusterName=shop.name)
    sandbox.wait_for(lambda: not api.list_clusters(NameContains=shop.name)["ClusterSummaries"])

    sandbox.client("s3").delete_object(Bucket=shop.bucket, Key="src/provisioning_parameters.json")
    api.create_cluster(**request)
    assert settled()["ClusterStatus"] == "InService"
    old = nodes(api, shop.name)[1]
    api.batch_replace_cluster_nodes(ClusterName=shop.name, NodeIds=[old["InstanceId"]])
    sandbox.wait_for(lambda: nodes(api, shop.name)[1]["InstanceStatus"]["Status"] == "Running")
    new = nodes(api, shop.name)[1]
    assert new["InstanceId"] != old["InstanceId"]
    assert new["PrivateDnsHostname"] == old["PrivateDnsHostname"]

    sandbox.faults(scope=shop.name, lingering_interfaces=3600)
    api.delete_cluster(ClusterName=shop.name)
    sandbox.wait_for(lambda: not api.list_clusters(NameContains=shop.name)["ClusterSummaries"])
    with pytest.raises(ClientError, match="DependencyViolation"):
        sandbox.client("ec2").delete_subnet(SubnetId=shop.subnet)
