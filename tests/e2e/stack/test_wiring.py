"""The stack that the real engine built for the shared cluster."""

import json
from functools import cache

import pytest

from hyperpod.names import CLUSTER_TAG, OWNER_TAG, data_bucket


@pytest.fixture(scope="module")
def resources(cluster):
    stored = json.loads(cluster.run("pulumi", "stack", "export").stdout)["deployment"]["resources"]
    return {resource["urn"]: resource for resource in stored if resource.get("custom")}


def of_kind(resources, *kinds):
    return {urn for urn, resource in resources.items() if resource["type"].rpartition(":")[2] in kinds}


def waits_for(resources, kind):
    @cache
    def before(urn):
        direct = set(resources[urn].get("dependencies", ())) & resources.keys()
        return direct.union(*map(before, direct))

    (urn,) = of_kind(resources, kind)
    return before(urn)


def test_nothing_waits_for_what_it_does_not_need(resources):
    assert not waits_for(resources, "LustreFileSystem") & of_kind(resources, "NatGateway", "BucketObjectv2")
    assert not waits_for(resources, "ClusterReady") & of_kind(resources, "DataRepositoryAssociation")


def test_the_cluster_waits_for_routes_policies_and_every_script(resources):
    needed = (
        "RouteTableAssociation",
        "VpcEndpoint",
        "RolePolicy",
        "BucketObjectv2",
        "SecurityGroup",
        "FileSystemGuard",
    )
    assert all(of_kind(resources, kind) for kind in needed)
    assert of_kind(resources, *needed) <= waits_for(resources, "ClusterRequest")


def test_the_teardown_guard_goes_before_all_that_the_save_needs(resources):
    needed = of_kind(resources, "DataRepositoryAssociation", "NatGateway", "RolePolicy", "ClusterRequest", "DataBucket")
    assert needed <= waits_for(resources, "TeardownGuard")


def test_everything_that_takes_tags_has_ours(resources):
    untagged = {
        resource["type"].rpartition(":")[2]
        for resource in resources.values()
        if resource["type"].startswith("aws:")
        and not {CLUSTER_TAG, OWNER_TAG} <= set(resource["inputs"].get("tags", ()))
    }
    settings = {"BucketPolicy", "BucketPublicAccessBlock", "BucketServerSideEncryptionConfiguration"}
    assert untagged == {"RouteTableAssociation", "RolePolicy", *settings}


def test_the_security_group_is_open_to_itself_and_closed_to_the_outside(resources, sandbox):
    (group,) = (resources[urn]["id"] for urn in of_kind(resources, "SecurityGroup"))
    (live,) = sandbox.client("ec2").describe_security_groups(GroupIds=[group])["SecurityGroups"]
    (inbound,) = live["IpPermissions"]
    assert (inbound["IpProtocol"], inbound["IpRanges"]) == ("-1", [])
    for rules in (live["IpPermissions"], live["IpPermissionsEgress"]):
        assert [pair["GroupId"] for rule in rules for pair in rule["UserIdGroupPairs"]] == [group]


def test_both_buckets_are_private_encrypted_and_tls_only(resources, sandbox):
    s3, data = sandbox.client("s3"), data_bucket("123456789012", "us-west-2", "shared")
    for bucket in (data, *(resources[urn]["id"] for urn in of_kind(resources, "Bucket"))):
        assert all(s3.get_public_access_block(Bucket=bucket)["PublicAccessBlockConfiguration"].values())
        assert s3.get_bucket_encryption(Bucket=bucket)["ServerSideEncryptionConfiguration"]["Rules"]
        (statement,) = json.loads(s3.get_bucket_policy(Bucket=bucket)["Policy"])["Statement"]
        assert (statement["Effect"], statement["Condition"]["Bool"]["aws:SecureTransport"]) == ("Deny", "false")
    assert s3.get_bucket_versioning(Bucket=data)["Status"] == "Enabled"


def test_the_documented_login_policy_is_enough_to_log_in_and_list_jobs(cluster, undocumented, tmp_path):
    env = {"AWS_ACCESS_KEY_ID": "newcomer", "HP_HOME": str(tmp_path / "home")}
    cluster.hp("ssh", "--", "true", env=env)
    cluster.hp("job", "list", env=env)
    assert undocumented("newcomer", 1) == set()


def test_the_file_system_and_its_links_get_hours_to_be_made(resources):
    for urn in of_kind(resources, "LustreFileSystem", "DataRepositoryAssociation"):
        assert min(resources[urn]["customTimeouts"].values()) >= 2 * 3600
