import base64
import json
import secrets
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError

from hyperpod.aws import policies
from hyperpod.names import CLUSTER_TAG
from hyperpod.sandbox.cloud.workshop import build_workshop

BOTH_WAYS = {policy: {"Events": ["NEW", "CHANGED", "DELETED"]} for policy in ("AutoImportPolicy", "AutoExportPolicy")}


@pytest.fixture
def shop(sandbox):
    return build_workshop(sandbox.client, f"w{secrets.token_hex(4)}")


def file_system_request(shop):
    return {
        "FileSystemType": "LUSTRE",
        "StorageCapacity": 1200,
        "SubnetIds": [shop.subnet],
        "SecurityGroupIds": [shop.security_group],
        "LustreConfiguration": {"DeploymentType": "PERSISTENT_2", "PerUnitStorageThroughput": 250},
        "Tags": [{"Key": CLUSTER_TAG, "Value": shop.name}],
    }


def test_file_systems_that_aws_refuses_are_refused(sandbox, shop):
    fsx, request = sandbox.client("fsx"), file_system_request(shop)
    vpc = sandbox.client("ec2").describe_subnets(SubnetIds=[shop.subnet])["Subnets"][0]["VpcId"]
    closed = sandbox.client("ec2").create_security_group(VpcId=vpc, GroupName="closed", Description="x")["GroupId"]
    for change, reason in [
        ({"StorageCapacity": 1300}, "storage capacity"),
        ({"LustreConfiguration": {"DeploymentType": "PERSISTENT_2", "PerUnitStorageThroughput": 50}}, "Throughput 50"),
        ({"SecurityGroupIds": [closed]}, "port 988"),
    ]:
        with pytest.raises(ClientError, match=reason):
            fsx.create_file_system(**request | change)

    sandbox.faults(scope=shop.name, lose_reply={"CreateFileSystem": 1})
    name = fsx.create_file_system(**request, ClientRequestToken=shop.name)["FileSystem"]["FileSystemId"]
    listed = fsx.get_paginator("describe_file_systems").paginate().search("FileSystems[]")
    assert [system["FileSystemId"] for system in listed if system["VpcId"] == vpc] == [name]
    with pytest.raises(ClientError, match="IncompatibleParameterError"):
        fsx.create_file_system(**request | {"StorageCapacity": 2400}, ClientRequestToken=shop.name)
    with pytest.raises(ClientError, match="DependencyViolation"):
        sandbox.client("ec2").delete_subnet(SubnetId=shop.subnet)


def test_a_link_imports_lags_breaks_and_must_go_before_its_file_system(sandbox, shop):
    fsx, s3, cloudwatch = map(sandbox.client, ("fsx", "s3", "cloudwatch"))
    name = fsx.create_file_system(**file_system_request(shop))["FileSystem"]["FileSystemId"]
    sandbox.wait_for(
        lambda: fsx.describe_file_systems(FileSystemIds=[name])["FileSystems"][0]["Lifecycle"] == "AVAILABLE"
    )
    request = {"FileSystemId": name, "FileSystemPath": "/data", "DataRepositoryPath": f"s3://{shop.bucket}/data"}
    link = fsx.create_data_repository_association(**request, S3=BOTH_WAYS)["Association"]["AssociationId"]

    def state():
        return fsx.describe_data_repository_associations(AssociationIds=[link])["Associations"][0]["Lifecycle"]

    def export_age():
        now, of = datetime.now(UTC), {"FileSystemId": name, "Publisher": "AutoExport"}
        metric = {"Namespace": "AWS/FSx", "MetricName": "AgeOfOldestQueuedMessage"}
        metric["Dimensions"] = [{"Name": key, "Value": value} for key, value in of.items()]
        query = {"Id": "age", "MetricStat": {"Metric": metric, "Period": 60, "Stat": "Maximum"}}
        reply = cloudwatch.get_metric_data(MetricDataQueries=[query], StartTime=now - timedelta(minutes=5), EndTime=now)
        span = {"StartTime": now - timedelta(minutes=5), "EndTime": now, "Period": 60}
        assert cloudwatch.get_metric_statistics(**metric, **span, Statistics=["Maximum"])["Datapoints"]
        return reply["MetricDataResults"][0]["Values"][0]

    sandbox.wait_for(lambda: state() == "AVAILABLE")
    with pytest.raises(ClientError, match="overlaps"):
        fsx.create_data_repository_association(**request | {"FileSystemPath": "/data/inner"})
    with pytest.raises(ClientError, match="associations"):
        fsx.delete_file_system(FileSystemId=name)
    folder = sandbox.folder / "fsx" / name / "data"
    s3.put_object(Bucket=shop.bucket, Key="data/in", Body=b"in")
    sandbox.wait_for((folder / "in").exists)

    sandbox.faults(scope=shop.name, link_lag=1e9)
    (folder / "out").write_text("out")
    sandbox.wait_for(export_age)
    sandbox.faults(scope=shop.name, link_lag=None)
    sandbox.wait_for(lambda: export_age() == 0)
    assert s3.get_object(Bucket=shop.bucket, Key="data/out")["Body"].read() == b"out"

    assert s3.get_bucket_notification_configuration(Bucket=shop.bucket)["TopicConfigurations"][0]["Id"] == "FSx"
    s3.put_bucket_notification_configuration(Bucket=shop.bucket, NotificationConfiguration={})
    assert state() == "MISCONFIGURED"


def test_s3_verifies_checksums_and_lists_as_aws_does(sandbox, shop):
    s3, at = sandbox.client("s3"), {"Bucket": shop.bucket}
    for wrong in ({"ChecksumSHA256": base64.b64encode(b"0" * 32).decode()}, {"ContentMD5": "A" * 22 + "=="}):
        with pytest.raises(ClientError, match="BadDigest"):
            s3_without_retries(sandbox).put_object(**at, Key="bad", Body=b"x", **wrong)
    with pytest.raises(ClientError, match="403"):
        s3.head_bucket(**at, ExpectedBucketOwner="1" * 12)

    tls_only = policies.tls_only(policies.Scope("aws", "", ""), shop.bucket)
    s3.put_bucket_policy(**at, Policy=json.dumps(policies.document([tls_only])))
    s3.put_bucket_versioning(**at, VersioningConfiguration={"Status": "Enabled"})
    keys = ["o/%20#?", "o/&<", "o/a b+c", "o/dir/a", "o/dir/b", "o/new\nline", "o/日本"]
    for key in (*keys, "o/gone/a"):
        s3.put_object(**at, Key=key, Body=key.encode())
    s3.delete_object(**at, Key="o/gone/a")
    pages = s3.get_paginator("list_objects_v2")
    one_by_one = {"Prefix": "o/", "PaginationConfig": {"PageSize": 1}}
    assert list(pages.paginate(**at, **one_by_one).search("Contents[].Key")) == keys
    folders = pages.paginate(**at, **one_by_one, Delimiter="/").build_full_result()["CommonPrefixes"]
    assert folders == [{"Prefix": "o/dir/"}]

    s3.create_multipart_upload(**at, Key="large")
    assert datetime.now(UTC) - s3.list_multipart_uploads(**at)["Uploads"][0]["Initiated"] < timedelta(hours=1)


def s3_without_retries(sandbox):
    client = sandbox.client("s3")
    client.meta.events.unregister("needs-retry.s3", unique_id="retry-config-s3")
    return client
