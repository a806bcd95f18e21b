"""Bringing the live cluster in line with a CreateCluster request. The live cluster is the truth, not Pulumi's state:
`hp scale`, a pause and a rolled-back update all change it behind Pulumi's back."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from hyperpod import names
from hyperpod.aws.cluster import SETTLE_SECONDS, UNDER_WAY, Description, cluster_tags
from hyperpod.aws.session import Aws, error_code, tag_values
from hyperpod.deployment.identity import Deployment
from hyperpod.deployment.record import note_cluster
from hyperpod.deployment.removal import delete_kinds
from hyperpod.diagnosis.failure import explain_failure
from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts.resize import target_counts
from hyperpod.nodes import capacity
from hyperpod.progress import Say
from hyperpod.waiting import polls

Request = dict[str, Any]

_IAM_SECONDS = 120


@dataclass(frozen=True)
class WantedCluster:
    request: Request
    workers: list[str]  # the groups that a pause keeps at zero

    @property
    def counts(self) -> dict[str, int]:
        return {group["InstanceGroupName"]: group["InstanceCount"] for group in self.request["InstanceGroups"]}

    def paused(self) -> "WantedCluster":
        groups = [
            {**group, "InstanceCount": 0} if group["InstanceGroupName"] in self.workers else group
            for group in self.request["InstanceGroups"]
        ]
        return WantedCluster({**self.request, "InstanceGroups": groups}, self.workers)


def shrinking(description: Description, counts: dict[str, int]) -> dict[str, int]:
    """The new count of each group that loses nodes, 0 for one that goes."""
    live = target_counts(description)
    return {name: counts.get(name, 0) for name, now in live.items() if counts.get(name, 0) < now}


def _settings(group: dict[str, Any]) -> tuple[Any, ...]:
    """What an update can change in a group, in a form that a request and a description share."""
    volumes = [c["EbsVolumeConfig"] for c in group.get("InstanceStorageConfigs", ()) if "EbsVolumeConfig" in c]
    return (
        group.get("InstanceCount", group.get("TargetCount", 0)),
        [volume.get("VolumeSizeInGB") for volume in volumes if not volume.get("RootVolume")],
        group.get("LifeCycleConfig", {}).get("SourceS3Uri", "").rstrip("/"),
        group.get("TrainingPlanArn"),
        sorted(group.get("OnStartDeepHealthChecks", ())),
        group.get("SlurmConfig", {}).get("PartitionNames", []),
    )


def differs(description: Description, request: Request) -> bool:
    live, wanted = ({g["InstanceGroupName"]: _settings(g) for g in x["InstanceGroups"]} for x in (description, request))
    # Whether a rollback also takes back the target count is not documented.
    short = any(g.get("CurrentCount", 0) != g.get("TargetCount", 0) for g in description["InstanceGroups"])
    return (
        live != wanted
        or description.get("NodeRecovery", request["NodeRecovery"]) != request["NodeRecovery"]
        or (short and bool(description.get("FailureMessage")))
    )


def update_request(description: Description, request: Request) -> Request:
    live = {group["InstanceGroupName"]: group for group in description["InstanceGroups"]}
    groups = []
    for group in request["InstanceGroups"]:
        threads = live.pop(group["InstanceGroupName"], {}).get("ThreadsPerCore")  # fixed, even where AWS chose it
        groups.append({"ThreadsPerCore": threads, **group} if threads else group)
    return {
        "ClusterName": description["ClusterArn"],
        "InstanceGroups": groups,
        **{key: request[key] for key in ("NodeRecovery", "Orchestrator") if key in request},
        **({"InstanceGroupsToDelete": sorted(live)} if live else {}),
    }


def is_paused(aws: Aws, description: Description) -> bool:
    return names.PAUSED_TAG in cluster_tags(aws, description["ClusterArn"])


def _in_force(deployment: Deployment, description: Description, wanted: WantedCluster) -> WantedCluster:
    return wanted.paused() if is_paused(deployment.aws, description) else wanted


def is_fulfilled(deployment: Deployment, wanted: WantedCluster) -> bool:
    description = deployment.cluster()
    if description is None or description["ClusterStatus"] != "InService":
        return False
    return not differs(description, _in_force(deployment, description, wanted).request)


def _create(deployment: Deployment, request: Request) -> str:
    attempts = polls(2 * _IAM_SECONDS, "SageMaker to accept the new roles")
    while True:
        waited = next(attempts)
        try:
            return str(deployment.aws.client("sagemaker").create_cluster(**request)["ClusterArn"])
        except Exception as error:
            # There is no idempotency token: when a reply is lost, the retry is refused by our own cluster.
            if description := deployment.cluster():
                return str(description["ClusterArn"])
            new_role = error_code(error) == "ValidationException" and re.search("role|retrieve", str(error), re.I)
            if not new_role or waited > _IAM_SECONDS:
                raise


def _settled(deployment: Deployment, say: Say) -> Description | None:
    announced = ""
    for _ in polls(SETTLE_SECONDS, f"cluster {deployment.name}", "see `hp status`; it bills until `hp down`"):
        description = deployment.cluster()
        if description is None or description["ClusterStatus"] not in UNDER_WAY:
            break
        groups = description["InstanceGroups"]
        up, asked = (sum(group.get(key, 0) for group in groups) for key in ("CurrentCount", "TargetCount"))
        if (line := f"The cluster is {description['ClusterStatus']}: {up} of {asked} nodes") != announced:
            say(announced := line)
    return description


class Requested(NamedTuple):
    arn: str
    earlier_failure: str = ""  # the FailureMessage from before this request, which AWS may go on showing


def request_cluster(deployment: Deployment, wanted: WantedCluster, say: Say, new_layout: bool = False) -> Requested:
    """Create, adopt or update the cluster, and return as soon as AWS has the request."""
    description = _settled(deployment, say)
    if description is None or description["ClusterStatus"] != "InService":
        delete_kinds(deployment, ["cluster"], say)  # a failed cluster holds its name
        arn = _create(deployment, wanted.request)
        note_cluster(deployment, arn, "requested")
        return Requested(arn)
    note_cluster(deployment, description["ClusterArn"], "ready")
    wanted = _in_force(deployment, description, wanted)
    if smaller := shrinking(description, wanted.counts):
        capacity.release_idle_nodes(deployment.target, smaller, say)  # left to itself, AWS picks victims at random
        description = _settled(deployment, say) or description
    if new_layout or differs(description, wanted.request):
        deployment.aws.client("sagemaker").update_cluster(**update_request(description, wanted.request))
        for waited in polls(60, "the update to begin"):  # a read just after a write may be stale
            if deployment.cluster() != description or waited > (10 if new_layout else 30):
                break
    return Requested(description["ClusterArn"], description.get("FailureMessage", ""))


def retag(aws: Aws, arn: str, old: Request, new: Request) -> None:
    """UpdateCluster takes no tags. Those that others put on the cluster stay."""
    before, tags = tag_values(old["Tags"]), tag_values(new["Tags"])
    if dropped := sorted(before.keys() - tags.keys()):
        aws.client("sagemaker").delete_tags(ResourceArn=arn, TagKeys=dropped)
    if before != tags:
        aws.client("sagemaker").add_tags(ResourceArn=arn, Tags=new["Tags"])


def wait_for_cluster(deployment: Deployment, wanted: WantedCluster, earlier_failure: str, say: Say) -> None:
    description = _settled(deployment, say)
    if description is None:
        raise HyperPodError(f"cluster {deployment.name} was deleted while it was being set up", "run `hp up` again")
    if description["ClusterStatus"] == "InService":
        note_cluster(deployment, description["ClusterArn"], "ready")
        # A failed update ends InService too.
        failed = description.get("FailureMessage", "") not in ("", earlier_failure)
        if not failed and not differs(description, _in_force(deployment, description, wanted).request):
            return
    raise explain_failure(deployment.aws, description)
