"""IAM and bucket policies, as pure functions.

AWS's managed policy for these roles reads every `sagemaker-*` bucket in the account, so we grant its parts ourselves.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from hyperpod import names

Statement = dict[str, Any]


class Scope(NamedTuple):
    partition: str
    region: str
    account: str

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"

    def s3(self, path: str) -> str:
        return f"arn:{self.partition}:s3:::{path}"


def document(statements: Iterable[Statement]) -> dict[str, Any]:
    return {"Version": "2012-10-17", "Statement": list(statements)}


def _allow(service: str, actions: str, *resources: str, **condition: dict[str, Any]) -> Statement:
    return {
        "Effect": "Allow",
        "Action": [f"{service}:{action}" for action in actions.split()],
        "Resource": list(resources),
        **({"Condition": condition} if condition else {}),
    }


def trust() -> list[Statement]:
    return [{"Effect": "Allow", "Principal": {"Service": "sagemaker.amazonaws.com"}, "Action": "sts:AssumeRole"}]


def every_node(scope: Scope, cluster: str, scripts_bucket: str) -> list[Statement]:
    logs = scope.arn("logs", f"log-group:/aws/sagemaker/Clusters/{cluster}/*")
    return [
        _allow("logs", "CreateLogGroup CreateLogStream DescribeLogStreams PutLogEvents", logs),
        _allow("cloudwatch", "PutMetricData", "*", StringEquals={"cloudwatch:namespace": "/aws/sagemaker/Clusters"}),
        _allow("s3", "ListBucket", scope.s3(scripts_bucket)),
        _allow("s3", "GetObject", scope.s3(f"{scripts_bucket}/*")),
        _allow("ssmmessages", "CreateControlChannel CreateDataChannel OpenControlChannel OpenDataChannel", "*"),
        # HyperPod itself uses the role to put the nodes into the VPC; AWS documents these on "*" only.
        _allow(
            "ec2",
            "CreateNetworkInterface CreateNetworkInterfacePermission DeleteNetworkInterface "
            "DeleteNetworkInterfacePermission DetachNetworkInterface DescribeNetworkInterfaces "
            "DescribeVpcs DescribeDhcpOptions DescribeSubnets DescribeSecurityGroups",
            "*",
        ),
        _allow("ec2", "CreateTags", f"arn:{scope.partition}:ec2:*:*:network-interface/*"),
        # Training images live in AWS's own accounts, so pulling cannot be narrowed to this one.
        _allow("ecr", "GetAuthorizationToken BatchCheckLayerAvailability BatchGetImage GetDownloadUrlForLayer", "*"),
        _allow("sns", "Publish", scope._replace(region="*").arn("sns", "*")),
    ]


def read_secret(arn: str) -> list[Statement]:
    through = {"kms:ViaService": f"secretsmanager.{arn.split(':')[3]}.amazonaws.com"}
    return [
        _allow("secretsmanager", "GetSecretValue", arn, f"{arn}-??????"),  # people often leave out the random suffix
        _allow("kms", "Decrypt", "*", StringEquals=through),
    ]


def save_files(scope: Scope, data_bucket: str, linked_buckets: Iterable[str] = ()) -> list[Statement]:
    """Write and read back, but never delete. Linked buckets are listed to learn what S3 already has."""
    listed = [scope.s3(bucket) for bucket in sorted({data_bucket, *linked_buckets})]
    prefixes = [scope.s3(f"{data_bucket}/{prefix}/*") for prefix in (names.SAVED_PREFIX, names.RECORDS_PREFIX)]
    return [
        _allow("s3", "ListBucket", *listed),
        _allow("s3", "ListBucketMultipartUploads", scope.s3(data_bucket)),
        _allow("s3", "GetObject PutObject AbortMultipartUpload ListMultipartUploadParts", *prefixes),
    ]


def pause_cluster(scope: Scope, owner: str, roles: Iterable[str]) -> list[Statement]:
    """The cluster's ARN is not known until it exists, so its owner tag stands for it."""
    clusters = scope.arn("sagemaker", "cluster/*")
    this_one = {f"aws:ResourceTag/{names.OWNER_TAG}": owner}
    only_the_pause = {"ForAllValues:StringLike": {"aws:TagKeys": [f"{names.PAUSED_TAG}*"]}}
    return [
        _allow("sagemaker", "DescribeCluster ListTags UpdateCluster", clusters, StringEquals=this_one),
        _allow("sagemaker", "AddTags DeleteTags", clusters, StringEquals=this_one, **only_the_pause),
        _allow("iam", "PassRole", *roles, StringEquals={"iam:PassedToService": "sagemaker.amazonaws.com"}),
    ]


def tls_only(scope: Scope, bucket: str) -> Statement:
    return {
        "Sid": "TlsOnly",
        "Effect": "Deny",
        "Principal": "*",
        "Action": "s3:*",
        "Resource": [scope.s3(bucket), scope.s3(f"{bucket}/*")],
        # AWS hides the transport of calls between its own services, which would otherwise be denied too.
        "Condition": {"Bool": {"aws:SecureTransport": "false", "aws:PrincipalIsAWSService": "false"}},
    }
