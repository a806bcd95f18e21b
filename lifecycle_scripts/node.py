"""Which node this is. HyperPod lists every node's address, but does not say which is ours."""

import json
import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .host import StepError, wait_for
from .log import log
from .report import Report
from .settings import Settings

LISTING_SECONDS = 60


class Place(NamedTuple):
    group: str
    role: str
    controller_ip: str


@dataclass
class Node:
    """What every step is given."""

    settings: Settings
    report: Report
    role: str
    controller_ip: str
    step: str = ""
    slurm_changed: bool = False  # a step has changed a file that slurmctld reads

    def say(self, text: str) -> None:
        log(self.step, text)

    def warn(self, text: str) -> None:
        """Note something that is not worth the cluster's rollback; readiness repeats it to the user."""
        self.say(f"warning: {text}")
        if text not in self.report.warnings:
            self.report.warnings.append(text)


def place_in(resources: Mapping[str, Any], roles: Mapping[str, str], is_mine: Callable[[str], bool]) -> Place:
    """This node's group, which is empty when it is not listed. A group that we did not make holds workers."""
    mine, controller = "", ""
    for group in resources.get("InstanceGroups") or ():
        for instance in group.get("Instances") or ():
            if address := instance.get("CustomerIpAddress"):
                mine = group["Name"] if is_mine(address) else mine
                controller = controller or (address if roles.get(group["Name"]) == "controller" else "")
    slurm = resources.get("ClusterConfig", {}).get("SlurmConfig") or {}
    if not (controller := controller or slurm.get("PrimaryControllerIp", "")):
        raise StepError("it lists no controller")
    if not mine and is_mine(controller):
        mine = next(name for name, role in roles.items() if role == "controller")
    return Place(mine, roles.get(mine, "worker"), controller)


def is_local(address: str) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return False
    return True


def find_place(settings: Settings, report: Report) -> Place:
    path = Path(os.environ.get("SAGEMAKER_RESOURCE_CONFIG_PATH") or "/opt/ml/config/resource_config.json")

    def read() -> Place:
        try:
            return place_in(json.loads(path.read_bytes()), settings.groups, is_local)
        except ValueError as error:  # caught half written
            raise StepError(f"it is not JSON: {error}") from None

    def listed() -> Place:
        if not (place := read()).group:
            raise StepError("it does not list this node")
        return place

    place = wait_for(str(path), read)
    if report.role:
        return place._replace(group=report.group, role=report.role)
    try:
        return place if place.group else wait_for(str(path), listed, LISTING_SECONDS)
    except StepError as error:  # a worker's copy can be stale
        log("node", f"warning: {error}; taking it for a worker")
        return place
