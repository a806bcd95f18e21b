"""Reading HyperPod clusters and their nodes."""

from typing import Any

from hyperpod.aws.session import Aws, error_code, tag_values
from hyperpod.errors import HyperPodError

Description = dict[str, Any]  # DescribeCluster's reply


def find_cluster(aws: Aws, name_or_arn: str) -> Description | None:
    try:
        return dict(aws.client("sagemaker").describe_cluster(ClusterName=name_or_arn))
    except Exception as error:
        if error_code(error) == "ResourceNotFound":
            return None
        raise


def describe_cluster(aws: Aws, name: str) -> Description:
    if description := find_cluster(aws, name):
        return description
    raise HyperPodError(
        f"there is no cluster {name!r} in account {aws.account}, region {aws.region}",
        "create it with `hp up`, or look elsewhere with --region or --profile",
    )


def list_nodes(aws: Aws, name_or_arn: str) -> list[dict[str, Any]]:
    request = {"ClusterName": name_or_arn, "MaxResults": 100}
    return list(aws.items("sagemaker", "list_cluster_nodes", "ClusterNodeSummaries", **request))


def cluster_tags(aws: Aws, arn: str) -> dict[str, str]:
    try:
        return tag_values(aws.items("sagemaker", "list_tags", "Tags", ResourceArn=arn))
    except Exception:
        if find_cluster(aws, arn):
            raise
        return {}  # it has just gone; the model names no error for that
