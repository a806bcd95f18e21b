"""resource_config.json, in which HyperPod lists a cluster's instances on each of them."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.programs import run

RESOURCES = "/opt/ml/config/resource_config.json"


class Instance(NamedTuple):
    id: str
    group: str
    type: str
    address: str

    @property
    def hostname(self) -> str:
        return "ip-" + self.address.replace(".", "-")


class Resources(NamedTuple):
    cluster_arn: str
    controller_address: str  # where HyperPod knows which group is the controller
    groups: list[str]
    instances: list[Instance]  # those that have an address


def parse_resources(text: str) -> Resources:
    try:
        listed = json.loads(text)
    except ValueError as error:  # caught half written
        raise HyperPodError(f"it is not JSON: {error}") from None
    cluster, groups = listed.get("ClusterConfig", {}), listed.get("InstanceGroups") or ()
    instances = [
        Instance(instance.get("InstanceId", ""), group["Name"], group.get("InstanceType", ""), address)
        for group in groups
        for instance in group.get("Instances") or ()
        if (address := instance.get("CustomerIpAddress"))
    ]
    controller = (cluster.get("SlurmConfig") or {}).get("PrimaryControllerIp", "")
    return Resources(cluster.get("ClusterArn", ""), controller, [group["Name"] for group in groups], instances)


def read_resources() -> Resources:
    """AWS does not say who may read this file, and its own instructions use sudo."""
    path = os.environ.get("SAGEMAKER_RESOURCE_CONFIG_PATH") or RESOURCES
    try:
        return parse_resources(Path(path).read_text("utf-8"))
    except PermissionError:
        return parse_resources(run(["sudo", "-n", "cat", path]))


def read_hostnames() -> dict[str, str]:
    """By instance id."""
    return {instance.id: instance.hostname for instance in read_resources().instances}
