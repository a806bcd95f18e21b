"""What `hp` and the controller share when they change a cluster's size: the request, and the record of a pause."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

_TAG_LENGTH = 256
_RECORD_VERSION = "v1"

# DescribeCluster reports these as UpdateCluster takes them.
_SAME = (
    "InstanceGroupName",
    "InstanceType",
    "LifeCycleConfig",
    "ExecutionRole",
    "ThreadsPerCore",
    "InstanceStorageConfigs",
    "OnStartDeepHealthChecks",
    "TrainingPlanArn",
    "OverrideVpcConfig",
    "ScheduledUpdateConfig",
    "SlurmConfig",
    "CapacityRequirements",
    "NetworkInterface",
)


def target_counts(description: Mapping[str, Any]) -> dict[str, int]:
    return {group["InstanceGroupName"]: group.get("TargetCount", 0) for group in description["InstanceGroups"]}


def resize_request(description: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, Any]:
    """An UpdateCluster request that changes these groups' counts and restates everything else."""
    wanted = target_counts(description) | dict(counts)
    groups = [_group(group, wanted[group["InstanceGroupName"]]) for group in description["InstanceGroups"]]
    request = {"ClusterName": description["ClusterArn"], "InstanceGroups": groups}
    if "NodeRecovery" in description:
        request["NodeRecovery"] = description["NodeRecovery"]
    # A cluster that is laid out by a file must not send this, nor may one in continuous mode name a strategy.
    by_api = any("SlurmConfig" in group for group in groups)
    if by_api and description.get("Orchestrator") and description.get("NodeProvisioningMode") != "Continuous":
        request["Orchestrator"] = description["Orchestrator"]
    return request


def _group(live: Mapping[str, Any], count: int) -> dict[str, Any]:
    def latest(details: Mapping[str, Any], name: str) -> Any:
        return details.get(f"Desired{name}") or details.get(f"Current{name}")

    group: dict[str, Any] = {key: live[key] for key in _SAME if live.get(key)} | {"InstanceCount": count}
    if live.get("MinCount"):
        group["MinInstanceCount"] = min(live["MinCount"], count)
    if types := latest(live.get("InstanceRequirements", {}), "InstanceTypes"):
        group.pop("InstanceType", None)
        group["InstanceRequirements"] = {"InstanceTypes": types}
    if patching := live.get("AutoPatchConfig"):
        group["AutoPatchConfig"] = {key: value for key, value in patching.items() if not key.endswith("PatchSchedule")}
        if schedule := latest(patching, "PatchSchedule"):
            group["AutoPatchConfig"]["PatchSchedule"] = schedule
    for name in ("ImageReleaseVersion", "ImageId"):  # left out, the image would be AWS's newest
        if image := latest(live, name):
            return group | {name: image}
    return group


def pause_record(cause: str, counts: Mapping[str, int]) -> str:
    """The tag's value, such as `v1 idle gpus=4`. Names give way to digests, then to nothing, to fit in a tag."""
    head = [_RECORD_VERSION, cause]
    for label in (str, _digest):
        record = " ".join([*head, *(f"{label(name)}={count}" for name, count in counts.items() if count)])
        if len(record) <= _TAG_LENGTH:
            return record
    return " ".join(head)


def recorded_cause(record: str) -> str:
    return "".join(record.split()[1:2])


def recorded_counts(record: str, groups: Iterable[str]) -> dict[str, int]:
    """What each of these groups had before the pause, where the record says."""
    pairs = (word.partition("=") for word in record.split())
    counts = {label: int(count) for label, _, count in pairs if count.isdecimal()}
    return {name: counts[label] for name in groups for label in (name, _digest(name)) if label in counts}


def _digest(name: str) -> str:
    return "@" + hashlib.sha256(name.encode()).hexdigest()[:5]
