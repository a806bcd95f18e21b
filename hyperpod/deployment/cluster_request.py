"""Bringing the live cluster in line with a CreateCluster request. The live cluster is the truth, not Pulumi's state:
`hp scale`, a pause and a rolled-back update all change it behind Pulumi's back."""

import copy
import re
from typing import Any, NamedTuple, TypeAlias

from hyperpod.aws import shapes
from hyperpod.aws.cluster import UNDER_WAY, LiveCluster, is_paused, watch
from hyperpod.aws.session import Aws, error_code, tag_values
from hyperpod.deployment.identity import Deployment, note_cluster
from hyperpod.deployment.removal import delete_kinds
from hyperpod.diagnosis.failure import explain_failure
from hyperpod.errors import HyperPodError, Say
from hyperpod.nodes import capacity
from hyperpod.waiting import pauses, retry, ticks

_IAM_SECONDS = 120
Request: TypeAlias = shapes.sagemaker.CreateClusterRequestTypeDef


class WantedCluster(NamedTuple):
    request: Request
    workers: list[str]  # the groups that a pause keeps at zero

    def in_force(self, paused: bool) -> Request:
        request = copy.deepcopy(self.request)
        for group in request["InstanceGroups"]:
            if paused and group["InstanceGroupName"] in self.workers:
                group["InstanceCount"] = 0
        return request


def shrinking(cluster: LiveCluster, counts: dict[str, int]) -> dict[str, int]:
    """The new count of each group that loses nodes, 0 for one that goes."""
    return {name: counts.get(name, 0) for name, now in cluster.counts.items() if counts.get(name, 0) < now}


def _settings(
    group: shapes.sagemaker.ClusterInstanceGroupDetailsTypeDef
    | shapes.sagemaker.ClusterInstanceGroupSpecificationTypeDef,
) -> tuple[Any, ...]:
    """What an update can change in a group, in a form that a request and a description share."""
    volumes = [c["EbsVolumeConfig"] for c in group.get("InstanceStorageConfigs", ()) if "EbsVolumeConfig" in c]
    return (
        [volume.get("VolumeSizeInGB") for volume in volumes if not volume.get("RootVolume")],
        group.get("LifeCycleConfig", {}).get("SourceS3Uri", "").rstrip("/"),
        group.get("TrainingPlanArn"),
        sorted(group.get("OnStartDeepHealthChecks", ())),
        group["SlurmConfig"].get("PartitionNames", []) if "SlurmConfig" in group else [],
    )


def differs(cluster: LiveCluster, request: Request) -> bool:
    live = {group.name: (group.wanted, _settings(group.details)) for group in cluster.groups}
    wanted = {g["InstanceGroupName"]: (g["InstanceCount"], _settings(g)) for g in request["InstanceGroups"]}
    if cluster.failure and any(group.nodes != group.wanted for group in cluster.groups):
        return True  # whether a rollback also takes back the target count is not documented
    return live != wanted or cluster.description.get("NodeRecovery", request["NodeRecovery"]) != request["NodeRecovery"]


def update_request(cluster: LiveCluster, request: Request) -> shapes.sagemaker.UpdateClusterRequestTypeDef:
    live, groups = {group.name: group.details for group in cluster.groups}, copy.deepcopy(request["InstanceGroups"])
    for group in groups:
        if threads := live.pop(group["InstanceGroupName"], {}).get("ThreadsPerCore"):  # fixed, even where AWS chose it
            group.setdefault("ThreadsPerCore", threads)
    update: shapes.sagemaker.UpdateClusterRequestTypeDef = {"ClusterName": cluster.arn, "InstanceGroups": groups}
    update["NodeRecovery"] = request["NodeRecovery"]
    if "Orchestrator" in request:
        update["Orchestrator"] = request["Orchestrator"]
    if live:
        update["InstanceGroupsToDelete"] = sorted(live)
    return update


def is_fulfilled(deployment: Deployment, wanted: WantedCluster) -> bool:
    cluster = deployment.cluster()
    if cluster is None or cluster.status != "InService":
        return False
    return not differs(cluster, wanted.in_force(is_paused(deployment.aws, cluster)))


def _create(deployment: Deployment, request: Request) -> str:
    def create() -> str:
        try:
            return deployment.aws.client("sagemaker").create_cluster(**request)["ClusterArn"]
        except Exception:
            # There is no idempotency token: when a reply is lost, the retry is refused by our own cluster.
            if cluster := deployment.cluster():
                return cluster.arn
            raise

    def is_new_role(error: Exception) -> object:
        return error_code(error) == "ValidationException" and re.search("role|retrieve", str(error), re.IGNORECASE)

    return retry(create, pauses(_IAM_SECONDS), is_new_role)


def _settled(deployment: Deployment, say: Say) -> LiveCluster | None:
    return next(found for _, found in watch(deployment.cluster, say) if not found or found.status not in UNDER_WAY)


def request_cluster(deployment: Deployment, wanted: WantedCluster, say: Say, new_layout: bool) -> tuple[str, str]:
    """Create, adopt or update the cluster, and return as soon as AWS has the request.

    Returns its ARN, and the FailureMessage from before the request, which AWS may go on showing.
    """
    cluster = _settled(deployment, say)
    if cluster is None or cluster.status != "InService":
        delete_kinds(deployment, ["cluster"], say)  # a failed cluster holds its name
        arn = _create(deployment, wanted.request)
        note_cluster(deployment, arn, "requested")
        return arn, ""
    note_cluster(deployment, cluster.arn, "ready")
    request = wanted.in_force(is_paused(deployment.aws, cluster))
    counts = {group["InstanceGroupName"]: group["InstanceCount"] for group in request["InstanceGroups"]}
    if smaller := shrinking(cluster, counts):
        capacity.release_idle_nodes(deployment.target, smaller, say)  # left to itself, AWS picks victims at random
        cluster = _settled(deployment, say) or cluster
    if new_layout or differs(cluster, request):
        deployment.aws.client("sagemaker").update_cluster(**update_request(cluster, request))
        for _ in ticks(10 if new_layout else 30):  # a read just after a write may be stale
            if (now := deployment.cluster()) is None or now[:-1] != cluster[:-1]:
                break
    return cluster.arn, cluster.failure


def retag(aws: Aws, arn: str, old: Request, new: Request) -> None:
    """UpdateCluster takes no tags. Those that others put on the cluster stay."""
    before, tags = tag_values(old["Tags"]), tag_values(new["Tags"])
    if dropped := sorted(before.keys() - tags.keys()):
        aws.client("sagemaker").delete_tags(ResourceArn=arn, TagKeys=dropped)
    if before != tags:
        aws.client("sagemaker").add_tags(ResourceArn=arn, Tags=new["Tags"])


def wait_for_cluster(deployment: Deployment, wanted: WantedCluster, earlier_failure: str, say: Say) -> None:
    cluster = _settled(deployment, say)
    if cluster is None:
        raise HyperPodError(f"cluster {deployment.name} was deleted while it was being set up", "run `hp up` again")
    if cluster.status == "InService":
        note_cluster(deployment, cluster.arn, "ready")
        # A failed update ends InService too.
        failed = cluster.failure not in ("", earlier_failure)
        if not failed and not differs(cluster, wanted.in_force(is_paused(deployment.aws, cluster))):
            return
    raise explain_failure(deployment.aws, cluster)
