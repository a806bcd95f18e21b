"""A HyperPod cluster as AWS has it now."""

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from hyperpod.aws import shapes
from hyperpod.aws.session import Aws, error_code, if_exists, ignoring, is_denied, is_missing, pages, tag_values
from hyperpod.errors import HyperPodError, Say, unrepeated
from hyperpod.names import PAUSED_TAG
from hyperpod.portable.s3 import S3Url
from hyperpod.waiting import is_a, polls

CHANGING = ("Updating", "SystemUpdating", "RollingBack")
UNDER_WAY = ("Creating", *CHANGING)
PARAMETERS_FILE = "provisioning_parameters.json"
_SETTLE_SECONDS = 6 * 3600  # AWS gives up on missing capacity after three hours, and must then roll back
_RECENT_SECONDS = 20
_ROLES = {"Controller": "controller", "Login": "login", "Compute": "worker"}


class NoSuchCluster(HyperPodError):
    """The name is unknown in this account and region."""


class LiveGroup(NamedTuple):
    name: str
    type: str
    status: str
    nodes: int
    wanted: int
    billed: int  # nodes on their way in or out count too
    role: str  # empty unless the request gave it
    is_spot: bool
    details: shapes.sagemaker.ClusterInstanceGroupDetailsTypeDef

    @property
    def disks_gb(self) -> int:
        storage = self.details.get("InstanceStorageConfigs", ())
        return sum(each["EbsVolumeConfig"].get("VolumeSizeInGB", 0) for each in storage if "EbsVolumeConfig" in each)


class LiveCluster(NamedTuple):
    name: str
    arn: str
    status: str
    failure: str
    groups: list[LiveGroup]
    subnet: str | None
    description: shapes.sagemaker.DescribeClusterResponseTypeDef

    @classmethod
    def parse(cls, reply: shapes.sagemaker.DescribeClusterResponseTypeDef) -> "LiveCluster":
        status, groups = reply["ClusterStatus"], []
        for each in reply.get("InstanceGroups", ()):
            nodes, wanted = each.get("CurrentCount", 0), each.get("TargetCount", 0)
            billed = nodes if status in ("Failed", "Deleting") else max(nodes, wanted)
            role = _ROLES.get(each["SlurmConfig"].get("NodeType", ""), "") if "SlurmConfig" in each else ""
            named = each["InstanceGroupName"], each.get("InstanceType", "mixed"), each.get("Status", "")
            is_spot = "Spot" in each.get("CapacityRequirements", ())
            groups.append(LiveGroup(*named, nodes, wanted, billed, role, is_spot, each))
        subnet = next(iter(reply["VpcConfig"]["Subnets"]), None) if "VpcConfig" in reply else None
        failure = reply.get("FailureMessage", "")
        return cls(reply["ClusterName"], reply["ClusterArn"], status, failure, groups, subnet, reply)

    @property
    def is_alive(self) -> bool:
        """Else `up` would make it anew."""
        return self.status not in ("Failed", "Deleting")

    @property
    def counts(self) -> dict[str, int]:
        """What each group is to have."""
        return {group.name: group.wanted for group in self.groups}


def find_cluster(aws: Aws, name: str, fresh: bool = False) -> LiveCluster | None:
    """All parts of a command share one description. Whoever makes a change, or waits for one, asks for it `fresh`."""
    with aws.locks[name]:
        when, cluster = aws.clusters.get(name, (-math.inf, None))
        if fresh or time.monotonic() - when > _RECENT_SECONDS:
            reply = if_exists(aws.client("sagemaker").describe_cluster, ClusterName=name)
            aws.clusters[name] = time.monotonic(), (cluster := LiveCluster.parse(reply) if reply else None)
        return cluster


def require_cluster(aws: Aws, name: str, fresh: bool = False) -> LiveCluster:
    if cluster := find_cluster(aws, name, fresh):
        return cluster
    message = f"there is no cluster {name!r} in account {aws.account}, region {aws.region}"
    raise NoSuchCluster(message, "look elsewhere with --region or --profile, or create it with `hp up`")


def watch(describe: Callable[[], LiveCluster | None], say: Say) -> Iterator[tuple[float, LiveCluster | None]]:
    """The time waited and the cluster, again and again, until the caller has seen enough."""
    say = unrepeated(say)
    for waited in polls(_SETTLE_SECONDS, "the cluster to settle", "see `hp status`; it bills until `hp down`"):
        yield waited, (cluster := describe())
        if cluster:
            nodes = sum(group.nodes for group in cluster.groups)
            say(f"The cluster is {cluster.status}: {nodes} of {sum(cluster.counts.values())} nodes")


def list_nodes(aws: Aws, arn: str) -> list[shapes.sagemaker.ClusterNodeSummaryTypeDef]:
    listing = pages(aws.client("sagemaker").list_cluster_nodes, ClusterName=arn, MaxResults=100)
    return [node for page in listing for node in page["ClusterNodeSummaries"]]


def list_clusters(aws: Aws) -> list[shapes.sagemaker.ClusterSummaryTypeDef]:
    listing = pages(aws.client("sagemaker").list_clusters, MaxResults=100)
    return [each for page in listing for each in page["ClusterSummaries"]]


def cluster_tags(aws: Aws, arn: str) -> dict[str, str]:
    try:
        listing = pages(aws.client("sagemaker").list_tags, ResourceArn=arn)
        return tag_values(tag for page in listing for tag in page.get("Tags", ()))
    except Exception:
        if find_cluster(aws, arn, fresh=True):
            raise
        return {}  # it has just gone; the model names no error for that


def is_paused(aws: Aws, cluster: LiveCluster) -> bool:
    return PAUSED_TAG in cluster_tags(aws, cluster.arn)


def read_parameters(aws: Aws, cluster: LiveCluster) -> Iterator[dict[str, Any]]:
    """The provisioning_parameters.json beside each group's lifecycle scripts, where there is one that we may read."""
    scripts = (group.details["LifeCycleConfig"] for group in cluster.groups if "LifeCycleConfig" in group.details)
    for folder in dict.fromkeys(each["SourceS3Uri"] for each in scripts if each.get("SourceS3Uri")):
        bucket, key = S3Url.of(folder).as_folder().plus(PARAMETERS_FILE)
        with ignoring(is_missing, is_denied, is_a(ValueError, TypeError)):
            yield dict(json.load(aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"]))


def group_roles(aws: Aws, cluster: LiveCluster, more: Iterable[dict[str, Any]] = ()) -> dict[str, str]:
    """The API knows them only if the request gave them; else they are in a file, of which `more` may have a copy."""
    if any(group.role == "controller" for group in cluster.groups):
        return {group.name: group.role or "worker" for group in cluster.groups}
    in_s3: list[dict[str, Any]] = []
    with ignoring(error_code):  # whatever S3's reason, a node has the file too
        in_s3.extend(read_parameters(aws, cluster))
    for parameters in chain(in_s3, more):
        if parameters.get("controller_group") in cluster.counts:
            named = {parameters.get("login_group"): "login", parameters["controller_group"]: "controller"}
            return {name: named.get(name, "worker") for name in cluster.counts}
    return {}
