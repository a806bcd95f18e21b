"""Which node this is. HyperPod lists every node's address, but does not say which is ours."""

import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hyperpod.errors import HyperPodError, warn
from hyperpod.portable.resources import RESOURCES, Resources, read_resources

from .host import wait_for
from .log import log
from .settings import Report, Settings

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
        warn(self.say, text)
        if text not in self.report.warnings:
            self.report.warnings.append(text)


def place_in(resources: Resources, roles: Mapping[str, str], is_mine: Callable[[str], bool]) -> Place:
    """This node's group, which is empty when it is not listed. A group that we did not make holds workers."""
    mine = next((instance.group for instance in resources.instances if is_mine(instance.address)), "")
    controllers = (instance.address for instance in resources.instances if roles.get(instance.group) == "controller")
    if not (controller := next(controllers, resources.controller_address)):
        raise HyperPodError("it lists no controller")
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
    def read() -> Place:
        return place_in(read_resources(), settings.groups, is_local)

    def listed() -> Place:
        if not (place := read()).group:
            raise HyperPodError("it does not list this node")
        return place

    place = wait_for(RESOURCES, read)
    if report.role:
        return place._replace(group=report.group, role=report.role)
    try:
        return place if place.group else wait_for(RESOURCES, listed, LISTING_SECONDS)
    except HyperPodError as error:  # a worker's copy can be stale
        warn(partial(log, "node"), f"{error}; taking it for a worker")
        return place
