"""Reading HyperPod clusters and their nodes."""

from typing import Any

from hyperpod.aws.session import Aws, error_code, tag_values
from hyperpod.errors import HyperPodError

Description = dict[str, Any]  # DescribeCluster's reply

CHANGING = ("Updating", "SystemUpdating", "RollingBack")
UNDER_WAY = ("Creating", *CHANGING)
SETTLE_SECONDS = 6 * 3600  # AWS gives up on missing capacity after three hours, and must then roll back
PARAMETERS_FILE = "provisioning_parameters.json"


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


def script_folders(description: Description) -> list[str]:
    """Where in S3 the groups' lifecycle scripts are, in the groups' order."""
    urls = (group.get("LifeCycleConfig", {}).get("SourceS3Uri") for group in description["InstanceGroups"])
    return list(dict.fromkeys(filter(None, urls)))


def read_parameters(aws: Aws, script_folder: str) -> bytes:
    bucket, _, key = f"{script_folder.rstrip('/')}/{PARAMETERS_FILE}".removeprefix("s3://").partition("/")
    return bytes(aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read())
